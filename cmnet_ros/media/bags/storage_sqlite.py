"""Read and write `.db3` storage files (Foxy and later). Unlike rosbags, recover truncated ones."""

import errno
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cmnet_ros.media.bags.records import (
    PARSE_ERRORS,
    TRUNCATED_FILE,
    UNKNOWN_TOPIC,
    BagSummary,
    CorruptionRecord,
    Message,
    Record,
    Topic,
)
from cmnet_ros.media.bags.sqlite_recovery import Row, SqlitePageReader

MAGIC = b'SQLite format 3\0'
_READ_ERRORS = (*PARSE_ERRORS, sqlite3.DatabaseError)
_BASE_TYPE_KEY = 'defined_as'
# Schema version 4 is a superset of the earlier ones, so Humble reads it. No journal is needed,
# because the file is written to a staging directory.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE schema(schema_version INTEGER PRIMARY KEY, ros_distro TEXT NOT NULL);
CREATE TABLE metadata(
    id INTEGER PRIMARY KEY, metadata_version INTEGER NOT NULL, metadata TEXT NOT NULL);
CREATE TABLE topics(
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, type TEXT NOT NULL,
    serialization_format TEXT NOT NULL, offered_qos_profiles TEXT NOT NULL,
    type_description_hash TEXT NOT NULL);
CREATE TABLE message_definitions(
    id INTEGER PRIMARY KEY, topic_type TEXT NOT NULL, encoding TEXT NOT NULL,
    encoded_message_definition TEXT NOT NULL, type_description_hash TEXT NOT NULL);
CREATE TABLE messages(
    id INTEGER PRIMARY KEY, topic_id INTEGER NOT NULL, timestamp INTEGER NOT NULL,
    data BLOB NOT NULL);
CREATE INDEX timestamp_idx ON messages (timestamp ASC);
INSERT INTO schema VALUES (4, '');
"""


def read_records(path: Path) -> Iterator[Record]:
    last_id = 0
    with suppress(*_READ_ERRORS), _open_database(path) as database:
        topics = _query_topics(database)
        yield from topics.values()
        for row in database.execute('SELECT id, topic_id, timestamp, data FROM messages'):
            yield _build_message(row, topics)
            last_id = row[0]
        return
    with suppress(*PARSE_ERRORS), path.open('rb') as stream:
        yield from _recover_records(SqlitePageReader(stream), last_id)
    yield TRUNCATED_FILE


def read_summary(path: Path) -> BagSummary:
    with suppress(*_READ_ERRORS), _open_database(path) as database:
        topics = _query_topics(database)
        summary = BagSummary.from_records(topics.values())
        # Count in Python, since GROUP BY would sort all rows in a temporary file.
        for (topic_id,) in database.execute('SELECT topic_id FROM messages'):
            summary.message_counts[topics[topic_id]] += 1
        if summary.message_counts.total():
            query = 'SELECT min(timestamp), max(timestamp) FROM messages'
            summary.extend_time_range(*database.execute(query).fetchone())
        return summary
    return BagSummary.from_records(read_records(path))


def apply_journal(path: Path) -> None:
    """Apply the write-ahead log or rollback journal of the database at `path`, in place."""
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path)) as database:
        database.execute('PRAGMA writable_schema = ON')  # Allows opening a truncated file.
        database.execute('PRAGMA wal_checkpoint(TRUNCATE)')


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    with path.open('rb') as stream:
        if SqlitePageReader(stream).is_truncated:
            raise EOFError  # SQLite would silently pad a truncated page with zeros.
    # immutable=1 takes no locks and creates no -wal or -shm file next to the input.
    uri = f'{path.absolute().as_uri()}?immutable=1'
    with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
        yield database


def _query_topics(database: sqlite3.Connection) -> dict[int, Topic]:
    query = "SELECT 1 FROM sqlite_master WHERE name = 'message_definitions'"
    has_definitions = database.execute(query).fetchone()
    definitions = database.execute('SELECT * FROM message_definitions') if has_definitions else ()
    return _build_topics(database.execute('SELECT * FROM topics'), definitions)


def _build_topics(rows: Iterable[Row], definition_rows: Iterable[Row]) -> dict[int, Topic]:
    definitions = {
        name: (encoding, text.encode()) for _, name, encoding, text, *_ in definition_rows
    }
    topics = {}
    for topic_id, name, type_name, serialization, *optional_columns in rows:
        qos, type_hash, *_ = *optional_columns, '', ''
        # rosbag2 stores the definition of `SetBool_Event` under `SetBool`.
        base_type = type_name if type_name in definitions else re.sub(r'_[^/]*$', '', type_name)
        definition = definitions.get(base_type, ('', b''))
        extra = ((_BASE_TYPE_KEY, base_type),) if base_type != type_name else ()
        topics[topic_id] = Topic(name, type_name, serialization, qos, type_hash, *definition, extra)
    return topics


def _build_message(row: Row, topics: dict[int, Topic]) -> Message | CorruptionRecord:
    if row[1] not in topics or not _is_message_row(row):
        return UNKNOWN_TOPIC
    return Message(topics[row[1]], row[2], row[3], row[2])


def _is_message_row(row: Row) -> bool:
    return tuple(map(type, row)) == (int, int, int, bytes)


def _recover_records(pages: SqlitePageReader, last_id: int) -> Iterator[Record]:
    """Yield the topics and the messages after `last_id`, inferring tables from column types."""
    message_pages = []
    text_rows = []
    for page_number in pages.find_leaf_pages():
        for row in pages.read_rows(page_number):
            if _is_message_row(row):
                message_pages.append((row[0], page_number))
                break
            if len(row) >= 4 and all(isinstance(column, str) for column in row[1:]):
                text_rows.append(row)
    topics = _build_topics(
        (row for row in text_rows if row[3] == 'cdr'),
        (row for row in text_rows if row[2] in {'ros2msg', 'ros2idl'}),
    )
    yield from topics.values()
    for _, page_number in sorted(message_pages):
        for row in pages.read_rows(page_number):
            if row[0] > last_id and _is_message_row(row):
                last_id = row[0]
                yield _build_message(row, topics)


class SqliteWriter:
    """Writes records to a database."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._topic_ids: dict[Topic, int | None] = {}
        self._defined_types: set[str] = set()

    def write(self, record: Record) -> None:
        if isinstance(record, Message):
            self._insert_row(
                'messages', self._register_topic(record.topic), record.time_ns, record.data
            )
        elif isinstance(record, Topic):
            self._register_topic(record)

    def write_metadata(self, metadata: str) -> None:
        self._insert_row('metadata', 8, metadata)

    def _register_topic(self, topic: Topic) -> int | None:
        if topic not in self._topic_ids:
            columns = topic.name, topic.type, topic.serialization, topic.qos, topic.type_hash
            self._topic_ids[topic] = self._insert_row('topics', *columns)
            base_type = dict(topic.extra_metadata).get(_BASE_TYPE_KEY, topic.type)
            if topic.definition_format and base_type not in self._defined_types:
                self._defined_types.add(base_type)
                definition = topic.definition_format, topic.definition.decode()
                self._insert_row('message_definitions', base_type, *definition, topic.type_hash)
        return self._topic_ids[topic]

    def _insert_row(self, table: str, *columns: object) -> int | None:
        statement = f'INSERT INTO {table} VALUES (NULL{", ?" * len(columns)})'
        return self._database.execute(statement, columns).lastrowid


@contextmanager
def create_writer(path: Path, chunk_compression: str) -> Iterator[SqliteWriter]:
    try:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(_SCHEMA)
            yield SqliteWriter(database)
            database.commit()
    except sqlite3.OperationalError as error:
        # Raise OSError, as the other storage formats do.
        error_code = errno.ENOSPC if 'disk is full' in str(error) else errno.EIO
        raise OSError(error_code, str(error), path.name) from error

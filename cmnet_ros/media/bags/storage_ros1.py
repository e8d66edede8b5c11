"""Read and write ROS 1 bags. Records are parsed here because rosbags requires an intact index."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rosbags import rosbag1
from rosbags.interfaces import Connection
from rosbags.rosbag1.reader import RecordType
from rosbags.typesys.msg import normalize_msgtype

from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.records import (
    CORRUPT_CHUNK,
    PARSE_ERRORS,
    TRUNCATED_FILE,
    UNKNOWN_TOPIC,
    BagSummary,
    BoundedReader,
    Message,
    Record,
    Topic,
    compress_as_roslz4,
    decompress_chunk,
)

MAGIC = b'#ROSBAG V2.0\n'
_EXTRA_METADATA_KEYS = 'callerid', 'latching'


def read_records(path: Path) -> Iterator[Record]:
    with _open_parser(path) as parser:
        yield from parser.read_records()


def read_summary(path: Path) -> BagSummary:
    """Read the index, or scan the file if the index is missing or incomplete."""
    with _open_parser(path) as parser, suppress(*PARSE_ERRORS):
        return parser.read_summary()
    with _open_parser(path) as parser:
        summary = BagSummary.from_records(parser.read_records())
        summary.chunk_compression = parser.compression
        return summary


@contextmanager
def _open_parser(path: Path) -> Iterator['_Parser']:
    with path.open('rb') as stream:
        parser = _Parser(BoundedReader(stream))
        if 'encryptor' in parser.header:
            raise InputError(f'{path}: is encrypted; run `rosbag decrypt` on it first')
        yield parser


class _Parser:
    def __init__(self, file: BoundedReader) -> None:
        self._file = file
        self._topics: dict[bytes, Topic] = {}
        self._index_summary = BagSummary()
        self._indexed_chunk_count = 0
        self.compression = ''
        self.header: dict[str, bytes] = {}
        with suppress(*PARSE_ERRORS):
            file.seek(len(MAGIC))
            self.header = _parse_fields(file.read_length_prefixed())
            file.read_length_prefixed()

    def read_summary(self) -> BagSummary:
        self.compression = _parse_fields(self._file.read_length_prefixed())['compression'].decode()
        if not (index_offset := _parse_uint(self.header['index_pos'])):
            raise LookupError('the bag has no index')
        self._file.seek(index_offset)
        summary = BagSummary.from_summaries(
            [BagSummary.from_records(self._parse_records(self._file)), self._index_summary]
        )
        if not self._is_index_complete():
            raise EOFError
        summary.chunk_compression = self.compression
        return summary

    def read_records(self) -> Iterator[Record]:
        with suppress(*PARSE_ERRORS):
            yield from self._parse_records(self._file)
            if self._is_index_complete():
                return
        yield TRUNCATED_FILE

    def _is_index_complete(self) -> bool:
        chunk_count = _parse_uint(self.header['chunk_count'])
        return any(self.header['index_pos']) and self._indexed_chunk_count == chunk_count

    def _parse_records(self, reader: BoundedReader) -> Iterator[Record]:
        while reader.remaining_bytes:
            header = _parse_fields(reader.read_length_prefixed())
            record_type = _parse_uint(header['op'])
            if record_type == RecordType.CHUNK:
                yield from self._parse_chunk(reader, header['compression'].decode())
                continue
            data = reader.read_length_prefixed()
            if record_type == RecordType.MSGDATA:
                time_ns = _parse_time_ns(header['time'])
                topic = self._topics.get(header['conn'])
                yield Message(topic, time_ns, data, time_ns) if topic else UNKNOWN_TOPIC
            elif record_type == RecordType.CONNECTION:
                self._topics[header['conn']] = _build_topic(
                    header['topic'].decode(), _parse_fields(data)
                )
                yield self._topics[header['conn']]
            elif record_type == RecordType.CHUNK_INFO:
                self._parse_chunk_info(header, BoundedReader.from_bytes(data))

    def _parse_chunk(self, reader: BoundedReader, compression: str) -> Iterator[Record]:
        # The length is 0 until the recorder closes the chunk.
        (length,) = reader.read_struct('<I')
        data = reader.read_at_most(length or reader.remaining_bytes)
        try:
            uncompressed = decompress_chunk(compression, data)
            self.compression = compression
            yield from self._parse_records(BoundedReader.from_bytes(uncompressed))
        except PARSE_ERRORS:
            if len(data) == length:
                yield CORRUPT_CHUNK

    def _parse_chunk_info(self, header: dict[str, bytes], counts: BoundedReader) -> None:
        self._indexed_chunk_count += 1
        while counts.remaining_bytes:
            topic = self._topics[counts.read_exact(4)]
            self._index_summary.message_counts[topic] += _parse_uint(counts.read_exact(4))
            self._index_summary.extend_time_range(
                _parse_time_ns(header['start_time']), _parse_time_ns(header['end_time'])
            )


def _parse_fields(header: bytes) -> dict[str, bytes]:
    reader = BoundedReader.from_bytes(header)
    fields = {}
    while reader.remaining_bytes:
        name, value = reader.read_length_prefixed().split(b'=', 1)
        fields[name.decode()] = value
    return fields


def _parse_uint(data: bytes) -> int:
    return int.from_bytes(data, 'little')


def _parse_time_ns(data: bytes) -> int:
    return _parse_uint(data[:4]) * 10**9 + _parse_uint(data[4:])


def _build_topic(name: str, fields: dict[str, bytes]) -> Topic:
    return Topic(
        name,
        normalize_msgtype(fields['type'].decode()),
        'ros1',
        type_hash=fields['md5sum'].decode(),
        definition_format='ros1msg',
        definition=fields['message_definition'],
        extra_metadata=tuple(
            (key, fields[key].decode()) for key in _EXTRA_METADATA_KEYS if key in fields
        ),
    )


class _LowMemoryWriter(rosbag1.Writer):
    def write_chunk(self, chunk: Any) -> None:
        super().write_chunk(chunk)
        # rosbags would retain an index entry per message, but now needs only their count.
        chunk.connections = {key: range(len(entries)) for key, entries in chunk.connections.items()}


class Ros1Writer:
    """Writes records to an indexed bag."""

    def __init__(self, output: rosbag1.Writer) -> None:
        self._output = output
        self._connections: dict[Topic, Connection] = {}

    def write(self, record: Record) -> None:
        if isinstance(record, Message):
            self._output.write(self._register_connection(record.topic), record.time_ns, record.data)
        elif isinstance(record, Topic):
            self._register_connection(record)

    def write_metadata(self, metadata: str) -> None:
        """Do nothing, since ROS 1 bags cannot store rosbag2 metadata."""

    def _register_connection(self, topic: Topic) -> Connection:
        if topic not in self._connections:
            extra_metadata: dict[str, Any] = dict(topic.extra_metadata)
            self._connections[topic] = self._output.add_connection(
                topic.name,
                topic.type,
                msgdef=topic.definition.decode(errors='replace'),
                md5sum=topic.type_hash,
                **extra_metadata,
            )
        return self._connections[topic]


@contextmanager
def create_writer(path: Path, chunk_compression: str) -> Iterator[Ros1Writer]:
    output = _LowMemoryWriter(path)
    if chunk_compression in {'bz2', 'lz4'}:
        output.set_compression(output.CompressionFormat[chunk_compression.upper()])
    if chunk_compression == 'lz4':
        output.compressor = compress_as_roslz4
    with output:
        yield Ros1Writer(output)

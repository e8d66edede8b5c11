"""Read a bag as one sequence of records, even if it is split, compressed or truncated."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from cmnet_ros.errors import InputError, make_read_error
from cmnet_ros.media.bags import storage_sqlite
from cmnet_ros.media.bags.discovery import BagFile, BagLayout, discover_bag_layout
from cmnet_ros.media.bags.records import (
    BagSummary,
    CorruptionRecord,
    FileStart,
    Message,
    Record,
    Topic,
    decompress_file,
)


class BagReader:
    """Reads records in recording order. Each read method starts a new pass over the bag."""

    def __init__(self, path: Path, layout: BagLayout, scratch_directory: Path) -> None:
        self.path = path
        self.layout = layout
        self.storage = layout.files[0].storage
        self._paths = [_prepare_file(file, scratch_directory) for file in layout.files]
        self._summaries = [self.storage.read_summary(path) for path in self._paths]
        self._metadata_topics = {
            (topic.name, topic.type): topic for topic in layout.metadata.topics
        }
        total = BagSummary.from_summaries(self._summaries)
        if not total.message_counts and not any(map(self._has_magic, self._paths)):
            raise InputError(f'{path}: is empty or not a bag; check that the copy is complete')
        self.start_ns, self.end_ns = total.time_range_ns or (0, 0)
        self.chunk_compression = total.chunk_compression
        self.topics = {
            topic.name: self._merge_metadata(topic)
            for topic in (*layout.metadata.topics, *reversed(total.message_counts))
        }
        """All topics by name, including those without messages."""
        self.message_counts: Counter[str] = Counter()
        """The message count of each topic, according to the file indexes."""
        for topic, count in total.message_counts.items():
            self.message_counts[topic.name] += count

    def get_elapsed_s(self, message: Message) -> float:
        """Return the receive time of `message` relative to the start of the bag."""
        return (message.time_ns - self.start_ns) / 1e9

    def read_messages(self, topics: Collection[str] | None = None) -> Iterator[Message]:
        for path, summary in zip(self._paths, self._summaries, strict=True):
            if topics is None or any(topic.name in topics for topic in +summary.message_counts):
                for record in self._read_file(path):
                    if isinstance(record, Message) and (
                        topics is None or record.topic.name in topics
                    ):
                        yield record

    def read_records(self) -> Iterator[Record]:
        """Yield all records, then one `CorruptionRecord` that summarizes any data loss."""
        causes = dict.fromkeys(self.layout.missing_file_warnings)
        recovered = BagSummary()
        for file, path in zip(self.layout.files, self._paths, strict=True):
            yield FileStart()
            for record in self._read_file(path):
                if isinstance(record, CorruptionRecord):
                    causes[f'{file.path.name} {record.cause}'] = None
                else:
                    recovered.add_record(record)
                    yield record
        recovered_count = recovered.message_counts.total()
        expected_count = max(self.layout.metadata.message_count or 0, self.message_counts.total())
        if causes or recovered_count < expected_count:
            start_ns, end_ns = recovered.time_range_ns or (0, 0)
            cause = '; '.join(causes) or 'messages are missing from the files'
            of_expected = f' of {expected_count:,}' if recovered_count < expected_count else ''
            yield CorruptionRecord(
                f'{cause}: recovered {recovered_count:,}{of_expected} messages, '
                f'up to {(end_ns - start_ns) / 1e9:.1f} s into the recording'
            )

    def _read_file(self, path: Path) -> Iterator[Record]:
        merge_metadata = cache(self._merge_metadata)
        for record in self.storage.read_records(path):
            if isinstance(record, Message):
                yield Message(merge_metadata(record.topic), *record[1:])
            else:
                yield merge_metadata(record) if isinstance(record, Topic) else record

    def _merge_metadata(self, topic: Topic) -> Topic:
        """Fill in the QoS and type hash, which some recorders store only in `metadata.yaml`."""
        metadata_topic = self._metadata_topics.get((topic.name, topic.type), topic)
        return replace(
            topic,
            qos=topic.qos or metadata_topic.qos,
            type_hash=topic.type_hash or metadata_topic.type_hash,
        )

    def _has_magic(self, path: Path) -> bool:
        with path.open('rb') as stream:
            return stream.read(len(self.storage.magic)) == self.storage.magic


@contextmanager
def open_bag(path: Path, scratch_directory: Path | None = None) -> Iterator[BagReader]:
    """Yield a reader. Temporary copies go under `scratch_directory`, by default TMPDIR."""
    with tempfile.TemporaryDirectory(prefix='.unpacked-', dir=scratch_directory) as directory:
        try:
            bag = BagReader(path, discover_bag_layout(path), Path(directory))
        except PermissionError as error:
            raise make_read_error(error.filename, error) from error
        yield bag


def _prepare_file(file: BagFile, scratch_directory: Path) -> Path:
    """Return a directly readable path, decompressing or applying a journal to a copy if needed."""
    scratch_path = scratch_directory / file.path.name
    if file.is_zstd:
        decompress_file(file.path, scratch_path)
        return scratch_path
    sidecars = (Path(f'{file.path}{suffix}') for suffix in ('-wal', '-journal'))
    # Journals hold the last transactions before a power failure. SQLite applies them in place, so
    # work on a copy.
    if journals := [path for path in sidecars if path.is_file() and path.stat().st_size]:
        for path in file.path, *journals:
            shutil.copyfile(path, scratch_directory / path.name)
        storage_sqlite.apply_journal(scratch_path)
        return scratch_path
    return file.path

"""Record types, compression and bounded reads, shared by all storage formats."""

import bz2
import io
import struct
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

import lz4.frame  # type: ignore[import-untyped]
import zstandard
from mcap.records import Attachment, Metadata

from cmnet_ros.common.memory_errors import raise_if_out_of_memory

ZSTD_MAGIC = zstandard.FRAME_HEADER
ZSTD_SUFFIX = '.zstd'
compress_as_roslz4 = partial(
    lz4.frame.compress, block_linked=False, content_checksum=True, store_size=False
)
"""Compress with the only LZ4 frame options that roslz4 supports."""

PARSE_ERRORS = ValueError, LookupError, EOFError, OverflowError, struct.error
"""The exceptions that parsing corrupt data can raise."""


def decompress_zstd(data: bytes) -> bytes:
    """Decompress `data`, returning the complete blocks if it is truncated."""
    return zstandard.ZstdDecompressor().decompressobj().decompress(data)


_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    '': bytes,
    'none': bytes,
    'zstd': decompress_zstd,
    'lz4': lambda data: lz4.frame.LZ4FrameDecompressor().decompress(data),
    'bz2': lambda data: bz2.BZ2Decompressor().decompress(data),
}


def decompress_chunk(compression: str, data: bytes) -> bytes:
    """Decompress `data`. Return a prefix if it is truncated; raise ValueError if it is corrupt."""
    try:
        return _DECOMPRESSORS[compression](data)
    except (KeyError, OSError, RuntimeError, zstandard.ZstdError) as error:
        raise_if_out_of_memory(error)
        raise ValueError(f'cannot decompress {compression!r:.20}: {error}') from error


def decompress_file(source: Path, target: Path) -> None:
    """Decompress up to any truncation or corruption, which the reader of `target` reports."""
    with source.open('rb') as compressed, target.open('wb') as uncompressed:
        try:
            zstandard.ZstdDecompressor().copy_stream(compressed, uncompressed)
        except zstandard.ZstdError as error:
            raise_if_out_of_memory(error)


def compress_file(source: Path, target: Path) -> None:
    with source.open('rb') as uncompressed, target.open('wb') as compressed:
        # rosbag2 requires the content size in the frame header.
        zstandard.ZstdCompressor().copy_stream(uncompressed, compressed, size=source.stat().st_size)


@dataclass(frozen=True)
class Topic:
    """An MCAP channel or a bag connection. Each publisher may have its own, with the same name."""

    name: str
    type: str
    """The ROS 2 type name, such as `sensor_msgs/msg/Image`."""
    serialization: str = 'cdr'
    qos: str = ''
    type_hash: str = ''
    definition_format: str = ''
    definition: bytes = field(default=b'', repr=False)
    extra_metadata: tuple[tuple[str, str], ...] = ()
    """Format-specific fields, such as `callerid` and `latching`."""


class Message(NamedTuple):
    """A serialized message as stored in a bag."""

    topic: Topic
    time_ns: int
    """The receive time."""
    data: bytes
    publish_ns: int
    sequence: int = 0

    @property
    def is_compressed(self) -> bool:
        """Detect zstd from the data, since metadata may be missing. CDR starts with a 0 byte."""
        return self.topic.serialization == 'cdr' and self.data.startswith(ZSTD_MAGIC)

    @property
    def payload(self) -> bytes:
        """The serialized message, decompressed if necessary."""
        return decompress_zstd(self.data) if self.is_compressed else self.data


class CorruptionRecord(NamedTuple):
    """Marks data that could not be read."""

    cause: str


TRUNCATED_FILE = CorruptionRecord('is truncated')
CORRUPT_CHUNK = CorruptionRecord('has a corrupt chunk')
UNKNOWN_TOPIC = CorruptionRecord('contains messages of an unknown topic')


class FileStart:
    """Marks the start of each storage file."""


Record: TypeAlias = Topic | Message | Attachment | Metadata | CorruptionRecord | FileStart


@dataclass
class BagSummary:
    """The message counts, time range and chunk compression of one or more files."""

    message_counts: Counter[Topic] = field(default_factory=Counter)
    time_range_ns: tuple[int, int] | None = None
    chunk_compression: str = ''

    def add_record(self, record: Record) -> None:
        if isinstance(record, Topic):
            self.message_counts[record] += 0
        elif isinstance(record, Message):
            self.message_counts[record.topic] += 1
            self.extend_time_range(record.time_ns, record.time_ns)

    def extend_time_range(self, start_ns: int, end_ns: int) -> None:
        min_ns, max_ns = self.time_range_ns or (start_ns, end_ns)
        self.time_range_ns = min(min_ns, start_ns), max(max_ns, end_ns)

    @classmethod
    def from_records(cls, records: Iterable[Record]) -> 'BagSummary':
        summary = cls()
        for record in records:
            summary.add_record(record)
        return summary

    @classmethod
    def from_summaries(cls, summaries: Iterable['BagSummary']) -> 'BagSummary':
        total = cls()
        for summary in summaries:
            total.message_counts.update(summary.message_counts)
            total.chunk_compression = total.chunk_compression or summary.chunk_compression
            if summary.time_range_ns:
                total.extend_time_range(*summary.time_range_ns)
        return total


class BoundedReader:
    """A binary reader that limits allocations to the bytes remaining, even for corrupt lengths."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._size = stream.seek(0, io.SEEK_END)
        stream.seek(0)

    @classmethod
    def from_bytes(cls, data: bytes) -> 'BoundedReader':
        return cls(io.BytesIO(data))

    @property
    def remaining_bytes(self) -> int:
        return self._size - self._stream.tell()

    def seek(self, offset: int) -> None:
        self._stream.seek(min(offset, self._size))

    def read_at_most(self, length: int) -> bytes:
        return self._stream.read(min(length, self.remaining_bytes))

    def read_exact(self, length: int) -> bytes:
        if not 0 <= length <= self.remaining_bytes:
            raise EOFError
        return self._stream.read(length)

    def read_struct(self, struct_format: str) -> tuple[int, ...]:
        return struct.unpack(struct_format, self.read_exact(struct.calcsize(struct_format)))

    def read_length_prefixed(self) -> bytes:
        """Read a little-endian uint32 length, then that many bytes."""
        return self.read_exact(*self.read_struct('<I'))

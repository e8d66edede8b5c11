"""Read and write MCAP storage files."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcap import records, writer
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode

from cmnet_ros.media.bags.records import (
    CORRUPT_CHUNK,
    PARSE_ERRORS,
    TRUNCATED_FILE,
    UNKNOWN_TOPIC,
    BagSummary,
    BoundedReader,
    CorruptionRecord,
    Message,
    Record,
    Topic,
    decompress_chunk,
)

MAGIC = writer.MCAP0_MAGIC
_READ_ERRORS = (*PARSE_ERRORS, McapError)
_QOS_KEY = 'offered_qos_profiles'
_TYPE_HASH_KEY = 'topic_type_hash'
_FOOTER_BYTES = 20 + len(MAGIC)
_MESSAGE_HEADER_FORMAT = '<HIQQ'
_ROSBAG2_METADATA_NAME = 'rosbag2'
_COMPRESSIONS = {'zstd': writer.CompressionType.ZSTD, 'lz4': writer.CompressionType.LZ4}


def read_records(path: Path) -> Iterator[Record]:
    """Yield records in file order. Unlike the `mcap` readers, this recovers a truncated chunk."""
    with path.open('rb') as stream:
        yield from _Parser().read_records(BoundedReader(stream))


def read_summary(path: Path) -> BagSummary:
    """Read the summary section, or scan the file if it has no usable one."""
    with path.open('rb') as stream:
        reader = BoundedReader(stream)
        with suppress(*_READ_ERRORS):
            reader.seek(max(reader.remaining_bytes - _FOOTER_BYTES, 0))
            summary_start, _, _ = reader.read_struct('<QQI')
            if summary_start and reader.read_exact(len(MAGIC)) == MAGIC:
                reader.seek(summary_start)
                return _Parser().read_summary(reader)
        parser = _Parser()
        summary = BagSummary.from_records(parser.read_records(reader))
    summary.chunk_compression = parser.compression
    return summary


class _Parser:
    def __init__(self) -> None:
        self._schemas = {0: records.Schema(id=0, name='', encoding='', data=b'')}
        self._topics: dict[int, Topic] = {}
        self._statistics: records.Statistics | None = None
        self.compression = ''
        self._has_read_footer = False

    def read_records(self, reader: BoundedReader) -> Iterator[Record]:
        reader.seek(len(MAGIC))
        with suppress(*_READ_ERRORS):
            yield from self._parse_records(reader)
        if not self._has_read_footer:
            yield TRUNCATED_FILE

    def read_summary(self, reader: BoundedReader) -> BagSummary:
        summary = BagSummary.from_records(self._parse_records(reader))
        if (statistics := self._statistics) is None or (
            sum(statistics.channel_message_counts.values()) != statistics.message_count
        ):
            raise LookupError('the summary has no per-channel message counts')
        for channel_id, count in statistics.channel_message_counts.items():
            summary.message_counts[self._topics[channel_id]] += count
        if statistics.message_count:
            summary.extend_time_range(statistics.message_start_time, statistics.message_end_time)
        summary.chunk_compression = self.compression
        return summary

    def _parse_records(self, reader: BoundedReader) -> Iterator[Record]:
        while reader.remaining_bytes and not self._has_read_footer:
            opcode, length = reader.read_struct('<BQ')
            if not opcode:
                raise EOFError  # After a power failure, the end of a file can be zero-filled.
            if opcode == Opcode.MESSAGE:
                yield self._parse_message(reader, length)
            elif opcode == Opcode.CHUNK:
                yield from self._parse_chunk(reader.read_at_most(length), length)
            else:
                yield from self._parse_other_record(opcode, reader.read_exact(length))

    def _parse_message(self, reader: BoundedReader, length: int) -> Message | CorruptionRecord:
        channel_id, sequence, time_ns, publish_ns = reader.read_struct(_MESSAGE_HEADER_FORMAT)
        data = reader.read_exact(length - struct.calcsize(_MESSAGE_HEADER_FORMAT))
        if channel_id not in self._topics:
            return UNKNOWN_TOPIC
        return Message(self._topics[channel_id], time_ns, data, publish_ns, sequence)

    def _parse_chunk(self, body: bytes, length: int) -> Iterator[Record]:
        reader = BoundedReader.from_bytes(body)
        is_complete = len(body) == length
        try:
            *_, checksum = reader.read_struct('<QQQI')
            compression = reader.read_length_prefixed().decode()
            data = decompress_chunk(compression, reader.read_at_most(*reader.read_struct('<Q')))
            if is_complete and checksum and checksum != zlib.crc32(data):
                raise ValueError('chunk CRC mismatch')
            self.compression = compression or self.compression
            yield from self._parse_records(BoundedReader.from_bytes(data))
        except _READ_ERRORS:
            if is_complete:
                yield CORRUPT_CHUNK

    def _parse_other_record(self, opcode: int, body: bytes) -> Iterator[Record]:
        stream = ReadDataStream(io.BytesIO(body))
        if opcode == Opcode.SCHEMA:
            schema = records.Schema.read(stream)
            self._schemas[schema.id] = schema
        elif opcode == Opcode.CHANNEL:
            channel = records.Channel.read(stream)
            if channel.schema_id in self._schemas:
                self._topics[channel.id] = _build_topic(channel, self._schemas[channel.schema_id])
                yield self._topics[channel.id]
        elif opcode == Opcode.ATTACHMENT:
            yield records.Attachment.read(stream)
        elif opcode == Opcode.METADATA:
            # rosbag2's metadata record describes the file, so the writer regenerates it.
            if (metadata := records.Metadata.read(stream)).name != _ROSBAG2_METADATA_NAME:
                yield metadata
        elif opcode == Opcode.STATISTICS:
            self._statistics = records.Statistics.read(stream)
        elif opcode == Opcode.CHUNK_INDEX:
            self.compression = records.ChunkIndex.read(stream).compression or self.compression
        elif opcode == Opcode.FOOTER:
            self._has_read_footer = True


def _build_topic(channel: records.Channel, schema: records.Schema) -> Topic:
    channel_metadata = dict(channel.metadata)
    return Topic(
        channel.topic,
        schema.name,
        channel.message_encoding,
        channel_metadata.pop(_QOS_KEY, ''),
        channel_metadata.pop(_TYPE_HASH_KEY, ''),
        schema.encoding,
        schema.data,
        tuple(channel_metadata.items()),
    )


class McapWriter:
    """Writes records to an indexed MCAP file."""

    def __init__(self, output: writer.Writer) -> None:
        self._output = output
        self._schema_ids = {('', '', b''): 0}
        self._channel_ids: dict[Topic, int] = {}

    def write(self, record: Record) -> None:
        if isinstance(record, Message):
            channel_id = self._register_channel(record.topic)
            self._output.add_message(
                channel_id, record.time_ns, record.data, record.publish_ns, record.sequence
            )
        elif isinstance(record, Topic):
            self._register_channel(record)
        elif isinstance(record, records.Attachment):
            self._output.add_attachment(**vars(record))
        elif isinstance(record, records.Metadata):
            self._output.add_metadata(record.name, record.metadata)

    def write_metadata(self, metadata: str) -> None:
        self._output.add_metadata(_ROSBAG2_METADATA_NAME, {'serialized_metadata': metadata})

    def _register_channel(self, topic: Topic) -> int:
        if topic not in self._channel_ids:
            schema = topic.type, topic.definition_format, topic.definition
            if schema not in self._schema_ids:
                self._schema_ids[schema] = self._output.register_schema(*schema)
            hash_metadata = {_TYPE_HASH_KEY: topic.type_hash} if topic.type_hash else {}
            self._channel_ids[topic] = self._output.register_channel(
                topic.name,
                topic.serialization,
                self._schema_ids[schema],
                {_QOS_KEY: topic.qos, **hash_metadata, **dict(topic.extra_metadata)},
            )
        return self._channel_ids[topic]


@contextmanager
def create_writer(path: Path, chunk_compression: str) -> Iterator[McapWriter]:
    compression = _COMPRESSIONS.get(chunk_compression, writer.CompressionType.NONE)
    with path.open('wb') as stream:
        output = writer.Writer(stream, compression=compression)
        output.start('ros2')
        yield McapWriter(output)
        output.finish()  # type: ignore[no-untyped-call]

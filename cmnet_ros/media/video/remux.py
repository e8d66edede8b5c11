"""Copy or transcode the audio, subtitle and telemetry tracks of a video."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import av
from av.container import OutputContainer
from av.stream import Stream

from cmnet_ros.common.memory_errors import raise_if_out_of_memory
from cmnet_ros.media.pyav import replace_invalid_utf8
from cmnet_ros.media.video.mp4_metadata import TrackDescription
from cmnet_ros.media.video.reader import VideoReader
from cmnet_ros.media.video.writer import VideoWriter

# Codecs that both the container format and browsers support.
_COPYABLE_AUDIO_CODECS = {
    'mp4': {'aac', 'mp3', 'opus', 'flac'},
    'mov': {'aac'},
    'matroska': {'aac', 'mp3', 'opus', 'flac', 'vorbis'},
}
_MIN_MP3_RATE_HZ = 16_000
_AAC_LAYOUTS = {1: 'mono', 2: 'stereo', 3: '3.0', 4: '4.0', 5: '5.0', 6: '5.1', 8: '7.1'}
_AAC_RATES_HZ = 44_100, 48_000
_AAC_BIT_RATE_PER_CHANNEL = 96_000
# GoPro, Sony, Google's camera motion, DJI (two), Apple, Canon, and generic text and XML metadata.
_TELEMETRY_FORMATS = 'gpmd', 'rtmd', 'camm', 'djmd', 'dbgi', 'mebx', 'CTMD', 'mett', 'metx'
# These tags describe the encoding of the input file.
_STALE_TAG_PREFIXES = (
    *('major_brand', 'minor_version', 'compatible_brands', 'encoder', 'vendor_id'),
    *('duration', 'bps', 'number_of_', '_statistics_'),
)


def filter_stale_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the tags that remain valid after re-encoding."""
    kept = {
        key: value for key, value in tags.items() if not key.lower().startswith(_STALE_TAG_PREFIXES)
    }
    if 'creation_time' in kept:
        # The MP4 demuxer joins repeated values with ';', which the muxers cannot parse as a time.
        kept['creation_time'] = kept['creation_time'].partition(';')[0]
    return replace_invalid_utf8(kept)


class TrackRemuxer:
    """Adds the input's other streams to the output, and reports unsupported ones to `warn`."""

    def __init__(
        self, reader: VideoReader, writer: VideoWriter, warn: Callable[[str], None]
    ) -> None:
        self._track_writers: dict[int, _PacketCopier] = {}
        self._warn = warn
        for source in reader.container.streams:
            if source is reader.video_stream:
                continue
            track: _PacketCopier | None
            description = _find_data_description(source, reader)
            data_format = description.get_format_name() if description else ''
            if description and data_format in _TELEMETRY_FORMATS and not writer.is_matroska:
                track = _create_telemetry_writer(source, description, writer)
            else:
                track = _create_track_writer(source, writer.container)
            if track:
                track.stream.metadata.update(filter_stale_tags(source.metadata))
                track.stream.disposition = source.disposition
                self._track_writers[source.index] = track
            elif not _is_regenerated_by_muxer(source, data_format):
                track_type = data_format or source.type
                warn(f'track {source.index} ({track_type}) is unsupported in the output; omitted')

    def mux_packets(self, packets: 'deque[av.Packet[Any]]') -> None:
        """Drain `packets` into the output. Another thread may append to it concurrently."""
        while packets:
            packet = packets.popleft()
            if track := self._track_writers.get(packet.stream_index):
                track.write_packet(packet)

    def flush_tracks(self) -> None:
        for index, track in self._track_writers.items():
            track.flush()
            if track.is_corrupt:
                self._warn(f'track {index} (audio) has corrupt packets, which were dropped')


class _PacketCopier:
    def __init__(self, stream: Stream, output: OutputContainer) -> None:
        self.stream = stream
        self.is_corrupt = False
        self._output = output
        self._last_pts: int | None = None

    def write_packet(self, packet: 'av.Packet[Any]') -> None:
        if packet.pts is not None and self._last_pts is not None:
            packet.pts = packet.dts = max(packet.pts, self._last_pts + 1)
        self._last_pts = packet.pts
        packet.stream = self.stream
        self._output.mux(packet)

    def flush(self) -> None:
        """Do nothing, since stream copy buffers no packets."""


class _AacTranscoder(_PacketCopier):
    def __init__(self, source: av.AudioStream, output: OutputContainer) -> None:
        decoder = source.codec_context
        layout = av.AudioLayout(_AAC_LAYOUTS.get(decoder.channels, 'stereo'))
        rate_hz = decoder.rate if decoder.rate in _AAC_RATES_HZ else max(_AAC_RATES_HZ)
        bit_rate = _AAC_BIT_RATE_PER_CHANNEL * layout.nb_channels
        self._encoder = output.add_stream('aac', rate_hz, layout=layout, bit_rate=bit_rate)
        super().__init__(self._encoder, output)
        self._decoder = source
        self._resampler = av.AudioResampler()
        self._input_format: tuple[str, str, int] | None = None

    def write_packet(self, packet: 'av.Packet[Any] | None') -> None:
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError as error:
            raise_if_out_of_memory(error)
            frames = []
            self.is_corrupt = True
        for frame in frames:
            input_format = frame.format.name, frame.layout.name, frame.rate
            if input_format != self._input_format:
                self._resample_frame(None)
                encoder = self._encoder.codec_context
                self._input_format = input_format
                self._resampler = av.AudioResampler(encoder.format, encoder.layout, encoder.rate)
            self._resample_frame(frame)

    def flush(self) -> None:
        self.write_packet(None)  # Some decoders, such as WMA's, buffer their last frame.
        self._resample_frame(None)
        self._encode_frame(None)

    def _resample_frame(self, frame: av.AudioFrame | None) -> None:
        for resampled in self._resampler.resample(frame):
            if resampled is not None:
                self._encode_frame(resampled)

    def _encode_frame(self, frame: av.AudioFrame | None) -> None:
        for packet in self._encoder.encode(frame):
            super().write_packet(packet)


def _create_track_writer(source: Stream, output: OutputContainer) -> _PacketCopier | None:
    """Add an output stream for `source`, or return None if it is unsupported."""
    if isinstance(source, av.AudioStream):
        if source.codec_context is None or not source.codec_context.rate:
            return None
        codec = source.codec_context.codec.canonical_name
        is_low_rate_mp3 = codec == 'mp3' and source.codec_context.rate < _MIN_MP3_RATE_HZ
        if codec not in _COPYABLE_AUDIO_CODECS[output.format.name] or is_low_rate_mp3:
            return _AacTranscoder(source, output)
    elif source.type != 'subtitle' and (source.type, output.format.name) != (
        'attachment',
        'matroska',
    ):
        return None
    # PyAV raises ValueError if the container format does not support the codec.
    with suppress(ValueError):
        return _PacketCopier(output.add_stream_from_template(source), output)
    return None


def _create_telemetry_writer(
    source: Stream, description: TrackDescription, writer: VideoWriter
) -> _PacketCopier:
    """Add a data track, whose `description` replaces the muxer's once the file is closed."""
    output = writer.container
    if output.format.name == 'mov':
        stream = output.add_stream_from_template(source)
    else:
        # The MP4 muxer rejects every data format except `bin_data`, which it labels `gpmd`.
        stream = output.add_data_stream('bin_data')
        stream.time_base = source.time_base
    writer.mp4_additions.data_tracks[stream.index] = description
    return _PacketCopier(stream, output)


def _find_data_description(source: Stream, reader: VideoReader) -> TrackDescription | None:
    """Return the description of an MP4 or MOV data track, or None for any other stream."""
    if source.type != 'data' or reader.mp4_source is None:
        return None
    return TrackDescription.from_track(reader.mp4_source.find_track(source.id))


def _is_regenerated_by_muxer(source: Stream, data_format: str) -> bool:
    """Return whether `source` is a timecode or chapter track, which the MP4 muxer creates."""
    is_chapter_track = data_format in ('text', 'tx3g') and bool(source.container.chapters())
    return is_chapter_track or data_format == 'tmcd'

"""Demux and decode a video file, skipping corrupt data."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream

from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.common.memory_errors import raise_if_out_of_memory
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.orientation import Orientation
from cmnet_ros.media.pyav import open_input, replace_invalid_utf8, to_fraction
from cmnet_ros.media.video.matroska import is_matroska_truncated
from cmnet_ros.media.video.mp4_metadata import Mp4Source
from cmnet_ros.media.video.projection import SphericalMapping, get_stereo_mode
from cmnet_ros.media.video.timeline import Timeline
from cmnet_ros.media.video.yuv import frame_to_image, get_output_color_tags
from cmnet_ros.media.video.yuv_frame import AnyImage, YuvFrame

TimedFrame = tuple[Fraction, av.VideoFrame]

_MPEGTS_PACKET_SIZES = 188, 192, 204


class VideoReader:
    """A single pass over a video. Corrupt data is skipped and reported to `warn` at the end."""

    def __init__(self, path: Path, container: InputContainer, warn: Callable[[str], None]) -> None:
        self.container = container
        self.video_stream = stream = _select_video_stream(path, container)
        stream.codec_context.thread_type = 'AUTO'
        rate_hz = to_fraction(stream.guessed_rate or stream.average_rate)
        self.rate_hz = rate_hz or Fraction(DEFAULT_FRAME_RATE_HZ)
        self.progress_fraction = 0.0
        """The fraction of the file's bytes that has been demuxed."""
        self.other_packets: deque[av.Packet[Any]] = deque()
        """Packets of the other streams, retimed like `frames`. The caller must drain this."""
        self._path = path
        self._warn = warn
        self._file_size = container.size or 1
        self._origin_s = _get_origin_s([stream, *container.streams.audio])
        self._timeline = Timeline(self._origin_s)
        self._is_corrupt = False
        self._video_packet_count = 0
        self._demuxed_end_s = Fraction(0)
        frames = self._read_timed_frames()
        if (first := next(frames, None)) is None:
            raise InputError(f'{path}: contains no decodable frame; choose another video')
        self.frames: Iterator[TimedFrame] = chain([first], frames)
        """Each decoded frame with its time in seconds from the start of the file."""
        self.color_tags = get_output_color_tags(first[1])
        """The color description of the images from `convert_frame`."""
        self.spherical_mapping = SphericalMapping.from_frame(first[1])
        self.stereo_mode = get_stereo_mode(first[1])
        self._orientation = Orientation.from_frame(first[1])
        aspect = to_fraction(stream.sample_aspect_ratio) or Fraction(1)
        self.pixel_aspect = 1 / aspect if self._orientation.is_transposed else aspect

    @cached_property
    def mp4_source(self) -> Mp4Source | None:
        """The metadata boxes of an MP4 or MOV file, or None for another container format."""
        return Mp4Source(self._path) if 'mp4' in self.container.format.name else None

    def convert_frame(self, frame: av.VideoFrame) -> ImageBuffer:
        """Convert a frame to an image in display orientation."""
        pixels = self._orientation.orient_pixels(frame_to_image(frame).pixels)
        return ImageBuffer(np.ascontiguousarray(pixels))

    def get_image(self, frame: av.VideoFrame) -> AnyImage:
        """As `convert_frame`, but keep an upright frame in YUV if the engine can render that."""
        is_upright = self._orientation == Orientation()
        return (YuvFrame.from_frame(frame) if is_upright else None) or self.convert_frame(frame)

    def get_chapters(self) -> list['av.container.core.Chapter']:
        """Return the chapters, retimed like `frames`."""
        chapters = self.container.chapters()
        for chapter in chapters:
            origin = round(self._origin_s / (chapter['time_base'] or 1))
            chapter['start'] = max(chapter['start'] - origin, 0)
            chapter['end'] = max(chapter['end'] - origin, 0)
            chapter['metadata'] = replace_invalid_utf8(chapter.get('metadata', {}))
        return chapters

    def _read_timed_frames(self) -> Iterator[TimedFrame]:
        stream = self.video_stream
        period_s = 1 / self.rate_hz
        frame_count = 0
        first_dts = None
        for frame in self._decode_frames():
            Size(frame.width, frame.height).require_valid()
            self._is_corrupt |= frame.is_corrupt
            pts = frame.pts
            if self.container.format.name == 'avi':
                # AVI stores no presentation timestamps, and FFmpeg's estimates are out of order.
                first_dts = frame.dts if first_dts is None else first_dts
                pts = None if frame.dts is None or first_dts is None else frame.dts - first_dts
            frame_count += 1
            time_s = self._timeline.assign_time(_to_seconds(pts, stream), period_s, stream.index)
            yield time_s, frame
        if frame_count and (self._is_corrupt or self._is_truncated()):
            self._warn(
                f'{self._path}: is truncated or corrupt; '
                f'recovered {frame_count} frames, up to {float(time_s + period_s):.1f} s'
            )

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        for packet in self._demux_packets():
            if packet.stream is self.video_stream:
                self._video_packet_count += 1
                yield from self._decode_packet(packet)
            else:
                self._enqueue_other_packet(packet)
        yield from self._decode_packet(None)

    def _demux_packets(self) -> Iterator['av.Packet[Any]']:
        try:
            for packet in self.container.demux():
                self._is_corrupt |= packet.is_corrupt
                offset = packet.pos or 0
                fraction = min(offset / self._file_size, 1.0)
                self.progress_fraction = max(self.progress_fraction, fraction)
                if packet.pts is not None:
                    end_s = (packet.pts + (packet.duration or 0)) * packet.time_base
                    self._demuxed_end_s = max(self._demuxed_end_s, end_s)
                # Decoding a truncated last packet would discard the decoder's buffered frames.
                is_truncated = packet.is_corrupt and offset + packet.size >= self._file_size
                if packet.size and not is_truncated:
                    yield packet
        except OSError as error:
            raise InputError(f'{self._path}: {error.strerror}; check the disk') from error
        except av.FFmpegError as error:
            raise_if_out_of_memory(error)
            self._is_corrupt = True

    def _decode_packet(self, packet: 'av.Packet[Any] | None') -> list[av.VideoFrame]:
        try:
            return self.video_stream.decode(packet)
        except av.FFmpegError as error:
            raise_if_out_of_memory(error)
            self._is_corrupt = True
            return []

    def _enqueue_other_packet(self, packet: 'av.Packet[Any]') -> None:
        stream = self.container.streams[packet.stream_index]
        if stream.type == 'audio':
            stamp_s = _to_seconds(packet.pts, stream)
            period_s = (packet.duration or 1) * packet.time_base
            time_s = self._timeline.assign_time(stamp_s, period_s, stream.index)
        else:
            time_s = max((packet.pts or 0) * packet.time_base - self._origin_s, Fraction(0))
        packet.pts = packet.dts = round(time_s / packet.time_base)
        self.other_packets.append(packet)

    def _is_truncated(self) -> bool:
        """Compare what was demuxed with the length that the container format declares."""
        format_name = self.container.format.name
        if format_name == 'mpegts':
            return all(self._file_size % size for size in _MPEGTS_PACKET_SIZES)
        if format_name == 'avi':
            declared_duration_s = self.video_stream.frames * (self.video_stream.time_base or 0)
            return not 0 < declared_duration_s <= self._demuxed_end_s
        if format_name.startswith('matroska'):
            return is_matroska_truncated(self._path)
        return self._video_packet_count < len(self.video_stream.index_entries)


@contextmanager
def open_video(path: Path, warn: Callable[[str], None]) -> Iterator[VideoReader]:
    """Yield a reader for `path`. Raise InputError if it has no decodable video frame."""
    try:
        # FFmpeg parses the text before a colon in a relative path as a protocol.
        container = open_input(str(path.absolute()))
    except av.FFmpegError as error:
        raise_if_out_of_memory(error)
        if isinstance(error, av.InvalidDataError) and _read_header(path)[4:8] == b'ftyp':
            raise InputError(
                f'{path}: has no index (moov box), as after a power failure during recording; '
                'let the camera repair it, or rebuild it with untrunc'
            ) from error
        raise InputError(
            f'{path}: cannot be read as video ({error.strerror}); choose a video file'
        ) from error
    with container:
        yield VideoReader(path, container, warn)


def _select_video_stream(path: Path, container: InputContainer) -> av.VideoStream:
    # FFmpeg also exposes cover art and text files (the tty format) as video streams.
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & Disposition.attached_pic
    ]
    if not streams or container.format.name == 'tty':
        raise InputError(f'{path}: contains no video stream; choose a video file')
    if streams[0].codec_context is None:
        raise InputError(f'{path}: has an unknown video codec; export it as H.264 or HEVC')
    return streams[0]


def _read_header(path: Path) -> bytes:
    with path.open('rb') as file:
        return file.read(256)


def _to_seconds(timestamp: int | None, stream: Stream) -> Fraction | None:
    return None if timestamp is None or not stream.time_base else timestamp * stream.time_base


def _get_origin_s(streams: list[Stream]) -> Fraction:
    """Return the earliest start time, clamped to 0 since earlier packets only prime a decoder."""
    starts_s = (_to_seconds(stream.start_time, stream) for stream in streams)
    known_starts_s = (start_s for start_s in starts_s if start_s is not None)
    return max(min(known_starts_s, default=Fraction(0)), Fraction(0))

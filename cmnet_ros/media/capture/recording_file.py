"""Mux a camera's encoded frames into a new file that is playable wherever it is cut off."""

import heapq
import io
import os
import re
from contextlib import ExitStack, suppress
from pathlib import Path

import av

from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size
from cmnet_ros.media.pyav import PACKET_CLOCK_HZ, add_encoded_stream, create_packet, open_input
from cmnet_ros.media.video.encoder import EncodedFrame

# Suffix: the muxer, and the options that make it write at least twice a second.
_CONTAINERS = {
    '.mkv': ('matroska', {'cluster_time_limit': '500'}),
    '.mp4': ('mp4', {'movflags': 'empty_moov+default_base_moof', 'frag_duration': '500000'}),
    '.ts': ('mpegts', {}),
}
_CODEC_NAMES = 'h264', 'hevc', 'mjpeg'
# The first byte of an SPS, and that of any parameter set.
_PARAMETER_SET_HEADERS = {
    'h264': (rb'[\x27\x47\x67]', rb'[\x27\x47\x67\x28\x48\x68]'),
    'hevc': (rb'\x42', rb'[\x40\x42\x44]'),
}
# The marker, length and precision of a start-of-frame segment, then the height and the width.
_JPEG_FRAME_HEADER = re.compile(rb'\xff[\xc0-\xc2]\0[\x0b\x11]\x08.{4}', re.DOTALL)
_SYNC_INTERVAL_S = 1.0
# The camera's clock has jumped if it departs this far from the arrival times between two frames.
_MAX_CLOCK_STEP_S = 1.0
# RTP has no decoding times. They are derived for up to this many consecutive B-frames.
_MAX_REORDER_DEPTH = 4
_MIN_INTERVAL_S = 0.001  # Matroska's resolution.


def check_recording_path(path: Path) -> None:
    """Raise InputError unless a recording can be created at or beside `path`."""
    if path.suffix.lower() not in _CONTAINERS:
        raise InputError(
            f'{path}: unsupported recording suffix {path.suffix!r}; '
            f'use one of {", ".join(_CONTAINERS)}'
        )
    if not (os.path.isdir(path.parent) and os.access(path.parent, os.W_OK | os.X_OK)):  # noqa: PTH112
        raise InputError(f'{path}: {path.parent} is not a writable directory; choose another')


def extract_parameter_sets(codec_name: str, keyframe: bytes) -> bytes:
    """Return the parameter sets of an Annex B keyframe, or nothing if it has no SPS."""
    headers = _PARAMETER_SET_HEADERS.get(codec_name)
    if not headers or not re.search(rb'\0\0\x01' + headers[0], keyframe):
        return b''
    pattern = rb'\0\0\x01%b.*?(?=\0{2,3}\x01|\Z)' % headers[1]
    return b''.join(b'\0' + unit for unit in re.findall(pattern, keyframe, re.DOTALL))


def extract_size_header(codec_name: str, keyframe: bytes) -> bytes:
    """Return the part of `keyframe` that changes if its size does."""
    if codec_name == 'mjpeg':
        return match[0] if (match := _JPEG_FRAME_HEADER.search(keyframe)) else b''
    return extract_parameter_sets(codec_name, keyframe)


def probe_size(codec_name: str, keyframe: bytes) -> Size | None:
    """Return the size of the video that starts with `keyframe`, or None if it cannot start."""
    if codec_name not in _CODEC_NAMES:
        raise InputError(f'the camera sends {codec_name}; only H.264, H.265 and MJPEG are recorded')
    with suppress(av.FFmpegError), open_input(io.BytesIO(keyframe), codec_name) as container:
        codec = container.streams.video[0].codec_context
        return Size(codec.width, codec.height) if codec.width else None
    return None


class _MuxerFile(io.FileIO):
    """Stores the first write error, whose cause PyAV would lose, and discards later writes."""

    error: OSError | None = None

    def write(self, data: bytes) -> int:  # type: ignore[override]
        remainder = memoryview(data)
        try:
            while remainder and not self.error:
                remainder = remainder[os.write(self.fileno(), remainder) :]
        except OSError as error:
            self.error = error
        return len(data)


class RecordingFile(ExitStack):
    """A file at `path`, or at `NAME-2`, `NAME-3` and so on if that exists."""

    def __init__(self, path: Path, codec_name: str, size: Size, keyframe: bytes) -> None:
        super().__init__()
        format_name, options = _CONTAINERS[path.suffix.lower()]
        if (format_name, codec_name) == ('mpegts', 'mjpeg'):
            raise InputError('MPEG-TS cannot hold MJPEG; record to .mkv or .mp4')
        with ExitStack() as stack:
            self._file = stack.enter_context(_create_new_file(path))
            stack.callback(self._sync_file)
            self.path = Path(str(self._file.name))
            options = options | {'flush_packets': '1'}
            self._container = stack.enter_context(av.open(self._file, 'w', format_name, options))
            self._stream = add_encoded_stream(self._container, codec_name, size, keyframe)
            self.push(stack.pop_all())
        self.codec_name = codec_name
        self._offset_s = 0.0
        self._previous: tuple[float, float] | None = None
        self._pending_times_s = [
            index / DEFAULT_FRAME_RATE_HZ for index in range(-_MAX_REORDER_DEPTH, 0)
        ]
        self._dts_s = -1.0
        self._sync_time_s = 0.0

    def write_frame(self, frame: EncodedFrame, arrival_s: float) -> None:
        pts_s = self._assign_time(frame, arrival_s)
        next_time_s = heapq.heappushpop(self._pending_times_s, pts_s)
        self._dts_s = max(next_time_s, self._dts_s + _MIN_INTERVAL_S)
        packet = create_packet(frame.data, self._stream, max(pts_s, self._dts_s), frame.is_keyframe)
        packet.dts = round(self._dts_s * PACKET_CLOCK_HZ)
        self._container.mux_one(packet)
        if self._file.error or arrival_s - self._sync_time_s > _SYNC_INTERVAL_S:
            self._sync_time_s = arrival_s
            self._sync_file()

    def _assign_time(self, frame: EncodedFrame, arrival_s: float) -> float:
        """Follow the camera's clock. Arrival times bridge its wraparound, restart or stop."""
        stamp_s = arrival_s if frame.stamp_s is None else frame.stamp_s
        if self._previous is None:
            self._offset_s = -stamp_s
        else:
            step_s = stamp_s - self._previous[0]
            elapsed_s = arrival_s - self._previous[1]
            # A burst after a stall arrives late, and its timestamps are still correct.
            if not step_s or not -_MAX_CLOCK_STEP_S < step_s < elapsed_s + _MAX_CLOCK_STEP_S:
                self._offset_s += elapsed_s - step_s
        self._previous = stamp_s, arrival_s
        return stamp_s + self._offset_s

    def _sync_file(self) -> None:
        os.fsync(self._file.fileno())
        if self._file.error:
            raise self._file.error


def _create_new_file(path: Path) -> _MuxerFile:
    candidate = path
    number = 1
    while True:
        with suppress(FileExistsError):
            return _MuxerFile(str(candidate), 'x')
        number += 1
        candidate = path.with_stem(f'{path.stem}-{number}')

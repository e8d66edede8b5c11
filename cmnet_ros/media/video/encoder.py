"""Low-latency H.264 encoding at a bounded bitrate, for live outputs and video topics."""

import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import cast

import av
from av.video.frame import PictureType

from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size
from cmnet_ros.media.video.color_conversion import SrgbConversion
from cmnet_ros.media.video.writer import pad_to_even_size
from cmnet_ros.media.video.yuv import (
    SRGB_TAGS,
    ColorTags,
    frame_to_image,
    get_output_color_tags,
    image_to_frame,
)
from cmnet_ros.media.video.yuv_frame import AnyImage, YuvFrame

SOFTWARE_ENCODER = 'libx264'
# In order of preference. Constrained Baseline is the profile that every receiver decodes.
_ENCODER_OPTIONS = {
    'h264_nvenc': {
        'preset': 'p3',
        'tune': 'ull',
        'profile': 'baseline',
        'zerolatency': '1',
        'delay': '0',
        'forced-idr': '1',
    },
    'h264_v4l2m2m': {},
    SOFTWARE_ENCODER: {
        'preset': 'ultrafast',
        'tune': 'zerolatency',
        'forced-idr': '1',
        'x264-params': 'deblock=0,0',  # Gains 1 to 2 dB over the preset for a tenth more CPU time.
    },
}
_SPS_NAL_HEADERS = tuple(bytes([0, 0, 1, priority << 5 | 7]) for priority in (1, 2, 3))
_MAX_DIMENSION = 16_384
# With the transport's delay, a receiver that joins late has an image within one second.
_MAX_KEYFRAME_INTERVAL_S = 0.8
# The rate control's buffer, which bounds the size of a burst.
_BUFFER_DURATION_S = 0.2
# The remainder of the bitrate is left for packet headers and for error in the frame rate.
_PAYLOAD_FRACTION = 0.92
_MAX_RATE_HZ = 240
_MIN_RATE_SAMPLES = 8
_MAX_RATE_SAMPLES = 64
# The encoder is reopened if the measured over the configured frame rate leaves this range.
_RATE_RATIO_LIMITS = 0.75, 1.05
# A longer interval is a gap in the stream, which says nothing about its frame rate.
_MAX_FRAME_INTERVAL_S = 1.0


@dataclass(frozen=True)
class EncodedFrame:
    """One compressed frame. Decoding can start at a keyframe."""

    data: bytes
    is_keyframe: bool
    stamp_s: float | None = None
    """The presentation time by the sender's clock, if the frame was received with one."""


@dataclass(frozen=True)
class _StreamFormat:
    size: Size
    tags: ColorTags
    bitrate_kbps: int
    rate_hz: int


class H264Encoder:
    """Encodes each frame at once into one Annex B access unit, without B-frames.

    Every keyframe has the parameter sets. The size, the color tags and the frame rate follow the
    input, and `bitrate_kbps` and `max_width` (0 for no limit) may be assigned between frames.
    """

    def __init__(
        self, bitrate_kbps: int, max_width: int = 0, *, threads: int = 0, use_hardware: bool = True
    ) -> None:
        self.bitrate_kbps = bitrate_kbps
        self.max_width = max_width
        self._threads = threads
        self._names = list(_ENCODER_OPTIONS) if use_hardware else [SOFTWARE_ENCODER]
        self._codec: av.VideoCodecContext | None = None
        self._format: _StreamFormat | None = None
        self._frame_count = 0
        self._rate_hz = DEFAULT_FRAME_RATE_HZ
        self._intervals_s: deque[float] = deque(maxlen=_MAX_RATE_SAMPLES)
        self._previous_time_s: float | None = None
        self._keyframe_age_s = 0.0
        self._is_keyframe_requested = False

    @property
    def name(self) -> str:
        """FFmpeg's name of the encoder in use, or empty before the first frame."""
        return self._names[0] if self._codec else ''

    def request_keyframe(self) -> None:
        """Make the next frame a keyframe. Any thread may call this."""
        self._is_keyframe_requested = True

    def encode_frame(self, image: av.VideoFrame | AnyImage, time_s: float) -> EncodedFrame:
        """Encode `image`, padded to an even size. `time_s` may repeat or jump.

        A `yuv420p` frame is not copied, so its `pts`, `time_base` and `pict_type` are overwritten.
        """
        frame = convert_to_yuv420(image, self.max_width)
        is_keyframe = self._advance_time(time_s)
        size = Size(frame.width, frame.height)
        stream_format = _StreamFormat(
            size, ColorTags.from_frame(frame), self.bitrate_kbps, self._rate_hz
        )
        if stream_format != self._format:
            self._codec = None
        while self._names[0] != SOFTWARE_ENCODER:
            with suppress(av.FFmpegError, ValueError):
                return self._run_encoder(frame, stream_format, is_keyframe)
            self._codec = None
            del self._names[0]
        return self._run_encoder(frame, stream_format, is_keyframe)

    def _advance_time(self, time_s: float) -> bool:
        """Update the frame rate, and return whether the frame at `time_s` must be a keyframe."""
        elapsed_s = 0 if self._previous_time_s is None else time_s - self._previous_time_s
        self._previous_time_s = time_s
        has_first_estimate = False
        if 0 < elapsed_s <= _MAX_FRAME_INTERVAL_S:
            self._intervals_s.append(elapsed_s)
            has_first_estimate = len(self._intervals_s) == _MIN_RATE_SAMPLES
        self._keyframe_age_s += elapsed_s if elapsed_s > 0 else 1 / self._rate_hz
        # The next frame, if it follows at the same interval, would be too late.
        is_due = self._keyframe_age_s + max(elapsed_s, 0) > _MAX_KEYFRAME_INTERVAL_S
        # Encoders divide the bitrate by a fixed frame rate, since timestamps cost a frame of delay.
        if (is_due or has_first_estimate) and self._intervals_s:
            rate_hz = min(len(self._intervals_s) / sum(self._intervals_s), _MAX_RATE_HZ)
            if not _RATE_RATIO_LIMITS[0] <= rate_hz / self._rate_hz <= _RATE_RATIO_LIMITS[1]:
                # Rounding a low rate down would exceed the bitrate.
                self._rate_hz = max(round(rate_hz), math.ceil(rate_hz / _RATE_RATIO_LIMITS[1]))
        is_requested = self._is_keyframe_requested
        if is_requested:
            self._is_keyframe_requested = False
        return is_due or is_requested

    def _run_encoder(
        self, frame: av.VideoFrame, stream_format: _StreamFormat, is_keyframe: bool
    ) -> EncodedFrame:
        if self._codec is None:
            self._codec = _open_encoder(self._names[0], stream_format, self._threads)
            self._format = stream_format
            is_keyframe = True
        frame.time_base = Fraction(1, stream_format.rate_hz)
        frame.pts = self._frame_count
        frame.pict_type = PictureType.I if is_keyframe else PictureType.NONE
        self._frame_count += 1
        packets = self._codec.encode(frame)
        encoded = EncodedFrame(
            b''.join(map(bytes, packets)), any(packet.is_keyframe for packet in packets)
        )
        # A hardware encoder may ignore the options that ask for these properties.
        if not packets or (
            (is_keyframe or encoded.is_keyframe)
            and not any(header in encoded.data for header in _SPS_NAL_HEADERS)
        ):
            raise ValueError(f'{self.name} delayed a frame or omitted the parameter sets')
        if encoded.is_keyframe:
            self._keyframe_age_s = 0.0
        return encoded


def _open_encoder(name: str, stream_format: _StreamFormat, threads: int) -> av.VideoCodecContext:
    if max(stream_format.size) > _MAX_DIMENSION:
        raise InputError(
            f'video width and height must be at most {_MAX_DIMENSION}, got {stream_format.size}; '
            'lower video.width'
        )
    codec = cast('av.VideoCodecContext', av.CodecContext.create(name, 'w'))
    codec.width, codec.height = stream_format.size
    codec.pix_fmt = 'yuv420p'
    codec.framerate = Fraction(stream_format.rate_hz)
    codec.time_base = Fraction(1, stream_format.rate_hz)
    stream_format.tags.assign_to(codec)
    codec.max_b_frames = 0
    codec.gop_size = 2 * _MAX_RATE_HZ  # Keyframes are forced by time, well before this count.
    codec.thread_type = 'SLICE'
    codec.thread_count = threads
    bitrate = round(stream_format.bitrate_kbps * 1000 * _PAYLOAD_FRACTION)
    codec.bit_rate = bitrate
    buffer_bits = round(bitrate * max(_BUFFER_DURATION_S, 1 / stream_format.rate_hz))
    codec.options = {'maxrate': str(bitrate), 'bufsize': str(buffer_bits), **_ENCODER_OPTIONS[name]}
    codec.open()
    return codec


def convert_to_yuv420(source: av.VideoFrame | AnyImage, max_width: int) -> av.VideoFrame:
    """Return a tagged 8-bit 4:2:0 frame of even size, which is `source` if that is one."""
    tags = SRGB_TAGS
    if isinstance(source, YuvFrame):
        source = source.frame
    if isinstance(source, av.VideoFrame):
        tags = get_output_color_tags(source)
        size = Size(source.width, source.height)
        is_even = size.width % 2 == size.height % 2 == 0
        if source.format.name == 'yuv420p' and is_even and not SrgbConversion.from_frame(source):
            if (scaled := size.scale_to_max_width(max_width)) == size:
                return source
            width, height = (max(2, length - length % 2) for length in scaled)
            frame = source.reformat(
                width, height, src_color_range=tags.range, dst_color_range=tags.range
            )
            return tags.assign_to(frame)
        # Some receivers ignore the range flag, and would clip full-range video.
        tags = replace(tags, full_range=False)
        source = frame_to_image(source)
    image = source.resize_to_max_width(max_width and max(2, max_width - max_width % 2))
    return tags.assign_to(image_to_frame(pad_to_even_size(image), tags))

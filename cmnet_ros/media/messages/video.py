"""Decode H.264 and H.265 from CompressedVideo, FFMPEGPacket and CompressedImage messages."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import av

from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.messages.decoding import DecodedMessage, get_stamp_ns
from cmnet_ros.media.video.bitstream import H264, H265
from cmnet_ros.media.video.yuv import frame_to_image
from cmnet_ros.media.video.yuv_frame import YuvFrame

# Publishers name the codec (`h264`, `hevc`) or the encoder (`libx264`, `h264_nvenc`).
_CODEC_PATTERNS = {
    H264: re.compile(r'[hx]\.?264|avc', re.IGNORECASE),
    H265: re.compile(r'[hx]\.?265|hevc', re.IGNORECASE),
}
_START_CODE = re.compile(b'\0{2,}\1')


@dataclass(frozen=True)
class VideoPacket:
    """The contents of a video message. `header` is a std_msgs/Header."""

    header: Any
    codec: str
    data: bytes

    @classmethod
    def from_message(cls, message: Any, create_message: Callable[..., Any]) -> 'VideoPacket':
        """Validate `message`. `create_message(type_name, **fields)` builds a missing header."""
        description = _get_codec_description(message)
        if (codec := _find_codec(description)) is None:
            raise InputError(
                f'video format {description!r:.60} is not supported; expected h264 or h265'
            )
        data = bytes(memoryview(message.data))
        if not _START_CODE.match(data):
            raise InputError(
                f'a packet of {len(data)} bytes in format {description!r:.60} has no start code; '
                'set the publisher to Annex B (byte-stream), with one frame per message'
            )
        if hasattr(message, 'header'):
            return cls(message.header, codec, data)
        fields = {'stamp': message.timestamp, 'frame_id': message.frame_id}
        return cls(create_message('std_msgs/msg/Header', **fields), codec, data)

    @property
    def stamp_ns(self) -> int:
        return get_stamp_ns(self)


@dataclass(frozen=True)
class VideoFrameMessage(DecodedMessage):
    """A decoded frame, still in YUV, with the header of the message that carried it."""

    header: Any
    frame: av.VideoFrame
    display_time_ns: int

    @property
    def size(self) -> Size:
        return Size(self.frame.width, self.frame.height)

    @property
    def bit_depth(self) -> int:
        return self.frame.format.components[0].bits

    def to_image(self) -> ImageBuffer:
        return frame_to_image(self.frame)


def get_yuv_frame(message: Any) -> YuvFrame | None:
    """Return the frame of a decoded video message, if the engine can render it in YUV."""
    return YuvFrame.from_frame(message.frame) if isinstance(message, VideoFrameMessage) else None


def is_video_message(message: Any) -> bool:
    """Return whether a camera's message is a video packet, as opposed to a complete image."""
    if hasattr(message, 'step'):  # Image
        return False
    if hasattr(message, 'header') and hasattr(message, 'format'):  # CompressedImage
        # Drivers fill in `format` inconsistently, and no image file starts with a zero byte.
        return _find_codec(message.format) is not None and not any(message.data[:1])
    return True


def _get_codec_description(message: Any) -> str:
    return str(message.format if hasattr(message, 'format') else message.encoding)


def _find_codec(description: str) -> str | None:
    matches = (name for name, pattern in _CODEC_PATTERNS.items() if pattern.search(description))
    return next(matches, None)

"""Read and write video frames without audio or metadata."""

import logging
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.orientation import Orientation
from cmnet_ros.media.video.reader import open_video
from cmnet_ros.media.video.timeline import Timeline
from cmnet_ros.media.video.writer import VideoFormat, open_video_writer
from cmnet_ros.media.video.yuv import frame_to_image
from cmnet_ros.media.video.yuv_frame import AnyImage, YuvFrame

_LOG = logging.getLogger(__name__)


class RgbConverter:
    """Converts the frames of one source to 8-bit RGB in display orientation."""

    def __init__(self) -> None:
        self._orientation: Orientation | None = None

    def __call__(self, frame: av.VideoFrame) -> Pixels:
        self._orientation = self._orientation or Orientation.from_frame(frame)
        image = frame_to_image(frame).to_uint8()
        rgb = cv2.cvtColor(image.pixels, cv2.COLOR_GRAY2RGB) if image.is_mono else image.pixels
        return self._orientation.orient_pixels(rgb)

    def get_image(self, frame: av.VideoFrame) -> AnyImage:
        """Convert `frame`, unless it is upright and the engine can render it in YUV."""
        self._orientation = self._orientation or Orientation.from_frame(frame)
        yuv_frame = YuvFrame.from_frame(frame) if self._orientation == Orientation() else None
        return yuv_frame or ImageBuffer(np.ascontiguousarray(self(frame)))


def get_display_size(frame: av.VideoFrame) -> Size:
    """Return the size of `frame` in display orientation."""
    is_transposed = round(frame.rotation / 90) % 2
    return Size(frame.height, frame.width) if is_transposed else Size(frame.width, frame.height)


def decode_video(
    path: Path, warn: Callable[[str], None] = _LOG.warning
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield each decodable frame with its time in seconds, then report corruption to `warn`."""
    with open_video(path, warn) as reader:
        for time_s, frame in reader.frames:
            reader.other_packets.clear()
            yield float(time_s), frame


def read_video(path: Path) -> Iterator[tuple[float, Pixels]]:
    """Yield each frame's time in seconds and its RGB pixels in display orientation."""
    to_rgb = RgbConverter()
    for time_s, frame in decode_video(path):
        yield time_s, to_rgb(frame)


def write_video(
    path: Path, frames: Iterable[tuple[float, ImageBuffer | Pixels]], rate_hz: float
) -> None:
    """Encode (timestamp, image or RGB array) pairs as a video that starts at time 0.

    Where timestamps repeat or reset, frames are spaced according to `rate_hz`.
    """
    video_format = VideoFormat(Fraction(rate_hz).limit_denominator(1001))
    timeline = None
    with open_video_writer(path, video_format) as writer:
        for stamp_s, frame in frames:
            timeline = timeline or Timeline(Fraction(stamp_s))
            time_s = timeline.assign_time(Fraction(stamp_s), 1 / video_format.rate_hz)
            writer.write(time_s, frame if isinstance(frame, ImageBuffer) else ImageBuffer(frame))

"""Video frames that stay in YUV from the decoder, through the engine, to the encoder."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import av

from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.media.image import ImageBuffer, Size, downscale_pixels
from cmnet_ros.media.video.color_conversion import SrgbConversion
from cmnet_ros.media.video.yuv import SRGB_TAGS, ColorTags, view_yuv420_planes

_PIXEL_FORMATS = 'yuv420p', 'yuvj420p'


@dataclass(frozen=True)
class YuvFrame:
    """An 8-bit 4:2:0 frame of even size, which needs no color space conversion."""

    frame: av.VideoFrame

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> 'YuvFrame | None':
        """Return None for any other kind of frame, which must be converted to RGB."""
        is_supported = (
            frame.format.name in _PIXEL_FORMATS
            and frame.width % 2 == frame.height % 2 == 0
            and SrgbConversion.from_frame(frame) is None
        )
        return cls(frame) if is_supported else None

    @property
    def size(self) -> Size:
        return Size(self.frame.width, self.frame.height)

    @cached_property
    def tags(self) -> ColorTags:
        return ColorTags.from_frame(self.frame)

    @cached_property
    def planes(self) -> Yuv420Image:
        """A view of the frame's memory."""
        return view_yuv420_planes(self.frame, self.tags)

    def allocate_like(self, tags: ColorTags | None) -> 'YuvFrame':
        """Return an uninitialized frame of the same size, by default with the tags of sRGB."""
        return YuvFrame((tags or SRGB_TAGS).assign_to(av.VideoFrame(*self.size, 'yuv420p')))

    def to_image(self) -> ImageBuffer:
        return ImageBuffer(self.planes.to_rgb())

    def resize_to_max_width(self, max_width: int) -> 'AnyImage':
        """As for an `ImageBuffer`, which the result is if its width or height is odd."""
        size = self.size.scale_to_max_width(max_width)
        if size == self.size:
            return self
        if size.width % 2 or size.height % 2:
            return self.to_image().resize_to_max_width(max_width)
        resized = YuvFrame(self.tags.assign_to(av.VideoFrame(*size, 'yuv420p')))
        for source, target in zip(self._view_samples(), resized._view_samples(), strict=True):
            target[:] = downscale_pixels(source, ImageBuffer(target).size)
        return resized

    def _view_samples(self) -> list[Pixels]:
        """Return each plane without the padding of its rows."""
        pairs = zip(self.planes.planes, self.frame.planes, strict=True)
        return [rows[:, : plane.width] for rows, plane in pairs]


AnyImage: TypeAlias = ImageBuffer | YuvFrame

"""Unbiased conversion between YUV video frames and RGB images.

FFmpeg's fast conversions darken each channel by one or two 8-bit levels, which contrast
enhancement amplifies, and its accurate conversions are slower than these.
"""

import re
from dataclasses import dataclass
from typing import Any, TypeVar

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from cmnet_ros.color.yuv import Yuv420Image, convert_planes_to_rgb
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.video.color_conversion import BT709, BT2020, SrgbConversion, is_hdr

_Tagged = TypeVar('_Tagged', av.VideoFrame, av.VideoCodecContext)

# Code points of ITU-T H.273.
UNSPECIFIED = 2
BT601 = 6
# Kr and Kb, by matrix code point.
_LUMA_COEFFICIENTS = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    BT2020: (0.2627, 0.0593),
}
_MAX_SD_LINES = 576
_PLANAR_FORMAT_PATTERN = re.compile(r'(yuv[aj]?4\d\dp|gray)(\d\d?le)?')


@dataclass(frozen=True)
class ColorTags:
    """A video's color description, as ITU-T H.273 code points."""

    matrix: int = BT709
    full_range: bool = False
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> 'ColorTags':
        if _is_rgb(frame.format):
            return cls()
        matrix = frame.colorspace
        if matrix not in _LUMA_COEFFICIENTS and is_hdr(frame):
            matrix = BT2020
        elif matrix not in _LUMA_COEFFICIENTS:
            # Choose by resolution, as players do. FFmpeg would treat untagged HD as BT.601.
            matrix = BT709 if min(frame.width, frame.height) > _MAX_SD_LINES else BT601
        full_range = frame.color_range == ColorRange.JPEG or (
            frame.color_range != ColorRange.MPEG and frame.format.name.startswith(('yuvj', 'gray'))
        )
        return cls(matrix, full_range, frame.color_primaries, frame.color_trc)

    @property
    def range(self) -> ColorRange:
        return ColorRange.JPEG if self.full_range else ColorRange.MPEG

    def assign_to(self, target: _Tagged) -> _Tagged:
        target.colorspace = self.matrix
        target.color_range = self.range
        target.color_primaries = self.primaries
        target.color_trc = self.transfer
        return target

    def get_rgb_to_yuv_matrix(self, bit_depth: int) -> NDArray[np.float64]:
        """Return the affine 4x4 matrix from RGB in [0, 1] to YCbCr of `bit_depth` bits."""
        red, blue = _LUMA_COEFFICIENTS[self.matrix]
        luma = np.array([red, 1 - red - blue, blue])
        scale = 2 ** (bit_depth - 8)
        black, luma_range, chroma_range = (
            (0, 2**bit_depth - 1, 2**bit_depth - 1)
            if self.full_range
            else np.multiply((16, 219, 224), scale)
        )
        return np.array(
            [
                [*luma * luma_range, black],
                [*((0, 0, 1) - luma) / (2 - 2 * blue) * chroma_range, 128 * scale],
                [*((1, 0, 0) - luma) / (2 - 2 * red) * chroma_range, 128 * scale],
                [0, 0, 0, 1],
            ]
        )


SRGB_TAGS = ColorTags(primaries=BT709, transfer=BT709)


def get_output_color_tags(frame: av.VideoFrame) -> ColorTags:
    """Return the tags that describe `frame_to_image(frame)` once it is encoded again."""
    if SrgbConversion.from_frame(frame):
        return SRGB_TAGS
    return ColorTags.from_frame(frame)


def frame_to_image(frame: av.VideoFrame) -> ImageBuffer:
    """Convert to sRGB or mono in stored orientation.

    The result is uint16 above 8 bits or after a color space conversion, and otherwise uint8.
    """
    image = _convert_to_rgb(frame)
    if (conversion := SrgbConversion.from_frame(frame)) is None:
        return image
    return ImageBuffer(conversion.convert_pixels(image.pixels))


def _convert_to_rgb(frame: av.VideoFrame) -> ImageBuffer:
    tags = ColorTags.from_frame(frame)
    is_high_depth = frame.format.components[0].bits > 8
    if _is_rgb(frame.format):
        return ImageBuffer(
            np.asarray(frame.to_ndarray(format='rgb48le' if is_high_depth else 'rgb24'))
        )
    if not _PLANAR_FORMAT_PATTERN.fullmatch(frame.format.name):
        planar_format = 'yuv444p16le' if is_high_depth else 'yuv444p'
        frame = frame.reformat(
            format=planar_format, src_color_range=tags.range, dst_color_range=tags.range
        )
    dtype, max_value = (np.dtype('u2'), 65535) if is_high_depth else (np.dtype('u1'), 255)
    from_rgb = tags.get_rgb_to_yuv_matrix(frame.format.components[0].bits)
    to_rgb = np.linalg.inv(from_rgb)[:3] * max_value
    luma, *chroma = (
        _view_padded_rows(plane, dtype)[:, : plane.width] for plane in frame.planes[:3]
    )
    if not chroma:
        gain = to_rgb[0, 0]
        black = from_rgb[0, 3]
        return ImageBuffer(cv2.addWeighted(luma, gain, luma, 0, -gain * black))
    return ImageBuffer(convert_planes_to_rgb([luma, *chroma], to_rgb))


def image_to_frame(image: ImageBuffer, tags: ColorTags) -> av.VideoFrame:
    """Convert an image of even width and height to a `yuv420p` frame."""
    pixels = image.to_uint8().pixels
    if image.is_mono:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    frame = av.VideoFrame(*image.size, 'yuv420p')
    view_yuv420_planes(frame, tags).copy_from_rgb(pixels, image.bgr)
    return frame


def view_yuv420_planes(frame: av.VideoFrame, tags: ColorTags) -> Yuv420Image:
    """Return an image that shares the memory of an 8-bit 4:2:0 `frame`."""
    planes = [_view_padded_rows(plane, np.dtype(np.uint8)) for plane in frame.planes]
    return Yuv420Image(planes, frame.width, tags.get_rgb_to_yuv_matrix(8))


def _is_rgb(pixel_format: av.VideoFormat) -> bool:
    return pixel_format.is_rgb or pixel_format.has_palette or pixel_format.is_bayer


def _view_padded_rows(plane: VideoPlane, dtype: np.dtype[Any]) -> Pixels:
    return np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)

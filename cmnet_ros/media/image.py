"""Decoded pixels tagged with their channel order, which avoids BGR to RGB conversions."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError

MAX_PIXELS = 128_000_000

ByteArray: TypeAlias = NDArray[np.uint8]
"""Encoded data as a flat, contiguous array."""


class Size(NamedTuple):
    """Image dimensions in pixels, in OpenCV's (width, height) order."""

    width: int
    height: int

    def require_valid(self, hint: str = "lower the camera's resolution") -> 'Size':
        """Return this size, or raise InputError if it is empty or exceeds `MAX_PIXELS`."""
        if min(self) < 1:
            raise InputError(f'a {self} image is empty; check the camera driver')
        if self.width * self.height > MAX_PIXELS:
            raise InputError(
                f'a {self} image exceeds the limit of {MAX_PIXELS // 10**6} megapixels; {hint}'
            )
        return self

    def scale_to_max_width(self, max_width: int) -> 'Size':
        """Scale down to `max_width` (0 for no limit), keeping the aspect ratio."""
        if not 0 < max_width < self.width:
            return self
        return Size(max_width, max(1, round(self.height * max_width / self.width)))

    def __str__(self) -> str:
        return f'{self.width}x{self.height}'


@dataclass(frozen=True)
class ImageBuffer:
    """A color (H, W, 3) or mono (H, W) image of uint8 or full-range uint16."""

    pixels: Pixels
    bgr: bool = False

    @property
    def size(self) -> Size:
        return Size(self.pixels.shape[1], self.pixels.shape[0])

    @property
    def is_mono(self) -> bool:
        return self.pixels.ndim == 2

    @property
    def rgb(self) -> Pixels:
        """A view in RGB order. Mono pixels are unchanged."""
        return self.pixels[..., ::-1] if self.bgr and not self.is_mono else self.pixels

    def to_image(self) -> 'ImageBuffer':
        """Return this image. A `YuvFrame` has the same method."""
        return self

    def to_bgr(self) -> Pixels:
        """Return the pixels in BGR order. Mono pixels are unchanged."""
        if self.bgr or self.is_mono:
            return self.pixels
        return cv2.cvtColor(self.pixels, cv2.COLOR_RGB2BGR)

    def to_uint8(self) -> 'ImageBuffer':
        if self.pixels.dtype == np.uint8:
            return self
        pixels = np.empty(self.pixels.shape, np.uint8)
        self.copy_to(pixels)
        return ImageBuffer(pixels, self.bgr)

    def copy_to(self, out: Pixels) -> None:
        """Copy into `out`, a contiguous array of the same shape and either this dtype or uint8."""
        if out.dtype == self.pixels.dtype:
            np.copyto(out, self.pixels)
        else:
            cv2.convertScaleAbs(self.pixels, out, 1 / 257)

    def resize_to_max_width(self, max_width: int) -> 'ImageBuffer':
        """Downscale to `max_width` (0 for no limit), keeping the aspect ratio."""
        size = self.size.scale_to_max_width(max_width)
        if size == self.size:
            return self
        return ImageBuffer(downscale_pixels(self.pixels, size), self.bgr)


def downscale_pixels(pixels: Pixels, size: Size) -> Pixels:
    """Return `pixels` at `size`, which is not larger. The result may be `pixels` itself."""
    # Repeated halving limits aliasing, and is ten times faster than a general INTER_AREA.
    while pixels.shape[1] >= 2 * size.width and pixels.shape[0] >= 2 * size.height:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return pixels if pixels.shape[1::-1] == size else cv2.resize(pixels, size)

"""Planar YUV images, and their unbiased conversion to and from RGB."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError

_MAX_UINT8 = 255
_SUBSAMPLING = 1, 2, 2


@dataclass(frozen=True, eq=False)
class Yuv420Image:
    """An 8-bit 4:2:0 image of even width and height, in the memory layout of video codecs."""

    planes: Sequence[Pixels]
    """Y, Cb and Cr as contiguous 2D arrays. Rows may end in padding, which a render overwrites."""
    width: int
    rgb_to_yuv: NDArray[np.float64]
    """The affine 4x4 matrix from RGB in [0, 1] to 8-bit YCbCr."""

    def __post_init__(self) -> None:
        height = len(self.planes[0])
        if min(self.width, height) < 2 or self.width % 2 or height % 2:
            raise InputError(f'a 4:2:0 image must have an even size, got {self.width}x{height}')
        for plane, factor in zip(self.planes, _SUBSAMPLING, strict=True):
            is_valid = plane.ndim == 2 and plane.dtype == np.uint8 and plane.flags.c_contiguous
            if (
                not is_valid
                or len(plane) != height // factor
                or plane.shape[1] < self.width // factor
            ):
                raise InputError(
                    f'expected a contiguous uint8 plane of {height // factor} rows and at least '
                    f'{self.width // factor} columns, got {plane.dtype} of shape {plane.shape}'
                )

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of `to_rgb()`."""
        return len(self.planes[0]), self.width, 3

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.planes[0].dtype

    @cached_property
    def to_rgb_matrix(self) -> NDArray[np.float64]:
        """The affine 3x4 matrix from YCbCr to 8-bit RGB."""
        return np.linalg.inv(self.rgb_to_yuv)[:3] * _MAX_UINT8

    @property
    def from_rgb_matrix(self) -> NDArray[np.float64]:
        """The affine 3x4 matrix from 8-bit RGB to YCbCr."""
        return self.rgb_to_yuv[:3] / (_MAX_UINT8, _MAX_UINT8, _MAX_UINT8, 1)

    def to_rgb(self) -> Pixels:
        return convert_planes_to_rgb(self._crop_planes(), self.to_rgb_matrix)

    def sample_rgb(self, indices: tuple[Any, ...]) -> Pixels:
        """Return `to_rgb()[indices]` for row, column and channel arrays, without converting all."""
        rows, columns, channels = indices
        weights = self.to_rgb_matrix[channels]
        values = weights[..., 3] + sum(
            weights[..., index] * plane[rows // factor, columns // factor]
            for index, (plane, factor) in enumerate(zip(self.planes, _SUBSAMPLING, strict=True))
        )
        return np.asarray(np.rint(values).clip(0, _MAX_UINT8), np.uint8)

    def copy_from_rgb(self, pixels: Pixels, bgr: bool = False) -> None:
        """Overwrite the planes with uint8 `pixels` of `shape`."""
        from_rgb = self.from_rgb_matrix
        yuv = cv2.transform(pixels, from_rgb[:, [2, 1, 0, 3]] if bgr else from_rgb)
        for plane, values in zip(self._crop_planes(), cv2.split(yuv), strict=True):
            cv2.resize(values, plane.shape[::-1], plane, interpolation=cv2.INTER_AREA)

    def _crop_planes(self) -> list[Pixels]:
        luma, *chroma = self.planes
        return [luma[:, : self.width], *(plane[:, : self.width // 2] for plane in chroma)]


def convert_planes_to_rgb(planes: Sequence[Pixels], to_rgb: NDArray[np.float64]) -> Pixels:
    """Convert Y, Cb and Cr of any subsampling with the affine 3x4 matrix `to_rgb`."""
    luma, *chroma = planes
    height, width = luma.shape
    # Nearest-neighbor upsampling is inverted exactly by the averaging in `copy_from_rgb`.
    upsampled = [_upsample_chroma(plane, width, height) for plane in chroma]
    return cv2.transform(cv2.merge([luma, *upsampled]), to_rgb)


def _upsample_chroma(chroma: Pixels, width: int, height: int) -> Pixels:
    factor_x = round(width / chroma.shape[1])
    factor_y = round(height / chroma.shape[0])
    size = max(chroma.shape[1] * factor_x, width), max(chroma.shape[0] * factor_y, height)
    return cv2.resize(chroma, size, interpolation=cv2.INTER_NEAREST)[:height, :width]

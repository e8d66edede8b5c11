"""Build ICC profiles, and convert pixels into sRGB, the color space that the network expects."""

from contextlib import suppress
from functools import lru_cache
from itertools import product

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from cmnet_ros.color.spaces import srgb_to_linear
from cmnet_ros.common.arrays import Pixels

_ICC_DATE = slice(24, 36)
_ICC_COLOR_SPACE = slice(16, 20)
_CURVE_ENTRY_COUNT = 1024
# Vendors' sRGB profiles differ in rounding, which shows most in fully saturated colors.
_PROBE_COLORS = np.array(
    [[*product((64, 160, 240), repeat=3), *((level,) * 3 for level in range(0, 256, 5))]], np.uint8
)
_SRGB_TOLERANCE_LEVELS = 2


@lru_cache
def build_profile(chromaticities: tuple[float, ...], gamma: float | None = None) -> bytes:
    """Build an RGB profile. Without `gamma`, it has the transfer function of sRGB."""
    white, *primaries = ([x, y, 1.0] for x, y in np.reshape(chromaticities, (4, 2)).tolist())
    return bytes(
        imagecodecs.cms_profile(
            'rgb',
            whitepoint=white,
            primaries=np.ravel(primaries).tolist(),
            gamma=gamma,
            transferfunction=None if gamma else _tabulate_srgb_curve(),
        )
    )


@lru_cache
def build_adobe_rgb_profile() -> bytes:
    return bytes(imagecodecs.cms_profile('adobergb'))


@lru_cache
def build_srgb_profile(is_mono: bool = False) -> bytes:
    """Build an sRGB profile, or a gray profile with the transfer function of sRGB."""
    profile = bytearray(
        imagecodecs.cms_profile('gray', transferfunction=_tabulate_srgb_curve())
        if is_mono
        else imagecodecs.cms_profile('srgb')
    )
    # A fixed creation date keeps the output reproducible.
    profile[_ICC_DATE] = np.array([2000, 1, 1, 0, 0, 0], '>u2').tobytes()
    return bytes(profile)


@lru_cache(maxsize=8)
def needs_conversion(profile: bytes) -> bool:
    """Return whether `profile` differs from sRGB. Like viewers, ignore an invalid profile."""
    with suppress(imagecodecs.CmsError, ValueError):
        if profile:
            error = convert_to_srgb(_PROBE_COLORS, profile) / 257 - _PROBE_COLORS
            return bool(np.abs(error).max() > _SRGB_TOLERANCE_LEVELS)
    return False


def convert_to_srgb(pixels: Pixels, profile: bytes) -> Pixels:
    """Convert mono or RGB `pixels` into uint16 sRGB, clipping colors outside its gamut."""
    is_gray_profile = profile[_ICC_COLOR_SPACE] == b'GRAY'
    if pixels.ndim == 3 and not is_gray_profile:
        return _transform_pixels(pixels, profile, 'rgb')
    ramp = np.arange(np.iinfo(pixels.dtype).max + 1).astype(pixels.dtype)[None]
    if is_gray_profile:
        lookup_table = _transform_pixels(ramp, profile, 'gray')
    else:
        lookup_table = _transform_pixels(np.dstack([ramp] * 3), profile, 'rgb')
    return lookup_table.reshape(-1, 3)[:, 1][pixels]


def _transform_pixels(pixels: Pixels, profile: bytes, color_space: str) -> Pixels:
    # Except for 8-bit RGB, Little CMS optimizes with a coarse table, which distorts the shadows.
    is_rgb8 = pixels.dtype == np.uint8 and color_space == 'rgb'
    return imagecodecs.cms_transform(
        np.ascontiguousarray(pixels),
        profile,
        build_srgb_profile(),
        colorspace=color_space,
        planar=False,
        outcolorspace='rgb',
        outdtype=np.uint16,
        intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
        flags=0 if is_rgb8 else imagecodecs.CMS.FLAGS.NOOPTIMIZE,
    )


def _tabulate_srgb_curve() -> NDArray[np.float32]:
    return srgb_to_linear(np.linspace(0, 1, _CURVE_ENTRY_COUNT)).astype(np.float32)

"""Convert HDR, linear and wide-gamut video to sRGB, the network's color space."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

import cv2
import numpy as np

from cmnet_ros.color.spaces import linear_to_srgb, srgb_to_linear
from cmnet_ros.common.arrays import Floats, Pixels

if TYPE_CHECKING:  # Image files use this module too, and PyAV is slow to import.
    import av

# Code points of ITU-T H.273.
BT709 = 1
BT2020 = 9
_LINEAR = 8
_PQ = 16
_HLG = 18
_D65 = 0.3127, 0.3290
_P3 = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
# The xy chromaticities of red, green, blue and white. BT.601's are near enough to BT.709's that
# players treat them alike.
_CHROMATICITIES = {
    BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65),
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    11: (*_P3, (0.314, 0.351)),
    12: (*_P3, _D65),
}
SRGB_CHROMATICITIES = tuple(chain(_D65, *_CHROMATICITIES[BT709][:3]))
"""CIE x and y of white, red, green and blue, in the order of PNG and EXIF."""
# Reference white (ITU-R BT.2408), which becomes sRGB's white before tone mapping.
_PQ_WHITE_NITS = 203
_HLG_WHITE_SIGNAL = 0.75
# Tone mapping leaves linear values below this unchanged (8-bit level 217).
_TONE_MAP_KNEE = 0.7
# HDR is rendered for sRGB's reference display, a pure power law (IEC 61966-2-1), as video is.
_DISPLAY_GAMMA = 2.2
_MAX_UINT16 = 65535
# Strips keep the float32 intermediates in the CPU cache.
_STRIP_PIXELS = 32_768


@dataclass(frozen=True)
class SrgbConversion:
    """The conversion from `primaries` and `transfer`, which are H.273 code points."""

    primaries: int
    transfer: int

    @classmethod
    def from_frame(cls, frame: 'av.VideoFrame') -> 'SrgbConversion | None':
        """Return the conversion that the tags of `frame` require, or None for ordinary video."""
        return cls.from_code_points(frame.color_primaries, frame.color_trc)

    @classmethod
    def from_code_points(cls, primaries: int, transfer: int) -> 'SrgbConversion | None':
        """Return the conversion for a video's or an image file's tags, or None for sRGB."""
        if primaries not in _CHROMATICITIES:
            primaries = BT2020 if transfer in (_PQ, _HLG) else BT709
        if primaries == BT709 and transfer not in _LINEARIZERS:
            return None
        return cls(primaries, transfer)

    def convert_pixels(self, pixels: Pixels) -> Pixels:
        """Convert RGB or mono pixels of uint8 or uint16 into a new uint16 array."""
        pixels = np.multiply(pixels, 257 if pixels.dtype == np.uint8 else 1, dtype=np.uint16)
        to_linear = _build_linearization_table(self.transfer)
        needs_tone_mapping = self.transfer in (_PQ, _HLG)
        from_linear = _build_encoding_table(needs_tone_mapping)
        gamut_matrix = _build_gamut_matrix(self.primaries)
        row_count = max(1, _STRIP_PIXELS // pixels.shape[1])
        for top in range(0, len(pixels), row_count):
            strip = pixels[top : top + row_count]
            linear = to_linear.take(strip)
            if strip.ndim == 3:
                linear = np.asarray(cv2.transform(linear, gamut_matrix))
            if needs_tone_mapping:
                linear = _compress_highlights(linear)
            # The cast to uint16 saturates, which clips colors outside the sRGB gamut.
            indices = cv2.addWeighted(linear, _MAX_UINT16, linear, 0, 0, dtype=cv2.CV_16U)
            strip[:] = from_linear.take(np.asarray(indices, np.uint16))
        return pixels


def is_hdr(frame: 'av.VideoFrame') -> bool:
    """Return whether `frame` is tagged with the PQ or HLG transfer function."""
    return frame.color_trc in (_PQ, _HLG)


def _linearize_pq(signal: Floats) -> Floats:
    """Apply the PQ EOTF (ITU-R BT.2100, table 4), relative to reference white."""
    power = signal ** (1 / 78.84375)
    ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
    return np.asarray(10_000 / _PQ_WHITE_NITS * ratio ** (1 / 0.1593017578125))


def _linearize_hlg(signal: Floats) -> Floats:
    """Invert the HLG OETF (ITU-R BT.2100, table 5), relative to reference white.

    The display's system gamma is omitted: scene light is what an SDR camera would have encoded.
    """

    def invert_oetf(value: Floats) -> Floats:
        logarithmic = (np.exp((value - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(value <= 0.5, value**2 / 3, logarithmic)

    return np.asarray(invert_oetf(signal) / invert_oetf(np.array(_HLG_WHITE_SIGNAL)))


_LINEARIZERS: dict[int, Callable[[Floats], Floats]] = {
    _LINEAR: np.asarray,
    _PQ: _linearize_pq,
    _HLG: _linearize_hlg,
}


@cache
def _build_linearization_table(transfer: int) -> Floats:
    # The network reads every SDR transfer function as sRGB's.
    linearize = _LINEARIZERS.get(transfer, srgb_to_linear)
    return linearize(np.linspace(0, 1, _MAX_UINT16 + 1)).astype(np.float32)


@cache
def _build_encoding_table(is_tone_mapped: bool) -> Pixels:
    linear = np.linspace(0, 1, _MAX_UINT16 + 1)
    srgb = linear ** (1 / _DISPLAY_GAMMA) if is_tone_mapped else linear_to_srgb(linear)
    return np.asarray(np.rint(srgb * _MAX_UINT16), np.uint16)


@cache
def _build_gamut_matrix(primaries: int) -> Floats:
    """Return the matrix from linear RGB with `primaries` to linear sRGB. White maps to white."""

    def build_rgb_to_xyz(code_point: int) -> Floats:
        xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in _CHROMATICITIES[code_point]]).T
        return np.asarray(xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3]))

    matrix = np.linalg.solve(build_rgb_to_xyz(BT709), build_rgb_to_xyz(primaries))
    return np.asarray(matrix / matrix.sum(axis=1, keepdims=True))


def _compress_highlights(linear: Floats) -> Floats:
    """Map [knee, infinity) to [knee, 1) with a Reinhard curve.

    One gain for all channels preserves hue, and a curve that ignores the content cannot flicker.
    """
    if linear.max() <= _TONE_MAP_KNEE:
        return linear
    channels = cv2.split(linear)
    peak = np.maximum.reduce(channels).clip(_TONE_MAP_KNEE)
    headroom = 1 - _TONE_MAP_KNEE
    gain = (1 - headroom**2 / (peak - _TONE_MAP_KNEE + headroom)) / peak
    return np.asarray(linear * cv2.merge([gain] * len(channels)))

"""Color cast measurement from a fixed-size sample of an image's pixels."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cmnet_ros.color.sampling import DARK_LEVEL, sample_colors
from cmnet_ros.color.spaces import RGB_TO_XYZ, linear_to_xy, srgb_to_linear
from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Floats, Pixels, check_image

HUE_BANDS = (
    (0.0, 'magenta'),
    (10.0, 'red'),
    (50.0, 'orange'),
    (80.0, 'yellow'),
    (118.0, 'green'),
    (157.0, 'blue-green'),
    (220.0, 'blue'),
    (315.0, 'magenta'),
)
"""The CIELAB hue angle, in degrees, at which each name starts."""

NEUTRAL_SEVERITY_THRESHOLD = 0.15
"""The hue is 'neutral' below this severity."""

_FULL_WEIGHT_LEVEL = 64 / 255
_OVEREXPOSED_LEVEL = 250 / 255
_BLANK_FRACTION = 0.9
# Severity fades to 0 below this fraction of valid pixels, so that lit particles report no cast.
_MIN_VALID_FRACTION = 0.02
# The uniformity-weighted saturation at which severity is tanh(1) = 0.76.
_SATURATION_SCALE = 0.5
# Large enough that a colorful image taken in air is neutral.
_VARIANCE_WEIGHT = 2.5

_MAX_16_BIT_LEVEL = 65535
_RGB_TO_XYZ = np.array(RGB_TO_XYZ)
_RGB_TO_RELATIVE_XYZ = _RGB_TO_XYZ / _RGB_TO_XYZ.sum(axis=1, keepdims=True)
_LIGHTNESS_OFFSET = 16.0
_LAB_KNEE = (6 / 29) ** 3
_COMPRESSED_XYZ_TO_LAB = np.array(((0.0, 116.0, 0.0), (500.0, -500.0, 0.0), (0.0, 200.0, -200.0)))


@dataclass(frozen=True)
class ColorCast:
    """The color statistics of one image, as returned by `measure_cast`.

    Black borders and on-screen text are ignored. Other dark and overexposed pixels count only
    toward `dark_share` and `blown_share`.

    Attributes:
        hue: 'neutral', 'red', 'orange', 'yellow', 'green', 'blue-green', 'blue' or 'magenta'.
        severity: From 0 for a gray or multicolored image, to 1 for one uniform saturated color.
        lab: The mean CIELAB color, with the D65 white point.
        xy: The CIE 1931 chromaticity of the mean linear color.
        red_loss: 1 - R / max(R, G, B) of the mean linear color.
        contrast: The standard deviation of L* divided by its maximum of 50, in [0, 1].
        dark_share: The fraction of pixels with every channel at most 16 of 255.
        blown_share: The fraction of overexposed pixels, with every channel at least 250 of 255.
    """

    hue: str
    severity: float
    lab: tuple[float, float, float]
    xy: tuple[float, float]
    red_loss: float
    contrast: float
    dark_share: float
    blown_share: float


def is_blank(cast: ColorCast) -> bool:
    """Return whether the image is so dark or overexposed that its cast is meaningless."""
    return cast.dark_share + cast.blown_share > _BLANK_FRACTION


def measure_cast(rgb: Pixels | Yuv420Image) -> ColorCast:
    """Measure the color cast of an image.

    Args:
        rgb: An sRGB image of shape (H, W, 3), or a mono image of shape (H, W). The dtype is uint8
            or uint16, and values are scaled to its full range. May also be a `Yuv420Image`.

    Returns:
        The hue, severity and exposure statistics of the image.

    Raises:
        InputError: If `rgb` is not a NumPy array, is empty, or has another shape or dtype.
    """
    if not isinstance(rgb, Yuv420Image):
        check_image(rgb)
    srgb = sample_colors(rgb)
    sample_count = srgb.shape[1]
    max_channel = srgb.max(axis=0)
    is_overexposed = srgb.min(axis=0) >= _OVEREXPOSED_LEVEL
    # A ramp instead of a threshold, so that dim backscatter and sensor noise have little effect.
    confidence = np.maximum(np.minimum(max_channel, _FULL_WEIGHT_LEVEL) - DARK_LEVEL, 0.0)
    confidence[is_overexposed] = 0.0
    total_confidence = float(confidence.sum())
    valid_fraction = total_confidence / (sample_count * (_FULL_WEIGHT_LEVEL - DARK_LEVEL))
    weights = (
        confidence / total_confidence
        if total_confidence
        else np.full(sample_count, 1 / sample_count)
    )

    linear = _build_linear_lut().take((srgb * _MAX_16_BIT_LEVEL + 0.5).astype(np.intp))
    mean_linear = linear @ weights
    red_loss = _compute_red_loss(*mean_linear.tolist()) if valid_fraction else 0.0
    lab = _linear_to_lab(linear)
    mean_lab = lab @ weights
    lightness, a, b = mean_lab.tolist()
    lightness_variance, a_variance, b_variance = ((lab - mean_lab[:, None]) ** 2 @ weights).tolist()

    severity = _compute_severity(lightness, math.hypot(a, b), a_variance + b_variance, red_loss)
    severity *= min(valid_fraction / _MIN_VALID_FRACTION, 1.0)
    return ColorCast(
        hue='neutral' if severity < NEUTRAL_SEVERITY_THRESHOLD else _get_hue_name(a, b),
        severity=severity,
        lab=(lightness, a, b),
        xy=_compute_chromaticity(mean_linear),
        red_loss=red_loss,
        contrast=min(math.sqrt(lightness_variance) / 50, 1.0),
        dark_share=_compute_fraction(max_channel <= DARK_LEVEL),
        blown_share=_compute_fraction(is_overexposed),
    )


def _compute_fraction(mask: NDArray[np.bool_]) -> float:
    return int(np.count_nonzero(mask)) / mask.size


def _linear_to_lab(linear: Floats) -> Floats:
    """Convert (3, N) colors to CIELAB. OpenCV would delay the first frame to build its LUTs."""
    xyz = _RGB_TO_RELATIVE_XYZ @ linear
    # NumPy vectorizes these two functions for float32, but not its cube root.
    cube_root = np.exp(np.log(np.maximum(xyz, _LAB_KNEE), dtype=np.float32) / 3)
    compressed = cube_root + np.minimum(xyz - _LAB_KNEE, 0) * (841 / 108)
    lab: Floats = _COMPRESSED_XYZ_TO_LAB @ compressed
    lab[0] -= _LIGHTNESS_OFFSET
    return lab


def _compute_severity(
    lightness: float, chroma: float, color_variance: float, red_loss: float
) -> float:
    """Return the mean color's saturation, reduced by the color variance across pixels."""
    if chroma == 0:
        return 0.0
    # Chroma and L* + 16 both grow as the cube root of the light, so exposure cancels.
    saturation = chroma / (lightness + _LIGHTNESS_OFFSET)
    # Water absorbs red first, so color variance is evidence against a cast only if red remains.
    variance_penalty = _VARIANCE_WEIGHT * color_variance * (1 - red_loss)
    uniformity = chroma**2 / (chroma**2 + variance_penalty)
    return math.tanh(saturation * uniformity / _SATURATION_SCALE)


def _get_hue_name(a: float, b: float) -> str:
    angle = math.degrees(math.atan2(b, a)) % 360
    return next(name for start, name in reversed(HUE_BANDS) if angle >= start)


def _compute_chromaticity(linear: Floats) -> tuple[float, float]:
    """Return CIE xy. It is undefined for black, which gets the white point."""
    x, y = linear_to_xy(linear if linear.any() else np.ones(3)).tolist()
    return x, y


@cache
def _build_linear_lut() -> NDArray[np.float64]:
    """Tabulate the power function, which is several times slower, exactly for 8 and 16 bits."""
    return np.asarray(srgb_to_linear(np.arange(_MAX_16_BIT_LEVEL + 1) / _MAX_16_BIT_LEVEL))


def _compute_red_loss(red: float, green: float, blue: float) -> float:
    return 1 - red / max(red, green, blue)


# NumPy initializes routines on first use. Warm them up at import, not on the first frame.
measure_cast(np.full((2, 2, 3), (30, 140, 140), np.uint8))

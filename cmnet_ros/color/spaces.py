"""Conversions between sRGB, linear RGB and CIE XYZ that do not require scikit-image."""

import numpy as np

from cmnet_ros.common.arrays import Floats

# The paper's M1 (equation 3) and M2 (equation 9): sRGB's primaries under D65.
RGB_TO_XYZ = (
    (0.412435, 0.357586, 0.180423),
    (0.212671, 0.715160, 0.072169),
    (0.019334, 0.119193, 0.950227),
)
XYZ_TO_RGB = (
    (3.240479, -1.537150, -0.498535),
    (-0.969256, 1.875992, 0.041556),
    (0.055648, -0.204043, 1.057311),
)


def srgb_to_linear(srgb: Floats) -> Floats:
    """Apply the inverse of the sRGB transfer function."""
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb.clip(0) + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(linear: Floats) -> Floats:
    """Clip to [0, 1] and apply the sRGB transfer function."""
    linear = linear.clip(0, 1)
    return np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def linear_to_xy(linear: Floats) -> Floats:
    """Convert non-black linear RGB (3, ...) to CIE 1931 chromaticity (2, ...)."""
    xyz = np.array(RGB_TO_XYZ) @ linear
    return np.asarray(xyz[:2] / xyz.sum(axis=0))

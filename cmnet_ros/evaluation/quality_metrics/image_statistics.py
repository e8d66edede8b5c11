"""Image statistics that several metrics share, in 8-bit levels."""

import cv2
import numpy as np

from cmnet_ros.common.arrays import Floats, Pixels

# The band lies above the scale of sensor noise, and below that of the illumination.
_CONTRAST_BAND_SIGMAS_PX = 2, 12


def compute_luma(rgb: Pixels) -> Floats:
    return cv2.cvtColor(rgb.astype(np.float32), cv2.COLOR_RGB2GRAY)


def compute_local_contrast(rgb: Pixels) -> Floats:
    """Return the magnitude of the band-pass luma at each pixel."""
    luma = compute_luma(rgb)
    fine, coarse = (cv2.GaussianBlur(luma, (0, 0), sigma) for sigma in _CONTRAST_BAND_SIGMAS_PX)
    return np.asarray(np.abs(fine - coarse))


def compute_mean_difference(first: Pixels, second: Pixels) -> float:
    """Return the mean absolute difference between the samples of two images."""
    return float(cv2.absdiff(first, second).mean())


def divide_or_nan(numerator: float, denominator: float) -> float:
    """Return the ratio, or NaN if the image has nothing to measure."""
    return float(numerator / denominator) if denominator else float('nan')

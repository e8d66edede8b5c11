"""Non-learned corrections, used as baselines for speed and quality."""

import cv2
import numpy as np

from cmnet_ros.common.arrays import Floats, Pixels

LEVELS_SIZE = 64
LEVELS_TAIL_PIXEL_COUNT = 16
LEVELS_MIN_SPAN = 0.125
_BLACK_TARGET = 0.03
_WHITE_TARGET = 0.95


def apply_gray_world_clahe(rgb: Pixels) -> Pixels:
    """Apply gray-world white balance, then CLAHE to the lightness channel."""
    means = np.maximum(cv2.mean(rgb)[:3], 1.0)
    return apply_clahe(cv2.transform(rgb, np.diag(means.mean() / means)))


def apply_clahe(rgb: Pixels) -> Pixels:
    """Apply contrast-limited adaptive histogram equalization to the lightness channel."""
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)
    lightness = cv2.createCLAHE(2.0, (8, 8)).apply(cv2.extractChannel(lab, 0))
    return cv2.cvtColor(cv2.insertChannel(lightness, lab, 0), cv2.COLOR_Lab2RGB)


def compute_levels_gain_offset(rgb: Floats) -> tuple[Floats, Floats]:
    """Return the per-channel gain and offset that map black to 0.03 and white to 0.95.

    The black and white points are the means of a thumbnail's darkest and brightest pixels.
    """
    thumbnail = cv2.resize(rgb, (LEVELS_SIZE, LEVELS_SIZE), interpolation=cv2.INTER_AREA)
    sorted_values = np.sort(thumbnail.reshape(-1, 3).T.copy())
    dark = sorted_values[:, :LEVELS_TAIL_PIXEL_COUNT].mean(1)
    bright = sorted_values[:, -LEVELS_TAIL_PIXEL_COUNT:].mean(1)
    gain = (_WHITE_TARGET - _BLACK_TARGET) / np.maximum(bright - dark, LEVELS_MIN_SPAN)
    return gain, _BLACK_TARGET - dark * gain


def apply_auto_levels(rgb: Pixels) -> Pixels:
    """Stretch each channel of an 8-bit image. Applied to a reference, gives a leveled reference."""
    gain, offset = compute_levels_gain_offset(rgb.astype(np.float32) / 255)
    return cv2.transform(rgb, np.column_stack([np.diag(gain), offset * 255]))

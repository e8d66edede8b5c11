"""Metrics of stability: flicker, trails, foreground objects and a silt cloud."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.evaluation.quality_metrics import scenes
from cmnet_ros.evaluation.quality_metrics.image_statistics import (
    compute_local_contrast,
    compute_mean_difference,
    divide_or_nan,
)
from cmnet_ros.evaluation.quality_metrics.methods import Method

VIDEO_SIZE = 320, 180
"""The size to which a scene is resized for a synthetic video."""

TRAIL_COLORS = (255, 255, 255), (0, 0, 0), (230, 120, 30)
_TRAIL_FRAME_COUNT = 24
_TRAIL_LENGTH_FRAMES = 3
_ENTRY_FRAME_COUNT = 30
# The filter's rate limits need several seconds for a large shift. A low rate saves frames.
_SETTLING_RATE_HZ = 5
_SETTLING_TIME_S = 12
_SILT_RISE_FRAME_COUNT = 120
_SILT_SAMPLE_INTERVAL_FRAMES = 10
_MIN_SILT_TRANSMISSION = 0.08


class Flicker(NamedTuple):
    """The flicker between consecutive frames of a video, in levels."""

    mean: float
    maximum: float


class ObjectShift(NamedTuple):
    """The mean change of the upper half of the frame, in levels."""

    single_frame: float
    settled_stream: float


def measure_flicker_levels(raw: Sequence[Pixels], enhanced: Sequence[Pixels]) -> float | None:
    """Return the largest mean channel shift between two consecutive 8-bit color frames.

    Only pixels with identical input count. Return None if there are none.
    """
    zero = np.zeros(3)
    unchanged = cv2.inRange(cv2.absdiff(raw[0], raw[1]), zero, zero)
    if not cv2.countNonZero(unchanged):
        return None
    before, after = (cv2.mean(frame, unchanged) for frame in enhanced)
    return float(np.abs(np.subtract(after, before)).max())


def measure_flicker(method: Method, frames: Iterable[tuple[float, Pixels]]) -> Flicker:
    """Return the flicker of (time in seconds, frame) pairs; NaN if no pixel ever repeats."""
    stream = method.create_stream()
    results = ((frame, stream(frame, time_s)) for time_s, frame in frames)
    shifts = [
        shift
        for (first, first_result), (second, second_result) in pairwise(results)
        if first.shape == second.shape
        and (shift := measure_flicker_levels((first, second), (first_result, second_result)))
        is not None
    ] or [np.nan]
    return Flicker(fmean(shifts), max(shifts))


def measure_trail(method: Method, rgb: Pixels, color: tuple[int, int, int]) -> float:
    """Return the largest excess of a stream's lag behind a moving square, over the other rows."""
    image = scenes.resize_image(rgb, VIDEO_SIZE)
    width, height = VIDEO_SIZE
    size = height // 4
    rows = slice(height // 2, height // 2 + size)
    step = (width - size) // _TRAIL_FRAME_COUNT
    video = [image.copy() for _ in range(_TRAIL_FRAME_COUNT)]
    for index, frame in enumerate(video):
        frame[rows, index * step : index * step + size] = color
    excess_lags = []
    for index, result in islice(enumerate(method.enhance_video(video)), _TRAIL_LENGTH_FRAMES, None):
        lag = cv2.absdiff(result, method.enhance(video[index]))
        trail_lag = lag[rows, (index - _TRAIL_LENGTH_FRAMES) * step : index * step]
        excess_lags.append(float(trail_lag.mean() - np.delete(lag, rows, 0).mean()))
    return max(excess_lags)


def measure_object_shift(
    method: Method, rgb: Pixels, add_object: Callable[[Pixels, float], Pixels]
) -> ObjectShift:
    """Return the shift that an object causes, which enters the stream in 1 s and then stays."""
    image = scenes.resize_image(rgb, VIDEO_SIZE)
    stream = method.create_stream()
    for time_s in np.linspace(0, 1, _ENTRY_FRAME_COUNT + 1).tolist():
        occluded = add_object(image, time_s)
        settled = stream(occluded, time_s)
    for index in range(_SETTLING_TIME_S * _SETTLING_RATE_HZ):
        settled = stream(occluded, 1 + (index + 1) / _SETTLING_RATE_HZ)
    rows = slice(len(image) // 2)
    expected = method.enhance(image)[rows]
    return ObjectShift(
        compute_mean_difference(method.enhance(occluded)[rows], expected),
        compute_mean_difference(settled[rows], expected),
    )


def measure_silt_response(method: Method, rgb: Pixels) -> list[float]:
    """Return samples of a stream's contrast gain in a silt cloud, with the peak in the middle.

    The cloud lowers the contrast exponentially for 4 s, and clears in 4 s.
    """
    image = scenes.resize_image(rgb, VIDEO_SIZE)
    transmissions = np.geomspace(1, _MIN_SILT_TRANSMISSION, _SILT_RISE_FRAME_COUNT + 1).tolist()
    rise = [scenes.quantize_levels(scenes.add_silt(image, value)) for value in transmissions]
    video = rise + rise[-2::-1]
    contrast_gains = []
    pairs = zip(video, method.enhance_video(video), strict=True)
    for frame, result in islice(pairs, 0, None, _SILT_SAMPLE_INTERVAL_FRAMES):
        contrasts = (compute_local_contrast(pixels).mean() for pixels in (result, frame))
        contrast_gains.append(divide_or_nan(*contrasts))
    return contrast_gains


def compute_silt_reversal(contrast_gains: Sequence[float]) -> float:
    """Return the largest relative dip of the gain between two higher values; 0 for one peak."""
    gains: Floats = np.array(contrast_gains)
    envelope = np.minimum(np.maximum.accumulate(gains), np.maximum.accumulate(gains[::-1])[::-1])
    with np.errstate(invalid='ignore'):  # An output without contrast gives NaN.
        return float(1 - (gains / envelope).min())

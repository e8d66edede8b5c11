"""Metrics of benefit: fidelity in real turbidity, brightness at night, and local contrast."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from cmnet_ros.color.baselines import apply_auto_levels
from cmnet_ros.color.metrics import compute_psnr_db
from cmnet_ros.color.perceptual_metrics import compute_ssim
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError
from cmnet_ros.evaluation.quality_metrics.image_statistics import (
    compute_local_contrast,
    divide_or_nan,
)
from cmnet_ros.evaluation.quality_metrics.methods import Enhance
from cmnet_ros.evaluation.quality_metrics.scenes import add_noise, resize_image
from cmnet_ros.media.images.formats import read_rgb8
from cmnet_ros.training.image_files import get_stem, list_image_names

MILK_STEP_COUNT = 19
THICK_STEP_COUNT = 9
_MILK_SIZE = 736, 500
_DIM_LEVELS = 16, 80
_MAX_BLACK_LEVEL = 4


class MilkScores(NamedTuple):
    """Means over the turbid steps, and for `thick_ssim` over the last nine."""

    psnr_db: float
    ssim: float
    thick_ssim: float


class NightScores(NamedTuple):
    """Each is NaN if the frame has no such pixels."""

    dim_gain: float
    black_level: float


class Growth(NamedTuple):
    """Ratios of the output to the input."""

    contrast: float
    noise: float


def read_milk_series(directory: Path) -> list[Pixels]:
    """Read steps 1 to 19 of TURBID's milk series, whose files are named like 1.jpg or a10.jpg."""
    names = {get_stem(name).removeprefix('a'): name for name in list_image_names(directory)}
    steps = [str(step) for step in range(1, MILK_STEP_COUNT + 1)]
    if missing_steps := [step for step in steps if step not in names]:
        raise InputError(
            f'{directory}: expected the images 1 to {MILK_STEP_COUNT} of the milk series, named '
            f'like 1.jpg or a10.jpg; missing: {", ".join(missing_steps)}'
        )
    return [resize_image(read_rgb8(directory / names[step]), _MILK_SIZE) for step in steps]


def measure_milk(enhance: Enhance, series: Sequence[Pixels]) -> MilkScores:
    """Score each turbid step against the leveled first step, which is clear water."""
    reference = apply_auto_levels(series[0])
    results = [enhance(image) for image in series[1:]]
    ssims = [compute_ssim(result, reference) for result in results]
    psnr_db = fmean(compute_psnr_db(result, reference) for result in results)
    return MilkScores(psnr_db, fmean(ssims), fmean(ssims[-THICK_STEP_COUNT:]))


def measure_night(enhance: Enhance, frame: Pixels) -> NightScores:
    """Return the gain of the dim pixels, and the mean output of the black pixels."""
    result = enhance(frame)
    max_channel = _compute_max_channel(frame)
    is_dim = (max_channel >= _DIM_LEVELS[0]) & (max_channel <= _DIM_LEVELS[1])
    black_samples = result[max_channel <= _MAX_BLACK_LEVEL]
    return NightScores(
        divide_or_nan(result[is_dim].sum(), frame[is_dim].sum()),
        divide_or_nan(black_samples.sum(), black_samples.size),
    )


def measure_growth(enhance: Enhance, rgb: Pixels) -> Growth:
    """Return the growth of local contrast and of noise, over the pixels that are not dark.

    Two copies with independent sensor noise are enhanced. Their difference contains no scene
    detail, so it isolates the noise, in both luma and chroma.
    """
    is_lit = _compute_max_channel(rgb) >= _DIM_LEVELS[0]
    inputs = [add_noise(rgb, seed) for seed in range(2)]
    outputs = [enhance(image) for image in inputs]
    contrasts = (compute_local_contrast(pair[0])[is_lit].sum() for pair in (outputs, inputs))
    noises = (
        np.abs(first.astype(np.int16) - second)[is_lit].sum() for first, second in (outputs, inputs)
    )
    return Growth(divide_or_nan(*contrasts), divide_or_nan(*noises))


def _compute_max_channel(rgb: Pixels) -> Pixels:
    # Many times faster than a reduction over the short last axis.
    return np.asarray(np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2]))

"""Remove an uneven veil and restore local contrast, as far as the noise allows.

The gains are analytic: each is a target contrast divided by the measured one, so it is small next
to a lamp or an edge, where it would draw a halo. LE and GG predict the fraction of each to apply.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.model.correction import Correction
from cmnet_ros.model.noise import compute_luma
from cmnet_ros.model.presets import GRID_SIZE
from cmnet_ros.model.smoothing import GaussianSmoothing, compute_weighted_mean

FEATURE_COUNT = 5
OUTPUT_COUNT = 10
AMOUNT_COUNT = 3

_LEVEL = 1 / 255
_MAX_LOG_GAIN = 1.5
_MAX_BACKSCATTER = 0.3
# These initialize the offset, the flattening and the amounts near zero.
_BACKSCATTER_BIAS = -4.0
_AMOUNT_BIAS = -2.0
# Keeps the logarithm of a dark region finite, and its contrast gain low.
_DARK_LEVEL = 20 * _LEVEL

# The target standard deviations of color at 1/8 of the frame, and of luma at 1/20 of it.
_COARSE_CONTRAST = 0.25
_FINE_CONTRAST = 0.16
# Limits on the gain from input to output, above which compression blocks and banding show.
_MAX_COLOR_GAIN = 10.0
_MAX_LUMA_GAIN = 26.0
# The noise in a cell, and the contrast that gets half of the gain, relative to a pixel's noise.
_CELL_NOISE_RATIO = 0.16
_WIENER_NOISE_RATIO = 0.3

_HIGHLIGHT_SELECTIVITY = 12.0
_HIGHLIGHT_MARGIN = 0.06
_SHOULDER_HEIGHT = 0.15

# What `clarity` 2 adds to the predicted detail gain: a multiple of it, and an analytic amount.
_EXTRA_GAIN_RATIO = 0.3
_EXTRA_AMOUNT = 0.55
_DENOISE_RATIO = 2.6
# Noise above this level is mostly a sensor's. It differs by channel, so luma underestimates it.
_SENSOR_NOISE_LEVEL = _LEVEL
_MAX_DENOISE_THRESHOLD = 6 * _LEVEL


class LocalStatistics(NamedTuple):
    """Maps (B, C, 32, 32) of the color-mapped scene."""

    colors: Tensor
    validity: Tensor
    log_mean: Tensor
    """The logarithm of the local mean color over the frame's mean color."""
    log_contrast: Tensor
    wiener_gain: Tensor
    """The fraction of the detail that is not noise."""
    slope: Tensor
    """(B, 1, 1, 1): the gain that the color mapping applies to luma detail."""
    noise_level: Tensor
    """(B, 1, 1, 1), before the color mapping."""


class LocalContrast(nn.Module):
    """The parameter-free parts around LE and GG: their features, and the maps they control."""

    def __init__(self) -> None:
        super().__init__()
        self.fit_coarse = GaussianSmoothing(4.0, fit_slope=True)
        self.fit_fine = GaussianSmoothing(1.5, fit_slope=True)
        self.smooth_coarse = GaussianSmoothing(4.0)
        self.smooth_fine = GaussianSmoothing(2.5)

    def measure_statistics(
        self, raw: Tensor, mapped: Tensor, validity: Tensor, noise_level: Tensor
    ) -> LocalStatistics:
        """Measure the cells (B, 3, 32, 32) of a scene before and after the color mapping."""
        lumas = torch.cat([compute_luma(raw), compute_luma(mapped)], 1)
        detail = lumas - self.fit_fine(lumas)
        raw_contrast, mapped_contrast = (
            compute_weighted_mean(detail.abs(), validity) + _LEVEL / 100
        ).chunk(2, 1)
        slope = mapped_contrast / raw_contrast
        variance = _compute_local_mean(self.smooth_fine, detail[:, :1].square(), validity)
        signal_variance = (variance - (noise_level * _CELL_NOISE_RATIO).square()).relu()
        log_mean = (self.fit_coarse(mapped).relu() + _DARK_LEVEL).log()
        return LocalStatistics(
            mapped,
            validity,
            log_mean - compute_weighted_mean(log_mean, validity),
            (variance * slope.square() + _LEVEL**2 / 4).log() / 2,
            signal_variance / (signal_variance + (noise_level * _WIENER_NOISE_RATIO).square()),
            slope,
            noise_level,
        )

    def forward(
        self, correction: Correction, statistics: LocalStatistics, amounts: Tensor, clarity: Tensor
    ) -> Correction:
        """Add local contrast to `correction`. `amounts` is a result of `decode_outputs`."""
        colors, validity, _, _, wiener_gain, slope, _ = statistics
        coarse_amount, fine_amount, noise_level = amounts.chunk(AMOUNT_COUNT, 1)
        gain, offset = correction.maps.chunk(2, 1)
        base = offset.addcmul(colors, gain)
        mean = self.fit_coarse(base).relu()
        deviation = base - mean

        brightness = compute_luma(mean)
        # Covered regions are out of the scene's range, and more gain would only clip them.
        reliability = wiener_gain * validity * brightness / (brightness + _DARK_LEVEL)

        variance = _compute_local_mean(
            self.smooth_coarse, deviation.square().mean(1, keepdim=True), validity
        )
        coarse_gain = (
            _compute_gain(variance, _COARSE_CONTRAST, _MAX_COLOR_GAIN, slope * compute_luma(gain))
            * reliability
            * coarse_amount
            * clarity.clamp(max=1.0)
        )
        gain = gain + gain * coarse_gain
        offset = offset + (offset - mean) * coarse_gain

        luma = compute_luma(base + deviation * coarse_gain)
        luma_gain = slope * compute_luma(gain)
        local_mean = self.fit_fine(luma).relu()
        variance = _compute_local_mean(self.smooth_fine, (luma - local_mean).square(), validity)
        extra_amount = (clarity - 1).relu() * (fine_amount * _EXTRA_GAIN_RATIO + _EXTRA_AMOUNT)
        detail_gain = (
            _compute_gain(variance, _FINE_CONTRAST, _MAX_LUMA_GAIN, luma_gain)
            * reliability
            * (fine_amount * clarity.clamp(max=1.0) + extra_amount)
        )

        total_gain = compute_weighted_mean(luma_gain * (1 + detail_gain), validity)
        noise_level = noise_level[..., :1, :1]
        threshold = (noise_level + (noise_level - _SENSOR_NOISE_LEVEL).relu()) * _DENOISE_RATIO
        threshold = threshold * (1 - 1 / total_gain.clamp(min=1.0))
        return correction._replace(
            table=_limit_highlights(correction, colors),
            maps=torch.cat([gain, offset], 1),
            detail=torch.cat([detail_gain, local_mean], 1),
            denoise_threshold=threshold.clamp(max=_MAX_DENOISE_THRESHOLD) * clarity.clamp(max=1.0),
        )


def get_features(statistics: LocalStatistics) -> Tensor:
    """Return `FEATURE_COUNT` maps for LE: the uneven light, the contrast and the noise."""
    features = statistics.log_mean * 2, statistics.log_contrast + 3, statistics.wiener_gain * 4 - 3
    return torch.cat(features, 1)


def decode_outputs(outputs: Tensor, statistics: LocalStatistics) -> tuple[Tensor, Tensor]:
    """Convert GG's outputs into gain and offset maps, and the amounts of local contrast.

    The amounts include the noise level, so that a stream filters all three over time.
    """
    # In open water, any spatial variation of the outputs would be a blotch.
    mean = outputs.mean((2, 3), keepdim=True)
    structure = compute_weighted_mean(statistics.wiener_gain, statistics.validity)
    outputs = mean + (outputs - mean) * structure.square()
    log_gain, logits = F.interpolate(outputs, (GRID_SIZE,) * 2, mode='bilinear').split_with_sizes(
        [3, 7], 1
    )
    # The offset is never positive: it subtracts backscatter and cannot raise black.
    offset = (logits[:, :3] + _BACKSCATTER_BIAS).sigmoid() * -_MAX_BACKSCATTER
    luma_amount, chroma_amount, amounts = (
        (logits[:, 3:] * 2 + _AMOUNT_BIAS).sigmoid().split_with_sizes([1, 1, 2], 1)
    )
    log_luma = compute_luma(statistics.log_mean)
    flattening = log_luma * luma_amount + (statistics.log_mean - log_luma) * chroma_amount
    gain = (((log_gain / 2 - flattening) / _MAX_LOG_GAIN).tanh() * _MAX_LOG_GAIN).exp()
    noise_level = statistics.noise_level.expand_as(log_luma)
    return torch.cat([gain, offset], 1), torch.cat([amounts, noise_level], 1)


def _limit_highlights(correction: Correction, colors: Tensor) -> Tensor:
    """Return the LUT with a shoulder, so that the gain in the brightest regions cannot clip."""
    table = correction.table
    weights = (compute_luma(colors) * _HIGHLIGHT_SELECTIVITY).exp()
    gain = compute_weighted_mean(correction.maps[:, :3], weights)[..., None].clamp(min=1.0)
    # The margin leaves room for local contrast, and vanishes for an image that needs no gain.
    ceiling = (1 - ((gain - 1) / 2).clamp(max=_HIGHLIGHT_MARGIN)) / gain
    excess = (table.amax((2, 3, 4), keepdim=True) - ceiling).relu()
    shoulder = (table - ceiling + _SHOULDER_HEIGHT).relu()
    limited: Tensor = table - shoulder * (excess / (excess + _SHOULDER_HEIGHT))
    return limited


def _compute_local_mean(smoothing: nn.Module, values: Tensor, validity: Tensor) -> Tensor:
    total, weight = smoothing(torch.cat([values * validity, validity], 1)).chunk(2, 1)
    mean: Tensor = total / weight
    return mean


def _compute_gain(variance: Tensor, contrast: float, max_total: float, previous: Tensor) -> Tensor:
    """Return the added gain that reaches `contrast`, with a soft limit on the total gain."""
    max_gain = (max_total / previous.clamp(min=1.0) - 1).clamp(min=0.01)
    return (variance / contrast**2 + max_gain**-2).rsqrt()

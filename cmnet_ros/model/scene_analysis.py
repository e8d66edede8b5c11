"""Separate the scene from what covers it, and measure its contrast and noise.

Black borders, on-screen text and equipment near the camera are not seen through the water. They
are replaced by their surroundings before any other stage runs, so the correction ignores them.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.model.layers import downsample_by_two
from cmnet_ros.model.noise import compute_luma
from cmnet_ros.model.smoothing import GaussianSmoothing, compute_weighted_mean

STATISTIC_COUNT = 4

_LEVEL = 1 / 255
_MASK_WIDTH = 16
_MIN_VALIDITY = 1e-3
# The validity rises linearly from 0 to 1 between logits of minus and plus this value.
_LOGIT_RANGE = 1.5
_BORDER_LEVEL = 12 * _LEVEL
_MIN_SPREAD = 6 * _LEVEL
_NOISE_POOLING = 4
# Quantization and compression leave about this much noise in any frame.
_NOISE_FLOOR = 0.25 * _LEVEL
_CONTRAST_FLOOR = 0.1 * _LEVEL


class Scene(NamedTuple):
    """The input of the three stages. Most fields are None if the preset has no analysis."""

    thumbnail: Tensor
    """(B, 3, h, w), with the covered cells filled in."""
    validity: Tensor | None = None
    """(B, 1, 32, 32): 1 where the scene is visible, and almost 0 where it is covered."""
    noise_level: Tensor | None = None
    """(B, 1, 1, 1): the mean absolute noise of a pixel's luma."""
    statistics: Tensor | None = None
    """(B, `STATISTIC_COUNT`): the logarithms of three contrasts and the noise, centered."""
    validity_logits: Tensor | None = None
    noise: Tensor | None = None
    """The result of `measure_noise`, if the preset has no analysis."""


class SceneAnalysis(nn.Module):
    """Predicts the validity mask of a 64x64 thumbnail, and builds its `Scene`."""

    def __init__(self) -> None:
        super().__init__()
        self.mask = nn.Sequential(
            nn.Conv2d(6, _MASK_WIDTH, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(_MASK_WIDTH, _MASK_WIDTH, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(_MASK_WIDTH, _MASK_WIDTH, 3, padding=2, dilation=2),
            nn.ReLU(),
            nn.Conv2d(_MASK_WIDTH, 1, 3, padding=1),
        )
        nn.init.constant_(self.mask[-1].bias, 2 * _LOGIT_RANGE)  # type: ignore[arg-type]
        self.smooth_coarse = GaussianSmoothing(3.0)
        self.smooth_fine = GaussianSmoothing(1.5, fit_slope=True)

    def forward(self, thumbnail: Tensor, noise: Tensor) -> Scene:
        cells = downsample_by_two(thumbnail)
        logits = self.mask(_compute_mask_features(thumbnail, cells))
        # The mask has its own loss. The other losses would teach it to hide difficult regions.
        validity = (logits.detach() / (2 * _LOGIT_RANGE) + 0.5).clamp(_MIN_VALIDITY, 1.0)
        sums = self.smooth_coarse(torch.cat([cells * validity, validity], 1))
        surroundings = sums[:, :3] / sums[:, 3:]
        coverage = 1 - validity
        replacement, kept = F.interpolate(
            torch.cat([surroundings * coverage, validity], 1), scale_factor=2.0
        ).split_with_sizes([3, 1], 1)
        filled_cells = cells + (surroundings - cells) * coverage

        noise_level = estimate_noise_level(noise, validity * _get_visibility(cells))
        luma = compute_luma(filled_cells)
        deviation = filled_cells - surroundings
        coarse = compute_luma(deviation)
        chroma = (deviation - coarse).abs().mean(1, keepdim=True)
        bands = torch.cat([luma - self.smooth_fine(luma), coarse, chroma], 1)
        contrasts = compute_weighted_mean(bands.abs(), validity) + _CONTRAST_FLOOR
        statistics = (torch.cat([contrasts, noise_level], 1).flatten(1) / (2 * _LEVEL)).log() / 2
        return Scene(thumbnail * kept + replacement, validity, noise_level, statistics, logits)


def _get_visibility(cells: Tensor) -> Tensor:
    """Return weights that are almost 0 for black cells, and 1 from `_BORDER_LEVEL` on."""
    luma: Tensor = compute_luma(cells)
    return (luma * (2 / _BORDER_LEVEL) - 1).clamp(_MIN_VALIDITY, 1.0)


def _compute_mask_features(thumbnail: Tensor, cells: Tensor) -> Tensor:
    """Return the colors, and their distance from the bulk of the frame in units of its spread."""
    weights = _get_visibility(cells)
    for _ in range(2):  # The second pass discounts the outliers of the first.
        center = compute_weighted_mean(cells, weights)
        distance = (cells - center).abs()
        spread = compute_weighted_mean(distance, weights) + _MIN_SPREAD
        weights = weights / (1 + ((distance / spread).mean(1, keepdim=True) / 1.5) ** 4)
    score = (thumbnail - center) / spread
    return torch.cat([thumbnail * 4 - 2, score / (2 + score.abs() / 3)], 1)


def estimate_noise_level(noise: Tensor, weights: Tensor) -> Tensor:
    """Return the harmonic mean over regions, which the regions without texture dominate."""
    region_weights = F.avg_pool2d(weights, _NOISE_POOLING)
    regions = F.avg_pool2d(noise * weights, _NOISE_POOLING) / region_weights + _NOISE_FLOOR
    return 1 / compute_weighted_mean(1 / regions, region_weights)

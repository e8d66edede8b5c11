"""Gaussian smoothing of small square maps, as one matrix product per axis."""

import numpy as np
import torch
from torch import Tensor, nn

from cmnet_ros.model.presets import GRID_SIZE

# Every cell gets a minimum weight, so that a weighted mean exists far from any valid cell.
_MIN_WEIGHT = 1e-5


class GaussianSmoothing(nn.Module):
    """Smooths maps (B, C, `GRID_SIZE`, `GRID_SIZE`) with a standard deviation in cells.

    With `fit_slope`, each output is a local linear fit instead of a local mean. A gradient of light
    is then reproduced up to the border, and does not count as detail there.
    """

    matrix: Tensor

    def __init__(self, sigma: float, fit_slope: bool = False) -> None:
        super().__init__()
        distance = np.arange(GRID_SIZE) - np.arange(GRID_SIZE)[:, None]
        weights = np.exp(-0.5 * (distance / sigma) ** 2)
        if fit_slope:
            first, second = ((weights * distance**power).sum(1, keepdims=True) for power in (1, 2))
            weights = weights * (second - first * distance)
        else:
            weights = weights + _MIN_WEIGHT
        weights = (weights / weights.sum(1, keepdims=True)).round(9)  # Denormals are slow.
        matrix = torch.tensor(weights, dtype=torch.float32, device='cpu')
        self.register_buffer('matrix', matrix, persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return self.matrix @ (maps @ self.matrix.T)


def compute_weighted_mean(maps: Tensor, weights: Tensor) -> Tensor:
    """Return each channel's mean (B, C, 1, 1) under positive `weights` (B, 1, h, w)."""
    return (maps * weights).mean((2, 3), keepdim=True) / weights.mean((2, 3), keepdim=True)

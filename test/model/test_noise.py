import math

import numpy as np
import pytest
import torch

from cmnet_ros.model.layers import measure_noise
from cmnet_ros.model.noise import NOISE_SHAPE, locate_quads


def test_sample_has_the_standard_deviation_of_white_luma_noise():
    torch.manual_seed(0)
    gray = torch.linspace(0, 1, 320) + 0.01 * torch.randn(1, 1, 240, 320)
    noise = measure_noise(gray.expand(1, 3, -1, -1))
    assert noise.shape == NOISE_SHAPE
    assert noise.mean() == pytest.approx(0.01 * math.sqrt(2 / math.pi), rel=0.1)


def test_gradients_and_axis_aligned_edges_are_not_noise():
    stripes = torch.arange(320) % 2 + torch.linspace(0, 1, 240)[:, None]
    assert measure_noise(stripes.expand(1, 3, -1, -1)).max() < 1e-6


@pytest.mark.parametrize(
    ('size', 'first_quad', 'last_quad'),
    [(1, [0, 0], [0, 0]), (2, [0, 1], [0, 1]), (64, [0, 1], [62, 63]), (640, [9, 10], [629, 630])],
)
def test_quads_are_at_the_cell_centers(size, first_quad, last_quad):
    quads = locate_quads(np.arange(64), size).reshape(32, 2).tolist()
    assert (quads[0], quads[-1]) == (first_quad, last_quad)

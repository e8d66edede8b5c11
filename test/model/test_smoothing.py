import numpy as np
import pytest
import torch
from model.equations import make_random_array, to_batch
from scipy.ndimage import gaussian_filter

from cmnet_ros.model.smoothing import GaussianSmoothing, compute_weighted_mean


@pytest.mark.parametrize('sigma', [1.5, 4.0])
def test_local_mean_matches_scipy_with_weights_normalized_at_the_border(sigma):
    maps = make_random_array(3, 32, 32)
    total, weight = (
        gaussian_filter(array, (0, sigma, sigma), mode='constant', truncate=8)
        for array in (maps, np.ones_like(maps))
    )
    np.testing.assert_allclose(
        GaussianSmoothing(sigma)(to_batch(maps))[0], total / weight, atol=2e-4
    )


def test_linear_fit_matches_weighted_least_squares():
    profile = make_random_array(32)
    positions = np.arange(32)
    # `polyfit` squares its weights.
    expected = [
        np.polyfit(distance, profile, 1, w=np.exp(-0.25 * (distance / 2) ** 2))[1]
        for distance in positions - positions[:, None]
    ]
    fitted = GaussianSmoothing(2.0, fit_slope=True)(torch.tensor(profile).expand(1, 1, 32, 32))
    np.testing.assert_allclose(fitted[0, 0], np.tile(expected, (32, 1)), atol=1e-5)


def test_only_the_linear_fit_reproduces_a_ramp_at_the_border():
    axis = torch.linspace(0, 1, 32)
    ramp = (0.6 * axis + 0.3 * axis[:, None])[None, None]
    torch.testing.assert_close(GaussianSmoothing(4.0, fit_slope=True)(ramp), ramp)
    assert GaussianSmoothing(4.0)(ramp)[0, 0, 0, 0] > 0.05


def test_local_mean_has_a_positive_weight_at_any_distance():
    impulse = torch.zeros(1, 1, 32, 32)
    impulse[..., 0, 0] = 1
    assert GaussianSmoothing(1.5)(impulse).min() > 0


def test_weighted_mean_matches_numpy():
    maps = make_random_array(2, 3, 5, 7)
    weights = make_random_array(2, 1, 5, 7)
    expected = np.average(maps, (2, 3), np.broadcast_to(weights, maps.shape), keepdims=True)
    actual = compute_weighted_mean(torch.tensor(maps), torch.tensor(weights))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)

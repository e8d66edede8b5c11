import numpy as np
import pytest

from cmnet_ros.color.perceptual_metrics import (
    compute_delta_e00,
    compute_lab_delta_e00,
    compute_ssim,
)

# From Table 1 of Sharma, Wu and Dalal (2005): blue, gray, hue wraparound, large and dark pairs.
PUBLISHED_DIFFERENCES = [
    ((50, 2.6772, -79.7751), (50, 0, -82.7485), 2.0425),
    ((50, -1.3802, -84.2814), (50, 0, -82.7485), 1.0),
    ((50, 0, 0), (50, -1, 2), 2.3669),
    ((50, 2.49, -0.001), (50, -2.49, 0.0009), 7.1792),
    ((50, 2.49, -0.001), (50, -2.49, 0.0011), 7.2195),
    ((50, 2.5, 0), (73, 25, -18), 27.1492),
    ((60.2574, -34.0099, 36.2677), (60.4626, -34.1751, 39.4387), 1.2644),
    ((2.0776, 0.0795, -1.135), (0.9033, -0.0636, -0.5514), 0.9082),
]


def make_uniform_image(color):
    return np.full((32, 32, 3), color, np.uint8)


@pytest.mark.parametrize(('lab', 'reference', 'expected'), PUBLISHED_DIFFERENCES)
def test_delta_e00_matches_published_values(lab, reference, expected):
    assert compute_lab_delta_e00(np.array([lab]), np.array([reference])) == pytest.approx(
        expected, abs=1e-4
    )


def test_delta_e00_decodes_srgb_and_averages_over_pixels():
    half_red = make_uniform_image((0, 255, 0))
    half_red[:16] = 255, 0, 0
    red = np.array([[53.24, 80.09, 67.20]])
    green = np.array([[87.73, -86.18, 83.18]])
    expected = compute_lab_delta_e00(red, green) / 2
    assert compute_delta_e00(half_red, make_uniform_image((0, 255, 0))) == pytest.approx(
        expected, abs=0.01
    )


def test_ssim_matches_formula_with_gaussian_window():
    rng = np.random.default_rng(0)
    x = rng.integers(90, 120, (11, 11, 3), np.uint8)
    y = x + rng.integers(0, 40, x.shape, np.uint8)
    gaussian = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    window = np.outer(gaussian, gaussian)[..., None] / gaussian.sum() ** 2
    mean_x = (window * x).sum((0, 1))
    mean_y = (window * y).sum((0, 1))
    variances = (window * ((x - mean_x) ** 2 + (y - mean_y) ** 2)).sum((0, 1))
    covariance = (window * (x - mean_x) * (y - mean_y)).sum((0, 1))
    c1 = 2.55**2
    c2 = 7.65**2
    index = (
        (2 * mean_x * mean_y + c1)
        * (2 * covariance + c2)
        / (mean_x**2 + mean_y**2 + c1)
        / (variances + c2)
    )
    assert compute_ssim(x, y) == pytest.approx(index.mean(), abs=1e-4)

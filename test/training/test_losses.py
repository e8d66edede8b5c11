import math

import pytest
import torch
from skimage.metrics import structural_similarity

from cmnet_ros.training import losses


def make_pixel(*rgb):
    return torch.tensor(rgb).reshape(1, 3, 1, 1)


def test_ssim_loss_matches_scikit_image_on_one_window(monkeypatch):
    monkeypatch.setattr(losses, '_SSIM_WINDOW', 5)  # scikit-image takes odd windows only.
    output, other = torch.rand(2, 1, 3, 5, 5, generator=torch.Generator().manual_seed(0))
    target = output * 0.5 + other * 0.3
    ssim = structural_similarity(
        output[0].numpy(),
        target[0].numpy(),
        win_size=5,
        data_range=1,
        channel_axis=0,
        use_sample_covariance=False,
    )
    assert losses.compute_ssim_loss(output, target).item() == pytest.approx(1 - ssim, abs=1e-5)


def test_log_mse_loss_depends_on_the_error_ratio():
    def compute_loss(*errors):
        output = torch.tensor(errors).reshape(-1, 1, 1, 1).expand(-1, 3, 2, 2)
        return losses.compute_log_mse_loss(output, torch.zeros_like(output)).item()

    assert compute_loss(0.0, 0.0) == 0
    # Half the error is a quarter of the MSE, in one image of two.
    for improved in compute_loss(0.25, 1.0), compute_loss(0.5, 0.5):
        assert compute_loss(0.5, 1.0) - improved == pytest.approx(math.log(4) / 2, rel=0.01)


@pytest.mark.parametrize(
    ('rgb', 'expected'),
    [((0.5, 0.5, 0.5), 0), ((0.9, 0.2, 0.1), 0), ((0.1, 0.2, 0.9), 0), ((0.6, 0.3, 0.8), 0.28)],
)
def test_magenta_loss_penalizes_only_magenta(rgb, expected):
    assert losses.compute_magenta_loss(make_pixel(*rgb), make_pixel(*rgb)).item() == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ('output', 'target', 'expected'), [(0.9, 0.1, 0), (1.0, 1.0, 0), (1.2, 0.5, 0.22)]
)
def test_overexposure_loss_penalizes_values_above_threshold_and_target(output, target, expected):
    assert losses.compute_overexposure_loss(
        make_pixel(*[output] * 3), make_pixel(*[target] * 3)
    ).item() == pytest.approx(expected)


def test_contrast_loss_compares_standard_deviations_and_ignores_brightness_and_position():
    stripes = torch.tensor([-1.0, 1.0]).repeat(4).expand(1, 3, 8, 8)
    target = 0.5 + 0.3 * stripes
    assert losses.compute_contrast_loss(0.4 - 0.3 * stripes, target) < 1e-6
    assert losses.compute_contrast_loss(0.5 + 0.1 * stripes, target).item() == pytest.approx(
        0.2, abs=1e-3
    )

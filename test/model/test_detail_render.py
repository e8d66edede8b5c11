import pytest
import torch

from cmnet_ros.model.correction import Correction
from cmnet_ros.model.render import amplify_detail, denoise_images, render_frames


@pytest.mark.parametrize(
    ('threshold', 'expected'),
    [
        (0, [[0, 0, 0], [0, 16, 0], [0, 0, 0]]),
        (1.5, [[1, 1.5, 1], [1.5, 14.5, 1.5], [1, 1.5, 1]]),
        (99, [[1, 2, 1], [2, 4, 2], [1, 2, 1]]),
    ],
)
def test_denoising_moves_toward_the_binomial_mean_by_at_most_the_threshold(threshold, expected):
    impulse = torch.zeros(1, 1, 3, 3)
    impulse[..., 1, 1] = 16
    assert denoise_images(impulse, torch.tensor(threshold))[0, 0].tolist() == expected


@pytest.mark.parametrize(
    ('color', 'local_mean', 'expected_change'),
    [
        ((0.2, 0.4, 0.2), 0.29, 0.04),
        ((0.2, 0.4, 0.2), 0.31, -0.04),
        ((0.2, 0.9, 0.2), 0.1, 0.07),
        ((0.1, 0.1, 0.1), 0.5, -0.07),
        ((0.2, 1.2, 0.2), 0.1, 0),
        ((-0.1, -0.1, -0.1), 0.5, 0),
    ],
)
def test_detail_term_is_achromatic_and_never_clips(color, local_mean, expected_change):
    base = torch.tensor(color).reshape(1, 3, 1, 1)
    change = amplify_detail(base, torch.tensor([4, local_mean]).reshape(1, 2, 1, 1)) - base
    assert change.flatten().tolist() == pytest.approx([expected_change] * 3, abs=1e-6)


def test_averaged_correction_has_one_result_per_color():
    torch.manual_seed(0)
    black = torch.zeros(1, 3, 1, 1)
    table, maps, detail = torch.rand(1, 3, 2, 2, 2), torch.rand(1, 6, 4, 4), torch.rand(1, 2, 4, 4)
    correction = Correction.from_color_mapping(black, black + 1, table, maps / 2)
    correction = correction._replace(detail=detail, denoise_threshold=black[:, :1] + 0.1)
    images = torch.randint(2, (1, 1, 16, 16)).expand(1, 3, -1, -1) / 2
    assert len(render_frames(images, correction)[:, 0].unique()) > 100
    assert len(render_frames(images, correction.average_local_maps())[:, 0].unique()) == 2


@pytest.mark.parametrize('field', ['detail', 'denoise_threshold'])
def test_averaging_keeps_a_non_finite_value_detectable(field):
    correction = Correction.from_color_mapping(*torch.ones(4, 1, 3, 1, 1))
    assert correction.average_local_maps().is_finite()
    invalid = correction._replace(**{field: getattr(correction, field) + torch.inf})
    assert not invalid.average_local_maps().is_finite()

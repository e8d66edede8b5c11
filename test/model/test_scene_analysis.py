import math
from statistics import harmonic_mean

import pytest
import torch
from model.equations import make_random_array, to_batch

from cmnet_ros.model.layers import measure_noise
from cmnet_ros.model.noise import NOISE_SHAPE
from cmnet_ros.model.scene_analysis import SceneAnalysis

NO_NOISE = torch.zeros(NOISE_SHAPE)
# The analysis adds a quarter of a level for quantization and compression.
NOISE_FLOOR = 0.25 / 255


def analyze_scene(thumbnail, noise=NO_NOISE, covered_column_count=0):
    """Analyze with a given mask, which covers the left columns of the 32x32 cells."""
    logits = torch.full((1, 1, 32, 32), 9.0)
    logits[..., :covered_column_count] = -9
    analysis = SceneAnalysis().requires_grad_(False)
    analysis.mask.register_forward_hook(lambda *_: logits)
    return analysis(thumbnail, noise)


def make_noisy_frame(sigma):
    noise = torch.randn(1, 1, 256, 256, generator=torch.Generator().manual_seed(0))
    return (0.4 + sigma * noise).expand(1, 3, -1, -1).clone()


def estimate_sigma(frame):
    scene = analyze_scene(torch.nn.functional.avg_pool2d(frame, 4), measure_noise(frame))
    return (scene.noise_level.item() - NOISE_FLOOR) * math.sqrt(math.pi / 2)


def test_untrained_mask_leaves_the_thumbnail_unchanged():
    torch.manual_seed(0)
    thumbnail = to_batch(make_random_array(3, 64, 64))
    scene = SceneAnalysis()(thumbnail, NO_NOISE)
    assert scene.validity.min() == 1
    torch.testing.assert_close(scene.thumbnail, thumbnail)


@pytest.mark.parametrize('overlay_value', [0, 1])
def test_covered_cells_take_the_color_of_their_surroundings(overlay_value):
    water = torch.tensor([0.1, 0.5, 0.4]).reshape(1, 3, 1, 1).expand(1, 3, 64, 64)
    thumbnail = water.clone()
    thumbnail[..., :6] = overlay_value
    scene = analyze_scene(thumbnail, covered_column_count=3)
    torch.testing.assert_close(scene.thumbnail, water, rtol=0, atol=2 / 255)


@pytest.mark.parametrize('sigma_levels', [1, 4, 10])
def test_noise_level_measures_a_known_sigma(sigma_levels):
    sigma = sigma_levels / 255
    assert estimate_sigma(make_noisy_frame(sigma)) == pytest.approx(sigma, rel=0.1)


def test_black_border_does_not_lower_the_noise_level():
    frame = make_noisy_frame(4 / 255)
    frame[..., :64] = 0
    assert estimate_sigma(frame) == pytest.approx(4 / 255, rel=0.1)


def test_regions_without_texture_dominate_the_noise_level():
    frame = make_noisy_frame(2 / 255)
    frame[..., :128] = make_noisy_frame(40 / 255)[..., :128]
    # The arithmetic mean would be 21 levels.
    assert estimate_sigma(frame) == pytest.approx(harmonic_mean([2, 40]) / 255, rel=0.1)


def test_contrast_statistics_are_logarithmic():
    texture = to_batch(make_random_array(3, 64, 64)) - 0.5
    weak, strong = (analyze_scene(0.5 + texture * scale).statistics[0] for scale in (0.5, 1))
    assert (strong - weak).tolist() == pytest.approx([math.log(2) / 2] * 3 + [0], abs=0.01)


@pytest.mark.parametrize('value', [0.0, 1.0])
@pytest.mark.parametrize('covered_column_count', [0, 32])
def test_uniform_or_fully_covered_frame_is_unchanged_and_finite(value, covered_column_count):
    thumbnail = torch.full((1, 3, 64, 64), value)
    scene = analyze_scene(thumbnail, covered_column_count=covered_column_count)
    torch.testing.assert_close(scene.thumbnail, thumbnail)
    assert scene.statistics.isfinite().all()


def test_only_the_logits_have_a_gradient_to_the_mask():
    scene = SceneAnalysis()(to_batch(make_random_array(3, 64, 64)), NO_NOISE)
    assert scene.validity_logits.requires_grad
    assert not any(part.requires_grad for part in (scene.thumbnail, scene.statistics))

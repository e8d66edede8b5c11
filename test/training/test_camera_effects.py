import numpy as np
import pytest

from cmnet_ros.training.camera_effects import DiveExample, add_overlay, add_sensor_noise


@pytest.fixture(scope='module')
def example():
    rng = np.random.default_rng(0)
    thumbnail = rng.uniform(0.3, 0.7, (64, 64, 3)).astype(np.float32)
    pixels, target = rng.uniform(0.3, 0.7, (2, 32, 32, 3)).astype(np.float32)
    noise = rng.uniform(0.01, 0.02, (32, 32, 1)).astype(np.float32)
    return DiveExample(thumbnail, pixels, target, noise, np.zeros_like(noise))


@pytest.fixture(scope='module')
def overlays(example):
    return [add_overlay(example, np.random.default_rng(seed)) for seed in range(60)]


def test_sources_index_the_same_scene_point_in_the_original(example, overlays):
    moved_count = 0
    for overlaid, sources in overlays:
        is_visible = sources >= 0
        for name in 'target', 'noise':
            actual, original = (getattr(x, name).reshape(1024, -1) for x in (overlaid, example))
            np.testing.assert_array_equal(actual[is_visible], original[sources[is_visible]])
        # A line thinner than the step of the sampling grid can hit a pixel of an uncovered cell.
        errors = overlaid.pixels.reshape(-1, 3) - example.pixels.reshape(-1, 3)[sources]
        assert np.mean(errors[is_visible] == 0) > 0.99
        moved_count += (sources != np.arange(1024))[is_visible].any()
    assert 0 < moved_count < len(overlays) / 2, 'only bars that shrink the scene move pixels'


def test_covered_pixels_have_no_source_and_are_their_own_target(overlays):
    for overlaid, sources in overlays:
        is_covered = overlaid.coverage[..., 0] > 0
        np.testing.assert_array_equal(sources.reshape(32, 32) == -1, is_covered)
        np.testing.assert_array_equal(overlaid.target[is_covered], overlaid.pixels[is_covered])
        assert 0 < is_covered.mean() < 0.8


def test_coverage_is_the_opacity_of_the_overlay_in_the_thumbnail(example):
    for seed in range(20):
        on_black, on_white = (
            add_overlay(
                example._replace(thumbnail=np.full_like(example.thumbnail, value)),
                np.random.default_rng(seed),
            )[0]
            for value in (0, 1)
        )
        transmission = (on_white.thumbnail - on_black.thumbnail).reshape(32, 2, 32, 2, 3)
        np.testing.assert_allclose(
            transmission.mean((1, 3, 4)), 1 - on_black.coverage[..., 0], atol=1.5 / 255
        )


def test_noise_input_follows_the_added_noise_and_the_target_has_none():
    thumbnail = np.full((64, 64, 3), 0.5, np.float32)
    pixels = thumbnail[::2, ::2]
    examples = [
        add_sensor_noise(thumbnail, pixels, pixels, np.random.default_rng(seed))
        for seed in range(40)
    ]
    estimates = [example.noise.mean() for example in examples]
    assert np.corrcoef(estimates, [example.pixels.std() for example in examples])[0, 1] > 0.95
    assert min(estimates) == 0
    assert 1.5 / 255 < max(estimates) < 5 / 255
    assert all((example.target == 0.5).all() for example in examples)

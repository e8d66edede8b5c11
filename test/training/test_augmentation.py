import numpy as np
import pytest

from cmnet_ros.training.augmentation import SCENES, clamp_target, limit_target_casts

GREEN_WATER = 0.1, 0.6, 0.3
BLUE_WATER = 0.2, 0.5, 0.7
GRAY = 0.5, 0.5, 0.5
RED = 0.7, 0.4, 0.4


@pytest.fixture
def sample_examples(pairs):
    def sample_scene(scene):
        """Return the point-sampled views of the inputs and targets, each (40, S, S, 3)."""
        examples = []
        for seed, pair in enumerate(pairs * 5):
            views = (np.float32([p[::4, ::4]] * 2) / 255 for p in (pair.raw, pair.reference))
            examples.append(SCENES[scene](*views, np.random.default_rng(seed)))
        return np.array(examples)[:, :, 1].swapaxes(0, 1)

    return sample_scene


def compute_red_green_ratio(images):
    return images[..., 0].mean((1, 2)) / images[..., 1].mean((1, 2))


def test_real_scene_keeps_the_input_and_normalizes_reference_contrast():
    raw, reference = np.random.default_rng(0).random((2, 2, 64, 64, 3), np.float32)
    image, target = SCENES['real'](raw, reference, None)
    _, low_contrast_target = SCENES['real'](
        raw, reference * np.float32([0.7, 0.6, 0.4]) + 0.2, None
    )
    np.testing.assert_array_equal(image, raw)
    np.testing.assert_allclose(low_contrast_target, target, atol=0.035)


def test_varied_scene_changes_only_the_input(sample_examples):
    image, target = sample_examples('varied')
    real_image, real_target = sample_examples('real')
    assert np.abs(image - real_image).mean() > 0.02
    np.testing.assert_array_equal(target, real_target)


def test_glare_stays_white_in_the_target(sample_examples):
    image, target = sample_examples('glare')
    white = image.min(-1) >= 1
    assert white.any()
    assert target[white].min() > 0.7
    assert np.median(target[white]) > 0.97


def test_mono_target_is_gray_with_more_contrast(sample_examples):
    image, target = examples = sample_examples('mono')
    assert np.ptp(examples, axis=-1).max() < 1e-6
    assert (target.std((1, 2, 3)) > image.std((1, 2, 3))).all()


def test_submerged_scene_attenuates_red(sample_examples):
    image, target = sample_examples('submerged')
    assert np.median(compute_red_green_ratio(image) / compute_red_green_ratio(target)) < 0.85


def test_lamp_target_keeps_black_water_dark_and_has_no_red_cast(sample_examples):
    image, target = sample_examples('lamp')
    dark = image.max(-1) <= 4 / 255
    assert dark.any()
    assert target[dark].mean() < 6 / 255
    assert compute_red_green_ratio(target).mean() < 1.05


@pytest.mark.parametrize('scene', ['air', 'dusk', 'empty', 'photograph'])
def test_identity_scenes_have_target_equal_to_input(sample_examples, scene):
    np.testing.assert_array_equal(*sample_examples(scene))


def test_air_scene_is_red_dominant(sample_examples):
    assert compute_red_green_ratio(sample_examples('air')[0]).mean() > 1.1


def test_gear_scene_adds_red_patches_and_keeps_the_correction(sample_examples):
    image, target = sample_examples('gear')
    assert (image[..., 0] > image[..., 1] + 0.2).any()
    assert np.abs(image - target).mean((1, 2, 3)).min() > 0.005


@pytest.mark.parametrize('scene', ['silt', 'cloud'])
def test_turbid_scene_has_less_contrast_than_its_target(sample_examples, scene):
    image, target = sample_examples(scene).std((2, 3)).mean(-1)
    assert np.median(image / target) < 0.5


def test_open_water_target_changes_the_color_and_adds_no_contrast(sample_examples):
    image, target = sample_examples('water')
    assert np.ptp(target - image, axis=(1, 2)).max() < 1e-5
    image_saturation, target_saturation = (np.ptp(x.mean((1, 2)), axis=1) for x in (image, target))
    red, green, _ = image.mean((1, 2)).T
    is_water = green > red  # The other examples are white or red surfaces, which stay unchanged.
    assert is_water.any()
    assert (target_saturation < image_saturation)[is_water].all()


@pytest.mark.parametrize('scene', ['night', 'dim'])
def test_dark_scene_has_a_brighter_target(sample_examples, scene):
    image, target = sample_examples(scene).clip(0, 1).mean((2, 3, 4))
    assert np.median(target / image) > 1.5


def test_night_target_keeps_black_water_dark(sample_examples):
    image, target = sample_examples('night')
    is_black = image.max(-1) <= 0
    assert is_black.any()
    assert target[is_black].mean() < 4 / 255


def make_flat_image(color):
    return np.full((32, 32, 3), color)


@pytest.mark.parametrize(
    ('image', 'target', 'expected'),
    [
        (0, 0.5, 0),
        (4 / 255, 0.5, 4.6 / 255),
        (0.3, 0.6, 0.6),
        (0.9, 1.2, 0.975),
        (1, 1, 1),
        (0.5, -1, 0),
    ],
)
def test_clamp_target_preserves_black_and_highlights(image, target, expected):
    result = clamp_target(np.array([0, image, 0.0]), np.full(3, target))
    assert result == pytest.approx([expected] * 3, abs=1e-3)


def test_red_cast_is_limited():
    red, green, _ = limit_target_casts(make_flat_image(GREEN_WATER), make_flat_image(RED))[16, 16]
    assert red - green == pytest.approx(0.03)


def test_blue_cast_is_limited():
    _, green, blue = limit_target_casts(
        make_flat_image(BLUE_WATER), make_flat_image((0.1, 0.1, 0.8))
    )[16, 16]
    assert blue - green == pytest.approx(0.3)


def test_small_red_object_is_not_limited():
    target = make_flat_image(GRAY)
    target[15:17, 15:17] = RED
    np.testing.assert_array_equal(limit_target_casts(make_flat_image(GREEN_WATER), target), target)


@pytest.mark.parametrize('color', [RED, BLUE_WATER])
def test_cast_present_in_the_input_is_not_limited(color):
    np.testing.assert_array_equal(
        limit_target_casts(make_flat_image(color), make_flat_image(color)), make_flat_image(color)
    )

import numpy as np
import pytest
from skimage.color import rgb2lab
from version_markers import MIN_IMAGE_SHAPE

from cmnet_ros.color.baselines import apply_auto_levels, apply_gray_world_clahe


def make_low_contrast_image(shape, low=(10, 70, 90), high=(70, 170, 220)):
    return np.random.default_rng(0).integers(low, high, (*shape, 3)).astype(np.uint8)


def test_levels_maps_thumbnail_extremes_to_3_and_95_percent():
    image = make_low_contrast_image((128, 192))
    sorted_values = np.sort(image.reshape(64, 2, 64, 3, 3).mean((1, 3)).reshape(-1, 3), axis=0)
    dark = sorted_values[:16].mean(0)
    bright = sorted_values[-16:].mean(0)
    expected = 255 * (0.03 + 0.92 * (image - dark) / (bright - dark))
    np.testing.assert_allclose(apply_auto_levels(image), expected.clip(0, 255), atol=0.6)


def test_levels_uses_minimum_span_of_one_eighth():
    image = np.full((64, 64, 3), 100, np.uint8)
    image[32:] = 110
    # 0.03 * 255, plus 10 * 0.92 / 0.125.
    assert np.unique(apply_auto_levels(image)).tolist() == [8, 81]


def test_gray_world_removes_tint_from_gray_scene():
    gray = np.random.default_rng(0).uniform(60, 200, (128, 128, 1))
    lab = rgb2lab(apply_gray_world_clahe(np.rint(gray * [0.4, 0.9, 1.0]).astype(np.uint8)))
    assert np.abs(lab[..., 1:]).mean() < 1


def test_clahe_contrast_gain_matches_clip_limit_of_2():
    image = make_low_contrast_image((512, 512), 110, 140)[..., :1].repeat(3, 2)
    contrast_gain = (
        rgb2lab(apply_gray_world_clahe(image))[..., 0].std() / rgb2lab(image)[..., 0].std()
    )
    # Each of 30 bins is clipped to twice the mean count, and the excess is spread over 256 bins.
    assert contrast_gain == pytest.approx(2 + (1 - 2 * 30 / 256), rel=0.1)


@pytest.mark.parametrize('baseline', [apply_gray_world_clahe, apply_auto_levels])
@pytest.mark.parametrize('shape', [MIN_IMAGE_SHAPE, (7, 131)])
def test_baseline_accepts_any_size_and_does_not_modify_input(baseline, shape):
    image = make_low_contrast_image(shape)
    result = baseline(image)
    assert (result.shape, result.dtype) == (image.shape, np.uint8)
    np.testing.assert_array_equal(image, make_low_contrast_image(shape))

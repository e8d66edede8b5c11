import numpy as np
import pytest

from cmnet_ros.color.metrics import compute_psnr_db, compute_uciqe, compute_uiqm

BLACK = np.zeros((8, 8, 3), np.uint8)


def test_scores_match_public_implementations():
    y, x = np.mgrid[:64, :64]
    channels = (x * x + 3 * y) % 97, x * y % 151 + 60, (5 * x + y * y) % 173 + 80
    pattern = np.dstack(channels).astype(np.uint8)
    pattern[0, 0], pattern[0, 1] = 0, 255
    # The outputs of JOU-UIP/UCIQE and xahidbuffon/FUnIE-GAN; see docs/evaluating.md.
    assert compute_uciqe(pattern) == pytest.approx(0.49711, abs=1e-4)
    assert compute_uiqm(pattern) == pytest.approx(1.70971, abs=1e-4)


def test_uciqe_of_two_gray_levels_has_only_contrast_and_saturation_terms():
    image = np.full((20, 20, 3), 119, np.uint8)  # L* is 50.
    image[:10] = 255
    lightness = np.array([128 / 255, 1])
    chroma = np.sqrt(2) * 128 / 255
    expected = 0.2745 * np.ptp(lightness) + 0.2576 * np.mean(chroma / np.hypot(chroma, lightness))
    assert compute_uciqe(image) == pytest.approx(expected, abs=1e-6)


def test_uiqm_of_uniform_color_has_only_colorfulness_and_contrast_terms():
    cast = np.hypot(20 - 100, (20 + 100) / 2 - 180)
    michelson = (180 - 20) / (180 + 20)
    expected = -0.0282 * 0.0268 * cast - 3.5753 * michelson * np.log(michelson)
    assert compute_uiqm(np.full((20, 20, 3), (20, 100, 180), np.uint8)) == pytest.approx(expected)


@pytest.mark.filterwarnings('error')
def test_black_image_has_finite_scores():
    black = np.zeros((20, 20, 3), np.uint8)
    assert (compute_uciqe(black), compute_uiqm(black)) == pytest.approx((0.2576, 0), abs=1e-6)


def test_psnr_averages_squared_error_over_channels():
    red = np.full_like(BLACK, (30, 0, 0))
    assert compute_psnr_db(red, BLACK) == pytest.approx(10 * np.log10(255**2 / (30**2 / 3)))


def test_psnr_of_identical_images_is_100_db():
    assert compute_psnr_db(BLACK, BLACK) == 100

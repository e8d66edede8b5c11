"""Each metric gives the analytic value for a method whose behavior is known."""

import cv2
import numpy as np
import pytest

from cmnet_ros.color.baselines import apply_auto_levels
from cmnet_ros.errors import InputError
from cmnet_ros.evaluation.quality_metrics import artifacts, scenes, stability, suite, visibility
from cmnet_ros.evaluation.quality_metrics.methods import BASELINES, Method
from cmnet_ros.evaluation.quality_metrics.stability import measure_flicker_levels

SEABED = scenes.quantize_levels(scenes.make_faint_seabed((100, 110, 120)))


def double_contrast(rgb):
    mean = rgb.mean(axis=(0, 1)).round()
    return scenes.quantize_levels(2.0 * rgb - mean)


def normalize_mean(rgb):
    """Shift the image so that its mean is 128."""
    return scenes.quantize_levels(rgb + (128 - rgb.mean()))


def sharpen_locally(rgb):
    return cv2.addWeighted(rgb, 2, cv2.blur(rgb, (61, 61)), -1, 0)


def create_lagging_stream():
    """Return a stream that outputs the mean of each frame and the previous one."""
    frames = []

    def enhance_frame(rgb, _stamp_s):
        frames.append(rgb)
        return scenes.quantize_levels(np.mean(frames[-2:], axis=0))

    return enhance_frame


def test_milk_scores_compare_with_the_leveled_first_step():
    clear = SEABED[:48, :48]
    reference = apply_auto_levels(clear)
    noisy = scenes.add_noise(reference)
    scores = visibility.measure_milk(np.asarray, [clear, *[reference] * 9, *[noisy] * 9])
    noisy_psnr_db = 20 * np.log10(255 / scenes.NOISE_SIGMA)
    assert scores.psnr_db == pytest.approx((100 + noisy_psnr_db) / 2, abs=0.2)
    assert scores.thick_ssim < 0.999
    assert scores.ssim == pytest.approx((1 + scores.thick_ssim) / 2)


def test_milk_series_is_read_in_numeric_order_and_must_be_complete(tmp_path):
    for step in range(1, 21):
        name = f'a{step}.png' if step >= 10 else f'{step}.png'
        cv2.imwrite(str(tmp_path / name), np.full((8, 8, 3), step, np.uint8))
    series = visibility.read_milk_series(tmp_path)
    assert [image[0, 0, 0] for image in series] == list(range(1, 20))
    assert series[0].shape == (500, 736, 3)
    (tmp_path / 'a12.png').unlink()
    with pytest.raises(InputError, match=r'missing: 12$'):
        visibility.read_milk_series(tmp_path)


def test_night_scores_cover_only_dim_and_black_pixels():
    frame = np.uint8([[[4, 0, 2], [5, 5, 5], [16, 2, 2], [0, 80, 0], [0, 0, 81]]])
    result = np.uint8([[[3, 6, 9], [99, 99, 99], [40, 10, 10], [0, 240, 0], [0, 0, 81]]])
    assert visibility.measure_night(lambda _: result, frame) == (3, 6)
    assert np.isnan(visibility.measure_night(np.asarray, SEABED + 60)).all()


def test_growth_separates_contrast_from_noise():
    assert visibility.measure_growth(double_contrast, SEABED) == pytest.approx((2, 2), abs=0.01)
    blurred = visibility.measure_growth(lambda rgb: cv2.blur(rgb, (3, 3)), SEABED)
    assert blurred == pytest.approx((1, 1 / 3), abs=0.04)


def test_noise_gain_of_a_linear_method_is_its_gain():
    assert artifacts.measure_noise_gain(double_contrast) == pytest.approx(2, abs=0.01)


def test_overlay_shift_is_the_change_of_the_scene_alone():
    gray = np.full((72, 96, 3), 120, np.uint8)
    assert set(artifacts.measure_overlay_shifts(np.asarray, SEABED).values()) == {0}
    shifts = artifacts.measure_overlay_shifts(normalize_mean, gray)
    assert shifts['added_bars'] == 120 * 320 / 1280
    assert shifts['covering_bars'] == 120 * 320 / 960


@pytest.mark.parametrize('object_level', artifacts.HALO_OBJECT_LEVELS.values())
def test_halo_is_a_local_change_and_not_a_global_one(object_level):
    assert artifacts.measure_halo(normalize_mean, object_level) < 0.1
    assert artifacts.measure_halo(sharpen_locally, object_level) > 15


def test_block_grid_is_the_excess_step_at_block_edges():
    checkerboard = np.indices((8, 8)).sum(axis=0) % 2 * 6 + 100
    blocks = np.dstack([np.kron(checkerboard, np.ones((8, 8))).astype(np.uint8)] * 3)
    assert artifacts.measure_block_grid(double_contrast, blocks) == 12
    assert abs(artifacts.measure_block_grid(np.asarray, SEABED)) < 0.05
    assert artifacts.measure_block_grid(np.asarray, artifacts.compress_h264(SEABED)) > 0.5


@pytest.mark.parametrize('add_object', scenes.FOREGROUND_OBJECTS.values())
def test_foreground_object_is_outside_the_measured_region(add_object):
    assert (add_object(SEABED, 0) == SEABED).all()
    assert (add_object(SEABED, 1) != SEABED).mean() > 0.04
    assert stability.measure_object_shift(BASELINES['raw'], SEABED, add_object) == (0, 0)


def test_object_shift_of_a_mean_normalizing_method_is_the_change_of_the_mean():
    gray = np.full((18, 32, 3), 55, np.uint8)
    method = Method.from_function(normalize_mean)
    shift = stability.measure_object_shift(method, gray, scenes.add_white_object)
    assert shift == (0.05 * 200, 0.05 * 200)


def test_trail_is_the_lag_behind_the_square():
    black = np.zeros((18, 32, 3), np.uint8)
    assert stability.measure_trail(BASELINES['levels'], black, (240,) * 3) == 0
    # The square covered one of the trail's three steps in the previous frame.
    lagging = Method(np.asarray, create_lagging_stream)
    assert stability.measure_trail(lagging, black, (240,) * 3) == pytest.approx(120 / 3)


def test_silt_reversal_detects_a_correction_that_switches_off():
    scene = apply_auto_levels(SEABED) // 2 + 64

    def enhance_above_threshold(rgb):
        return double_contrast(rgb) if rgb[..., 1].std() > 5 else rgb

    for enhance, expected in (double_contrast, 0), (enhance_above_threshold, 0.5):
        gains = stability.measure_silt_response(Method.from_function(enhance), scene)
        assert stability.compute_silt_reversal(gains) == pytest.approx(expected, abs=0.02)
    assert stability.compute_silt_reversal([1, 2, 4, 3, 1]) == 0


def test_flicker_of_a_video_skips_a_change_of_size():
    frames = [np.full((size, 2, 3), 100, np.uint8) for size in (2, 2, 2, 4)]
    method = Method(np.asarray, lambda: lambda rgb, stamp_s: rgb + int(stamp_s))
    assert stability.measure_flicker(method, zip((0, 1, 4, 50), frames, strict=True)) == (2, 3)


def test_flicker_is_the_largest_mean_channel_shift_over_unchanged_pixels():
    raw = np.zeros((1, 3, 3), np.uint8), np.uint8([[[0, 0, 0], [0, 0, 0], [0, 1, 0]]])
    before = np.full((1, 3, 3), 100, np.uint8)
    after = np.uint8([[[101, 98, 109], [101, 95, 91], [255, 255, 255]]])
    assert measure_flicker_levels(raw, (before, after)) == 3.5


def test_flicker_is_none_without_unchanged_pixels():
    frames = np.zeros((2, 2, 3), np.uint8), np.ones((2, 2, 3), np.uint8)
    assert measure_flicker_levels(frames, frames) is None


@pytest.mark.parametrize(
    ('measure', 'expected'),
    [
        (suite.measure_turbidity, {'turbid_contrast_growth': 1, 'turbid_noise_growth': 1}),
        (suite.measure_darkness, {'dim_gain': 1}),
        (suite.measure_silt, {'silt_reversal': 0, 'thickest_silt_gain': 1}),
    ],
)
def test_black_frame_is_excluded_unless_it_is_the_only_one(measure, expected):
    def measure_frames(*frames):
        values = measure(BASELINES['raw'], suite.QualityMetricInputs(frames, night_frames=frames))
        return {name: values[name] for name in expected}

    dim_scene = cv2.resize(np.uint8([[[20] * 3, [80] * 3]]), (64, 48))
    black_frame = np.zeros_like(dim_scene)
    assert measure_frames(black_frame, dim_scene) == pytest.approx(expected)
    assert np.isnan(list(measure_frames(black_frame).values())).all()

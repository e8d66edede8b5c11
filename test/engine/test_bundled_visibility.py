"""The model card's limits for turbid and dark water, on the simulated dive and the night clip."""

import numpy as np
import pytest
from engine.support import read_clip_frames

from cmnet_ros import Enhancer
from cmnet_ros.color.baselines import apply_gray_world_clahe
from cmnet_ros.color.spaces import linear_to_srgb
from cmnet_ros.evaluation.quality_metrics import artifacts, scenes, stability, visibility
from cmnet_ros.evaluation.quality_metrics.methods import BASELINES, Method
from cmnet_ros.simulation.renderer import render_ground_truth
from cmnet_ros.simulation.video import DEFAULT_DEPTH_M
from cmnet_ros.simulation.water import WATER_TYPES
from cmnet_ros.study.color_chart import compute_chart_error


@pytest.fixture(scope='module')
def night_frame(data_directory):
    [frame] = read_clip_frames(data_directory, 'night_1080p', 0, 1)
    return scenes.resize_image(frame, (960, 540))


def test_chart_in_thick_harbor_water_is_closer_than_with_the_classic_pipeline(enhancer):
    view = render_ground_truth((320, 180))
    columns, rows = view.patch_xy.T
    range_m = view.range_m * (4 / view.range_m[rows, columns].mean())
    linear = WATER_TYPES['harbor'].simulate_underwater(view.linear_rgb, range_m, DEFAULT_DEPTH_M)
    observed = scenes.quantize_levels(linear_to_srgb(linear) * 255)
    assert compute_chart_error(view, enhancer.enhance(observed)) < compute_chart_error(
        view, apply_gray_world_clahe(observed)
    )


def test_night_is_brightened_but_black_is_not(enhancer, night_frame):
    dim_gain, black_level = visibility.measure_night(enhancer.enhance, night_frame)
    assert dim_gain >= 2
    assert black_level <= 4


def test_noise_gain_in_open_water_is_at_most_1_5(enhancer):
    assert artifacts.measure_noise_gain(enhancer.enhance) <= 1.5


@pytest.mark.parametrize('transmission', [0.5, 0.2, 0.08])
def test_contrast_grows_more_than_noise_in_silt(enhancer, image, transmission):
    turbid = scenes.quantize_levels(scenes.add_silt(image, transmission))
    growth = visibility.measure_growth(enhancer.enhance, turbid)
    assert growth.contrast > max(growth.noise, 0.7 / transmission)


def test_clarity_2_has_more_contrast_and_less_noise_than_clahe(image):
    growth = visibility.measure_growth(Enhancer(device='cpu', clarity=2).enhance, image)
    clahe = visibility.measure_growth(BASELINES['clahe'].enhance, image)
    assert growth.contrast > clahe.contrast
    assert growth.noise / growth.contrast < clahe.noise / clahe.contrast


def test_correction_rises_and_falls_once_with_a_silt_cloud(enhancer, image):
    gains = stability.measure_silt_response(Method.from_enhancer(enhancer), image)
    assert stability.compute_silt_reversal(gains) < 0.05
    assert gains[len(gains) // 2] > 2 * gains[0]


def test_port_and_text_barely_shift_the_scene(enhancer, image):
    shifts = artifacts.measure_overlay_shifts(enhancer.enhance, image)
    assert shifts['port'] <= 4
    assert shifts['text'] <= 2.5


def test_bars_stay_black(enhancer, image):
    with_bars = scenes.add_side_bars(scenes.resize_image(image, scenes.OVERLAY_SCENE_SIZE))
    assert enhancer.enhance(with_bars)[:, :159].max() <= 1


def test_white_object_shifts_the_rest_by_at_most_5_levels(enhancer, image):
    method = Method.from_enhancer(enhancer)
    assert max(stability.measure_object_shift(method, image, scenes.add_white_object)) <= 5


def test_white_frame_stays_white(enhancer):
    assert enhancer.enhance(np.full((90, 160, 3), 255, np.uint8)).min() >= 240

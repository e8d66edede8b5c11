"""Flicker, lag and ghosting of the temporal filter, in 8-bit levels."""

import cv2
import numpy as np
import pytest
from engine.scenarios import (
    DISTURBANCES,
    SCENE_CHANGES,
    apply_gain,
    enhance_frames,
    measure_error_after_scene_change,
)
from engine.support import CLIPS, compute_absolute_difference, pixels_to_tensor, read_clip_frames

from cmnet_ros.engine.backend import NetworkInputs
from cmnet_ros.engine.cpu.backend import CpuBackend
from cmnet_ros.engine.options import FULL_RESOLUTION
from cmnet_ros.evaluation.quality_metrics import stability
from cmnet_ros.evaluation.quality_metrics.methods import Method

# The green clip starts with two static images and a brightness step.
FIRST_FRAME = {'green_left_half': 181}


@pytest.fixture(scope='module', params=['simulated', *CLIPS])
def clip_frames(request, dive_frames):
    if request.param == 'simulated':
        return dive_frames
    start = FIRST_FRAME.get(request.param, 0)
    frames = read_clip_frames(
        request.getfixturevalue('data_directory'), request.param, start, start + 150
    )
    # Nearest-neighbor resizing keeps identical pixels identical.
    return [cv2.resize(frame, (320, 180), interpolation=cv2.INTER_NEAREST) for frame in frames]


def measure_flicker(enhancer, frames):
    timed_frames = ((index / 30, frame) for index, frame in enumerate(frames))
    return stability.measure_flicker(Method.from_enhancer(enhancer), timed_frames)


def test_video_without_cuts_does_not_flicker(enhancer, clip_frames):
    mean, maximum = measure_flicker(enhancer, clip_frames)
    assert mean <= 0.3
    assert maximum <= 1.8


@pytest.mark.parametrize('disturbance', DISTURBANCES)
def test_disturbance_is_not_detected_as_a_cut(enhancer, image, disturbance):
    frames = DISTURBANCES[disturbance](image)
    _, maximum = measure_flicker(enhancer, frames)
    assert maximum <= 1.8


@pytest.mark.parametrize('scene_change', SCENE_CHANGES)
def test_filter_settles_three_frames_after_a_scene_change(enhancer, clip_frames, scene_change):
    before, after = SCENE_CHANGES[scene_change](clip_frames[-32:-4], clip_frames[-4:])
    assert measure_error_after_scene_change(enhancer, before, after) <= 1.5


def test_cut_on_the_second_frame_is_detected(enhancer, dive_frames):
    assert (
        measure_error_after_scene_change(enhancer, [dive_frames[0][::-1, :, ::-1]], dive_frames)
        <= 1.5
    )


@pytest.mark.parametrize('color', stability.TRAIL_COLORS)
def test_moving_object_leaves_no_ghosting(enhancer, image, color):
    assert stability.measure_trail(Method.from_enhancer(enhancer), image, color) <= 2


def test_filter_lags_a_slow_fade_and_converges(enhancer, image):
    faded = [apply_gain(image, gain) for gain in np.linspace(1, 0.7, 20)]
    frames = faded + faded[-1:] * 250
    results = list(enhance_frames(enhancer, frames, rate_hz=10))
    unfiltered = enhancer.enhance(frames[-1])
    assert compute_absolute_difference(results[19], unfiltered).mean() > 2
    assert compute_absolute_difference(results[-1], unfiltered).mean() < 0.5


@pytest.mark.parametrize(('lag', 'min_lag', 'max_lag'), [(30, 20, 22), (200, 0, 60)])
def test_slew_rate_is_3_levels_per_second_unless_lag_is_large(
    weights, image, lag, min_lag, max_lag
):
    backend = CpuBackend(weights, FULL_RESOLUTION, 1)
    # Without local contrast, the correction's maps are those of the filter's state.
    inputs = NetworkInputs(pixels_to_tensor(image[::4, ::4]), backend.measure_noise(image), 0.0)
    unfiltered, state = backend.predict_correction(inputs)
    state = *state[:-1], unfiltered.maps + lag / 255
    for _ in range(30):
        correction, state = backend.predict_correction(inputs, state, elapsed_s=0.1)
    assert min_lag < (correction.maps - unfiltered.maps).mean() * 255 < max_lag

"""What the weights of `cmnet adapt` do to frames, through `Enhancer`."""

import cv2
import numpy as np
import pytest

from cmnet_ros import Enhancer
from cmnet_ros.adaptation.look_range import measure_image_look, write_adapted_weights
from cmnet_ros.engine.onnx_export import ExportOptions, export_onnx_graph, verify_onnx_graph
from cmnet_ros.model.weights_file import read_weights

GREEN_WATER = 70, 150, 110
BLUE_WATER = 40, 110, 170


def make_scene(seed, color=GREEN_WATER, contrast=20.0):
    texture = np.random.default_rng(seed).normal(size=(18, 32)).astype(np.float32)
    texture = cv2.resize(texture, (320, 180), interpolation=cv2.INTER_CUBIC)
    return (texture[..., None] * contrast + color).clip(0, 255).round().astype(np.uint8)


def make_silty_scene(seed):
    return make_scene(seed, (110, 135, 110), 6)


def write_weights_for(path, convert_image=np.asarray):
    rng = np.random.default_rng(0)
    images = (
        make_scene(seed, np.multiply(GREEN_WATER, rng.uniform(0.85, 1.15)), rng.uniform(16, 24))
        for seed in range(40)
    )
    write_adapted_weights(path, [measure_image_look(convert_image(image)) for image in images])
    return path


@pytest.fixture(scope='module')
def weights_path(tmp_path_factory):
    return write_weights_for(tmp_path_factory.mktemp('adapted') / 'a.safetensors')


@pytest.fixture(scope='module')
def enhancer(weights_path):
    return Enhancer(weights_path, 'cpu')


def measure_difference(first, second):
    return np.abs(first.astype(float) - second).mean()


@pytest.mark.parametrize('resolution', [64, 80, 200, 0])
def test_frame_with_the_training_look_is_unchanged(weights_path, resolution):
    frame = make_scene(100)
    assert np.array_equal(Enhancer(weights_path, 'cpu', resolution).enhance(frame), frame)


@pytest.mark.parametrize(
    'frame',
    [make_silty_scene(100), make_scene(100, BLUE_WATER)],
    ids=['silt', 'blue'],
)
def test_other_water_moves_toward_the_training_look(enhancer, frame):
    adapted = enhancer.enhance(frame)
    expected = make_scene(100)
    assert measure_difference(adapted, expected) < 0.4 * measure_difference(frame, expected)
    assert adapted.mean(axis=2).std() == pytest.approx(expected.mean(axis=2).std(), rel=0.3)


def test_dim_frame_regains_the_documented_fraction_of_its_exposure(enhancer):
    frame = make_scene(100) // 4
    adapted = enhancer.enhance(frame)
    assert adapted.mean((0, 1)) == pytest.approx(frame.mean((0, 1)) * 4**0.6, rel=0.1)
    assert adapted.std((0, 1)) == pytest.approx(frame.std((0, 1)) * 4**0.6, rel=0.15)


def test_dark_frame_with_high_contrast_is_not_clipped(enhancer):
    frame = make_scene(100) // 8
    frame[40:140, 100:220] = make_scene(100, contrast=40)[40:140, 100:220]
    assert (enhancer.enhance(frame) > 245).mean() < (frame > 245).mean() + 0.02


def test_sensor_noise_is_amplified_less_than_the_scene(enhancer):
    clean = make_scene(100) // 4
    noisy = (clean + np.random.default_rng(0).normal(0, 1.5, clean.shape)).round().astype(np.uint8)
    adapted = enhancer.enhance(clean)
    noise_gain = measure_difference(enhancer.enhance(noisy), adapted) / measure_difference(
        noisy, clean
    )
    assert noise_gain < 0.7 * adapted.std() / clean.std()


@pytest.mark.parametrize('level', [0, 114, 255])
@pytest.mark.parametrize('axis', [0, 1])
def test_bars_do_not_change_the_correction(enhancer, level, axis):
    frame = make_silty_scene(100)
    padding = [(53, 53) if index == axis else (0, 0) for index in range(3)]
    adapted = enhancer.enhance(np.pad(frame, padding, constant_values=level))
    scene = adapted.take(range(53, 53 + frame.shape[axis]), axis)
    assert measure_difference(scene, enhancer.enhance(frame)) < 1.5
    assert level or not adapted.take(range(50), axis).any()


def test_letterboxed_training_set_gives_the_same_correction(enhancer, tmp_path):
    path = write_weights_for(tmp_path / 'a', lambda rgb: np.pad(rgb, ((70, 70), (0, 0), (0, 0))))
    frame = make_silty_scene(100)
    assert measure_difference(Enhancer(path, 'cpu').enhance(frame), enhancer.enhance(frame)) < 1.5


@pytest.mark.parametrize('clarity', [0, 2])
def test_clarity_has_no_effect(weights_path, enhancer, clarity):
    frame = make_silty_scene(100)
    actual = Enhancer(weights_path, 'cpu', clarity=clarity).enhance(frame)
    assert np.array_equal(actual, enhancer.enhance(frame))


def test_stream_filters_the_correction(enhancer):
    """The static left half reveals the changes of the correction that the right half causes."""
    stream = enhancer.stream()
    filtered = []
    unfiltered = []
    for index in range(20):
        frame = make_silty_scene(100)
        frame[:, 160:] = make_scene(100, (110, 135, 110), 6 + index % 2 * 1.5)[:, 160:]
        filtered.append(stream.enhance(frame, index / 30)[:, :150])
        unfiltered.append(enhancer.enhance(frame)[:, :150])
    assert measure_difference(*filtered[-2:]) < 0.25 * measure_difference(*unfiltered[-2:])


def test_hold_keeps_the_adapted_mapping(enhancer):
    frame = make_silty_scene(100)
    stream = enhancer.stream()
    expected = stream.enhance(frame, 0)[:, :150]
    stream.hold = True
    frame[:, 160:] //= 3
    assert measure_difference(stream.enhance(frame, 1 / 30)[:, :150], expected) < 0.5


@pytest.mark.parametrize('level', [0, 128, 255])
@pytest.mark.parametrize('shape', [(1, 1), (48, 64, 3)])
def test_blank_frame_stays_uniform(enhancer, level, shape):
    adapted = enhancer.enhance(np.full(shape, level, np.uint8))
    assert np.ptp(adapted, axis=(0, 1)).max() <= 1
    assert level or not adapted.any()


def test_exported_graph_matches_the_enhancer(weights_path, enhancer):
    options = ExportOptions(enhancer.resolution, temporal_filter=True)
    graph = export_onnx_graph(read_weights(weights_path), options)
    assert verify_onnx_graph(graph, enhancer, options).max_levels <= 2

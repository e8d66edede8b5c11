import dataclasses
import json
import tracemalloc

import cv2
import numpy as np
import pytest
from skimage.color import rgb2lab, rgb2xyz
from skimage.data import astronaut, colorwheel

from cmnet_ros.color.cast import measure_cast
from cmnet_ros.color.spaces import linear_to_srgb, srgb_to_linear
from cmnet_ros.simulation.water import WATER_TYPES

pytestmark = pytest.mark.filterwarnings('error::RuntimeWarning')

D65_XY = (0.3127, 0.3290)
TEAL = (30, 140, 140)


def make_uniform_image(color, size=(90, 160)):
    return np.full((*size, 3), color, np.uint8)


def encode_srgb(linear):
    return np.rint(linear_to_srgb(linear) * 255).astype(np.uint8)


def simulate_underwater_image(water, range_m, depth_m):
    scene = srgb_to_linear(astronaut()[::4, ::4] / 255)
    ranges_m = np.full(scene.shape[:2], range_m, np.float32)
    return encode_srgb(WATER_TYPES[water].simulate_underwater(scene, ranges_m, depth_m))


def compute_reference_xy(rgb):
    xyz = rgb2xyz(rgb).mean(axis=(0, 1))
    return xyz[:2] / xyz.sum()


@pytest.mark.parametrize('color', [TEAL, (255, 0, 0), (0, 0, 255), (3, 20, 9), (200, 180, 90)])
def test_lab_and_xy_of_uniform_image_match_scikit_image(color):
    cast = measure_cast(make_uniform_image(color))
    assert cast.lab == pytest.approx(rgb2lab(make_uniform_image(color))[0, 0], abs=0.02)
    assert cast.xy == pytest.approx(compute_reference_xy(make_uniform_image(color)), abs=1e-4)


def test_sampled_statistics_match_scikit_image_on_all_pixels():
    image = simulate_underwater_image('coastal', 2, 3)
    lab = rgb2lab(image)
    cast = measure_cast(image)
    assert cast.lab == pytest.approx(lab.mean(axis=(0, 1)), abs=1)
    assert cast.xy == pytest.approx(compute_reference_xy(image), abs=0.003)
    assert cast.contrast == pytest.approx(lab[..., 0].std() / 50, abs=0.01)


@pytest.mark.parametrize(
    ('color', 'hue'),
    [
        pytest.param((128, 128, 128), 'neutral', id='gray'),
        pytest.param((122, 128, 128), 'neutral', id='faint tint'),
        pytest.param((0, 0, 255), 'blue', id='blue'),
        pytest.param((0, 0, 128), 'blue', id='navy'),
        pytest.param((0, 191, 255), 'blue', id='deepskyblue'),
        pytest.param((70, 130, 180), 'blue', id='steelblue'),
        pytest.param((0, 255, 255), 'blue-green', id='cyan'),
        pytest.param((0, 128, 128), 'blue-green', id='teal'),
        pytest.param((64, 224, 208), 'blue-green', id='turquoise'),
        pytest.param((46, 139, 87), 'green', id='seagreen'),
        pytest.param((0, 128, 0), 'green', id='green'),
        pytest.param((128, 128, 0), 'yellow', id='olive'),
        pytest.param((255, 215, 0), 'yellow', id='gold'),
        pytest.param((255, 165, 0), 'orange', id='orange'),
        pytest.param((255, 0, 0), 'red', id='red'),
        pytest.param((220, 20, 60), 'red', id='crimson'),
        pytest.param((255, 0, 255), 'magenta', id='magenta'),
        pytest.param((219, 112, 147), 'magenta', id='palevioletred'),
    ],
)
def test_hue_names_match_css_colors(color, hue):
    assert measure_cast(make_uniform_image(color)).hue == hue


@pytest.mark.parametrize(
    ('water', 'hue'), [('ocean', 'blue'), ('shelf', 'blue-green'), ('harbor', 'green')]
)
def test_hue_matches_water_type(water, hue):
    assert measure_cast(simulate_underwater_image(water, 6, 6)).hue == hue


@pytest.mark.parametrize('image', [astronaut, colorwheel])
def test_colorful_image_is_neutral(image):
    cast = measure_cast(image())
    assert cast.hue == 'neutral'
    assert cast.severity < 0.15


@pytest.mark.parametrize('water', WATER_TYPES)
def test_severity_and_red_loss_increase_with_range_and_depth(water):
    casts = [
        measure_cast(simulate_underwater_image(water, distance_m, distance_m))
        for distance_m in (2, 3, 4, 6, 8, 12)
    ]
    assert np.all(np.diff([cast.severity for cast in casts]) > 0)
    assert np.all(np.diff([cast.red_loss for cast in casts]) > 0)
    assert casts[-1].severity > 0.6


def test_severity_is_invariant_to_exposure():
    image = simulate_underwater_image('shelf', 3, 3)
    one_stop_down = encode_srgb(srgb_to_linear(image / 255) / 2)
    expected = measure_cast(image).severity
    assert measure_cast(one_stop_down).severity == pytest.approx(expected, abs=0.03)


def test_references_have_lower_severity_than_raw_images(data_directory):
    def measure_severities(subdirectory):
        paths = sorted((data_directory / 'lsui_sample' / subdirectory).iterdir())
        return np.array([measure_cast(cv2.imread(str(path))[..., ::-1]).severity for path in paths])

    raw = measure_severities('raw')
    reference = measure_severities('ref')
    assert reference.mean() < raw.mean() / 2
    assert np.mean(reference < raw) >= 0.8


@pytest.mark.parametrize(
    ('linear', 'red_loss'),
    [((0.1, 0.4, 0.2), 0.75), ((0.2, 0.1, 0.4), 0.5), ((0, 0.3, 0.3), 1), ((0.6, 0.3, 0.3), 0)],
)
def test_red_loss_compares_red_with_maximum_channel(linear, red_loss):
    cast = measure_cast(make_uniform_image(encode_srgb(np.array(linear))))
    assert cast.red_loss == pytest.approx(red_loss, abs=0.01)


@pytest.mark.parametrize(
    ('level', 'lightness', 'dark_share', 'blown_share'),
    [(0, 0, 1, 0), (119, 50, 0, 0), (255, 100, 0, 1)],
)
def test_black_gray_and_white_images_are_neutral(level, lightness, dark_share, blown_share):
    cast = measure_cast(make_uniform_image(level))
    assert cast.hue == 'neutral'
    assert cast.lab == pytest.approx((lightness, 0, 0), abs=0.05)
    assert cast.xy == pytest.approx(D65_XY, abs=1e-3)
    assert (cast.severity, cast.red_loss, cast.contrast) == pytest.approx((0, 0, 0), abs=1e-6)
    assert (cast.dark_share, cast.blown_share) == (dark_share, blown_share)


def test_dark_pixels_are_excluded_from_statistics():
    frame = np.random.default_rng(0).integers(0, 12, (100, 200, 3), np.uint8)
    frame[60:, 75:125] = TEAL
    cast = measure_cast(frame)
    expected = measure_cast(make_uniform_image(TEAL))
    assert cast.hue == 'blue-green'
    assert cast.severity == pytest.approx(expected.severity)
    assert cast.lab == pytest.approx(expected.lab)
    assert cast.dark_share == pytest.approx(0.9, abs=0.01)


def test_overexposed_pixels_are_counted_and_excluded_from_statistics():
    frame = make_uniform_image(TEAL)
    frame[:, :40] = 255
    cast = measure_cast(frame)
    assert cast.blown_share == pytest.approx(0.25, abs=0.01)
    assert cast.severity == pytest.approx(measure_cast(make_uniform_image(TEAL)).severity)


def test_small_lit_region_in_dark_image_is_neutral():
    frame = make_uniform_image(0, (100, 100))
    frame[40:44, 40:45] = TEAL
    assert measure_cast(frame).hue == 'neutral'


def test_tinted_sensor_noise_is_neutral():
    cast = measure_cast(make_uniform_image((0, 2, 9)))
    assert (cast.hue, cast.severity, cast.red_loss) == ('neutral', 0, 0)


@pytest.mark.parametrize('period', [2, 4, 5, 8, 16, 20])
def test_sampling_does_not_alias_with_periodic_grid(period):
    frame = make_uniform_image(TEAL, (1080, 1920))
    frame[::period] = frame[:, ::period] = 0
    expected = 1 - (1 - 1 / period) ** 2
    assert measure_cast(frame).dark_share == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize('size', [(1, 1), (1, 5000), (5000, 1), (2, 3), (481, 643)])
def test_result_is_independent_of_image_size(size):
    assert measure_cast(make_uniform_image(TEAL, size)) == measure_cast(make_uniform_image(TEAL))


def test_16_bit_image_matches_8_bit_image():
    image = simulate_underwater_image('ocean', 4, 4)
    assert measure_cast(image.astype(np.uint16) * 257) == measure_cast(image)


def test_mono_image_matches_gray_rgb_image():
    mono = astronaut()[..., 1]
    cast = measure_cast(mono)
    assert cast == measure_cast(np.dstack([mono] * 3))
    assert cast.hue == 'neutral'


def test_padded_bgr_view_is_measured_without_copying():
    padded_bgr = np.random.default_rng(0).integers(0, 256, (1080, 1936, 3), np.uint8)
    view = padded_bgr[:, :1920, ::-1]
    view.flags.writeable = False
    tracemalloc.start()
    cast = measure_cast(view)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < view.nbytes / 10
    assert cast == measure_cast(view.copy())


def test_result_is_frozen_and_json_serializable():
    cast = measure_cast(astronaut())
    hue, severity, lab, xy, *others = dataclasses.astuple(cast)
    assert type(hue) is str
    assert {type(value) for value in (severity, *lab, *xy, *others)} == {float}
    json.dumps(dataclasses.asdict(cast), allow_nan=False)
    with pytest.raises(dataclasses.FrozenInstanceError):
        cast.hue = 'blue'


@pytest.mark.parametrize(
    ('image', 'message'),
    [
        (None, 'must be a NumPy array, got NoneType'),
        ([[1, 2]], 'must be a NumPy array, got list'),
        (np.zeros(3, np.uint8), r'shape \(3,\)'),
        (np.zeros((4, 4, 1), np.uint8), r'shape \(4, 4, 1\)'),
        (np.zeros((4, 4, 4), np.uint8), r'shape \(4, 4, 4\)'),
        (np.zeros((1, 4, 4, 3), np.uint8), r'shape \(1, 4, 4, 3\)'),
        (np.zeros((4, 4, 3), np.float32), 'float32; convert it to uint8'),
        (np.zeros((4, 4), np.dtype(np.uint16).newbyteorder()), 'native uint16'),
        (np.zeros((0, 4, 3), np.uint8), 'at least one pixel'),
    ],
)
def test_invalid_image_raises_descriptive_error(image, message):
    with pytest.raises(ValueError, match=message):
        measure_cast(image)

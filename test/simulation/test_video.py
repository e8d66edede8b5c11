import numpy as np
import pytest

from cmnet_ros.color.spaces import linear_to_srgb
from cmnet_ros.simulation.renderer import render_ground_truth
from cmnet_ros.simulation.video import simulate_dive
from cmnet_ros.simulation.water import WATER_TYPES

SIZE = (256, 144)
# The ColorChecker's dark skin, orange, red, white and black, by row-major index.
PUBLISHED_PATCH_SRGB = {
    0: (115, 82, 68),
    6: (214, 126, 44),
    14: (175, 54, 60),
    18: (243, 243, 242),
    23: (52, 52, 52),
}


@pytest.fixture(scope='module')
def view():
    return render_ground_truth(SIZE)


@pytest.fixture(scope='module')
def frames():
    return np.array(list(simulate_dive(12, SIZE)))


def test_video_has_requested_frame_count_and_size(frames):
    assert (frames.shape, frames.dtype) == ((12, 144, 256, 3), np.uint8)


def test_video_is_deterministic(frames):
    assert np.array_equal(next(simulate_dive(12, SIZE)), frames[0])


def test_video_moves_and_loops_seamlessly(frames):
    def compute_frame_differences(lag):
        return np.abs(frames.astype(int) - np.roll(frames, -lag, axis=0)).mean(axis=(1, 2, 3))

    differences = compute_frame_differences(1)
    assert differences[-1] < 1.2 * differences[:-1].max()
    assert compute_frame_differences(6).mean() > 1.3 * differences.mean()


def test_default_water_is_blue_green_and_foreground_keeps_red(frames):
    red, green, blue = frames.mean(axis=(0, 1, 2))
    assert red < 0.7 * min(green, blue)
    assert frames[:, -30:, :, 0].mean() > 60


def test_deep_ocean_is_blue_without_red_in_portrait_frame():
    (frame,) = simulate_dive(1, (45, 61), WATER_TYPES['ocean'], depth_m=30)
    red, green, blue = frame.mean(axis=(0, 1))
    assert frame.shape == (61, 45, 3)
    assert red < 5 < green < blue


def test_chart_has_published_colors(view):
    assert {
        index: tuple(view.patch_srgb[index]) for index in PUBLISHED_PATCH_SRGB
    } == PUBLISHED_PATCH_SRGB


def test_ground_truth_patches_render_as_reference_colors(view):
    columns, rows = view.patch_xy.T
    assert 255 * linear_to_srgb(view.linear_rgb[rows, columns]) == pytest.approx(
        view.patch_srgb, abs=0.5
    )


def test_range_increases_from_foreground_to_chart_to_background(view):
    columns, rows = view.patch_xy.T
    assert view.range_m.shape == (144, 256)
    assert 1 < np.median(view.range_m[-1]) < 2
    assert view.range_m[rows, columns] == pytest.approx(2.2, abs=0.2)
    assert np.median(view.range_m[0]) > 50


def test_zero_size_raises_value_error():
    with pytest.raises(ValueError, match=r'positive \(width, height\).* got \(0, 90\)'):
        render_ground_truth((0, 90))

"""The cast diagnostics and the hold trigger ignore black borders and on-screen text."""

import cv2
import numpy as np
import pytest

from cmnet_ros.color.cast import is_blank, measure_cast
from cmnet_ros.color.sampling import sample_colors
from cmnet_ros.engine.hold_trigger import HoldAction, HoldTrigger
from cmnet_ros.evaluation.quality_metrics import scenes

MURK = 40, 110, 90


def add_plain_yellow_text(rgb):
    image = rgb.copy()
    for row in range(40, 720, 130):
        cv2.putText(image, 'DEPTH 12.4 m  HDG 271', (300, row), 0, 1, (255, 255, 0), 2)
    return image


OVERLAYS = scenes.OVERLAYS | {
    'video_range_letterbox': lambda rgb: np.pad(
        rgb, ((90, 90), (0, 0), (0, 0)), constant_values=16
    ),
    'plain_yellow_text': add_plain_yellow_text,
    'text_on_bars_and_port': lambda rgb: scenes.add_telemetry_text(
        scenes.add_side_bars(scenes.add_round_port(rgb))
    ),
}


def make_seabed(color):
    seabed = scenes.add_noise(scenes.make_faint_seabed(color))
    return cv2.resize(seabed, scenes.OVERLAY_SCENE_SIZE)


@pytest.fixture(params=OVERLAYS)
def add_overlay(request):
    return OVERLAYS[request.param]


def test_overlay_does_not_change_the_cast(add_overlay):
    seabed = make_seabed(MURK)
    expected = measure_cast(seabed)
    actual = measure_cast(add_overlay(seabed))
    assert actual.lab == pytest.approx(expected.lab, abs=0.3)
    assert actual.severity == pytest.approx(expected.severity, abs=0.005)
    assert actual.contrast == pytest.approx(expected.contrast, abs=0.003)
    assert actual.dark_share + actual.blown_share < 0.003


def test_dark_frame_with_an_overlay_is_dark(add_overlay):
    cast = measure_cast(add_overlay(make_seabed((3, 6, 8))))
    assert cast.dark_share > 0.98
    assert cast.hue == 'neutral'


def test_overexposed_frame_with_an_overlay_is_overexposed(add_overlay):
    cast = measure_cast(add_overlay(np.full((720, 960, 3), 255, np.uint8)))
    assert cast.blown_share > 0.95
    assert is_blank(cast)


def test_shares_are_fractions_of_the_scene():
    seabed = make_seabed(MURK)
    seabed[:216] = 255
    seabed[-144:] = 0
    cast = measure_cast(scenes.add_side_bars(seabed))
    assert (cast.blown_share, cast.dark_share) == pytest.approx((0.3, 0.2), abs=0.02)


@pytest.mark.parametrize('beam_radius_px', [80, 200, 300])
def test_darkness_around_a_centered_beam_is_not_a_border(beam_radius_px):
    seabed = make_seabed((120, 200, 180))
    falloff = np.exp(-((scenes.compute_center_distance(seabed) / beam_radius_px) ** 2))
    frame = scenes.quantize_levels(seabed * falloff[..., None])
    expected = (frame.max(axis=2) <= 16).mean()
    assert measure_cast(frame).dark_share == pytest.approx(expected, abs=0.02)


def test_darkness_around_a_small_centered_object_is_not_a_border():
    frame = np.zeros((720, 960, 3), np.uint8)
    frame[260:460, 330:630] = MURK
    assert measure_cast(frame).dark_share == pytest.approx(1 - 200 * 300 / (720 * 960), abs=0.01)


def test_overlay_does_not_change_the_frames_that_hold_accepts(add_overlay):
    overexposed = make_seabed(MURK)
    overexposed[200:420] = 255
    decoder_fill = np.full_like(overexposed, (0, 135, 0))
    actions = [
        HoldTrigger().update(add_overlay(frame), 0)
        for frame in (make_seabed(MURK), overexposed, decoder_fill)
    ]
    assert actions == [HoldAction.PROVISIONAL, HoldAction.ADAPT, HoldAction.ADAPT]


def test_random_layouts_keep_samples_and_give_the_same_result_in_16_bits():
    rng = np.random.default_rng(0)
    for _ in range(200):
        cells = rng.choice(np.uint8([0, 16, 32, 120, 200, 255]), (*rng.integers(1, 9, 2), 1))
        image = cv2.resize(cells, rng.integers(1, 200, 2).tolist(), None, 0, 0, cv2.INTER_NEAREST)
        image = np.pad(image, rng.integers(0, 60, (2, 1)))
        colors = sample_colors(image)
        assert colors.shape[1] > 0
        assert np.array_equal(colors, sample_colors(image * np.uint16(257)))

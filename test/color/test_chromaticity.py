import numpy as np
import pytest

from cmnet_ros.color.chromaticity import (
    SRGB_PRIMARIES,
    WHITE_POINT,
    draw_chromaticity_diagram,
    sample_chromaticities,
)


def test_primaries_and_white_point_match_srgb_standard():
    assert np.allclose(SRGB_PRIMARIES, [(0.64, 0.33), (0.30, 0.60), (0.15, 0.06)], atol=1e-3)
    assert np.allclose(WHITE_POINT, (0.3127, 0.3290), atol=1e-3)


def test_black_pixels_have_no_chromaticity():
    frame = np.zeros((100, 100, 3), np.uint8)
    assert not len(sample_chromaticities(frame)[0])
    frame[:50] = 0, 100, 0
    xy, colors = sample_chromaticities(frame)
    assert np.allclose(xy, (0.30, 0.60), atol=1e-3)
    assert np.allclose(colors, (0, 1, 0))


def test_diagram_has_x_to_the_right_and_y_up():
    def locate_marker(color):
        diagram = draw_chromaticity_diagram(np.full((4, 4, 3), color, np.uint8))
        return np.argwhere((diagram == color).all(axis=2)).mean(axis=0)

    red, green, blue = map(locate_marker, np.eye(3, dtype=np.uint8) * 255)
    assert (red[1] - blue[1]) / (blue[0] - green[0]) == pytest.approx(0.49 / 0.54, abs=0.01)
    assert red[1] > green[1] > blue[1]

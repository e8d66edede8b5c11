import cv2
import numpy as np
import pytest

from cmnet_ros.simulation.renderer import GroundTruthView
from cmnet_ros.simulation.water import WATER_TYPES
from cmnet_ros.study.fiducials import count_tags, get_tag_dictionary, render_tag_frame

pytestmark = pytest.mark.skipif(
    not hasattr(getattr(cv2, 'aruco', None), 'ArucoDetector'),
    reason='needs OpenCV 4.7; Humble has 4.5 and Jazzy 4.6',
)


def render_frame(water, range_m):
    wall = GroundTruthView(
        np.full((270, 480, 3), 0.3, np.float32), np.ones((270, 480), np.float32), 0, 0
    )
    return render_tag_frame(wall, WATER_TYPES[water], range_m, np.random.default_rng(0))


@pytest.mark.parametrize(
    ('water', 'range_m', 'expected_count'), [('ocean', 3, 8), ('harbor', 10, 0)]
)
def test_near_tags_are_detected_and_obscured_tags_are_not(water, range_m, expected_count):
    assert count_tags(render_frame(water, range_m)[None]) == (expected_count, expected_count)


def test_tag_size_matches_the_pinhole_model():
    corners = cv2.aruco.ArucoDetector(get_tag_dictionary()).detectMarkers(render_frame('ocean', 3))[
        0
    ]
    sizes_px = np.sqrt([cv2.contourArea(quad) for quad in corners])
    frontal_size_px = 0.8 * 480 * 0.4 / 3
    assert (
        frontal_size_px * np.sqrt(np.cos(np.radians(40))) - 2
        < sizes_px.min()
        < sizes_px.max()
        < frontal_size_px + 1
    )

import runpy
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from checkout import REPOSITORY_ROOT
from geometry_msgs.msg import Vector3Stamped
from node.package_stubs import FAKE_MODULES
from node.ros_graph import make_image_message, make_underwater_pixels, set_stamp, wait_until
from sensor_msgs.msg import CameraInfo

from cmnet_ros.doctor import probes
from cmnet_ros.doctor.probes import run_probe
from cmnet_ros.media.messages.decoding import get_stamp_ns

WIDTH = 320
HEIGHT = 240
FOCAL_X = 300.0
FOCAL_Y = 280.0
K = [FOCAL_X, 0.0, 150.0, 0.0, FOCAL_Y, 125.0, 0.0, 0.0, 1.0]
ORANGE = (255, 120, 0)
CRIMSON = (220, 20, 60)
ORANGE_UNDER_WATER = (95, 90, 40)


@pytest.fixture(scope='module')
def example():
    """Load the example, with fakes for the packages that are unavailable."""
    with pytest.MonkeyPatch.context() as patch:
        if 'version' not in run_probe(probes.probe_cv_bridge):
            patch.setitem(sys.modules, 'cv_bridge', FAKE_MODULES['cv_bridge'])
        if find_spec('message_filters') is None:
            patch.setitem(sys.modules, 'message_filters', FAKE_MODULES['message_filters'])
        return SimpleNamespace(
            **runpy.run_path(str(REPOSITORY_ROOT / 'examples' / 'marker_detector.py'))
        )


def draw_scene(center, color=ORANGE_UNDER_WATER, radius=16):
    return cv2.circle(make_underwater_pixels(WIDTH, HEIGHT), center, radius, color, cv2.FILLED)


def start_detector(ros_graph, example, **parameters):
    ros_graph.start_enhancer(**parameters)
    ros_graph.spin_node(example.MarkerDetector(namespace=f'{ros_graph.namespace}/camera/enhanced'))
    bearings = ros_graph.collect_messages('camera/enhanced/marker_bearing', Vector3Stamped)
    return (
        ros_graph.create_publisher(),
        ros_graph.create_publisher('camera/camera_info', CameraInfo),
        bearings,
    )


@pytest.mark.parametrize(('encoding', 'output_width'), [('rgb8', 0), ('bgr8', WIDTH // 2)])
def test_bearing_matches_the_pinhole_model(ros_graph, example, encoding, output_width):
    camera, info_publisher, bearings = start_detector(ros_graph, example, output_width=output_width)

    def make_frame(center):
        message = make_image_message(
            draw_scene(center)[..., :: 1 if encoding == 'rgb8' else -1], encoding
        )
        message.header.frame_id = 'bow_optical'
        return message

    def publish_probe():
        # The zero stamp matches no frame, so only the enhancer's restamped copy synchronizes.
        info_publisher.publish(CameraInfo(width=WIDTH, height=HEIGHT, k=K))
        ros_graph.publish_stamped(camera, make_frame((150, 125)))

    wait_until(lambda: bearings, publish_probe)
    for column, row in (40, 50), (280, 60), (150, 125), (90, 200):
        stamp = ros_graph.generate_stamp_ns()
        camera.publish(set_stamp(make_frame((column, row)), stamp))
        (bearing,) = wait_until(
            lambda stamp=stamp: [message for message in bearings if get_stamp_ns(message) == stamp]
        )
        ray = np.array([(column - 150) / FOCAL_X, (row - 125) / FOCAL_Y, 1])
        direction = bearing.vector.x, bearing.vector.y, bearing.vector.z
        assert direction == pytest.approx(ray / np.linalg.norm(ray), abs=0.01)
        assert bearing.header.frame_id == 'bow_optical'


def test_uncalibrated_camera_warns_until_calibrated(ros_graph, example, capfd):
    camera, info_publisher, bearings = start_detector(ros_graph, example)

    def publish_frame(**fields):
        info_publisher.publish(CameraInfo(width=WIDTH, height=HEIGHT, **fields))
        ros_graph.publish_stamped(camera, make_image_message(draw_scene((150, 125))))

    wait_until(lambda: 'no bearing' in capfd.readouterr().err, publish_frame)
    assert not bearings
    assert wait_until(lambda: bearings, lambda: publish_frame(k=K))[0].vector.z == pytest.approx(
        1, abs=0.01
    )


@pytest.mark.parametrize('color', [ORANGE, CRIMSON])
def test_largest_blob_is_detected(example, color):
    rgb = cv2.circle(draw_scene((200, 90), color), (30, 30), 8, color, cv2.FILLED)
    assert example.find_marker(rgb[..., ::-1].copy()) == pytest.approx((200, 90))


@pytest.mark.parametrize(('color', 'radius'), [(ORANGE_UNDER_WATER, 16), (ORANGE, 2)])
def test_unenhanced_marker_and_tiny_blob_are_ignored(example, color, radius):
    assert example.find_marker(draw_scene((200, 90), color, radius)[..., ::-1].copy()) is None

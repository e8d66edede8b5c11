"""After an injected fault, output continues and the diagnostics report the cause."""

import itertools

import numpy as np
import pytest
import torch
from builtin_interfaces.msg import Time
from node.ros_graph import (
    ERROR,
    IS_FAST_DDS,
    OK,
    WARN,
    get_pixels,
    get_status_values,
    make_image_message,
    make_underwater_pixels,
    wait_until,
)
from rclpy.qos import qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image

from cmnet_ros.engine.backend import Backend
from cmnet_ros.engine.cpu.backend import CpuBackend
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.engine.pytorch.backend import TorchBackend
from cmnet_ros.node import subscription

BEST_EFFORT_CAMERA = """
import array, rclpy, sys, time
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node('camera')
camera = node.create_publisher(Image, sys.argv[1], qos_profile_sensor_data)
frames = [
    Image(width=n, height=n, step=n, encoding='mono8', data=array.array('B', bytes(n * n)))
    for n in (8, 4000, 4000)
]
while True:
    for frame in frames:
        camera.publish(frame)
    time.sleep(0.1)
"""


def message_contains(text):
    return lambda status: text in status.message


def test_missing_publisher_lists_available_topics_and_a_launch_command(ros_graph, capfd):
    ros_graph.create_publisher('bow/image_color')
    ros_graph.create_publisher('bow/depth/image')
    ros_graph.start_enhancer()
    status = ros_graph.wait_for_status('image_raw', message_contains('bow/image_color'))
    assert (status.level, status.message[:12]) == (ERROR, 'no publisher')
    assert 'depth' not in status.message
    assert (
        f'enhance.launch.py topics:={ros_graph.namespace}/bow/image_color' in capfd.readouterr().err
    )


def test_input_timeout_clears_when_frames_arrive(ros_graph):
    ros_graph.start_enhancer(diagnostics__silence_s=0.5)
    camera = ros_graph.create_publisher()
    assert ros_graph.wait_for_status('image_raw', message_contains('camera silent')).level == ERROR
    assert ros_graph.wait_for_status(
        'image_raw',
        message_contains('enhancing'),
        lambda: ros_graph.publish_stamped(camera, make_image_message()),
    )


def test_paused_replay_is_not_an_input_timeout(ros_graph, capfd):
    clock = ros_graph.create_publisher('/clock', Clock)
    ros_graph.create_publisher()
    ros_graph.start_enhancer(use_sim_time=True)
    assert ros_graph.wait_for_status('image_raw', message_contains('replay paused')).level == OK
    assert 'camera silent' not in capfd.readouterr().err
    seconds = itertools.count(1)
    assert ros_graph.wait_for_status(
        'image_raw',
        message_contains('camera silent'),
        lambda: clock.publish(Clock(clock=Time(sec=next(seconds)))),
    )


def test_lost_count_is_unknown_with_cyclone_dds(ros_graph, monkeypatch):
    monkeypatch.setattr(
        subscription, 'get_rmw_implementation_identifier', lambda: 'rmw_cyclonedds_cpp'
    )
    ros_graph.start_enhancer()
    assert get_status_values(ros_graph.wait_for_status('image_raw'))['frames_lost'] == 'unknown'


@pytest.mark.skipif(not IS_FAST_DDS, reason='only Fast DDS loses and reports these frames')
def test_transport_loss_is_counted_and_has_a_hint(ros_graph):
    ros_graph.start_enhancer()
    ros_graph.start_script(BEST_EFFORT_CAMERA, f'{ros_graph.namespace}/camera/image_raw')
    status = ros_graph.wait_for_status('image_raw', message_contains('frames lost in transport'))
    assert 'fastdds_large_frames.xml' in status.message
    assert int(get_status_values(status)['frames_lost']) > 0


def test_invalid_frames_are_rejected_and_the_log_is_throttled(ros_graph, capfd):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher(qos=qos_profile_sensor_data)
    outputs = ros_graph.collect_messages()
    oversized = Image(width=16000, height=8001, step=48000, encoding='rgb8')
    for message, reason in [
        (make_image_message(np.ones((8, 8), np.float32), '32FC1'), 'depth'),
        (Image(encoding='rgb8'), 'empty'),
        (oversized, '128 megapixels'),
        (make_image_message(encoding='rgb9'), 'rgb9'),
    ]:
        status = ros_graph.wait_for_status(
            'image_raw',
            message_contains(reason),
            lambda: ros_graph.publish_stamped(camera, message),  # noqa: B023
        )
        assert 'bad frames' in status.message
    assert not outputs
    assert ros_graph.publish_until_output(camera, make_image_message(), outputs)
    assert (
        capfd.readouterr().err.count('bad frames')
        < 4
        < int(get_status_values(status)['frames_bad'])
    )


@pytest.mark.parametrize(
    'error', [RuntimeError('CUDA error: launch failure'), torch.OutOfMemoryError('out of memory')]
)
def test_gpu_error_falls_back_to_the_cpu(ros_graph, monkeypatch, error):
    def create_fake_gpu_backend(self, _):
        return TorchBackend(self._weights, 'cpu', self.resolution)

    def raise_gpu_error(*_):
        raise error

    monkeypatch.setattr(Enhancer, '_create_backend', create_fake_gpu_backend)
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    frame = make_image_message()
    before = get_pixels(ros_graph.publish_until_output(camera, frame, outputs)).astype(int)
    monkeypatch.setattr(TorchBackend, 'render_frame', raise_gpu_error)
    ros_graph.publish_stamped(camera, frame)

    wait_until(lambda: outputs[-1].header == frame.header)
    assert np.abs(get_pixels(outputs[-1]) - before).max() <= 2
    status = ros_graph.wait_for_status('engine', message_contains('GPU unused'))
    assert status.level == WARN
    assert str(error) in status.message


def raise_error(*_):
    raise ZeroDivisionError('injected')


def predict_nan(*args, predict=Backend.predict_correction):
    correction, state = predict(*args)
    return correction._replace(maps=correction.maps * torch.nan), state


@pytest.mark.parametrize(
    ('method', 'replacement', 'reason'),
    [('render_frame', raise_error, 'injected'), ('predict_correction', predict_nan, 'NaN')],
)
def test_enhancement_error_passes_the_frame_through(
    ros_graph, monkeypatch, method, replacement, reason
):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    expected = get_pixels(ros_graph.publish_until_output(camera, make_image_message(), outputs))
    with monkeypatch.context() as patch:
        patch.setattr(CpuBackend, method, replacement)
        assert np.array_equal(
            get_pixels(ros_graph.publish_until_output(camera, make_image_message(), outputs)),
            make_underwater_pixels(),
        )
        status = ros_graph.wait_for_status(
            'image_raw',
            message_contains(reason),
            lambda: ros_graph.publish_stamped(camera, make_image_message()),
        )
    assert status.level == ERROR
    assert np.array_equal(
        get_pixels(ros_graph.publish_until_output(camera, make_image_message(), outputs)), expected
    )

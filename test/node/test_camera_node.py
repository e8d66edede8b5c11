import signal
import socket
import threading

import numpy as np
import pytest
from media.capture.stream_senders import (
    LOOPBACK,
    SAND,
    TEAL,
    RtpSender,
    RtspServer,
    find_free_port,
    has_color,
)
from media.messages.calibration_data import CALIBRATION_YAML, D
from node.ros_graph import TIMEOUT_S, get_pixels, wait_until
from rclpy.parameter import Parameter
from sensor_msgs.msg import CameraInfo

from cmnet_ros.media.messages.decoding import get_stamp_ns
from cmnet_ros.media.video.frames import RgbConverter, write_video
from cmnet_ros.node.camera_node import CameraNode

MODULE = 'cmnet_ros.node.camera_node'


@pytest.fixture
def video_path(tmp_path):
    frames = [(index / 30, np.full((96, 160, 3), TEAL, np.uint8)) for index in range(4)]
    write_video(tmp_path / 'dive.mp4', frames, 30)
    return str(tmp_path / 'dive.mp4')


@pytest.fixture
def calibration_url(tmp_path):
    (tmp_path / 'front camera.yaml').write_text(CALIBRATION_YAML)
    return (tmp_path / 'front camera.yaml').as_uri()


def start_camera_node(ros_graph, *arguments, **parameters):
    """Start the camera node in this process."""
    overrides = [Parameter(name, value=value) for name, value in parameters.items()]
    options = {'cli_args': ['--ros-args', *arguments], 'parameter_overrides': overrides}
    return ros_graph.spin_node(
        CameraNode(threading.Event(), namespace=ros_graph.namespace, **options)
    )


def wait_for_color(images, color):
    return wait_until(
        lambda: next((image for image in images[::-1] if has_color(get_pixels(image), color)), 0)
    )


def wait_for_camera_info(image, infos):
    return wait_until(lambda: next((info for info in infos if info.header == image.header), None))


def wait_for_exit(process):
    console = process.communicate(timeout=TIMEOUT_S)[0]
    assert 'Traceback' not in console
    return process.returncode, console


def test_video_file_loops_on_remapped_topics_with_scaled_calibration(
    ros_graph, video_path, calibration_url
):
    images = ros_graph.collect_messages('front/image')
    infos = ros_graph.collect_messages('front/camera_info', CameraInfo, 100)
    remaps = '-r', 'camera/image_raw:=front/image', '-r', 'camera/camera_info:=front/camera_info'
    start_camera_node(
        ros_graph, *remaps, source=video_path, calibration=calibration_url, frame_id='front_optical'
    )
    wait_until(lambda: infos)
    images.clear()
    wait_until(lambda: len(images) > 9)
    image = wait_for_color(images, TEAL)
    info = wait_for_camera_info(image, infos)
    stamps = list(map(get_stamp_ns, images[:]))

    assert stamps == sorted(set(stamps))
    assert (image.encoding, image.header.frame_id) == ('rgb8', 'front_optical')
    assert (info.width, info.height, tuple(info.d)) == (160, 96, D)
    assert list(info.k) == [150.25, 0, 79.5, 0, 151, 47.5, 0, 0, 1]


def test_frames_are_converted_only_with_a_subscriber(ros_graph, video_path, monkeypatch):
    conversions = []
    convert = RgbConverter.__call__
    monkeypatch.setattr(
        RgbConverter, '__call__', lambda *args: conversions.append(1) or convert(*args)
    )
    infos = ros_graph.collect_messages('camera/camera_info', CameraInfo)
    start_camera_node(ros_graph, source=video_path)
    wait_until(lambda: len(infos) > 5)
    assert not conversions
    wait_for_color(ros_graph.collect_messages('camera/image_raw'), TEAL)
    assert conversions


def test_aspect_ratio_change_continues_without_calibration(ros_graph, calibration_url):
    port = find_free_port()
    images = ros_graph.collect_messages('camera/image_raw')
    infos = ros_graph.collect_messages('camera/camera_info', CameraInfo)
    start_camera_node(ros_graph, source=f'udp://{LOOPBACK}:{port}', calibration=calibration_url)
    with RtpSender(port):
        wait_until(lambda: infos)
        images.clear()
        assert wait_for_camera_info(wait_for_color(images, TEAL), infos).k[0] == 150.25
    with RtpSender(port, color=SAND, size=(128, 128)):
        info = wait_for_camera_info(wait_for_color(images, SAND), infos)
    assert (info.width, info.height, info.k[0]) == (128, 128, 0)


def test_source_parameter_is_redacted_and_read_only(ros_graph):
    address = f'{LOOPBACK}:{find_free_port(socket.SOCK_STREAM)}/video'
    node = start_camera_node(ros_graph, source=f'rtsp://pilot:hunter2@{address}')
    assert 'restart' in node.set_parameters([Parameter('source', value='0')])[0].reason
    assert node.get_parameter('source').value == f'rtsp://***@{address}'


def test_integer_source_selects_a_v4l2_device(ros_graph, monkeypatch):
    sources = []
    monkeypatch.setattr(
        'cmnet_ros.pipeline.source.LiveVideoReader', lambda source, *_: sources.append(source) or []
    )
    start_camera_node(
        ros_graph, '-p', 'source:=2', '-p', 'capture.size:=1920 X 1080', '-p', 'capture.rate:=30'
    )
    assert [(source.path, source.size, source.rate_hz) for source in sources] == [
        ('/dev/video2', '1920x1080', 30)
    ]


def test_rtsp_reconnects_and_sigint_interrupts_a_blocked_connection(ros_graph):
    port = find_free_port(socket.SOCK_STREAM)
    images = ros_graph.collect_messages('camera/image_raw')
    process = ros_graph.start_process(
        MODULE, source=f'rtsp://pilot:hunter2@{LOOPBACK}:{port}/video'
    )
    for color in TEAL, SAND:
        with RtspServer(port, 'pilot:hunter2', color=color):
            wait_for_color(images, color)
    with socket.create_server((LOOPBACK, port)) as unresponsive_server:
        unresponsive_server.settimeout(TIMEOUT_S)
        with unresponsive_server.accept()[0]:
            process.send_signal(signal.SIGINT)
            exit_status, console = wait_for_exit(process)
    assert exit_status == 0
    assert 'Trying again' in console
    assert 'hunter2' not in console


def test_invalid_source_exits_with_an_error_message(ros_graph, tmp_path, video_path):
    mismatched_calibration = tmp_path / 'ost.yaml'
    mismatched_calibration.write_text(CALIBRATION_YAML.replace('192', '240'))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other_receiver:
        other_receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        other_receiver.bind((LOOPBACK, 0))
        cases = {
            'no such file': {'source': str(tmp_path / 'gone.mp4')},
            'choose a video file': {'source': str(mismatched_calibration)},
            'different aspect ratio': {
                'source': video_path,
                'calibration': str(mismatched_calibration),
            },
            'another program': {'source': f'udp://{LOOPBACK}:{other_receiver.getsockname()[1]}'},
        }
        for reason, parameters in cases.items():
            exit_status, console = wait_for_exit(ros_graph.start_process(MODULE, **parameters))
            assert exit_status == 1
            assert reason in console

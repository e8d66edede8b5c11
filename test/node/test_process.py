import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from node.ros_graph import (
    IS_FAST_DDS,
    TIMEOUT_S,
    make_image_message,
    make_underwater_pixels,
    wait_until,
)
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter

UNWRITABLE_HOME = {'HOME': '/dev/null', 'ROS_HOME': '', 'ROS_LOG_DIR': ''}
FAULTY_NODE = """
import sys
from rclpy.node import Node
from cmnet_ros.node.process import spin_node

def create_node(stop_event):
    node = Node('faulty')
    node.create_timer(0.01, lambda: 1 / 0)
    return node if sys.argv[1] == 'running' else 1 / 0

spin_node(create_node)
"""


def wait_for_output(process):
    return process.communicate(timeout=TIMEOUT_S)[0]


def try_open_fifo_writer(fifo):
    with suppress(OSError):
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)


def assert_clean_exit_on_sigint(process):
    """Send SIGINT, check the exit, and return the console output."""
    maps = Path(f'/proc/{process.pid}/maps').read_text().splitlines()
    segments = {Path(line.split()[5]) for line in maps if '/dev/shm/fast' in line}
    large_segments = {
        segment for segment in segments if segment.exists() and segment.stat().st_size > 10**7
    }
    process.send_signal(signal.SIGINT)
    console = wait_for_output(process)
    assert 'Traceback' not in console
    assert process.returncode == 0
    if IS_FAST_DDS:
        assert any(
            not segment.exists() for segment in large_segments
        )  # The node's own was removed.
    return console


def test_node_processes_1080p_logs_its_configuration_and_exits_on_sigint(ros_graph):
    node = ros_graph.start_process(device='cpu', strenght=0.5)
    camera = ros_graph.create_publisher(qos=1)
    outputs = ros_graph.collect_messages()
    ros_graph.wait_for_status('engine')
    for _ in range(2):
        assert (
            ros_graph.publish_until_output(
                camera, make_image_message(make_underwater_pixels(1920, 1080)), outputs
            ).width
            == 1920
        )
    console = assert_clean_exit_on_sigint(node)

    assert (
        f'{ros_graph.namespace}/camera/image_raw -> {ros_graph.namespace}/camera/enhanced/image'
        in console
    )
    assert 'device cpu' in console
    assert 'input 1920x1080, network 64x64, output 1920x1080' in console
    assert 'did you mean strength?' in console


def test_sigint_interrupts_a_blocked_startup(ros_graph, tmp_path):
    os.mkfifo(fifo := tmp_path / 'slow.safetensors')
    node = ros_graph.start_process(device='cpu', weights=str(fifo))
    ros_graph.callback(os.close, wait_until(lambda: try_open_fifo_writer(fifo)))
    assert_clean_exit_on_sigint(node)


def test_sigint_interrupts_a_blocked_weights_reload(ros_graph, tmp_path):
    os.mkfifo(fifo := tmp_path / 'slow.safetensors')
    node = ros_graph.start_process(device='cpu')
    ros_graph.wait_for_status('engine')
    client = ros_graph.node.create_client(SetParameters, 'cmnet/set_parameters')
    assert client.wait_for_service(TIMEOUT_S)
    parameter = Parameter('weights', value=str(fifo)).to_parameter_msg()
    client.call_async(SetParameters.Request(parameters=[parameter]))
    writer = wait_until(lambda: try_open_fifo_writer(fifo))
    ros_graph.callback(os.close, writer)
    assert_clean_exit_on_sigint(node)


@pytest.mark.parametrize(
    ('parameters', 'reason'),
    [
        ({'strength': 7}, 'strength must be in [0, 1], got 7'),
        ({'weights': 'gone.safetensors'}, 'not a readable weights file'),
        ({'stereo': True}, 'two topics'),
        ({'topics': ['bow', 1]}, 'check --ros-args'),
        ({'environment': {'ROS_DOMAIN_ID': 'rov'}}, 'ROS_DOMAIN_ID'),
        ({'environment': UNWRITABLE_HOME}, '/dev/null/.ros/log is not writable'),
        ({'environment': UNWRITABLE_HOME | {'ROS_HOME': '/proc'}}, '/proc/log is not writable'),
        ({'environment': {'ROS_LOG_DIR': '/proc'}}, 'set ROS_LOG_DIR'),
    ],
)
def test_failed_startup_exits_with_an_error_message(ros_graph, parameters, reason):
    node = ros_graph.start_process(**parameters)
    console = wait_for_output(node)
    assert node.returncode == 1
    assert reason in console
    assert 'Traceback' not in console


@pytest.mark.parametrize(('phase', 'expected_status'), [('starting', 1), ('running', 70)])
def test_exit_status_distinguishes_a_crash_from_a_failed_start(ros_context, phase, expected_status):
    command = sys.executable, '-c', FAULTY_NODE, phase
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.returncode == expected_status
    assert 'ZeroDivisionError' in result.stderr

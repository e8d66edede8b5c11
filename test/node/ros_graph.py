"""A test's view of a ROS graph on real DDS: publishers, subscribers and nodes under test."""

import array
import itertools
import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from polling import TIMEOUT_S, wait_until
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.utilities import get_rmw_implementation_identifier
from sensor_msgs.msg import Image

from cmnet_ros.harness.runner import build_node_command, run_process
from cmnet_ros.media.messages.decoding import get_stamp_ns
from cmnet_ros.node.enhance_node import EnhanceNode

IS_FAST_DDS = 'fastrtps' in get_rmw_implementation_identifier()
OK = b'\0'
WARN = b'\1'
ERROR = b'\2'


def make_underwater_pixels(width=96, height=64, seed=0):
    """Return random color blocks with attenuated red and low contrast."""
    blocks = np.random.default_rng(seed).integers((10, 90, 100), (50, 170, 180), (8, 8, 3))
    rows = np.arange(height) * 8 // height
    columns = np.arange(width) * 8 // width
    return blocks[rows][:, columns].astype(np.uint8, order='C')


def make_image_message(pixels=None, encoding='rgb8'):
    pixels = make_underwater_pixels() if pixels is None else pixels
    message = Image(height=pixels.shape[0], width=pixels.shape[1], encoding=encoding)
    message.step = pixels[0].nbytes
    message.data = array.array('B', pixels.tobytes())
    return message


def set_stamp(message, nanoseconds):
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(nanoseconds, 10**9)
    return message


def get_pixels(message):
    return np.array(message.data).reshape(message.height, message.width, -1).squeeze()


def get_status_values(status):
    return {entry.key: entry.value for entry in status.values}


class SpinThread(threading.Thread):
    """Spins one node in the background, and destroys it on `close`."""

    def __init__(self, node):
        super().__init__(daemon=True)
        self.node = node
        self._executor = SingleThreadedExecutor()
        self._is_stopped = False
        self._executor.add_node(node)
        self.start()

    def run(self):
        while not self._is_stopped:
            self._executor.spin_once(0.1)

    def close(self):
        self._is_stopped = True
        self._executor.wake()
        self.join()
        self._executor.shutdown()
        self.node.destroy_node()


class RosGraph(ExitStack):
    def __init__(self, namespace):
        super().__init__()
        self.namespace = namespace
        self.node = self.spin_node(Node('test_driver', namespace=namespace))
        self._diagnostics = self.collect_messages('/diagnostics', DiagnosticArray, 50)
        # A 10 s gap resets the temporal filter, so each frame is enhanced independently.
        self._stamps = itertools.count(10**10 + 7, 10**10)

    def spin_node(self, node):
        self.callback(SpinThread(node).close)
        return node

    def start_enhancer(self, *arguments, activate=True, **parameters):
        """Start the node in this process. `__` in a parameter name stands for a dot."""
        overrides = [
            Parameter(name.replace('__', '.'), value=value) for name, value in parameters.items()
        ]
        node = EnhanceNode(
            namespace=self.namespace,
            cli_args=['--ros-args', *arguments],
            parameter_overrides=overrides,
        )
        if activate:
            node.trigger_configure()
            node.trigger_activate()
        return self.spin_node(node)

    def start_process(self, module='cmnet_ros.node', environment=None, **parameters):
        """Start a node as a subprocess, with stderr merged into `stdout`."""
        command = [*build_node_command(module, parameters), '-r', f'__ns:={self.namespace}']
        pipes = {'stdout': subprocess.PIPE, 'stderr': subprocess.STDOUT}
        return self.enter_context(
            run_process(command, env=os.environ | (environment or {}), **pipes)
        )

    def start_script(self, source, *arguments):
        """Run `source` as a third-party node, with the default DDS transport."""
        command = [sys.executable, '-c', source, *arguments]
        return self.enter_context(run_process(command, env=os.environ, stderr=subprocess.DEVNULL))

    def create_publisher(self, topic='camera/image_raw', message_type=Image, qos=10):
        return self.node.create_publisher(message_type, topic, qos)

    def collect_messages(self, topic='camera/enhanced/image', message_type=Image, qos=10):
        """Return a list to which the topic's messages are appended."""
        messages = []
        self.node.create_subscription(
            message_type, topic, lambda message: messages.append(message), qos
        )
        return messages

    def generate_stamp_ns(self):
        return next(self._stamps)

    def publish_stamped(self, publisher, message):
        publisher.publish(set_stamp(message, self.generate_stamp_ns()))

    def publish_until_output(self, publisher, message, received_messages):
        """Republish `message` until a new output arrives, and return that output."""
        start_ns = self.generate_stamp_ns()
        return wait_until(
            lambda: next(
                (output for output in received_messages if get_stamp_ns(output) > start_ns), None
            ),
            lambda: self.publish_stamped(publisher, message),
        )

    def wait_for_status(self, name_suffix, condition=lambda _: True, on_poll=lambda: None):
        """Return the next /diagnostics status with `name_suffix` that satisfies `condition`."""
        self._diagnostics.clear()
        name_prefix = f'{self.namespace[1:]}/cmnet: '

        def find_status():
            for status in (status for report in self._diagnostics[:] for status in report.status):
                is_match = status.name.startswith(name_prefix) and status.name.endswith(name_suffix)
                if is_match and condition(status):
                    return status
            return None

        return wait_until(find_status, on_poll)

    def call_service(self, service, name, **request):
        client = self.node.create_client(service, f'cmnet/{name}')
        assert client.wait_for_service(TIMEOUT_S)
        future = client.call_async(service.Request(**request))
        wait_until(future.done)
        return future.result()

    def set_parameter(self, name, value):
        """Set a parameter through the service that `ros2 param set` calls."""
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call_service(SetParameters, 'set_parameters', parameters=parameters).results[0]

"""Run `ros2 bag play`, paused until the enhancer subscribes, and exit when it does."""

import json
import os
import posixpath
import shlex
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import Parameter

from cmnet_ros.errors import InputError
from cmnet_ros.node.dds_profile import apply_large_frame_profile
from cmnet_ros.node.process import Process, run_subprocess, spin_node

_POLL_PERIOD_S = 0.1
# This node may discover both endpoints of a topic before they have matched each other.
_MATCH_DELAY_S = 0.5
# Launch stops the enhancer when this node exits, so allow it time to process the last frame.
_EXIT_DELAY_S = 0.3
# The player defaults to the recorded QoS, and best effort loses large frames.
_CAMERA_QOS = {'reliability': 'reliable', 'history': 'keep_last', 'depth': 10}


class PlayerNode(Node):
    """Its parameters are the fields of `ReplayPlan`, and the enhancer's fully qualified name."""

    def __init__(self, stop_event: threading.Event) -> None:
        resume_type = _import_resume_service()
        super().__init__('cmnet_player')
        self._stop_event = stop_event
        self._resources = ExitStack()
        self._enhancer_name = self.declare_parameter('enhancer', Parameter.Type.STRING).value
        self._player_name = self.declare_parameter('player', Parameter.Type.STRING).value
        self._camera_topics = self.declare_parameter('cameras', Parameter.Type.STRING_ARRAY).value
        self._bag_topics = self.declare_parameter('recorded', Parameter.Type.STRING_ARRAY).value
        self._command = shlex.split(self.declare_parameter('command', Parameter.Type.STRING).value)
        self._resume_client = self.create_client(resume_type, f'{self._player_name}/resume')
        self._process: Process | None = None
        self._is_resumed = False
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(_POLL_PERIOD_S, self._timer_callback, clock=steady_clock)

    def destroy_node(self) -> None:
        self._resources.close()
        super().destroy_node()

    def _timer_callback(self) -> None:
        if self._process is None:
            # In __init__, the child would inherit this node's DDS profile, which is then deleted.
            self._process = self._start_paused_player()
        elif self._process.poll() is not None:
            is_interrupted = self._stop_event.wait(_EXIT_DELAY_S)
            if self._process.returncode and not is_interrupted:
                raise InputError(
                    f'`ros2 bag play` failed with status {self._process.returncode}; '
                    'see its output above, or use `cmnet enhance`'
                )
            self._stop_event.set()
        elif (
            not self._is_resumed
            and self._is_connected()
            and not self._stop_event.wait(_MATCH_DELAY_S)
        ):
            self._resume_client.call_async(self._resume_client.srv_type.Request())
            self._is_resumed = True
            self.get_logger().info(f'playing {", ".join(self._camera_topics)}')

    def _start_paused_player(self) -> Process:
        enter_context = self._resources.enter_context
        qos_file = enter_context(tempfile.NamedTemporaryFile('w', suffix='.yaml'))  # noqa: SIM115
        json.dump(dict.fromkeys(self._bag_topics, _CAMERA_QOS), qos_file)
        qos_file.flush()
        enter_context(apply_large_frame_profile())
        command = [*self._command, '--start-paused', '--qos-profile-overrides-path', qos_file.name]
        return enter_context(run_subprocess(command, env=os.environ, stdin=subprocess.DEVNULL))

    def _is_connected(self) -> bool:
        """Return whether the enhancer subscribes to each camera with the player's type."""
        return self._resume_client.service_is_ready() and all(
            _get_types(self.get_publishers_info_by_topic(topic), self._player_name)
            & _get_types(self.get_subscriptions_info_by_topic(topic), self._enhancer_name)
            for topic in self._camera_topics
        )


def _get_types(endpoints: list[Any], node_name: str) -> set[str]:
    return {
        endpoint.topic_type
        for endpoint in endpoints
        if posixpath.join(endpoint.node_namespace, endpoint.node_name) == node_name
    }


def _import_resume_service() -> Any:
    try:
        return import_module('rosbag2_interfaces.srv').Resume
    except ModuleNotFoundError:
        raise InputError(
            '`ros2 bag` is missing; install ros-$ROS_DISTRO-rosbag2, or use `cmnet enhance`'
        ) from None


def main() -> None:
    spin_node(PlayerNode)


if __name__ == '__main__':
    main()

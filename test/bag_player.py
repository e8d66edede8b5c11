"""A fake `ros2 bag play`, with rosbag2's options and topic selection."""

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import yaml
from rosbags.rosbag2 import Reader

_BEST_EFFORT = 2
# GetState replaces rosbag2's Resume, because both have an empty request.
_FAKE_SRV_MODULE = 'from lifecycle_msgs.srv import GetState as Resume\n'


def get_distro():
    return os.environ.get('ROS_DISTRO', 'jazzy')


def parse_existing_path(text):
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f'{text} does not exist')
    return Path(text)


def parse_positive_float(text):
    if float(text) <= 0:
        raise argparse.ArgumentTypeError(f'{text} is not positive')
    return float(text)


def parse_play_arguments(arguments):
    """Parse a full command line as the player of this ROS_DISTRO does."""
    parser = argparse.ArgumentParser('ros2 bag play', allow_abbrev=False)
    parser.add_argument('bag_path', type=parse_existing_path)
    parser.add_argument('--read-ahead-queue-size', type=int, default=1000)
    parser.add_argument('--rate', type=parse_positive_float, default=1.0)
    parser.add_argument('--topics', nargs='+', default=[])
    parser.add_argument('--remap', nargs='+', default=[])
    parser.add_argument('--qos-profile-overrides-path', type=parse_existing_path)
    parser.add_argument('--clock', type=parse_positive_float, nargs='?', const=40, default=0)
    parser.add_argument('--start-paused', action='store_true')
    parser.add_argument('--loop', action='store_true')
    parser.add_argument('--disable-keyboard-controls', action='store_true')
    distro = get_distro()
    if distro in ('humble', 'jazzy', 'kilted'):
        parser.add_argument('--storage', choices=['sqlite3', 'mcap'])
    if distro != 'humble':
        parser.add_argument('--regex', default='')
    if distro not in ('humble', 'jazzy'):
        parser.add_argument('--progress-bar-update-rate', type=int, default=3)
    assert arguments[:3] == ['ros2', 'bag', 'play']
    return parser.parse_args(arguments[3:])


def select_connections(options, reader):
    """Apply the topic filter. An empty one selects all; since Jazzy, --topics skips no service."""

    def is_selected(name):
        pattern = getattr(options, 'regex', None)
        is_service = pattern is not None and name.endswith('/_service_event')
        listed = [] if is_service else options.topics
        return name in listed or (re.fullmatch(pattern, name) if pattern else not listed)

    return [connection for connection in reader.connections if is_selected(connection.topic)]


class FakeBagPlayer:
    """Publishes serialized messages and /clock. Clearing `playing_event` pauses it."""

    def __init__(self, node, options):
        from rosgraph_msgs.msg import Clock

        self._node = node
        self._options = options
        with Reader(options.bag_path) as reader:
            connections = select_connections(options, reader)
            self.publishers = {
                connection.topic: self._create_publisher(connection) for connection in connections
            }
            self._messages = [
                (connection.topic, time_ns, bytes(data))
                for connection, time_ns, data in reader.messages(connections)
            ]
        self._clock_publisher = node.create_publisher(Clock, '/clock', 1)
        self._clock_message = Clock()
        self.playing_event = threading.Event()
        self.stop_event = threading.Event()
        if not options.start_paused:
            self.playing_event.set()

    def _create_publisher(self, connection):
        from rclpy.qos import QoSProfile, ReliabilityPolicy

        offers = connection.ext.offered_qos_profiles
        is_best_effort = any(offer.reliability.value == _BEST_EFFORT for offer in offers)
        reliability = 'best_effort' if is_best_effort else 'reliable'
        if path := self._options.qos_profile_overrides_path:
            # Overrides are keyed by the recorded name, before remapping.
            override = yaml.safe_load(path.read_text()).get(connection.topic, {})
            reliability = override.get('reliability', reliability)
        qos = QoSProfile(depth=10, reliability=ReliabilityPolicy.get_from_short_key(reliability))
        package, _, class_name = connection.msgtype.split('/')
        message_type = getattr(import_module(f'{package}.msg'), class_name)
        return self._node.create_publisher(message_type, connection.topic, qos)

    def play(self):
        self._play_once()
        while self._options.loop and not self.stop_event.is_set():
            self._play_once()

    def _play_once(self):
        now_ns = self._messages[0][1]
        period_s = 1 / (self._options.clock or 40)
        for topic, time_ns, data in self._messages:
            while now_ns < time_ns or not self.playing_event.is_set():
                if self.stop_event.wait(period_s):
                    return
                if self.playing_event.is_set():
                    now_ns = min(time_ns, now_ns + round(period_s * self._options.rate * 1e9))
                if self._options.clock:
                    self._clock_message.clock.sec, self._clock_message.clock.nanosec = divmod(
                        now_ns, 10**9
                    )
                    self._clock_publisher.publish(self._clock_message)
            self.publishers[topic].publish(data)


def install_fake_ros2(directory, environment):
    """Write a `ros2` script that runs this player, and return its environment variables."""
    package = directory / 'rosbag2_interfaces'
    package.mkdir(parents=True)
    (package / '__init__.py').touch()
    (package / 'srv.py').write_text(_FAKE_SRV_MODULE)
    script = directory / 'ros2'
    real_ros2 = shutil.which('ros2', path=environment['PATH'])
    script.write_text(
        f'#!/bin/sh\n[ "$1" = bag ] && exec {shlex.join([sys.executable, __file__])} "$@"\n'
        f'exec {shlex.quote(real_ros2 or "false")} "$@"\n'
    )
    script.chmod(0o755)
    return {
        name: f'{directory}:{environment.get(name, directory)}' for name in ('PATH', 'PYTHONPATH')
    }


def parse_player_report(console):
    """Return the topics and the Fast DDS profile that `main` printed."""
    return json.loads(re.search(r'fake player: (.*)', console)[1])


def main():
    import rclpy
    from rclpy.duration import Duration
    from rclpy.signals import SignalHandlerOptions
    from rosbag2_interfaces.srv import Resume

    options = parse_play_arguments(['ros2', *sys.argv[1:]])
    profiles = [Path(path).read_text() for name, path in os.environ.items() if 'PROFILES' in name]
    remap_arguments = [argument for rule in options.remap for argument in ('--remap', rule)]
    rclpy.init(
        args=['--ros-args', *remap_arguments], signal_handler_options=SignalHandlerOptions.NO
    )
    node = rclpy.create_node('rosbag2_player')
    player = FakeBagPlayer(node, options)
    node.create_service(
        Resume, '~/resume', lambda _, response: player.playing_event.set() or response
    )
    offers = {
        publisher.topic_name: publisher.qos_profile.reliability.name
        for publisher in player.publishers.values()
    }
    print('fake player:', json.dumps({'topics': offers, 'profile': ''.join(profiles)}), flush=True)
    with suppress(KeyboardInterrupt):
        while not player.playing_event.is_set():
            rclpy.spin_once(node, timeout_sec=0.1)
        player.play()
        for publisher in player.publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=2))
    # Launch resends a terminal's SIGINT, and an interrupted shutdown leaks shared memory.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    node.destroy_node()
    rclpy.shutdown()


if __name__ == '__main__':
    main()

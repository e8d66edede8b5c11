"""`ros2 launch` and `ros2 run` on a workspace built by colcon."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from bag_player import install_fake_ros2, parse_player_report
from checkout import REPOSITORY_ROOT, copy_sources
from replay_bags import IMAGE_TYPE, write_replay_bag
from rosbags.rosbag2 import StoragePlugin
from terminal import (
    LAUNCH_COMMAND,
    TIMEOUT_S,
    ShellSession,
    run_video_through_launch,
    write_test_video,
)

from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.schema import get_setting_specs

pytest.importorskip('launch_ros', reason='launch_ros is not installed')

PARENT_LAUNCH_SOURCE = """
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription, LogInfo, RegisterEventHandler, TimerAction
from launch.event_handlers import OnProcessExit
from launch.launch_description_sources import PythonLaunchDescriptionSource as Source

def generate_launch_description():
    delayed_log = TimerAction(period=0.5, actions=[LogInfo(msg='parent still running')])
    enhancer_launch = Source('install/cmnet_ros/share/cmnet_ros/launch/enhance.launch.py')
    exit_handler = RegisterEventHandler(OnProcessExit(on_exit=[delayed_log]))
    return LaunchDescription([exit_handler, IncludeLaunchDescription(enhancer_launch)])
"""
LOOP_LISTENER_SOURCE = """
import sys, rclpy
from sensor_msgs.msg import Image

rclpy.init()
node, stamps = rclpy.create_node('listener'), [0]
node.create_subscription(Image, sys.argv[1], lambda m: stamps.append(m.header.stamp.nanosec), 10)
while stamps.count(stamps[-1]) < 3:
    rclpy.spin_once(node)
subscribers = node.get_subscriptions_info_by_topic('/clock')
print('clock subscribers:', [subscriber.node_name for subscriber in subscribers])
publishers = node.get_publishers_info_by_topic('/cmd_vel')
print('cmd_vel publishers:', [publisher.node_name for publisher in publishers])
"""
STATE_LISTENER_SOURCE = """
import sys, rclpy
from lifecycle_msgs.srv import GetState
from sensor_msgs.msg import Image

rclpy.init()
node, frames = rclpy.create_node('listener'), []
node.create_subscription(Image, sys.argv[1], frames.append, 10)
client = node.create_client(GetState, '/rov/cmnet/get_state')
while not (frames and client.service_is_ready()):
    rclpy.spin_once(node, timeout_sec=0.1)
response = client.call_async(GetState.Request())
rclpy.spin_until_future_complete(node, response)
print('state:', response.result().current_state.label)
"""
PLAYER_ERROR = re.compile(r'\[player_node-\d\].*\[ERROR\]')


class Workspace(ShellSession):
    def __init__(self, directory, *options):
        super().__init__(directory, sys.executable)
        self.environment |= install_fake_ros2(directory / 'player', self.environment)
        if not shutil.which('colcon', path=self.environment['PATH']):
            pytest.skip('colcon is not installed')
        copy_sources(directory / 'src' / 'cmnet_ros')
        subprocess.run(
            ['colcon', 'build', *options], cwd=directory, env=self.environment, check=True
        )


@pytest.fixture(scope='module')
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp('workspace'))


def test_config_file_and_argument_overrides_are_applied(workspace):
    shutil.copy(
        next((REPOSITORY_ROOT / 'weights').glob('*.safetensors')),
        workspace.working_directory / "é: it's #1",
    )
    (workspace.working_directory / 'custom.yaml').write_text(
        'front:\n  ros__parameters:\n    resolution: 96\n    output_width: 80\n    strength: 1\n'
    )
    arguments = 'config:=custom.yaml', 'namespace:=rov', 'name:=front', "weights:=é: it's #1"
    statistics, output = run_video_through_launch(
        workspace, [*LAUNCH_COMMAND, *arguments, 'output_width:=160'], '/rov'
    )
    assert statistics['frames_delivered'] > 0
    assert '160x120' in statistics['size']
    assert '[rov.front]: device' in output
    assert 'resolution 96' in output


def test_source_starts_a_camera_on_the_input_topic(workspace):
    arguments = 'source:=dive.mp4', 'topics:=camera/bow', 'namespace:=rov', 'frame_id:=0'
    statistics, output = run_video_through_launch(
        workspace, [*LAUNCH_COMMAND, *arguments], '/rov', start_camera=False
    )
    assert statistics['frames_delivered'] > 0
    assert '320x240 -> /rov/camera/bow' in output


@pytest.fixture
def real_player(workspace):
    pytest.importorskip('ros2bag', reason='ros2bag is not installed')
    return ShellSession(workspace.working_directory, sys.executable)


@pytest.mark.parametrize('respawn', ['false', 'true'])
def test_bag_replays_camera_topics_and_launch_exits_at_its_end(workspace, respawn):
    bag = write_replay_bag(workspace.working_directory / f"é: it's #2 {respawn}")
    arguments = f'bag:={bag.name}', 'namespace:=shore', 'rate:=0.5', f'respawn:={respawn}'
    exit_code, output = workspace.run_command(*LAUNCH_COMMAND, *arguments)
    assert exit_code == 0, output
    assert 'Traceback' not in output
    assert output.count('process has finished cleanly') == 2
    cameras = '/bow/image_raw', '/rov/stern/image_raw/compressed'
    assert parse_player_report(output)['topics'].keys() == {*cameras, '/bow/camera_info'}
    for camera in cameras:
        assert f'[shore.cmnet]: {camera}: input 64x48' in output


def test_configured_topic_is_looped_until_sigint(workspace):
    write_replay_bag(
        workspace.working_directory / 'looped',
        {'/rov/camera/bow': IMAGE_TYPE, '/rov/keel/image_raw': IMAGE_TYPE},
    )
    (workspace.working_directory / 'bow.yaml').write_text('topics: camera/bow\n')
    arguments = 'bag:=looped', 'loop:=true', 'config:=bow.yaml', 'namespace:=rov'
    listener = 'python3', '-c', LOOP_LISTENER_SOURCE, '/rov/camera/enhanced/image'
    listener_output, output = workspace.run_and_interrupt(
        [*LAUNCH_COMMAND, *arguments], companion_command=listener
    )
    assert output.count('process has finished cleanly') == 2
    assert parse_player_report(output)['topics'].keys() == {'/rov/camera/bow'}
    assert "clock subscribers: ['cmnet']" in listener_output


@pytest.mark.parametrize('storage', StoragePlugin)
def test_real_rosbag2_plays_an_enhanced_bag_to_the_end(real_player, tmp_path, storage):
    raw, enhanced = write_replay_bag(tmp_path / 'raw', storage=storage), tmp_path / 'enhanced'
    assert real_player.run_command('cmnet', 'enhance', raw, '-o', enhanced)[0] == 0
    exit_code, output = real_player.run_command(*LAUNCH_COMMAND, f'bag:={enhanced}', 'rate:=0.5')
    assert exit_code == 0, output
    assert '/bow/image_raw: input 64x48' in output
    assert not PLAYER_ERROR.search(output)


def test_real_rosbag2_loops_only_camera_topics_and_stops_cleanly(real_player, tmp_path):
    arguments = f'bag:={write_replay_bag(tmp_path / "dive")}', 'loop:=true'
    listener = 'python3', '-c', LOOP_LISTENER_SOURCE, '/bow/enhanced/image'
    listener_output, output = real_player.run_and_interrupt(
        [*LAUNCH_COMMAND, *arguments], companion_command=listener
    )
    assert 'cmd_vel publishers: []' in listener_output
    assert not PLAYER_ERROR.search(output)


def test_ros2_run_works_after_a_symlink_install(tmp_path):
    workspace = Workspace(tmp_path, '--symlink-install')
    assert workspace.run_command(*LAUNCH_COMMAND, '--show-args')[0] == 0
    statistics, _ = run_video_through_launch(
        workspace, ['ros2', 'run', 'cmnet_ros', 'enhance_node'], '/'
    )
    assert statistics['frames_delivered'] > 0


def test_every_setting_is_a_documented_launch_argument(workspace):
    _, output = workspace.run_command(*LAUNCH_COMMAND, '--show-args')
    for name, setting in get_setting_specs(Settings).items():
        assert f"'{name}':\n        {setting.description}" in output


@pytest.mark.parametrize(
    ('argument', 'message'),
    [
        ('strenght:=1', 'did you mean strength?'),
        ('strength:=2', 'strength must be in [0, 1], got 2'),
        ('resolution:=1280x720', 'output_width'),
        ('config:=missing.yaml', 'config: no such file'),
        ('source:=missing.mp4', 'missing.mp4'),
        ('frame_id:=bow', 'also pass source:='),
        ('rate:=2', 'also pass bag:='),
        ('bag:=missing', 'missing: does not exist'),
        ('bag:=dive source:=dive.mp4', 'mutually exclusive'),
        ('log_level:=loud', 'log_level must be one of debug'),
        ('respawn:=maybe', "respawn must be true or false, got 'maybe'"),
        ('respawn:=true weights:=install/setup.bash', 'not a safetensors file'),
        ('respawn:=true source:=missing.mp4', 'missing.mp4'),
        ('namespace:=a-b', 'Invalid namespace'),
        ('weights:=install/setup.bash', 'not a safetensors file'),
    ],
)
def test_invalid_argument_exits_with_an_error_message(workspace, argument, message):
    exit_code, output = workspace.run_command(*LAUNCH_COMMAND, *argument.split())
    assert exit_code == 1
    assert message in output
    assert 'Traceback' not in output


@pytest.mark.parametrize('respawn', ['false', 'true'])
def test_parent_launch_file_survives_an_enhancer_failure(workspace, respawn):
    (workspace.working_directory / 'vehicle.launch.py').write_text(PARENT_LAUNCH_SOURCE)
    arguments = 'depth:=3', 'stereo:=true', f'respawn:={respawn}'
    exit_code, output = workspace.run_command('ros2', 'launch', 'vehicle.launch.py', *arguments)
    assert output.count('stereo requires two topics') == 1
    assert exit_code == 0
    assert 'parent still running' in output


def test_unwritable_home_exits_with_a_hint(workspace):
    variables = 'HOME=/dev/null', 'ROS_HOME=', 'ROS_LOG_DIR='
    status, output = workspace.run_command('env', *variables, *LAUNCH_COMMAND)
    assert status == 1
    assert 'set ROS_LOG_DIR' in output
    assert 'Traceback' not in output


def read_until(process, pattern):
    """Consume the output up to the first line that matches, and return the match."""
    return next(filter(None, (re.search(pattern, line) for line in process.stdout)))


def test_killed_nodes_are_respawned_and_publish_until_sigint(workspace):
    write_test_video(workspace.working_directory / 'respawn.mp4', 64, 48)
    listener = 'python3', '-c', STATE_LISTENER_SOURCE, '/rov/camera/enhanced/image'
    with workspace.start_command(
        *LAUNCH_COMMAND, 'respawn:=true', 'source:=respawn.mp4', 'namespace:=rov'
    ) as launch:
        pids = [int(read_until(launch, r'started with pid \[(\d+)')[1]) for _ in range(2)]
        read_until(launch, 'input 64x48')
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for _ in pids:
            read_until(launch, 'exited with status -9; respawning it')
        status, listener_output = workspace.run_command(*listener)
        os.killpg(launch.pid, signal.SIGINT)
        output = launch.communicate(timeout=TIMEOUT_S)[0]
    assert (status, launch.returncode) == (0, 0), listener_output + output
    assert 'state: active' in listener_output
    assert output.count('process has finished cleanly') == 2
    assert 'respawning' not in output


def test_systemd_command_enhances_frames_and_stops_on_sigint(workspace):
    unit = (
        workspace.working_directory / 'install/cmnet_ros/share/cmnet_ros/config/cmnet.service'
    ).read_text()
    [exec_start] = re.findall('^ExecStart=(.*)', unit.replace('\\\n', ' '), re.MULTILINE)
    command = shlex.split(
        exec_start.replace('$CMNET_ARGUMENTS', 'namespace:=boot output_width:=160').replace(
            '$$', '$'
        )
    )
    variables = f'CMNET_VENV={sys.prefix}', 'CMNET_WORKSPACE=.'
    if not Path(sys.prefix, 'bin', 'activate').exists():
        pytest.skip('the tests do not run in a venv')
    statistics, _ = run_video_through_launch(workspace, ['env', *variables, *command], '/boot')
    assert '160x120' in statistics['size']

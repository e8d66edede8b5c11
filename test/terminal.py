"""A simulated user shell, with an active venv and without the checkout on PYTHONPATH."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
from checkout import REPOSITORY_ROOT

from cmnet_ros.harness.runner import build_loopback_environment, build_node_command, run_process
from cmnet_ros.media.video.frames import write_video

LAUNCH_COMMAND = 'ros2', 'launch', 'cmnet_ros', 'enhance.launch.py'
TIMEOUT_S = 180


class ShellSession:
    def __init__(self, working_directory, python, setup_command='source install/setup.bash'):
        self.working_directory = working_directory
        self.setup_command = setup_command
        self.environment = build_loopback_environment()
        search_paths = self.environment.get('PYTHONPATH', '').split(os.pathsep)
        self.environment |= {
            'PATH': f'{Path(python).parent}{os.pathsep}{os.environ["PATH"]}',
            'PYTHONPATH': os.pathsep.join(
                path for path in search_paths if path and Path(path).resolve() != REPOSITORY_ROOT
            ),
            'ROS_LOG_DIR': str(working_directory / 'log'),
        }

    @contextmanager
    def start_command(self, *command):
        with run_process(
            ['bash', '-c', f'{self.setup_command} && exec "$@"', 'bash', *command],
            cwd=self.working_directory,
            env=self.environment,
            start_new_session=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            yield process

    def run_command(self, *command):
        with self.start_command(*command) as process:
            output = process.communicate(timeout=TIMEOUT_S)[0]
        return process.returncode, output

    def run_and_interrupt(self, command, companion_command):
        """Run `command` until `companion_command` exits, then send it SIGINT.

        Return the output of `companion_command` and that of `command`.
        """
        with self.start_command(*command) as process:
            try:
                exit_code, companion_output = self.run_command(*companion_command)
            finally:
                os.killpg(process.pid, signal.SIGINT)
            output = process.communicate(timeout=TIMEOUT_S)[0]
        assert (exit_code, process.returncode) == (0, 0), companion_output + output
        assert 'Traceback' not in output
        return companion_output, output


def write_test_video(path, width, height):
    frame = np.full((height, width, 3), (20, 110, 140), np.uint8)
    write_video(path, ((index / 10, frame) for index in range(10)), 10)


def run_video_through_launch(shell, command, namespace, start_camera=True):
    """Play a video through `command`. Return the sink's statistics and the command's output."""

    def build_command(module, **parameters):
        return 'python3', *build_node_command(module, parameters)[1:], '-r', f'__ns:={namespace}'

    video = shell.working_directory / 'dive.mp4'
    write_test_video(video, 320, 240)
    camera_command = build_command('cmnet_ros.node.camera_node', source=str(video))
    sink_command = build_command('cmnet_ros.harness.sink_node', duration_s=1)
    with shell.start_command(*camera_command) if start_camera else nullcontext():
        sink_output, output = shell.run_and_interrupt(command, sink_command)
    assert '[ERROR]' not in output
    return json.loads(sink_output.splitlines()[-1]), output

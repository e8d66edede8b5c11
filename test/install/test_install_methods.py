"""Each installation method gives a working package that is independent of the checkout.

As on a vehicle, colcon and `ros2` run in a Python that lacks the runtime dependencies,
and the nodes in a venv.
"""

import os
import shutil
import subprocess
import sys
from functools import partial

import cv2
import numpy as np
import pytest
from checkout import copy_sources
from install.venvs import (
    RUNTIME_REQUIREMENTS,
    get_distribution_files,
    get_files_excluding,
    get_site_packages,
    make_venv,
    resolve_dependencies,
)
from terminal import LAUNCH_COMMAND, ShellSession, run_video_through_launch

from cmnet_ros import Enhancer
from cmnet_ros.simulation.video import simulate_dive

PIP_SETUP_COMMAND = 'export AMENT_PREFIX_PATH=$PWD/venv:$AMENT_PREFIX_PATH'
PIP_INSTALL = 'python3', '-m', 'pip', 'install', '--quiet'


def install_wheel(run, sources, system_python):
    # `build` makes the wheel from the sdist, so this also checks that the sdist is complete.
    run([sys.executable, '-m', 'build', '--no-isolation', sources])
    run([*PIP_INSTALL, '--no-index', *sources.glob('dist/*.whl')])
    shutil.rmtree(sources)
    return PIP_SETUP_COMMAND


def install_from_git(run, sources, system_python):
    git_command = 'git', '-C', sources, '-c', 'user.name=test', '-c', 'user.email=test@test.invalid'
    for step in ['init'], ['add', '.'], ['commit', '--no-gpg-sign', '--message=all']:
        run([*git_command, *step])
    run([*PIP_INSTALL, f'git+{sources.as_uri()}'])
    shutil.rmtree(sources)
    return PIP_SETUP_COMMAND


def build_with_colcon(run, sources, system_python):
    run([system_python, '-m', 'colcon', 'build'])
    for directory in sources, sources.parents[1] / 'build':
        shutil.rmtree(directory)
    return 'source install/setup.bash'


def build_with_colcon_symlinks(run, sources, system_python):
    run([system_python, '-m', 'colcon', 'build', '--symlink-install'])
    return 'source install/setup.bash'


@pytest.fixture(scope='module')
def system_python(tmp_path_factory):
    """Return an interpreter with ROS, colcon and the packages that rosdep installs."""
    pip_requirements = RUNTIME_REQUIREMENTS - {'numpy', 'opencv-python-headless', 'pyyaml'}
    return make_venv(
        tmp_path_factory.mktemp('system_python'), get_files_excluding(pip_requirements)
    )


@pytest.fixture(
    scope='module',
    params=[install_wheel, install_from_git, build_with_colcon, build_with_colcon_symlinks],
)
def shell(request, tmp_path_factory, system_python):
    """Return a shell whose venv contains only the requirements of setup.py."""
    directory = tmp_path_factory.mktemp(request.param.__name__)
    requirements = resolve_dependencies([*RUNTIME_REQUIREMENTS, 'pip'])
    shell = ShellSession(
        directory, make_venv(directory / 'venv', get_distribution_files(requirements))
    )
    run = partial(subprocess.run, cwd=directory, env=shell.environment, check=True)
    shell.setup_command = request.param(
        run, copy_sources(directory / 'src' / 'cmnet_ros'), system_python
    )
    return shell


@pytest.fixture
def ros_shell(shell, system_python, monkeypatch):
    pytest.importorskip('rclpy', reason='rclpy is not installed')
    search_paths = [
        shell.environment['PYTHONPATH'],
        str(get_site_packages(system_python.parents[1])),
    ]
    monkeypatch.setitem(
        shell.environment, 'PYTHONPATH', os.pathsep.join(filter(None, search_paths))
    )
    return shell


def test_installed_cli_matches_the_checkout(shell):
    raw = next(simulate_dive(1, (160, 90)))
    cv2.imwrite(str(shell.working_directory / 'raw.png'), raw[..., ::-1])
    exit_code, output = shell.run_command('cmnet', 'enhance', 'raw.png', '-o', 'enhanced.png')
    assert exit_code == 0, output
    enhanced = cv2.imread(str(shell.working_directory / 'enhanced.png'))[..., ::-1]
    np.testing.assert_allclose(enhanced, Enhancer().enhance(raw), atol=1)


def test_ament_index_finds_the_node_and_its_config(ros_shell):
    script = "import ament_index_python as index; print(index.get_package_prefix('cmnet_ros'))"
    exit_code, prefix = ros_shell.run_command('python3', '-c', script)
    assert exit_code == 0, prefix
    prefix = ros_shell.working_directory / prefix.strip()
    assert (prefix / 'share/cmnet_ros/launch/enhance.launch.py').is_file()
    config = '--ros-args', '--params-file', prefix / 'share/cmnet_ros/config/enhance.yaml'
    statistics, _ = run_video_through_launch(
        ros_shell, [prefix / 'lib/cmnet_ros/enhance_node', *config], '/'
    )
    assert statistics['frames_delivered'] > 0


def test_ros2_launch_enhances_a_video(ros_shell, system_python):
    pytest.importorskip('launch_ros', reason='launch_ros is not installed')
    ros2 = shutil.which('ros2', path=f'{os.environ["PATH"]}{os.pathsep}{sys.prefix}/bin')
    command = system_python, ros2, *LAUNCH_COMMAND[1:], 'source:=dive.mp4'
    statistics, _ = run_video_through_launch(ros_shell, command, '/', start_camera=False)
    assert statistics['frames_delivered'] > 0

"""The commands of docs/install.md, on the system Python with its NumPy, OpenCV and cv_bridge."""

import json
import re
import subprocess
import sys

import pytest
from checkout import REPOSITORY_ROOT, copy_sources
from install.venvs import get_distribution_files, link_packages, resolve_dependencies
from terminal import ShellSession

SYSTEM_PYTHON = '/usr/bin/python3'
PREREQUISITE_CHECK = (
    f'import cv_bridge, ensurepip, sys; assert sys.version_info[:2] == {sys.version_info[:2]}'
)
PRINT_VERSIONS_SOURCE = """
import json, cv2, numpy, torch
print(json.dumps({m.__name__: [m.__version__, m.__file__] for m in (cv2, numpy, torch)}))
"""
CV_BRIDGE_ROUND_TRIP_SOURCE = """
import cv_bridge, numpy, cmnet_ros
bridge = cv_bridge.CvBridge()
raw = numpy.random.default_rng(0).integers(0, (60, 180, 200), (48, 64, 3)).astype('u1')
enhanced = cmnet_ros.Enhancer().enhance(raw)
bgr = bridge.imgmsg_to_cv2(bridge.cv2_to_imgmsg(enhanced, 'rgb8'), 'bgr8')
assert (bgr[..., ::-1] == enhanced).all() and (enhanced != raw).any()
"""


@pytest.fixture(scope='module')
def shell(tmp_path_factory):
    if subprocess.run(
        ['env', SYSTEM_PYTHON, '-c', PREREQUISITE_CHECK], capture_output=True
    ).returncode:
        pytest.skip(
            f'{SYSTEM_PYTHON} lacks cv_bridge or venv, or differs in version from this Python'
        )
    directory = tmp_path_factory.mktemp('vehicle')
    shell = ShellSession(directory, SYSTEM_PYTHON, setup_command='source cmnet-venv/bin/activate')
    # Simulate a Jetson, where `pip install --user` puts PyTorch in the user site-packages.
    link_packages(
        get_distribution_files(resolve_dependencies(['torch']) - {'setuptools'}), directory / 'user'
    )
    shell.environment['PYTHONUSERBASE'] = str(directory / 'user')

    copy_sources(directory / 'src' / 'cmnet_ros')
    blocks = re.findall(
        r'```bash\n(.*?)```', (REPOSITORY_ROOT / 'docs' / 'install.md').read_text(), re.DOTALL
    )
    [steps] = [block for block in blocks if 'requirements/runtime.txt' in block]
    steps = steps.replace('~/', '') + 'pip install --no-deps src/cmnet_ros'
    subprocess.run(['bash', '-ec', steps], cwd=directory, env=shell.environment, check=True)
    return shell


def test_venv_uses_the_system_numpy_opencv_and_pytorch(shell):
    system, venv = (
        json.loads(shell.run_command(python, '-c', PRINT_VERSIONS_SOURCE)[1].splitlines()[-1])
        for python in (SYSTEM_PYTHON, 'python3')
    )
    if system['numpy'][0].startswith('1.21.'):  # Humble's NumPy is too old for ONNX Runtime.
        assert venv.pop('numpy')[0].startswith('1.22.')
        del system['numpy']
    assert venv == system


def test_setuptools_stays_compatible_with_colcon(shell):
    """PyTorch requires a newer version than Ubuntu's, and colcon-core one below 80."""
    _, output = shell.run_command(
        'python3', '-c', 'import setuptools; print(setuptools.__version__)'
    )
    assert int(output.partition('.')[0]) < 80


def test_cv_bridge_round_trips_an_enhanced_image(shell):
    exit_code, output = shell.run_command('python3', '-c', CV_BRIDGE_ROUND_TRIP_SOURCE)
    assert exit_code == 0, output


def test_doctor_reports_no_dependency_problems(shell):
    exit_code, output = shell.run_command('cmnet', 'doctor')
    assert exit_code == 0, output
    assert 'needed for' not in output

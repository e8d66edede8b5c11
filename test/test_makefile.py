"""The Makefile's logic, with mocks of the programs that it runs."""

import shutil
import subprocess

import pytest
from checkout import copy_sources

# Mocks uv, Python and all that they install. It logs each call's arguments, one per line.
MOCK_PROGRAM = """#!/bin/sh
printf '%s\\n' "$@" >> "$CALL_LOG"
case "$*" in
  'venv '*)
    rm -rf .venv; mkdir -p .venv/bin .venv/lib/python3.14/site-packages
    cp "$0" .venv/bin/python; cp "$0" .venv/bin/cmnet; cp "$0" .venv/bin/ruff
    cp "$0" .venv/bin/lint-imports;;
  '-m venv --clear '*)
    test ! -e .python-version && mkdir -p "$4/bin" &&
      cp "$0" "$4/bin/python" && cp "$0" "$4/bin/uv";;
  *--editable*) test ! -e offline;;
  *numpy.__version__*) echo 1.26.4;;
  *'import cv2'*) test ! -e modules_missing;;
esac
"""
MOCK_UNAME = '#!/bin/sh\ntest "$1" = -r && echo "${KERNEL:-6.8.0-generic}" || echo Linux x86_64\n'
MOCK_NVIDIA_SMI = '#!/bin/sh\necho "${GPU_LIST:-No devices found.}"\n'
SYSTEM_PROGRAMS = 'cat', 'cksum', 'cp', 'grep', 'make', 'mkdir', 'rm', 'sed', 'touch'
GPU = {'GPU_LIST': 'GPU 0: NVIDIA RTX A2000 (UUID: GPU-0)'}
SOURCED_ROS = {'AMENT_PREFIX_PATH': '/opt/ros/jazzy'}
CUDA_REQUIREMENTS = 'requirements/extras/cuda.txt'


@pytest.fixture
def sources(tmp_path):
    return copy_sources(tmp_path / 'my clone')


@pytest.fixture
def bin_directory(tmp_path):
    directory = tmp_path / 'bin'
    directory.mkdir()
    scripts = {
        'nvidia-smi': MOCK_NVIDIA_SMI,
        'python3': MOCK_PROGRAM,
        'ros2': f'#!{directory}/python3\n',
        'uname': MOCK_UNAME,
        'uv': MOCK_PROGRAM,
    }
    for name, script in scripts.items():
        (directory / name).write_text(script)
        (directory / name).chmod(0o755)
    for name in SYSTEM_PROGRAMS:
        (directory / name).symlink_to(shutil.which(name))
    return directory


@pytest.fixture
def run_make(sources, bin_directory, tmp_path):
    def run_make(*arguments, exit_code=0, **variables):
        call_log = tmp_path / 'calls'
        call_log.write_text('')
        environment = {'PATH': str(bin_directory), 'CALL_LOG': str(call_log), **variables}
        result = subprocess.run(['make', *arguments], cwd=sources, env=environment, check=False)
        assert result.returncode == exit_code
        return call_log.read_text().splitlines()

    return run_make


def get_option_values(calls, option):
    return [calls[index + 1] for index, argument in enumerate(calls) if argument == option]


@pytest.mark.parametrize(
    'name', ['a b.mp4', 'it\'s "deep".mp4', '$(error x) $HOME `id`;*#.mp4', '-x.mp4']
)
def test_demo_input_is_passed_verbatim(run_make, name):
    assert run_make('demo', f'INPUT={name}')[-3:] == ['demo', '--', name]


def test_complete_install_is_not_repeated(run_make):
    run_make('demo')
    assert run_make('demo') == ['demo']


def test_interrupted_install_is_repeated(run_make, sources):
    (sources / 'offline').touch()
    assert 'demo' not in run_make('demo', exit_code=2)
    (sources / 'offline').unlink()
    assert {'--editable', 'demo'} <= set(run_make('demo'))


def test_changed_pins_are_installed(run_make, sources):
    run_make('venv')
    (sources / 'requirements' / 'constraints.txt').write_text('numpy==2.0.0\n')
    assert {'--editable', 'requirements/test.txt'} <= set(run_make('venv'))


def test_venv_uses_python_3_14(run_make):
    assert get_option_values(run_make('demo'), '--python')[0] == '3.14'


def test_uv_is_installed_into_the_clone_only_if_path_has_none(run_make, sources, bin_directory):
    run_make('demo')
    assert not (sources / '.uv').exists()
    (bin_directory / 'uv').unlink()
    assert {'uv', 'requirements/test.txt'} <= set(run_make('venv'))
    assert (sources / '.uv' / 'bin' / 'uv').exists()


@pytest.mark.parametrize(('machine', 'expected'), [({}, []), (GPU, [CUDA_REQUIREMENTS])])
def test_demo_installs_pytorch_only_for_a_gpu(run_make, machine, expected):
    installed = get_option_values(run_make('demo', **machine), '--requirement')
    assert installed == ['requirements/ros.txt', *expected]


def test_make_test_extends_the_demo_venv(run_make):
    run_make('demo')
    calls = run_make('test')
    assert {'requirements/test.txt', 'mypy', 'pytest'} <= set(calls)
    assert '--clear' not in calls


def test_sourced_ros_provides_the_interpreter_and_replaces_the_wheels(run_make, bin_directory):
    run_make('venv')
    calls = run_make('venv', **SOURCED_ROS)
    assert get_option_values(calls, '--python')[0] == str(bin_directory / 'python3')
    assert '--system-site-packages' in calls
    assert 'requirements/ros.txt' not in calls


@pytest.mark.parametrize('kernel', ['5.15.148-tegra', '6.8.12-tegra'])
@pytest.mark.parametrize('target', ['demo', 'test', 'test-install', 'check-gpu', 'graphs'])
def test_jetson_keeps_its_pytorch_and_numpy(run_make, kernel, target):
    calls = run_make(target, KERNEL=kernel, **GPU, **SOURCED_ROS)
    install_count = calls.count('install')
    assert install_count > 0
    assert get_option_values(calls, '--excludes') == [CUDA_REQUIREMENTS] * install_count
    assert calls.count('numpy==1.26.4') == install_count


def test_jetson_without_ros_uses_the_system_python_and_its_packages(run_make):
    calls = run_make('check-gpu', KERNEL='6.8.12-tegra')
    assert get_option_values(calls, '--python')[0] == '/usr/bin/python3'
    assert {'--system-site-packages', '--excludes'} <= set(calls)


def test_launch_wheels_are_installed_from_the_data_directory(run_make, tmp_path):
    wheel = tmp_path / 'my data' / 'ros2_launch' / 'launch-3.4.3-py3-none-any.whl'
    wheel.parent.mkdir(parents=True)
    wheel.touch()
    assert '--no-deps' not in run_make('venv')
    calls = run_make('venv', CMNET_DATA=str(tmp_path / 'my data'))
    assert get_option_values(calls, '--no-deps') == [str(wheel)]


def test_gpu_check_needs_no_ros(run_make):
    calls = run_make('check-gpu')
    assert {'requirements/test.txt', 'pytest', 'bench', 'cuda'} <= set(calls)
    assert 'requirements/ros.txt' not in calls


def test_gpu_check_uses_a_complete_interpreter_without_installing(run_make, sources):
    assert {'pytest', 'bench'} <= set(run_make('check-gpu', 'PYTHON=python3'))
    assert not (sources / '.venv').exists()
    (sources / 'modules_missing').touch()
    assert 'requirements/test.txt' in run_make('check-gpu', 'PYTHON=python3')

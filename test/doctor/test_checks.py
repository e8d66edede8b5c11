import os
import shlex
import sys

import pytest
from checkout import REPOSITORY_ROOT, read_setup_arguments

from cmnet_ros.doctor import checks, packages, ros
from cmnet_ros.doctor.results import CheckLevel

DEPENDENCIES = {dependency.module: dependency for dependency in packages.DEPENDENCIES}
FAST_DDS = 'rmw_fastrtps_cpp'
PROFILE_VARIABLE = 'FASTRTPS_DEFAULT_PROFILES_FILE'
BUNDLED_PROFILE = (REPOSITORY_ROOT / 'config' / 'fastdds_large_frames.xml').read_text()
CPU_INFERENCE = {'device': 'cpu', 'threads': '2'}


@pytest.fixture(autouse=True)
def _clear_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(('ROS_', 'RMW_', 'FASTDDS_', 'FASTRTPS_', 'CUDA_')):
            monkeypatch.delenv(name)


def test_dependencies_match_setup_py():
    arguments = read_setup_arguments()
    declared = *arguments['install_requires'], *arguments['extras_require']['cuda']
    assert [dependency.requirement for dependency in packages.DEPENDENCIES] == [
        line.partition(';')[0] for line in declared
    ]


@pytest.mark.parametrize(
    ('version', 'level'),
    [
        ('2.5.0a0+872d972e41.nv24.08', CheckLevel.OK),
        ('2.13.0+cpu', CheckLevel.OK),
        ('2.4.1+cu121', CheckLevel.WARN),
    ],
)
def test_versions_compare_numerically(version, level):
    probe = {'version': version}
    assert (
        packages.check_dependency(DEPENDENCIES['torch'], probe, '', inference_works=True).level
        is level
    )


@pytest.mark.parametrize(
    ('version', 'level'), [('19.2.0', CheckLevel.OK), ('20.0.0', CheckLevel.WARN)]
)
def test_version_above_the_upper_bound_is_a_warning(version, level):
    probe = {'version': version}
    assert (
        packages.check_dependency(DEPENDENCIES['av'], probe, '', inference_works=True).level
        is level
    )


@pytest.mark.parametrize(
    ('module', 'level'), [('numba', CheckLevel.ERROR), ('av', CheckLevel.WARN)]
)
def test_install_command_pins_numpy(module, level):
    result = packages.check_dependency(DEPENDENCIES[module], {}, '1.26.4', inference_works=False)
    assert result.level is level
    expected = ['pip', 'install', DEPENDENCIES[module].requirement, 'numpy==1.26.4']
    assert shlex.split(result.fix_command)[-4:] == expected


def test_opencv_comes_from_apt_when_ros_is_sourced(monkeypatch):
    monkeypatch.setenv('ROS_DISTRO', 'jazzy')
    result = packages.check_dependency(DEPENDENCIES['cv2'], {}, '1.26.4', inference_works=False)
    assert result.fix_command == 'sudo apt install python3-opencv'


def test_externally_managed_python_gets_a_venv_command(monkeypatch, tmp_path):
    monkeypatch.setattr('sysconfig.get_path', lambda _: tmp_path)
    monkeypatch.setattr(sys, 'prefix', sys.base_prefix)
    assert '-m venv' not in packages.build_pip_command('av')
    (tmp_path / 'EXTERNALLY-MANAGED').touch()
    assert '-m venv --system-site-packages' in packages.build_pip_command('av')


def test_isolated_venv_is_a_warning_only_when_ros_is_sourced(monkeypatch):
    monkeypatch.setattr('site.PREFIXES', ['/a/venv'])
    assert packages.check_python().level is CheckLevel.OK
    monkeypatch.setenv('ROS_DISTRO', 'jazzy')
    assert '--system-site-packages' in packages.check_python().fix_command


@pytest.mark.parametrize(
    ('build', 'is_gpu_hidden', 'expected_fix'),
    [('', False, "reinstall 'torch"), ('12.6', True, 'unset CUDA_'), ('12.6', False, 'nvidia-smi')],
)
def test_unused_gpu_is_a_warning_with_a_specific_fix(
    monkeypatch, build, is_gpu_hidden, expected_fix
):
    if is_gpu_hidden:
        monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '')
    result = checks.check_device(
        CPU_INFERENCE | {'warning': 'CUDA is unavailable', 'cuda_build': build}, False, ''
    )
    assert (result.level, result.message) == (
        CheckLevel.WARN,
        'enhanced a frame on cpu; CUDA is unavailable',
    )
    assert expected_fix in result.fix_command


def test_missing_pytorch_is_a_note_even_if_inference_fails():
    result = packages.check_dependency(DEPENDENCIES['torch'], {}, '1.26.4', inference_works=False)
    assert (result.level, result.fix_command) == (CheckLevel.NOTE, '')


def test_gpu_without_pytorch_gets_the_install_command():
    result = checks.check_device(
        CPU_INFERENCE | {'warning': 'CUDA is unavailable'}, False, '1.26.4'
    )
    assert shlex.split(result.fix_command)[-4:] == [
        'pip',
        'install',
        'torch>=2.5a0',
        'numpy==1.26.4',
    ]


@pytest.mark.parametrize('kernel', ['5.15.148-tegra', '6.8.12-tegra'])
def test_no_command_installs_pytorch_from_pypi_on_a_jetson(monkeypatch, kernel):
    monkeypatch.setattr('platform.release', lambda: kernel)
    for result in (
        checks.check_device(CPU_INFERENCE | {'warning': 'CUDA is unavailable'}, False, ''),
        checks.check_device(
            CPU_INFERENCE | {'warning': 'CUDA is unavailable', 'cuda_build': ''}, False, ''
        ),
        packages.check_dependency(
            DEPENDENCIES['torch'], {'error': 'ImportError'}, '', inference_works=True
        ),
        packages.check_dependency(
            DEPENDENCIES['torch'], {'version': '2.3.0'}, '', inference_works=True
        ),
    ):
        assert 'NVIDIA' in result.fix_command
        assert shlex.split(result.fix_command, comments=True) == []


def test_missing_rclpy_is_a_warning_only_when_ros_is_sourced(monkeypatch):
    assert ros.check_ros({}).level is CheckLevel.NOTE
    monkeypatch.setenv('ROS_DISTRO', 'humble')
    assert ros.check_ros({}).level is CheckLevel.WARN
    assert 'ros-humble-rclpy' in ros.check_ros({}).fix_command


def test_missing_rmw_suggests_unsetting_the_variable(monkeypatch):
    monkeypatch.setenv('RMW_IMPLEMENTATION', 'rmw_zenoh_cpp')
    result = ros.check_ros({'error': 'librmw_zenoh_cpp.so: no such file'})
    assert result.fix_command == 'unset RMW_IMPLEMENTATION'


@pytest.mark.parametrize(
    ('numpy', 'opencv', 'expected_fix'),
    [
        ('2.4.6', '4.6.0', "'numpy<2'"),
        ('2.4.6', '5.1.0', "'numpy<2' 'opencv-python-headless<5'"),
        ('1.26.4', '5.1.0', "'opencv-python-headless<5'"),
        ('1.26.4', '4.6.0', 'ros-jazzy-cv-bridge'),
    ],
)
def test_broken_cv_bridge_gets_compatible_library_versions(
    monkeypatch, numpy, opencv, expected_fix
):
    monkeypatch.setenv('ROS_DISTRO', 'jazzy')
    assert ros.check_cv_bridge({'error': 'ImportError'}, numpy, opencv).fix_command.endswith(
        expected_fix
    )


@pytest.mark.parametrize(('free_mib', 'level'), [(64, CheckLevel.WARN), (1024, CheckLevel.OK)])
def test_small_shared_memory_is_a_warning(monkeypatch, free_mib, level):
    monkeypatch.setattr(
        'cmnet_ros.node.dds_profile.get_free_shared_memory_bytes', lambda: free_mib << 20
    )
    assert ros.check_shared_memory().level is level


@pytest.mark.parametrize(
    ('profile', 'level'),
    [
        (BUNDLED_PROFILE, CheckLevel.NOTE),
        (BUNDLED_PROFILE.replace('<profiles>', '<profiles xmlns="urn:dds">'), CheckLevel.NOTE),
        (BUNDLED_PROFILE.replace('134217728', '524288'), CheckLevel.WARN),
        (BUNDLED_PROFILE.replace('134217728', '128M'), CheckLevel.WARN),
        (BUNDLED_PROFILE[:600], CheckLevel.WARN),
        (None, CheckLevel.WARN),
    ],
    ids=['bundled', 'namespaced', 'small', 'not a number', 'truncated', 'missing'],
)
def test_user_profile_needs_a_segment_for_one_1080p_frame(monkeypatch, tmp_path, profile, level):
    assert ros.check_transport(FAST_DDS).level is CheckLevel.OK
    file = tmp_path / 'custom.xml'
    if profile:
        file.write_text(profile)
    monkeypatch.setenv(PROFILE_VARIABLE, str(file))
    result = ros.check_transport(FAST_DDS)
    assert result.level is level
    assert f'{PROFILE_VARIABLE}={file}' in result.message

"""Checks of ROS and its transport. None is an ERROR, because offline commands need no ROS."""

import os
import shlex
from pathlib import Path
from xml.etree import ElementTree

from cmnet_ros.doctor.packages import CREATE_VENV_COMMAND, build_pip_command, parse_version
from cmnet_ros.doctor.probes import ProbeResult
from cmnet_ros.doctor.results import CheckLevel, CheckResult
from cmnet_ros.node import dds_profile

_MIB = 1 << 20
# One segment of the large-frame profile each for a camera, the enhancer and a subscriber.
_MIN_SHARED_MEMORY_BYTES = 3 * 128 * _MIB
_1080P_FRAME_BYTES = 1920 * 1080 * 3
_REBUILD_VENV_COMMAND = 'rm -rf .venv && make venv  # in the clone; or source your ROS first'


def check_ros(probe: ProbeResult) -> CheckResult:
    distribution = os.environ.get('ROS_DISTRO')
    if 'rmw' in probe:
        name = distribution or 'no distribution is sourced'
        return CheckResult(
            'ROS', CheckLevel.OK, f'{name}; rclpy {probe["version"]} with {probe["rmw"]}'
        )
    if not probe and not distribution:
        setup_scripts = sorted(Path('/opt/ros').glob('*/setup.bash'))
        fix = f'source {setup_scripts[-1]}' if setup_scripts else ''
        return CheckResult(
            'ROS', CheckLevel.NOTE, 'not found; needed for the node, but not for files', fix
        )
    message = f'rclpy import failed: {probe["error"]}' if probe else 'rclpy is missing'
    if (selected_rmw := os.environ.get('RMW_IMPLEMENTATION')) and selected_rmw in message:
        return CheckResult('ROS', CheckLevel.WARN, message, 'unset RMW_IMPLEMENTATION')
    fix = f'{_build_apt_command("rclpy")} && {CREATE_VENV_COMMAND}  # with the Python of ROS'
    return CheckResult(
        'ROS', CheckLevel.WARN, message, fix if distribution else _REBUILD_VENV_COMMAND
    )


def check_launch(probe: ProbeResult) -> CheckResult:
    if 'version' in probe:
        return CheckResult('launch_ros', CheckLevel.OK, probe['version'] or 'installed')
    return _report_unavailable('launch_ros', probe, '`python -m cmnet_ros.node` runs without it')


def check_cv_bridge(probe: ProbeResult, numpy_version: str, opencv_version: str) -> CheckResult:
    versions = f'with NumPy {numpy_version} and OpenCV {opencv_version}'
    if 'version' in probe:
        return CheckResult(
            'cv_bridge', CheckLevel.OK, f'{probe["version"]} works {versions}'.strip()
        )
    impact = 'most detectors need it, the enhancer does not'
    # cv_bridge is compiled against the NumPy 1 ABI and the pixel type constants of OpenCV 4.
    opencv_pin = ['opencv-python-headless<5'] if parse_version(opencv_version) >= [5] else []
    if probe and (opencv_pin or parse_version(numpy_version) >= [2]):
        message = f'fails {versions}: {probe["error"]}; {impact}'
        return CheckResult(
            'cv_bridge', CheckLevel.WARN, message, build_pip_command('numpy<2', *opencv_pin)
        )
    return _report_unavailable('cv_bridge', probe, impact)


def check_shared_memory() -> CheckResult:
    free_bytes = dds_profile.get_free_shared_memory_bytes()
    message = f'{free_bytes // _MIB} MiB free'
    if free_bytes >= _MIN_SHARED_MEMORY_BYTES:
        return CheckResult('/dev/shm', CheckLevel.OK, message)
    message += f'; large frames may be lost with less than {_MIN_SHARED_MEMORY_BYTES // _MIB} MiB'
    fix = 'sudo mount -o remount,size=1G /dev/shm  # for a container: docker run --shm-size=1g'
    return CheckResult('/dev/shm', CheckLevel.WARN, message, fix)


def check_transport(rmw: str) -> CheckResult:
    if 'fastrtps' not in rmw:
        return CheckResult(
            'transport', CheckLevel.NOTE, f'{rmw} is unchanged; the node tunes only Fast DDS'
        )
    if not dds_profile.has_user_transport_config():
        return CheckResult(
            'transport', CheckLevel.OK, 'the node applies its profile for large frames'
        )
    variables = {
        name: value
        for name, value in os.environ.items()
        if value and name.startswith(('FASTDDS_', 'FASTRTPS_'))
    }
    for name, file in variables.items():
        if name.endswith('_PROFILES_FILE') and (problem := _diagnose_profile(file)):
            return CheckResult(
                'transport', CheckLevel.WARN, f'{name}={file}: {problem}', f'unset {name}'
            )
    source = (
        shlex.join(map('='.join, variables.items()))
        or 'the default profile in the working directory'
    )
    return CheckResult('transport', CheckLevel.NOTE, f'the node uses your settings: {source}')


def _diagnose_profile(file: str) -> str | None:
    try:
        segments = ElementTree.parse(file).iterfind('.//{*}segment_size')
        max_bytes = max((int(segment.text or 0) for segment in segments), default=0)
    except (OSError, ElementTree.ParseError, LookupError, ValueError) as error:
        return f'cannot be read ({error})'
    if max_bytes >= _1080P_FRAME_BYTES:
        return None
    return f'segment_size must be at least {_1080P_FRAME_BYTES} (a 1080p frame), got {max_bytes}'


def _report_unavailable(package: str, probe: ProbeResult, impact: str) -> CheckResult:
    fix = _build_apt_command(package) if os.environ.get('ROS_DISTRO') else ''
    if probe:
        message = f'import failed: {probe["error"]}; {impact}'
        return CheckResult(package, CheckLevel.WARN, message, fix or _REBUILD_VENV_COMMAND)
    return CheckResult(package, CheckLevel.NOTE, f'is missing; {impact}', fix)


def _build_apt_command(package: str) -> str:
    name = f'ros-{os.environ.get("ROS_DISTRO")}-{package.replace("_", "-")}'
    return f'sudo apt install --reinstall {shlex.quote(name)}'

"""Checks of the Python interpreter and the dependencies."""

import os
import platform
import re
import shlex
import site
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from cmnet_ros.doctor.probes import ProbeResult
from cmnet_ros.doctor.results import CheckLevel, CheckResult

CREATE_VENV_COMMAND = (
    '/usr/bin/python3 -m venv --system-site-packages ~/cmnet-venv && . ~/cmnet-venv/bin/activate'
)
# The purpose, in a requirements file, of the packages that inference needs.
_REQUIRED_PURPOSE = 'enhancing'
# A checkout has no package metadata, so these files are installed as package data.
_REQUIREMENTS_DIRECTORY = Path(__file__).with_name('requirements')
_REQUIREMENT_LINE = re.compile(
    r'^(?P<requirement>\w[^;\s]*).*# (?P<module>\w+): (?P<purpose>.+)$', re.MULTILINE
)
# The builds that ROS was compiled against.
_APT_PACKAGES = {'numpy': 'python3-numpy', 'cv2': 'python3-opencv'}
_JETSON_RELEASE_FILE = Path('/etc/nv_tegra_release')


@dataclass(frozen=True)
class Dependency:
    """One line of a requirements file, without its environment marker."""

    module: str
    requirement: str
    purpose: str


def _read_dependencies(file_name: str) -> list[Dependency]:
    text = (_REQUIREMENTS_DIRECTORY / file_name).read_text()
    return [Dependency(**match.groupdict()) for match in _REQUIREMENT_LINE.finditer(text)]


[PYTORCH] = _read_dependencies('extras/cuda.txt')
DEPENDENCIES = (*_read_dependencies('opencv.txt'), *_read_dependencies('runtime.txt'), PYTORCH)


def check_python() -> CheckResult:
    message = f'{platform.python_version()} on {platform.machine()}, at {sys.executable}'
    if os.environ.get('ROS_DISTRO') and sys.base_prefix not in site.PREFIXES:
        message += '; this venv excludes the system site-packages, which ROS needs'
        fix = shlex.join([sys.executable, '-m', 'venv', '--system-site-packages', sys.prefix])
        return CheckResult('Python', CheckLevel.WARN, message, fix)
    return CheckResult('Python', CheckLevel.OK, message)


def check_dependency(
    dependency: Dependency, probe: ProbeResult, numpy_version: str, inference_works: bool
) -> CheckResult:
    """Evaluate the import probe of a dependency. `numpy_version` is empty if NumPy is broken."""
    name = dependency.module
    min_version, _, version_limit = dependency.requirement.partition('>=')[2].partition(',<')
    if not probe and dependency is PYTORCH:
        # The device check prints the install command if there is a GPU.
        return CheckResult(
            name, CheckLevel.NOTE, f'is not installed; optional, for {dependency.purpose}'
        )
    fix = format_install_command(dependency, numpy_version, reinstall='error' in probe)
    if not probe:
        problem = 'is missing'
        if name in _APT_PACKAGES and os.environ.get('ROS_DISTRO'):
            fix = f'sudo apt install {_APT_PACKAGES[name]}'
    elif 'error' in probe:
        problem = f'import failed: {probe["error"]}'
    elif probe['version'] and parse_version(probe['version']) < parse_version(min_version):
        problem = f'{probe["version"]} is older than {min_version}'
    elif version_limit and parse_version(probe['version']) >= parse_version(version_limit):
        problem = f'{probe["version"]} is too new (must be below {version_limit})'
    else:
        return CheckResult(name, CheckLevel.OK, probe['version'] or 'installed')
    level = (
        CheckLevel.ERROR
        if dependency.purpose == _REQUIRED_PURPOSE and not inference_works
        else CheckLevel.WARN
    )
    return CheckResult(name, level, f'{problem}; needed for {dependency.purpose}', fix)


def format_install_command(dependency: Dependency, numpy_version: str, *, reinstall: bool) -> str:
    """Return the shell command that installs `dependency` and pins NumPy to `numpy_version`."""
    if dependency is PYTORCH and ('tegra' in platform.release() or _JETSON_RELEASE_FILE.exists()):
        return '# follow the NVIDIA guide "Installing PyTorch for Jetson Platform"'
    options = ['--force-reinstall'] if reinstall else []
    # Another NumPy version breaks cv_bridge.
    numpy_pin = (
        [f'numpy=={numpy_version}'] if numpy_version and dependency.module != 'numpy' else []
    )
    return build_pip_command(*options, dependency.requirement, *numpy_pin)


def parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r'\d+', version)]


def build_pip_command(*arguments: str) -> str:
    """Return the pip command for this interpreter, or for a new venv if PEP 668 blocks pip."""
    command = shlex.join(['-m', 'pip', 'install', *arguments])
    is_externally_managed = Path(sysconfig.get_path('stdlib'), 'EXTERNALLY-MANAGED').exists()
    if is_externally_managed and sys.prefix == sys.base_prefix:
        return f'{CREATE_VENV_COMMAND} && python {command}'
    return f'{shlex.quote(sys.executable)} {command}'

import subprocess
import sys
import zipfile

import pytest
from checkout import REPOSITORY_ROOT, copy_sources, read_setup_arguments
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

DESKTOP_KERNEL = '6.8.0-51-generic'
JETSON_KERNELS = {'JetPack 6': '5.15.148-tegra', 'JetPack 7': '6.8.12-tegra'}


@pytest.fixture
def sources(tmp_path):
    return copy_sources(tmp_path / 'my clone')


def test_wheel_contains_weights_launch_file_and_executable_nodes(sources):
    build = 'wheel', '--no-deps', '--no-build-isolation', '--no-index', '.'
    subprocess.run([sys.executable, '-m', 'pip', *build], cwd=sources, check=True)
    with zipfile.ZipFile(next(sources.glob('*.whl'))) as wheel:
        for path in (REPOSITORY_ROOT / 'weights').iterdir():
            assert wheel.read(f'cmnet_ros/weights/{path.name}') == path.read_bytes()
        for path in (REPOSITORY_ROOT / 'cmnet_ros' / 'web' / 'static').iterdir():
            assert wheel.read(f'cmnet_ros/web/static/{path.name}') == path.read_bytes()
        modes = {f.filename.split('/data/')[-1]: f.external_attr >> 16 for f in wheel.infolist()}
    assert modes.keys() >= {
        'cmnet_ros/config/fastdds_large_frames.xml',
        'cmnet_ros/doctor/requirements/extras/cuda.txt',
        'cmnet_ros/doctor/requirements/runtime.txt',
        'share/cmnet_ros/config/enhance.yaml',
        'share/cmnet_ros/launch/enhance.launch.py',
    }
    assert modes['lib/cmnet_ros/enhance_node'] & 0o100


def select_requirements(lines, **environment):
    """Map the name of each requirement whose marker holds in `environment` to its specifier."""
    return {
        requirement.name: requirement.specifier
        for requirement in map(Requirement, lines)
        if not requirement.marker or requirement.marker.evaluate(environment)
    }


def find_extras_with_pytorch(kernel_release):
    return {
        name
        for name, lines in read_setup_arguments()['extras_require'].items()
        if 'torch' in select_requirements(lines, platform_release=kernel_release)
    }


def read_pins(python_version):
    lines = (REPOSITORY_ROOT / 'requirements' / 'constraints.txt').read_text().splitlines()
    specifiers = select_requirements(
        (line for line in lines if not line.startswith('#')),
        python_full_version=f'{python_version}.0',
        platform_release=DESKTOP_KERNEL,
    )
    return {name: Version(pin.version) for name, [pin] in specifiers.items()}


def test_pip_accepts_python_3_10_to_3_14():
    supported = SpecifierSet(read_setup_arguments()['python_requires'])
    versions = '3.9.18', '3.10.0', '3.14.8', '3.15.0'
    assert list(supported.filter(versions)) == ['3.10.0', '3.14.8']


def test_only_four_extras_install_pytorch():
    assert (
        not {'onnx', 'torch'}
        & select_requirements(read_setup_arguments()['install_requires']).keys()
    )
    assert find_extras_with_pytorch(DESKTOP_KERNEL) == {'cuda', 'export', 'study', 'training'}


@pytest.mark.parametrize('jetpack', JETSON_KERNELS)
def test_no_extra_installs_pytorch_on_a_jetson(jetpack):
    assert find_extras_with_pytorch(JETSON_KERNELS[jetpack]) == set()


@pytest.mark.parametrize('python_version', ['3.10', '3.12', '3.14'])
def test_pins_satisfy_the_requirements(python_version):
    arguments = read_setup_arguments()
    pins = read_pins(python_version)
    for lines in arguments['install_requires'], *arguments['extras_require'].values():
        specifiers = select_requirements(lines, platform_release=DESKTOP_KERNEL)
        specifiers.pop('timm', None)  # No make target installs it.
        assert [name for name in specifiers if pins[name] not in specifiers[name]] == []


def test_pyav_upper_bound_excludes_untested_major_versions():
    allowed = select_requirements(read_setup_arguments()['install_requires'])['av']
    assert f'{read_pins("3.14")["av"].major + 1}.0.0' not in allowed

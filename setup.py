"""Packaging, for both pip and colcon."""

from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

NAME = 'cmnet_ros'
# With --symlink-install, colcon runs this file through a link.
ROOT = Path(__file__).resolve().parent
MANIFEST = ElementTree.parse(ROOT / 'package.xml')
REQUIREMENTS = ROOT / 'requirements'


def read_requirements(path: Path) -> list[str]:
    """Return the requirements in a pip requirements file and in the files that it includes."""
    requirements = []
    for line in path.read_text().splitlines():
        entry = line.partition('#')[0].strip()
        if entry.startswith('--requirement '):
            requirements += read_requirements(path.parent / entry.split()[1])
        elif entry:
            requirements.append(entry)
    return requirements


def find_files(pattern: str) -> list[str]:
    return sorted(map(str, Path().glob(pattern)))


def get_command_classes() -> dict[str, type]:
    """Override `develop`, which --symlink-install uses and which ignores setup.cfg's shebang."""
    if not Path(__file__).is_symlink():
        return {}
    from setuptools.command.develop import develop

    class DevelopWithEnvShebang(develop):
        def write_script(self, name: str, text: str, *rest: object) -> None:
            super().write_script(name, '#!/usr/bin/env python3\n' + text.partition('\n')[2], *rest)

    return {'develop': DevelopWithEnvShebang}


setup(
    name=NAME,
    version=MANIFEST.findtext('version'),
    description=MANIFEST.findtext('description'),
    license=MANIFEST.findtext('license'),
    packages=find_packages(include=[NAME, f'{NAME}.*']),
    package_data={
        NAME: [
            'py.typed',
            'weights/*.safetensors',
            'weights/*.onnx*',
            'doctor/requirements/*.txt',
            'doctor/requirements/extras/*.txt',
            'config/*.xml',
            'config/recipes/*.yaml',
            'config/recipes/*/*.yaml',
            'report/templates/*',
            'web/static/*',
        ]
    },
    data_files=[
        ('share/ament_index/resource_index/packages', [f'resource/{NAME}']),
        (f'share/{NAME}', ['package.xml']),
        (f'share/{NAME}/launch', find_files('launch/*.launch.py')),
        (f'share/{NAME}/config', find_files('config/*.*')),
        (f'lib/{NAME}', find_files('scripts/*_node')),
    ],
    # ONNX Runtime has no build for Python 3.15.
    python_requires='>=3.10,<3.15',
    install_requires=[
        *read_requirements(REQUIREMENTS / 'opencv.txt'),
        *read_requirements(REQUIREMENTS / 'runtime.txt'),
    ],
    extras_require={
        **{path.stem: read_requirements(path) for path in REQUIREMENTS.glob('extras/*.txt')},
        # colcon selects its test runner from this extra.
        'test': ['pytest'],
    },
    cmdclass=get_command_classes(),
    entry_points={
        'console_scripts': [f'cmnet = {NAME}.__main__:main'],
        'ros2launch.option': [f'{NAME} = {NAME}.node.launch_option:LogDirectoryCheck'],
    },
)

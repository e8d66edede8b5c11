"""Access to the repository: its setup() arguments, and a disposable copy for builds."""

import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

REPOSITORY_ROOT = Path(__file__).parents[1]
_DIRECTORIES = 'cmnet_ros', 'config', 'launch', 'requirements', 'resource', 'scripts', 'weights'
_FILES = (
    '.python-version',
    'MANIFEST.in',
    'Makefile',
    'package.xml',
    'pyproject.toml',
    'setup.cfg',
    'setup.py',
)


def copy_sources(target):
    for name in _DIRECTORIES:
        ignore = shutil.ignore_patterns('__pycache__')
        shutil.copytree(REPOSITORY_ROOT / name, target / name, symlinks=True, ignore=ignore)
    for name in _FILES:
        shutil.copy(REPOSITORY_ROOT / name, target)
    return target


def read_setup_arguments():
    with mock.patch.dict(sys.modules, setuptools=(setuptools := mock.Mock())):
        runpy.run_path(REPOSITORY_ROOT / 'setup.py')
    return setuptools.setup.call_args.kwargs

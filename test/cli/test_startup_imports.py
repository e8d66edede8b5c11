"""Imports are most of the time that one image takes, so it must load no unrelated library."""

import subprocess
import sys

import pytest
from cli.cli_helpers import write_test_image

# Numba's compiler imports `arraymath`, and with it SciPy's BLAS if that is installed.
UNRELATED_MODULES = {
    'av',
    'mcap',
    'numba.np.arraymath',
    'rich.progress',
    'rosbags',
    'tifffile',
    'torch',
}


def list_imported_modules(source):
    command = [sys.executable, '-X', 'importtime', '-m', 'cmnet_ros', 'enhance', source]
    command += ['-o', source.with_stem('out'), '--overwrite', '--device', 'cpu']
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.rpartition('|')[2].strip() for line in result.stderr.splitlines()}


def test_one_jpeg_imports_no_compiler_and_no_video_bag_or_tiff_library(tmp_path):
    source = write_test_image(tmp_path / 'a.jpg')
    list_imported_modules(source)  # Fills the JIT cache.
    modules = list_imported_modules(source)
    assert {'numba', 'simplejpeg'} <= modules
    assert not modules & UNRELATED_MODULES


def test_exit_prints_no_leak_report_for_triton():
    pytest.importorskip('triton')
    program = 'from cmnet_ros.__main__ import main\ntry: main()\nfinally: import triton'
    command = [sys.executable, '-c', program, '--help']
    assert not subprocess.run(command, capture_output=True, text=True, check=True).stderr

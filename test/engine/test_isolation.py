"""Imports and behavior of a new process that has no writable cache directory."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cmnet_ros

PROGRAM = """
import json, os, sys

telemetry = []
def record_import(event, arguments):
    if event == 'import' and arguments[0] == 'onnxruntime':
        telemetry.append(os.environ.get('ORT_DISABLE_TELEMETRY'))
sys.addaudithook(record_import)

import numpy, cmnet_ros
pixels = cmnet_ros.Enhancer(device='cpu').enhance(numpy.uint8([[[10, 90, 120], [30, 200, 180]]]))
print(json.dumps({
    'package': cmnet_ros.__file__, 'modules': list(sys.modules),
    'telemetry': telemetry, 'pixels': pixels.tolist(),
}))
"""


@pytest.fixture(scope='module')
def process_report(tmp_path_factory):
    directory = tmp_path_factory.mktemp('unwritable')
    package = directory / 'cmnet_ros'
    shutil.copytree(
        Path(cmnet_ros.__file__).parent, package, ignore=shutil.ignore_patterns('__pycache__')
    )
    # Permissions do not apply to root, so block each directory with a file of the same name.
    for blocked in directory / 'home', package / 'engine' / 'cpu' / '__pycache__':
        blocked.touch()
    unset = 'ORT_DISABLE_TELEMETRY', 'NUMBA_CACHE_DIR', 'XDG_CACHE_HOME'
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment['HOME'] = str(directory / 'home')
    output = subprocess.check_output(
        [sys.executable, '-c', PROGRAM], cwd=directory, env=environment
    )
    report = json.loads(output)
    assert Path(report['package']).parent.samefile(package)
    return report


def test_runs_with_read_only_home_and_package(process_report, enhancer):
    expected = enhancer.enhance(np.uint8([[[10, 90, 120], [30, 200, 180]]]))
    assert process_report['pixels'] == expected.tolist()


def test_library_imports_no_ros_or_training_modules(process_report):
    forbidden_prefixes = (
        'rclpy',
        'sensor_msgs',
        'cv_bridge',
        'cmnet_ros.node',
        'cmnet_ros.harness',
        'cmnet_ros.training',
        'cmnet_ros.evaluation',
        'cmnet_ros.study',
    )
    assert [name for name in process_report['modules'] if name.startswith(forbidden_prefixes)] == []


def test_cpu_engine_does_not_import_pytorch(process_report):
    assert 'torch' not in process_report['modules']


def test_telemetry_is_disabled_before_onnx_runtime_import(process_report):
    assert process_report['telemetry'][0] == '1'

"""`cmnet doctor` as a subprocess, with broken modules that shadow the installed ones."""

import os
import re
import subprocess
import sys

import pytest
from checkout import REPOSITORY_ROOT

from cmnet_ros.doctor import probes

CRASH = 'import os, signal; os.kill(os.getpid(), signal.SIGKILL)'


@pytest.fixture
def run_doctor(tmp_path):
    def run_doctor(*arguments, **modules):
        for name, source in modules.items():
            (tmp_path / f'{name}.py').write_text(source)
        path = [
            str(tmp_path),
            str(REPOSITORY_ROOT),
            *os.environ.get('PYTHONPATH', '').split(os.pathsep),
        ]
        result = subprocess.run(
            [sys.executable, '-m', 'cmnet_ros', 'doctor', *arguments],
            env=os.environ | {'PYTHONPATH': os.pathsep.join(path)},
            capture_output=True,
            text=True,
        )
        assert result.stderr == ''
        rows = re.findall(r'^(\w+) +(\S+) +(.*(?:\n +\$ .*)?)', result.stdout, re.MULTILINE)
        return result.returncode, {name: f'{level} {rest}' for level, name, rest in rows}

    return run_doctor


def test_enhancement_works_without_ros_and_pyav(run_doctor):
    hide_rclpy = 'import sys; sys.modules["rclpy"] = None'
    status, rows = run_doctor(sitecustomize=hide_rclpy, av=CRASH)
    assert status == 0
    assert 'enhanced a frame on' in rows['device']
    assert rows['weights'].startswith('ok')
    assert rows['av'].startswith('warn import failed: Python crashed')
    assert 'cv_bridge' not in rows


def test_each_kind_of_import_failure_is_reported(run_doctor):
    status, rows = run_doctor(
        numpy='raise ImportError("libopenblas.so:\\n no such file")',
        torch=CRASH,
        numba='raise SystemExit("needs another NumPy")',
        cv2='import os; os.write(2, b"\\xff"); os._exit(0)',
        onnxruntime='print("hello", end=""); __version__ = "1.9.0"',
        rclpy=CRASH,
    )
    assert status == 1
    assert 'ImportError: libopenblas.so: no such file' in rows['numpy']
    assert rows['torch'].startswith('warn import failed: Python crashed')
    assert rows['torch'].endswith("pip install --force-reinstall 'torch>=2.5a0'")
    assert rows['numba'].startswith('ERROR')
    assert 'status 1: needs another NumPy' in rows['numba']
    assert 'Python exited with status 0' in rows['cv2']
    assert '1.9.0 is older than 1.16' in rows['onnxruntime']
    assert rows['device'].startswith('ERROR enhancement failed')
    assert rows['ROS'].startswith('warn rclpy import failed')


def test_invalid_weights_are_an_error(run_doctor, tmp_path):
    weights = tmp_path / 'my [red] weights.safetensors'
    weights.write_text('version https://git-lfs.github.com/spec/v1')
    status, rows = run_doctor('--weights', str(weights))
    assert status == 1
    assert rows['weights'].startswith(f'ERROR {weights}')
    assert 'Git LFS pointer' in rows['weights']
    assert rows['torch'].startswith('ok')


def test_hanging_import_times_out(tmp_path, monkeypatch):
    (tmp_path / 'hanging.py').write_text('import time; time.sleep(600)')
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(probes, 'PROBE_TIMEOUT_S', 1)
    assert probes.run_probe(probes.probe_module, 'hanging') == {'error': 'timed out after 1 s'}


def test_telemetry_is_disabled_before_the_import(tmp_path, monkeypatch):
    (tmp_path / 'spy.py').write_text('import os; __version__ = os.environ["ORT_DISABLE_TELEMETRY"]')
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv('ORT_DISABLE_TELEMETRY', raising=False)
    assert probes.run_probe(probes.probe_module, 'spy') == {'version': '1'}


def test_cv_bridge_conversion_failure_is_reported(tmp_path, monkeypatch):
    (tmp_path / 'cv_bridge.py').write_text('def CvBridge(): raise SystemError("_ARRAY_API")')
    monkeypatch.syspath_prepend(tmp_path)
    assert probes.run_probe(probes.probe_cv_bridge) == {'error': 'SystemError: _ARRAY_API'}

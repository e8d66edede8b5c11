"""Each import-linter contract in pyproject.toml detects a violation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from checkout import copy_sources

pytest.importorskip('importlinter', reason='import-linter is not installed')


@pytest.mark.parametrize(
    ('module', 'line', 'contract'),
    [
        ('color/violation.py', 'import cmnet_ros.media.image', 'lower layers'),
        ('media/violation.py', 'from cmnet_ros import Enhancer', 'lower layers'),
        ('violation.py', '', 'lower layers'),
        (
            'offline/violation.py',
            'def import_lazily():\n    from rclpy.node import Node',
            'import ROS',
        ),
        ('doctor/violation.py', 'import cmnet_ros.training.losses', 'import training'),
    ],
)
def test_forbidden_import_breaks_its_contract(tmp_path, module, line, contract):
    (copy_sources(tmp_path) / 'cmnet_ros' / module).write_text(line)
    linter = Path(sys.executable).with_name('lint-imports')
    environment = {'PATH': os.environ['PATH']}
    result = subprocess.run(linter, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert f'{contract} BROKEN' in result.stdout

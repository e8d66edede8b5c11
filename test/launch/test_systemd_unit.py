import shutil
import subprocess

import pytest
from checkout import REPOSITORY_ROOT


@pytest.mark.skipif(not shutil.which('systemd-analyze'), reason='systemd is not installed')
def test_unit_passes_verification_without_warnings():
    command = 'systemd-analyze', 'verify', REPOSITORY_ROOT / 'config' / 'cmnet.service'
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    # An unknown key or an invalid value is only a warning.
    assert 'cmnet.service' not in result.stdout + result.stderr

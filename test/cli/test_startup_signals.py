"""Ctrl-C while a command imports its modules or runs a finalizer."""

import signal
import subprocess
import sys

import pytest
from interrupts import build_interrupted_command


@pytest.mark.parametrize(
    ('module_name', 'expected_stderr'),
    [
        ('typer', ''),
        ('numpy._core._exceptions', 'cmnet: stopped; only complete outputs were kept\n'),
    ],
)
def test_sigint_during_an_import_ends_without_a_traceback(tmp_path, module_name, expected_stderr):
    (source := tmp_path / 'a.png').touch()
    command = build_interrupted_command(module_name, 'cmnet_ros/__main__.py')
    arguments = 'enhance', source, '-o', tmp_path / 'b.png'
    result = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (-signal.SIGINT, expected_stderr)


INTERRUPTED_FINALIZER = """
import signal, time, weakref
from cmnet_ros.cli.signals import handle_stop_signals
with handle_stop_signals():
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
    time.sleep(600)
"""


def test_sigint_in_a_finalizer_is_not_lost():
    command = sys.executable, '-c', INTERRUPTED_FINALIZER
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (-signal.SIGINT, 'cmnet: stopped\n')

"""Deliver SIGINT at a reproducible point of an executable's start-up."""

import sys
from pathlib import Path

_PROGRAM = """
import runpy, signal, sys
_, module_name, *sys.argv = sys.argv

class InterruptingFinder:
    def find_spec(self, name, *_):
        if name == module_name:
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, InterruptingFinder())
runpy.run_path(sys.argv[0], run_name='__main__')
"""


def build_interrupted_command(module_name, script):
    """Return a command that runs a script of the checkout, and gets SIGINT on an import."""
    return [sys.executable, '-c', _PROGRAM, module_name, Path(__file__).parents[1] / script]

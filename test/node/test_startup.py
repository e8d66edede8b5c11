import subprocess
import sys

import pytest
from interrupts import build_interrupted_command
from node.ros_graph import TIMEOUT_S

# `Event.set` calls `notify_all` while it holds the event's lock.
REPEATED_SIGNAL_SCRIPT = """
import faulthandler, signal, threading
from cmnet_ros.node.startup import configure_process

stop_event = configure_process()
faulthandler.dump_traceback_later(60, exit=True)
threading.Condition.notify_all = lambda _: signal.raise_signal(signal.SIGINT)
signal.raise_signal(signal.SIGINT)
assert stop_event.is_set()
stop_event.set()
"""


@pytest.mark.parametrize(
    ('node_name', 'module_name'),
    [('enhance', 'cmnet_ros.common'), ('camera', 'numpy'), ('player', 'rclpy')],
)
def test_sigint_during_an_import_exits_cleanly(ros_context, node_name, module_name):
    command = build_interrupted_command(module_name, f'scripts/{node_name}_node')
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert (result.returncode, result.stderr) == (0, '')


def test_second_signal_does_not_deadlock_while_the_stop_event_is_locked():
    result = subprocess.run(
        [sys.executable, '-c', REPEATED_SIGNAL_SCRIPT],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert (result.returncode, result.stderr) == (0, '')

"""Set up, spin and shut down a node's process."""

import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from cmnet_ros.common.memory_errors import describe_error, is_out_of_memory
from cmnet_ros.errors import InputError
from cmnet_ros.node.dds_profile import apply_large_frame_profile
from cmnet_ros.node.exit_status import CRASHED, START_FAILED
from cmnet_ros.node.log_directory import diagnose_log_directory
from cmnet_ros.node.startup import configure_process, ignore_stop_signals

Process = subprocess.Popen[str]
_Result = TypeVar('_Result')

_STOP_POLL_PERIOD_S = 0.1
_EXIT_TIMEOUT_S = 15
_running_loads: set[object] = set()


def spin_node(create_node: Callable[[threading.Event], Any]) -> None:
    """Create a node with the stop event, and spin it until a signal or the node sets the event."""
    stop_event = configure_process()

    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    if stop_event.is_set():
        ignore_stop_signals()
        return
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        hint = diagnose_log_directory() or 'check --ros-args and the ROS_* variables'
        sys.exit(f'cmnet_ros: ROS cannot start; {hint}: {error}')
    executor = SingleThreadedExecutor()
    failure_status = START_FAILED
    try:
        with apply_large_frame_profile():
            executor.add_node(create_node(stop_event))
        failure_status = CRASHED
        while not stop_event.is_set():
            executor.spin_once(_STOP_POLL_PERIOD_S)
    except InputError as error:
        failure_status = START_FAILED
        sys.exit(f'cmnet_ros: {describe_error(error)}')
    except Exception as error:  # noqa: BLE001  Uncaught, it would exit with 1, which is START_FAILED.
        if is_out_of_memory(error):
            sys.stderr.write(f'cmnet_ros: {describe_error(error)}\n')
        else:
            traceback.print_exc()
        sys.exit(failure_status)
    finally:
        for node in executor.get_nodes():
            node.destroy_node()
        executor.shutdown(timeout_sec=0)  # A parameter request may be blocked on loading weights.
        rclpy.shutdown()
        ignore_stop_signals()
        if _running_loads:  # A normal exit would join a thread that may be compiling.
            os._exit(0 if stop_event.is_set() else failure_status)


def start_background_load(load: Callable[[], _Result]) -> Future[_Result]:
    """Run `load` on a thread that `spin_node` does not join on exit."""
    pool = ThreadPoolExecutor(1, 'cmnet-load')
    future = pool.submit(load)
    pool.shutdown(wait=False)
    _running_loads.add(future)
    future.add_done_callback(_running_loads.discard)
    return future


def load_unless_stopped(load: Callable[[], _Result], stop_event: threading.Event) -> _Result | None:
    """Return the result of `load`, or None as soon as `stop_event` is set."""
    future = start_background_load(load)
    while not stop_event.is_set():
        if wait([future], _STOP_POLL_PERIOD_S).done:
            return future.result()
    return None


@contextmanager
def run_subprocess(command: Sequence[str], **options: Any) -> Iterator[Process]:
    """Run a node and stop it with SIGINT, because SIGKILL leaks its shared-memory segment."""
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(_EXIT_TIMEOUT_S)
            finally:
                process.kill()

"""Start a node's executable, and stop cleanly on a signal from its first import on."""

import signal
import threading
from functools import cache
from importlib import import_module

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def run_node(module_name: str) -> None:
    """Configure the process, then import the node's module and run its `main`."""
    configure_process()
    from cmnet_ros.common.memory_errors import describe_error, is_out_of_memory

    try:
        module = import_module(module_name)
    except Exception as error:
        if is_out_of_memory(error):
            raise SystemExit(f'cmnet_ros: {describe_error(error)}') from error
        raise
    module.main()


@cache
def configure_process() -> threading.Event:
    """Tune the process once, and return an event that SIGINT and SIGTERM set."""
    stop_event = threading.Event()
    first_signal_lock = threading.Lock()

    def handle_signal(*_: object) -> None:
        # A second signal can interrupt `set`, whose lock is not reentrant.
        if first_signal_lock.acquire(blocking=False):
            stop_event.set()

    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, handle_signal)
    # Imported only now, so that Ctrl-C during the import causes no traceback.
    from cmnet_ros.common.process_tuning import disable_spin_waiting, tune_malloc_thresholds

    tune_malloc_thresholds()
    disable_spin_waiting()
    return stop_event


def ignore_stop_signals() -> None:
    """Call this before exiting: Python restores the default handlers, and launch resends SIGINT."""
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)

"""Run a loop on another thread for the duration of a block."""

import threading
from contextlib import contextmanager


@contextmanager
def run_in_thread(run_loop):
    """Call `run_loop(stop_event)` on a thread. On exit, set the event and join the thread."""
    stop_event = threading.Event()
    thread = threading.Thread(target=run_loop, args=(stop_event,))
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()

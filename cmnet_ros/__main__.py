"""The entry point of the `cmnet` command and of `python -m cmnet_ros`."""

import atexit
import gc
import signal
import sys

from cmnet_ros.common.process_tuning import exempt_from_garbage_collection


def _skip_final_garbage_collection() -> None:
    """Leave the libraries' reference cycles, whose collection takes a fifth of a short command."""
    # PyTorch imports Triton, whose bindings print every object that is still alive as a leak.
    if 'triton' not in sys.modules:
        gc.freeze()


def main() -> None:
    # Outside `handle_stop_signals` there is nothing to clean up, so Ctrl-C can end the process
    # without a traceback. This must precede the slow imports.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    atexit.register(_skip_final_garbage_collection)
    with exempt_from_garbage_collection():
        from cmnet_ros.cli.main import main as run_command

    run_command()


if __name__ == '__main__':
    main()

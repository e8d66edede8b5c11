"""Signal handling that lets a command clean up before it terminates."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader
from traceback import walk_stack
from types import FrameType

from typer import echo

# Selected by name, because Windows has no SIGHUP.
_STOP_SIGNALS = [stop for stop in signal.Signals if stop.name in ('SIGINT', 'SIGTERM', 'SIGHUP')]
_RESEND_DELAY_S = 0.05
_EXTENSION_LOADER_CODE = (
    ExtensionFileLoader.create_module.__code__,
    ExtensionFileLoader.exec_module.__code__,
)


@contextmanager
def handle_stop_signals(exit_message: str = 'stopped') -> Iterator[None]:
    """On SIGINT, SIGTERM or SIGHUP, unwind the block and then terminate with that signal."""
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
        received_signals.append(signal_number)
        # An extension module prints a traceback or aborts if its initialization is interrupted.
        if not _is_loading_extension(frame):
            raise KeyboardInterrupt
        _resend_signal(signal_number)

    def handle_unraisable(unraisable: 'sys.UnraisableHookArgs') -> None:
        # Python discards an interrupt in a finalizer or in a callback from C, as Numba has.
        if not received_signals:
            previous_hook(unraisable)
        elif unraisable.exc_type is KeyboardInterrupt:
            _resend_signal(received_signals[0])

    previous_hook = sys.unraisablehook
    sys.unraisablehook = handle_unraisable
    # An ignored signal, such as SIGHUP under `nohup`, stays ignored.
    previous_handlers = {
        stop: signal.signal(stop, raise_interrupt)
        for stop in _STOP_SIGNALS
        if signal.getsignal(stop) != signal.SIG_IGN
    }
    try:
        yield
        if received_signals:
            raise KeyboardInterrupt
    except BaseException:
        # Any exception counts, because libraries wrap an interrupt raised in their callbacks.
        if not received_signals:
            raise
        echo(f'cmnet: {exit_message}', err=True)
        # A shell loop stops only if its command dies from the signal. This also skips interpreter
        # shutdown, which aborts if a thread is still running C++ code.
        signal.signal(received_signals[0], signal.SIG_DFL)
        signal.raise_signal(received_signals[0])
    finally:
        sys.unraisablehook = previous_hook
        for stop, handler in previous_handlers.items():
            signal.signal(stop, handler)


def _is_loading_extension(frame: FrameType | None) -> bool:
    return any(caller.f_code in _EXTENSION_LOADER_CODE for caller, _ in walk_stack(frame))


def _resend_signal(signal_number: int) -> None:
    timer = threading.Timer(_RESEND_DELAY_S, os.kill, (os.getpid(), signal_number))
    timer.daemon = True
    timer.start()

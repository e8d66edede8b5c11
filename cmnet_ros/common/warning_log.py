"""Warnings that repeat while their cause lasts: throttled for a log, and listed for a display."""

import threading
import time
from collections.abc import Callable

_LOG_INTERVAL_S = 30.0
_ACTIVE_DURATION_S = 3.0


class WarningLog:
    """Passes each distinct message to `log` at most every 30 seconds. Thread-safe."""

    def __init__(self, log: Callable[[str], object] = str) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._times_s: dict[str, tuple[float, float]] = {}  # When last logged and last reported.

    def report_warning(self, message: str) -> None:
        now_s = time.monotonic()
        with self._lock:
            logged_s, _ = self._times_s.get(message, (now_s - _LOG_INTERVAL_S - 1, 0))
            is_due = now_s - logged_s > _LOG_INTERVAL_S
            if is_due:  # Messages that contain numbers would otherwise accumulate.
                self._times_s = {
                    text: times_s
                    for text, times_s in self._times_s.items()
                    if now_s - times_s[1] < _LOG_INTERVAL_S
                }
            self._times_s[message] = now_s if is_due else logged_s, now_s
        if is_due:
            self._log(message)

    def get_active_warnings(self) -> list[str]:
        """Return the messages that were reported in the last three seconds."""
        cutoff_s = time.monotonic() - _ACTIVE_DURATION_S
        with self._lock:
            return [
                text for text, (_, reported_s) in self._times_s.items() if reported_s > cutoff_s
            ]

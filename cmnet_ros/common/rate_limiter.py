"""Event rate limiting."""

import math

# A fraction of the period. Without it, frame jitter could turn a 15 Hz limit on 30 Hz into 10 Hz.
_JITTER_TOLERANCE = 0.25


class RateLimiter:
    """Limits the average rate of events, without bursts after an idle interval."""

    def __init__(self) -> None:
        self._deadline_s = -math.inf

    def try_acquire(self, now_s: float, rate_hz: float) -> bool:
        """Return whether an event at `now_s` is allowed. A `rate_hz` of 0 means no limit."""
        if not rate_hz:
            return True
        period_s = 1 / rate_hz
        self._deadline_s = min(self._deadline_s, now_s + period_s * (1 + _JITTER_TOLERANCE))
        if now_s < self._deadline_s - period_s * _JITTER_TOLERANCE:
            return False
        is_on_schedule = now_s - self._deadline_s < period_s
        self._deadline_s = (self._deadline_s if is_on_schedule else now_s) + period_s
        return True

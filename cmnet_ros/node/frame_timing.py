"""Estimate a camera's frame rate and input timeout from the arrival times of its frames."""

import math
from collections import deque
from statistics import median, median_high

# Each sample covers at least this long. The median of the samples ignores a burst or an outage.
_MIN_SAMPLE_DURATION_S = 1.0
_SAMPLE_COUNT = 5
_MIN_TIMEOUT_S = 2.0
_TIMEOUT_INTERVAL_COUNT = 3
# One frame gives no interval, and a survey camera may take this long to send the next.
_SECOND_FRAME_TIMEOUT_S = 30.0


class FrameTiming:
    """The frame timing of one stream. Use it from one thread."""

    def __init__(self) -> None:
        self.nominal_rate_hz = 0.0
        """The highest rate that the stream has sustained."""
        self._rates_hz: deque[float] = deque(maxlen=_SAMPLE_COUNT)
        self._max_intervals_s: deque[float] = deque(maxlen=_SAMPLE_COUNT)
        self._sample_intervals_s: list[float] = []
        self._sample_start_s = self._last_frame_s = math.nan

    @property
    def rate_hz(self) -> float:
        return median(self._rates_hz or [0.0])

    @property
    def interval_s(self) -> float:
        """The typical longest interval between frames, or 0 if it is unknown."""
        return median_high(self._max_intervals_s or [0.0])

    @property
    def timeout_s(self) -> float:
        has_interval = self._rates_hz or self._sample_intervals_s
        if not has_interval and not math.isnan(self._last_frame_s):
            return _SECOND_FRAME_TIMEOUT_S
        return max(_MIN_TIMEOUT_S, _TIMEOUT_INTERVAL_COUNT * self.interval_s)

    def record_frame(self, now_s: float) -> None:
        if math.isnan(self._last_frame_s):
            self._sample_start_s = now_s
        else:
            self._sample_intervals_s.append(now_s - self._last_frame_s)
        self._last_frame_s = now_s
        if (duration_s := now_s - self._sample_start_s) >= _MIN_SAMPLE_DURATION_S:
            self._rates_hz.append(len(self._sample_intervals_s) / duration_s)
            self._max_intervals_s.append(max(self._sample_intervals_s))
            if len(self._rates_hz) > _SAMPLE_COUNT // 2:
                self.nominal_rate_hz = max(self.nominal_rate_hz, self.rate_hz)
            self._sample_intervals_s.clear()
            self._sample_start_s = now_s

    def record_pause(self) -> None:
        """Exclude the current interval from the estimates."""
        self._sample_intervals_s.clear()
        self._last_frame_s = math.nan

"""Select the image size and JPEG quality that a viewer can receive and decode without queueing."""

import math
from statistics import median

from cmnet_ros.settings.definitions import Settings
from cmnet_ros.web.feed import JpegFormat

# The width divisor and the maximum JPEG quality of each level, from the lowest bit rate.
# Halving is the only resize that takes less time than it saves in encoding.
_LEVELS = (4, 60), (2, 70), (1, 55), (1, 100)
_INITIAL_LEVEL = 1
_MAX_LEVEL = len(_LEVELS) - 1
_MIN_WIDTH = 480
_MAX_WIDTH = 2048

_SAMPLE_COUNT = 8
_MAX_SAMPLE_DURATION_S = 0.8
# Bounds on the queueing delay, which is the round-trip time in excess of its minimum.
_DECREASE_ABOVE_S = 0.06
_INCREASE_BELOW_S = 0.03
_MIN_BACKOFF_S = 2.0
_MAX_BACKOFF_S = 30.0


class QualityController:
    """Adapts one viewer's level to the time from sending a frame until the viewer decodes it."""

    def __init__(self) -> None:
        self.level = _INITIAL_LEVEL
        self.is_reduced = False
        """Whether the viewer is too slow for the highest level."""
        self._round_trips_s: list[float] = []
        self._min_round_trip_s = math.inf
        self._backoff_s = _MIN_BACKOFF_S
        self._decrease_time_s = -math.inf

    def select_format(self, frame_width: int, settings: Settings) -> JpegFormat:
        """Return the current level's format, within `compressed.width` and its quality."""
        width = min(frame_width, settings.compressed__width or frame_width)
        while width > _MAX_WIDTH:
            width //= 2
        divisor, max_quality = _LEVELS[self.level]
        width = max(width // divisor, min(width, _MIN_WIDTH))
        return JpegFormat(width, min(settings.compressed__quality, max_quality))

    def record_round_trip(self, level: int, round_trip_s: float, now_s: float) -> None:
        """Record that the viewer has decoded a frame that was sent at `level`."""
        if level != self.level:
            return
        self._min_round_trip_s = min(self._min_round_trip_s, round_trip_s)
        samples_s = self._round_trips_s
        samples_s.append(round_trip_s)
        if len(samples_s) < _SAMPLE_COUNT and sum(samples_s) < _MAX_SAMPLE_DURATION_S:
            return
        queueing_s = median(samples_s) - self._min_round_trip_s
        samples_s.clear()
        elapsed_s = now_s - self._decrease_time_s
        if queueing_s > _DECREASE_ABOVE_S and self.level:
            # Repeated decreases mean that the higher level does not fit, so try it less often.
            is_repeated = elapsed_s < 2 * _MAX_BACKOFF_S
            backoff_s = 2 * self._backoff_s if is_repeated else _MIN_BACKOFF_S
            self._backoff_s = min(backoff_s, _MAX_BACKOFF_S)
            self._decrease_time_s = now_s
            self.level -= 1
        elif queueing_s < _INCREASE_BELOW_S and elapsed_s > self._backoff_s:
            self.level = min(self.level + 1, _MAX_LEVEL)
        self.is_reduced = self.level < _MAX_LEVEL and self.level <= level

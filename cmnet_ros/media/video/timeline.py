"""Strictly increasing times from timestamps that may be missing, repeat or reset."""

from dataclasses import dataclass
from fractions import Fraction

# A larger jump in either direction is a clock reset, as in concatenated recordings.
_MAX_BACKWARD_JUMP_S = Fraction(1, 2)
_MAX_FORWARD_JUMP_S = 3600
# A timestamp that repeats more often than this indicates a stopped clock.
_MAX_REPEAT_COUNT = 2


@dataclass
class _TrackState:
    stamp_s: Fraction | None = None
    time_s: Fraction | None = None
    repeat_count: int = 0
    reset_count: int = 0
    pre_reset_stamp_s: Fraction | None = None
    """The timestamp before the latest one, if the latest was classified as a reset."""


class Timeline:
    """Assigns output times to the frames and audio packets of a recording, keeping them in sync."""

    def __init__(self, origin_s: Fraction) -> None:
        self._tracks: dict[int, _TrackState] = {}
        self._offsets_s = [-origin_s]
        self._end_s = Fraction(0)

    def assign_time(
        self, stamp_s: Fraction | None, period_s: Fraction, track_index: int = 0
    ) -> Fraction:
        """Return the output time of a track's next item, whose nominal duration is `period_s`."""
        state = self._tracks.setdefault(track_index, _TrackState())
        if stamp_s is None:
            time_s = Fraction(0) if state.time_s is None else state.time_s + period_s
        else:
            time_s = stamp_s + self._update_offset_s(state, stamp_s)
            state.repeat_count = state.repeat_count + 1 if stamp_s == state.stamp_s else 0
            state.stamp_s = stamp_s
            if state.time_s is not None and time_s <= state.time_s:
                is_stopped = state.repeat_count > _MAX_REPEAT_COUNT
                # A quarter period leaves room for later items to keep their own timestamps.
                time_s = state.time_s + (period_s if is_stopped else period_s / 4)
        state.time_s = time_s
        self._end_s = max(self._end_s, time_s + period_s)
        return time_s

    def _update_offset_s(self, state: _TrackState, stamp_s: Fraction) -> Fraction:
        """Detect a clock reset, and return the offset from `stamp_s` to output time."""
        previous_s = state.stamp_s
        pre_reset_s = state.pre_reset_stamp_s
        state.pre_reset_stamp_s = None
        if previous_s is None:
            return self._offsets_s[0]
        if pre_reset_s is not None and abs(stamp_s - pre_reset_s) < abs(stamp_s - previous_s):
            # The previous timestamp was an outlier, so undo the reset.
            state.reset_count -= 1
            max_reset_count = max(track.reset_count for track in self._tracks.values())
            del self._offsets_s[max_reset_count + 1 :]
        elif not -_MAX_BACKWARD_JUMP_S <= stamp_s - previous_s <= _MAX_FORWARD_JUMP_S:
            state.reset_count += 1
            state.pre_reset_stamp_s = previous_s
            # The first track to reach a reset defines the offset for all tracks.
            if state.reset_count == len(self._offsets_s):
                self._offsets_s.append(self._end_s - stamp_s)
        return self._offsets_s[state.reset_count]

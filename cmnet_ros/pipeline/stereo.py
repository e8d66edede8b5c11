"""Match the left and right frames of a stereo pair by timestamp."""

from collections import deque
from typing import Generic, TypeVar

_Item = TypeVar('_Item')

_MAX_PENDING_FRAMES = 5


class StereoSynchronizer(Generic[_Item]):
    """Pairs frames with equal stamps, or by receive time where a stamp (such as zero) repeats."""

    def __init__(self) -> None:
        # For each camera, the (stamp_ns, receive_time_s, item) of frames without a match.
        self._pending: tuple[deque[tuple[int, float, _Item]], ...] = deque(), deque()
        self._previous: list[tuple[int | None, float]] = [(None, 0.0)] * 2
        self.unpaired_counts = [0, 0]
        """The number of frames discarded without a match, for each camera."""

    def add_frame(
        self, camera_index: int, stamp_ns: int, item: _Item, receive_time_s: float = 0.0
    ) -> list[_Item] | None:
        """Return the left (index 0) and right (index 1) items if `item` completes a pair."""
        other_index = 1 - camera_index
        own_queue, other_queue = self._pending[camera_index], self._pending[other_index]
        previous_stamp_ns, previous_time_s = self._previous[camera_index]
        self._previous[camera_index] = stamp_ns, receive_time_s
        if stamp_ns == previous_stamp_ns:
            # Discard frames older than half a frame period. Otherwise the backlog of the camera
            # that started first would become a permanent offset between the two.
            cutoff_s = (previous_time_s + receive_time_s) / 2
            self._discard_oldest(other_index, sum(time < cutoff_s for _, time, _ in other_queue))
        other_stamps = [stamp for stamp, _, _ in other_queue]
        if stamp_ns not in other_stamps:
            own_queue.append((stamp_ns, receive_time_s, item))
            self._discard_oldest(camera_index, len(own_queue) - _MAX_PENDING_FRAMES)
            return None
        # Each camera's frames arrive in order, so frames older than a match cannot be paired.
        self._discard_oldest(camera_index, len(own_queue))
        self._discard_oldest(other_index, other_stamps.index(stamp_ns))
        other_item = other_queue.popleft()[-1]
        return [other_item, item] if camera_index else [item, other_item]

    def _discard_oldest(self, camera_index: int, count: int) -> None:
        for _ in range(count):
            self._pending[camera_index].popleft()
            self.unpaired_counts[camera_index] += 1

"""A queue that keeps only the newest item, which bounds the latency of a slow consumer."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

_Item = TypeVar('_Item')


class LatestItemQueue(Generic[_Item]):
    """A queue of depth one that drops the older item, for one producer and one consumer.

    If the consumer is idle, `put` blocks until it has processed the item or `timeout_s` elapses.
    """

    def __init__(self, timeout_s: float = 0.0) -> None:
        self._timeout_s = timeout_s
        self._items: deque[_Item] = deque(maxlen=1)
        self._condition = threading.Condition()
        self._is_busy = self._is_closed = False

    def put(self, item: _Item, block: bool = True) -> bool:
        """Enqueue `item`, and return whether an older item was dropped."""
        with self._condition:
            was_full = bool(self._items)
            self._items.append(item)
            self._condition.notify_all()
            if block and not (was_full or self._is_busy):
                self._condition.wait_for(
                    lambda: not (self._is_busy or self._items), self._timeout_s
                )
        return was_full

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def __iter__(self) -> Iterator[_Item]:
        while True:
            with self._condition:
                self._is_busy = False
                self._condition.notify_all()
                self._condition.wait_for(lambda: self._items or self._is_closed)
                if self._is_closed:
                    return
                item = self._items.pop()
                self._is_busy = True
            yield item

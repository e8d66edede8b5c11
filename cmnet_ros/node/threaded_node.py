"""A base class for nodes that publish from a background thread."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rclpy.node import Node


class ThreadedPublisherNode(Node):
    """Joins its publisher thread when destroyed, and re-raises its exception in the executor."""

    # A class-level default, because rclpy also destroys a node whose __init__ raised.
    _publisher_pool: ThreadPoolExecutor | None = None

    def __init__(self, name: str, stop_event: threading.Event, **options: Any) -> None:
        super().__init__(name, **options)
        self._stop_event = stop_event

    def start_publisher_thread(self, publish_loop: Callable[[], None]) -> None:
        """Run `publish_loop`, which must return once the stop event is set."""
        self._publisher_pool = ThreadPoolExecutor(1, 'cmnet-publisher')
        future = self._publisher_pool.submit(publish_loop)
        guard_condition = self.create_guard_condition(future.result)
        future.add_done_callback(lambda _: guard_condition.trigger())

    def destroy_node(self) -> None:
        if self._publisher_pool:
            self._stop_event.set()
            self._publisher_pool.shutdown()
        super().destroy_node()

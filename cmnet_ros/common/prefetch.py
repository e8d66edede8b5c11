"""Iteration on a background thread, to overlap the stages of a job."""

import threading
from collections.abc import Generator, Iterable
from contextlib import closing, nullcontext
from queue import SimpleQueue
from typing import TypeVar

_Item = TypeVar('_Item')


def prefetch_items(items: Iterable[_Item], depth: int) -> Generator[_Item, None, None]:
    """Yield `items` while a background thread prefetches at most `depth` of them.

    An exception from `items` is raised after the items that precede it. Use `contextlib.closing`:
    closing stops and joins the thread, and closes `items` if it is a generator.
    """
    queue: SimpleQueue[tuple[_Item] | BaseException] = SimpleQueue()
    free_slots = threading.Semaphore(depth)
    stop_requested = threading.Event()

    def run_producer() -> None:
        try:
            iterator = iter(items)
            with closing(iterator) if isinstance(iterator, Generator) else nullcontext():
                while free_slots.acquire() and not stop_requested.is_set():
                    queue.put((next(iterator),))
        except BaseException as error:  # noqa: BLE001  StopIteration marks the end of `items`.
            queue.put(error)

    # A daemon thread, so that an unclosed generator cannot keep the process alive.
    thread = threading.Thread(target=run_producer, name='prefetch', daemon=True)
    try:
        # Start inside `try`, so that a KeyboardInterrupt here also stops the thread.
        thread.start()
        while isinstance(entry := queue.get(), tuple):
            free_slots.release()
            yield entry[0]
        if not isinstance(entry, StopIteration):
            raise entry
    finally:
        stop_requested.set()
        free_slots.release()
        if thread.is_alive():
            thread.join()

"""A thread pool that splits the rows of a frame among CPU cores."""

import ctypes
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Thread, current_thread

RowRange = tuple[int, int]
"""A half-open range of row indices."""

# Costs are in rendered pixels. A cheaper frame finishes before a worker thread wakes up.
_MIN_PARALLEL_COST = 120_000
# A cheaper chunk adds more call overhead than it gains in load balance.
_MIN_CHUNK_COST = 40_000


class RowThreadPool:
    """Runs a kernel on the calling thread and `thread_count - 1` workers that sleep when idle."""

    def __init__(self, thread_count: int) -> None:
        workers: list[Thread] = []
        self._thread_count = thread_count
        self._workers = workers
        self._executor = ThreadPoolExecutor(
            max(thread_count - 1, 1), 'cmnet-render', lambda: workers.append(current_thread())
        )

    def run_over_rows(self, kernel: Callable[[RowRange], None], height: int, row_cost: int) -> None:
        """Run `kernel`, which releases the GIL, on `height` rows of `row_cost` pixels each."""
        if self._thread_count == 1 or height * row_cost < _MIN_PARALLEL_COST:
            kernel((0, height))
            return
        min_row_count = math.ceil(_MIN_CHUNK_COST / row_cost)
        chunks = list(_split_rows(height, min_row_count, self._thread_count))
        # Threads pull from a shared iterator, so a busy core delays at most one chunk.
        pending_chunks = iter(chunks)

        def process_chunks() -> None:
            for rows in pending_chunks:
                kernel(rows)

        restore_affinity = exclude_current_core(self._workers)

        def run_worker() -> None:
            restore_affinity()
            process_chunks()

        worker_count = min(self._thread_count, len(chunks)) - 1
        futures = [self._executor.submit(run_worker) for _ in range(worker_count)]
        process_chunks()
        for future in futures:
            if not future.cancel():
                future.result()


def _split_rows(height: int, min_row_count: int, thread_count: int) -> Iterator[RowRange]:
    """Yield chunks of decreasing size, so threads finish together even if one starts late."""
    start = 0
    while (remaining := height - start) >= 2 * min_row_count:
        stop = start + max(remaining // (thread_count + 1), min_row_count)
        yield start, stop
        start = stop
    yield start, height


if sys.platform == 'linux':
    _get_current_core = ctypes.PyDLL(None).sched_getcpu

    def exclude_current_core(workers: Iterable[Thread]) -> Callable[[], None]:
        """Remove the caller's core from the workers' affinity; return a function that restores it.

        Some schedulers, notably in virtual machines, wake a thread on the core of the thread that
        woke it, where the two then run serially. Each worker restores its own affinity once awake.
        """
        allowed_cores = os.sched_getaffinity(0)
        for worker in workers:
            if worker.is_alive() and worker.native_id:  # After a fork, the IDs are the parent's.
                other_cores = allowed_cores - {_get_current_core()}
                _set_affinity(worker.native_id, other_cores or allowed_cores)
        return lambda: _set_affinity(0, allowed_cores)

    def _set_affinity(thread_id: int, cores: set[int]) -> None:
        with suppress(OSError):  # A sandbox may deny the call, which affects only speed.
            os.sched_setaffinity(thread_id, cores)

else:

    def exclude_current_core(workers: Iterable[Thread]) -> Callable[[], None]:
        return lambda: None

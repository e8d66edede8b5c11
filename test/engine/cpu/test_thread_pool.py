import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cmnet_ros.engine.cpu.thread_pool import RowThreadPool, exclude_current_core

pytestmark = pytest.mark.skipif(
    sys.platform != 'linux' or len(os.sched_getaffinity(0)) < 2, reason='needs two cores on Linux'
)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def test_worker_affinity_excludes_one_core_until_restored(pool):
    allowed = os.sched_getaffinity(0)
    worker = pool.submit(threading.current_thread).result()
    restore_affinity = exclude_current_core([worker])
    assert len(allowed - os.sched_getaffinity(worker.native_id)) == 1
    pool.submit(restore_affinity).result()
    assert os.sched_getaffinity(worker.native_id) == os.sched_getaffinity(0) == allowed


def test_pinned_caller_keeps_workers_on_its_core(pool):
    worker = pool.submit(threading.current_thread).result()
    core = max(os.sched_getaffinity(0))
    with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {core})) as pinned:
        pinned.submit(exclude_current_core, [worker]).result()
    assert os.sched_getaffinity(worker.native_id) == {core}


def test_chunks_run_with_unrestricted_affinity():
    row_pool = RowThreadPool(2)
    barrier = threading.Barrier(2, timeout=60)
    masks = []
    for _ in range(2):
        # At this row cost, each of the two rows is one chunk.
        row_pool.run_over_rows(
            lambda _: (masks.append(os.sched_getaffinity(0)), barrier.wait()), 2, 10**6
        )
    assert masks == [os.sched_getaffinity(0)] * 4


@pytest.mark.parametrize('threads', [1, 2, 8])
def test_each_row_is_processed_once_within_the_thread_limit(threads):
    row_pool = RowThreadPool(threads)
    thread_ids = set()
    sizes = np.exp(np.random.default_rng(0).uniform(0, 12, (200, 2))).astype(int)
    for height, width in sizes.tolist():
        row_indices = []

        def kernel(rows, row_indices=row_indices):
            thread_ids.add(threading.get_ident())
            row_indices.append(np.arange(*rows))

        row_pool.run_over_rows(kernel, height, width)
        assert np.array_equal(np.sort(np.concatenate(row_indices)), np.arange(height))
    assert len(thread_ids) <= threads


def test_large_frame_uses_all_threads_concurrently():
    barrier = threading.Barrier(3, timeout=60)
    thread_ids = set()

    def kernel(_):
        if threading.get_ident() not in thread_ids:
            thread_ids.add(threading.get_ident())
            barrier.wait()

    RowThreadPool(3).run_over_rows(kernel, 1080, 1920)
    assert len(thread_ids) == 3

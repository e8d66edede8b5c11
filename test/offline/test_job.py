import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from cmnet_ros.offline.job import Job


def test_concurrent_threads_create_one_enhancer(monkeypatch):
    barrier = threading.Barrier(2, timeout=0.2)
    created = []

    def create_enhancer_slowly(_):
        # Without the lock, the second thread would enter too and release the barrier.
        with suppress(threading.BrokenBarrierError):
            barrier.wait()
        created.append(object())
        return created[-1]

    monkeypatch.setattr('cmnet_ros.offline.job.create_enhancer', create_enhancer_slowly)
    job = Job()
    with ThreadPoolExecutor(2) as pool:
        enhancers = list(pool.map(lambda _: job.enhancer, range(2)))
    assert enhancers == created * 2


def test_copied_job_reuses_cached_enhancer():
    enhancer = object()
    assert replace(Job(cached_enhancer=enhancer), compare=True).enhancer is enhancer

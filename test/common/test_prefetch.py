import itertools
import threading
from contextlib import closing

import pytest

from cmnet_ros.common.prefetch import prefetch_items


@pytest.mark.parametrize('items', [[], [None, 0, (), False], list(range(500))])
def test_items_are_yielded_in_order(items):
    assert list(prefetch_items(items, 2)) == items


def test_producer_prefetches_at_most_depth_items():
    produced = []
    queue_full = threading.Event()

    def generate_numbers():
        for number in itertools.count():
            produced.append(number)
            if number == 3:
                queue_full.set()
            yield number

    with closing(prefetch_items(generate_numbers(), 3)) as items:
        assert next(items) == 0
        assert queue_full.wait(30)
    assert produced == [0, 1, 2, 3]


def test_exception_is_raised_after_preceding_items():
    items = prefetch_items((12 // number for number in (3, 2, 0, 1)), 8)
    assert [next(items), next(items)] == [4, 6]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_closing_nested_prefetchers_closes_source_and_joins_threads():
    closed = []

    def generate_forever():
        try:
            yield from itertools.count()
        finally:
            closed.append(True)

    initial_threads = set(threading.enumerate())
    with closing(prefetch_items(prefetch_items(generate_forever(), 2), 2)) as items:
        next(items)
    assert closed == [True]
    assert set(threading.enumerate()) <= initial_threads


def test_interrupt_during_thread_start_stops_thread(monkeypatch):
    started = []
    start = threading.Thread.start

    def start_and_interrupt(thread):
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, 'start', start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        next(prefetch_items(range(100), 2))
    assert not started[0].is_alive()

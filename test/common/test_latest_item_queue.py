import threading

from cmnet_ros.common.latest_item_queue import LatestItemQueue


def test_put_drops_the_older_item():
    queue = LatestItemQueue()
    assert [queue.put(frame) for frame in range(3)] == [False, True, True]
    assert next(iter(queue)) == 2


def test_put_blocks_only_if_the_consumer_is_idle():
    queue = LatestItemQueue(timeout_s=600)
    processed = []
    blocked = threading.Event()
    release = threading.Event()

    def consume():
        for item in queue:
            if item == 'slow':
                blocked.set()
                release.wait()
            processed.append(item)

    threading.Thread(target=consume, daemon=True).start()
    queue.put('quick')
    assert processed == ['quick']
    threading.Thread(target=queue.put, args=['slow'], daemon=True).start()
    blocked.wait()
    queue.put('next')
    assert processed == ['quick']
    queue.close()
    release.set()


def test_close_ends_the_iteration():
    queue = LatestItemQueue()
    queue.put(0)
    queue.close()
    assert list(queue) == []

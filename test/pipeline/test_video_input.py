import queue
import time
from types import SimpleNamespace

import pytest
from media.video.packet_streams import encode_packets

from cmnet_ros.media.messages.video import VideoPacket
from cmnet_ros.pipeline.video_input import VideoInput

TIMEOUT_S = 60


class RecordingListener:
    def __init__(self):
        self.indexes = queue.Queue()
        self.skipped_count = self.dropped_count = 0
        self.errors = []

    def add_video_frame(self, message, receive_time_s):
        if message.header.index == 3 and not self.errors:
            raise MemoryError
        self.indexes.put(message.header.index)

    def count_video_frames(self, skipped_count, dropped_count):
        self.skipped_count += skipped_count
        self.dropped_count += dropped_count

    def record_error(self, error):
        self.errors.append(error)


def run_video_input(packets, late_indexes=()):
    """Return the listener, and the indexes that it received up to that of the last packet."""
    listener = RecordingListener()
    video_input = VideoInput(listener)
    video_input.start()
    try:
        for packet in packets:
            header = SimpleNamespace(index=packet.index, stamp=SimpleNamespace(sec=0, nanosec=0))
            age_s = 1 if packet.index in late_indexes else -TIMEOUT_S
            video_input.add_packet(
                VideoPacket(header, 'h264', packet.data), time.monotonic() - age_s
            )
        indexes = iter(lambda: listener.indexes.get(timeout=TIMEOUT_S), packets[-1].index)
        return listener, [*indexes, packets[-1].index]
    finally:
        video_input.close()


def test_burst_is_decoded_completely_from_its_first_keyframe():
    listener, indexes = run_video_input(encode_packets()[6:])
    assert indexes == list(range(10, 30))
    assert (listener.skipped_count, listener.dropped_count) == (4, 0)


@pytest.mark.parametrize(('late_indexes', 'keyframe_index'), [([15], 20), (range(15, 21), 30)])
def test_backlog_is_discarded_up_to_a_recent_keyframe(late_indexes, keyframe_index):
    listener, indexes = run_video_input(encode_packets(count=40)[10:], late_indexes)
    assert indexes == [*range(10, 15), *range(keyframe_index, 40)]
    assert (listener.skipped_count, listener.dropped_count) == (0, keyframe_index - 15)


def test_decoding_continues_after_an_error():
    listener, indexes = run_video_input(encode_packets(count=6))
    assert indexes == [0, 1, 2, 4, 5]
    assert [type(error) for error in listener.errors] == [MemoryError]

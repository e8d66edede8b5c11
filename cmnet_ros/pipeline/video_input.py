"""Decode a live stream of video packets on a thread of its own, with a bounded delay."""

import threading
import time
from collections import deque
from typing import Any, NamedTuple, Protocol

from cmnet_ros.media.messages.video import VideoFrameMessage, VideoPacket
from cmnet_ros.media.video.bitstream import PacketHeaders
from cmnet_ros.media.video.packet_decoder import DecoderOutput, PacketDecoder

# A longer backlog is discarded up to a keyframe, without decoding.
_MAX_BACKLOG_S = 0.5


class VideoListener(Protocol):
    """Receives the results of a `VideoInput`, on its thread."""

    def add_video_frame(self, message: VideoFrameMessage, receive_time_s: float) -> None: ...

    def count_video_frames(self, skipped_count: int, dropped_count: int) -> None:
        """Count frames that could not be decoded, and those that were discarded under load."""

    def record_error(self, error: Exception) -> None: ...


class _QueuedPacket(NamedTuple):
    packet: VideoPacket
    receive_time_s: float

    @property
    def is_entry_point(self) -> bool:
        return PacketHeaders.from_data(self.packet.codec, self.packet.data).is_entry_point


class VideoInput(threading.Thread):
    """Queues every packet, since each frame depends on earlier ones. The listener drops frames."""

    def __init__(self, listener: VideoListener) -> None:
        super().__init__(name='cmnet-decoder')
        self._listener = listener
        self._decoder = PacketDecoder[tuple[Any, float]]()
        self._queue: deque[_QueuedPacket] = deque()
        self._condition = threading.Condition()
        self._is_closed = False
        self._is_discarding = False

    def add_packet(self, packet: VideoPacket, receive_time_s: float) -> None:
        with self._condition:
            self._queue.append(_QueuedPacket(packet, receive_time_s))
            self._condition.notify()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self.join()

    def run(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._is_closed)
                if self._is_closed:
                    return
                queued = self._queue.popleft()
            try:
                self._process_packet(queued)
            except Exception as error:  # noqa: BLE001  The thread must survive for the next packet.
                self._listener.record_error(error)

    def _process_packet(self, queued: _QueuedPacket) -> None:
        packet, receive_time_s = queued
        is_late = time.monotonic() - receive_time_s > _MAX_BACKLOG_S
        self._is_discarding = is_late or (self._is_discarding and not queued.is_entry_point)
        previous_skipped_count = self._decoder.skipped_count
        outputs: list[DecoderOutput[tuple[Any, float]]] = []
        dropped_count = 0
        if self._is_discarding:
            dropped_count = 1 + len(self._decoder.flush_frames())
        else:
            context = packet.header, receive_time_s
            outputs = self._decoder.decode_packet(
                packet.codec, packet.data, packet.stamp_ns, context
            )
        skipped_count = self._decoder.skipped_count - previous_skipped_count
        self._listener.count_video_frames(skipped_count, dropped_count)
        for output in outputs:
            header, receive_time_s = output.context
            message = VideoFrameMessage(header, output.frame, output.display_time_ns)
            self._listener.add_video_frame(message, receive_time_s)

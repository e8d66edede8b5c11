"""Receive and decode live video, with reconnection and bounded latency."""

import errno
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import av

from cmnet_ros.media.capture.connections import open_connection
from cmnet_ros.media.capture.sources import LiveSource, RtpSource, RtspSource, V4l2Source
from cmnet_ros.media.pyav import create_packet
from cmnet_ros.media.video.encoder import EncodedFrame

_POLL_INTERVAL_S = 0.1
_RECONNECT_INTERVAL_S = 1.0
_JOIN_TIMEOUT_S = 0.5
_FRAME_TIMEOUT_S = 3.0
# An older frame is decoded but dropped if a newer one is queued.
_MAX_FRAME_AGE_S = 0.05
# A longer backlog is discarded up to a keyframe, without decoding.
_MAX_BACKLOG_S = 0.5
# Encoders that use intra refresh send only one keyframe.
_KEYFRAME_TIMEOUT_S = 3.0
_MAX_QUEUE_LENGTH = 256
_CONNECTION_HINTS = {
    V4l2Source: 'check the cable, the video group, and `v4l2-ctl --list-devices`',
    RtspSource: 'check the tether, the address and the credentials',
    RtpSource: 'check that the vehicle sends RTP or MPEG-TS to this machine and port',
}
_NONLOCAL_ADDRESS_MESSAGE = 'the host is not a local address; omit it, as in udp://:5602'


@dataclass(frozen=True)
class ReceivedPacket:
    """An encoded frame, with its arrival time by `time.monotonic`."""

    time_s: float
    decoder: av.VideoCodecContext
    encoded: EncodedFrame

    def decode_frames(self) -> list[av.VideoFrame]:
        with suppress(av.FFmpegError):  # Corrupt, or before the first keyframe.
            return self.decoder.decode(create_packet(self.encoded.data))
        return []


class _ReceiverThread(threading.Thread):
    """Timestamps and queues packets on arrival, so that the consumer can measure their age."""

    def __init__(self, source: LiveSource, on_packet: Callable[[ReceivedPacket], None]) -> None:
        # A daemon thread, since FFmpeg cannot be interrupted while it connects.
        super().__init__(daemon=True)
        self._source = source
        self._on_packet = on_packet
        self._closed = threading.Event()
        self._queue: deque[ReceivedPacket] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._condition = threading.Condition()
        self._fatal_error: Exception | None = None
        self.hint = _CONNECTION_HINTS[type(source)]
        self.last_error = ''
        """Why the last connection ended. Cleared when a frame arrives."""

    def run(self) -> None:
        while not self._closed.is_set():
            try:
                self._read_connection()
                self.last_error = f'the stream ended; {self.hint}'
            except (OSError, av.FFmpegError) as error:
                # str(error) would include the URL with its password.
                self.last_error = f'{error.strerror}; {self.hint}'
                if error.errno == errno.EADDRNOTAVAIL and isinstance(self._source, RtpSource):
                    self.last_error = _NONLOCAL_ADDRESS_MESSAGE
            except Exception as error:  # noqa: BLE001 - `drain_queue` re-raises it.
                self._fatal_error = error
                return
            self._closed.wait(_RECONNECT_INTERVAL_S)

    def _read_connection(self) -> None:
        for decoder, encoded in open_connection(self._source, self._closed):
            self.last_error = ''
            packet = ReceivedPacket(time.monotonic(), decoder, encoded)
            with self._condition:
                self._queue.append(packet)
                self._condition.notify()
            self._on_packet(packet)

    def drain_queue(self) -> list[ReceivedPacket]:
        """Return all queued packets, waiting up to `_POLL_INTERVAL_S` for the first."""
        if self._fatal_error:
            raise self._fatal_error
        with self._condition:
            self._condition.wait_for(lambda: self._queue, _POLL_INTERVAL_S)
            return [self._queue.popleft() for _ in range(len(self._queue))]

    def close(self) -> None:
        self._closed.set()
        self.join(_JOIN_TIMEOUT_S)


class LiveVideoReader:
    """Iterates over (arrival time by `time.monotonic`, decoded frame) until `stop` is set.

    `warn` is called repeatedly for as long as a problem lasts.
    `on_packet` gets every packet on the receiving thread, even one that is never decoded.
    """

    def __init__(
        self,
        source: LiveSource,
        stop: threading.Event,
        warn: Callable[[str], None],
        on_packet: Callable[[ReceivedPacket], None] = lambda _: None,
    ) -> None:
        self._source = source
        self._on_packet = on_packet
        self._stop_event = stop
        self._warn = warn
        self._skip_until_s = -math.inf

    def __iter__(self) -> Iterator[tuple[float, av.VideoFrame]]:
        receiver = _ReceiverThread(self._source, self._on_packet)
        last_frame_s = time.monotonic()
        receiver.start()
        try:
            while not self._stop_event.is_set():
                for timed_frame in self._decode_recent_frames(receiver.drain_queue()):
                    yield timed_frame
                    last_frame_s = time.monotonic()
                if last_error := receiver.last_error:
                    self._report_problem(f'{last_error}. Trying again')
                elif time.monotonic() - last_frame_s > _FRAME_TIMEOUT_S:
                    self._report_problem(f'no frames received; {receiver.hint}')
        finally:
            receiver.close()

    def _decode_recent_frames(
        self, packets: list[ReceivedPacket]
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        if packets and time.monotonic() - packets[0].time_s > _MAX_BACKLOG_S:
            self._report_problem(
                'falling behind, skipping to a keyframe; lower the resolution or frame rate'
            )
            indexes = (index for index, packet in enumerate(packets) if packet.encoded.is_keyframe)
            packets = packets[max(indexes, default=len(packets)) :]
            self._skip_until_s = time.monotonic() + _KEYFRAME_TIMEOUT_S
        for packet in packets:
            if packet.encoded.is_keyframe:
                self._skip_until_s = -math.inf
            if packet.time_s < self._skip_until_s:
                continue
            for frame in packet.decode_frames():
                if packet is packets[-1] or time.monotonic() - packet.time_s < _MAX_FRAME_AGE_S:
                    yield packet.time_s, frame

    def _report_problem(self, message: str) -> None:
        self._warn(f'{self._source}: {message}')

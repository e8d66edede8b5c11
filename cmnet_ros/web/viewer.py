"""One viewer's WebSocket: frames with flow control, and status messages.

The server sends a frame as a binary message, `FRAME_HEADER` followed by the raw and the enhanced
JPEG, and its status as JSON text. The viewer sends `decoded` and then `drawn` for each frame. It
answers each status with its view and its clock in milliseconds, as in `split 1250`.
"""

import asyncio
import re
import struct
import time
from collections import deque
from collections.abc import AsyncIterator
from statistics import median
from typing import Any, NamedTuple

from aiohttp import WSCloseCode, WSMsgType, web

from cmnet_ros.web.feed import CameraFeed, Frame
from cmnet_ros.web.host import PageHost
from cmnet_ros.web.quality import QualityController
from cmnet_ros.web.status import build_camera_status

FRAME_HEADER = struct.Struct('<ddII')
"""The arrival time and its offset to the viewer's clock, in seconds; the size of each JPEG."""

MAX_UNACKNOWLEDGED_FRAMES = 2
"""One frame is in transit while the viewer draws another. More could only wait in a queue."""

# Whether each view needs the raw and the enhanced image.
_VIEW_IMAGES = {'raw': (True, False), 'split': (True, True), 'enhanced': (False, True)}
_STATE_PATTERN = re.compile(r'(raw|split|enhanced) ([0-9]{1,15})')
_STATUS_PERIOD_S = 0.25
_STATISTICS_WINDOW_S = 2.0


class _SentFrame(NamedTuple):
    arrival_s: float
    send_s: float
    level: int


class _DrawnFrame(NamedTuple):
    acknowledgment_s: float
    delay_s: float


class Viewer:
    """Sends the latest frame whenever the viewer can accept one, so its delay cannot grow."""

    def __init__(
        self, socket: web.WebSocketResponse, host: PageHost, camera_index: int, feed: CameraFeed
    ) -> None:
        self._socket = socket
        self._host = host
        self._camera_index = camera_index
        self._feed = feed
        self._view: str | None = None
        self._clock_offset_s = 0.0
        self._quality = QualityController()
        self._send_permits = asyncio.Semaphore(MAX_UNACKNOWLEDGED_FRAMES)
        self._sent_frames: deque[_SentFrame] = deque()
        self._decoded_frames: deque[_SentFrame] = deque()
        self._drawn_frames: deque[_DrawnFrame] = deque()

    async def serve_until_closed(self) -> None:
        """Serve the viewer. Raise asyncio.TimeoutError or ConnectionError if it is lost."""
        with self._feed.subscribe() as frames:
            coroutines = self._send_statuses(), self._send_frames(frames), self._receive_messages()
            tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
            try:
                await next(asyncio.as_completed(tasks))
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _receive_messages(self) -> None:
        async for message in self._socket:
            text = message.data if message.type is WSMsgType.TEXT else ''
            if state := _STATE_PATTERN.fullmatch(text):
                self._view = state[1]
                # The message's transit time makes frames seem older, never newer, than they are.
                self._clock_offset_s = int(state[2]) / 1000 - time.monotonic()
            elif text == 'decoded' and self._sent_frames:
                self._record_decoded_frame(self._sent_frames.popleft())
            elif text == 'drawn' and self._decoded_frames:
                self._record_drawn_frame(self._decoded_frames.popleft())
            else:
                reason = b'expected a view and a time, or decoded and drawn for each frame'
                await self._socket.close(code=WSCloseCode.POLICY_VIOLATION, message=reason)

    def _record_decoded_frame(self, frame: _SentFrame) -> None:
        # The time to draw is excluded, because a smaller image would not shorten it.
        now_s = time.monotonic()
        self._quality.record_round_trip(frame.level, now_s - frame.send_s, now_s)
        self._decoded_frames.append(frame)

    def _record_drawn_frame(self, frame: _SentFrame) -> None:
        now_s = time.monotonic()
        self._drawn_frames.append(_DrawnFrame(now_s, now_s - frame.arrival_s))
        self._send_permits.release()

    async def _send_frames(self, frames: AsyncIterator[Frame]) -> None:
        # The permit is acquired before the frame is chosen, so that the frame is the latest.
        await self._send_permits.acquire()
        async for frame in frames:
            if self._view:
                await self._send_frame(frame, _VIEW_IMAGES[self._view])
                await self._send_permits.acquire()

    async def _send_frame(self, frame: Frame, needed_images: tuple[bool, bool]) -> None:
        level = self._quality.level
        width = frame.result.output.size.width
        jpeg_format = self._quality.select_format(width, self._host.settings)
        jpegs = [
            await self._feed.get_jpeg(frame, is_enhanced, jpeg_format) if is_needed else b''
            for is_enhanced, is_needed in zip((False, True), needed_images, strict=True)
        ]
        self._sent_frames.append(_SentFrame(frame.arrival_s, time.monotonic(), level))
        header = FRAME_HEADER.pack(frame.arrival_s, self._clock_offset_s, *map(len, jpegs))
        await self._socket.send_bytes(b''.join((header, *jpegs)))

    async def _send_statuses(self) -> None:
        while True:
            await self._socket.send_json(self._build_status())
            await asyncio.sleep(_STATUS_PERIOD_S)

    def _build_status(self) -> dict[str, Any]:
        # In the coroutine, this variable would keep a superseded frame alive during the sleep.
        frame = self._feed.latest_frame
        status = build_camera_status(
            self._host.get_camera_status(self._camera_index),
            self._host.settings,
            frame.result if frame else None,
        )
        return status | self._measure_statistics()

    def _measure_statistics(self) -> dict[str, float | None]:
        """Return this viewer's frame rate and delay. The delay includes the return trip."""
        now_s = time.monotonic()
        frames = self._drawn_frames
        while frames and now_s - frames[0].acknowledgment_s > _STATISTICS_WINDOW_S:
            frames.popleft()
        duration_s = frames[-1].acknowledgment_s - frames[0].acknowledgment_s if frames else 0
        return {
            'rate_hz': (len(frames) - 1) / duration_s if duration_s else None,
            'delay_s': median(frame.delay_s for frame in frames) if frames else None,
            'is_reduced': self._quality.is_reduced,
        }

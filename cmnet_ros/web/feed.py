"""The latest frame of a camera, and its JPEG encodings, which all viewers share."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cmnet_ros.common.rate_limiter import RateLimiter
from cmnet_ros.media.codecs import encode_jpeg
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline.camera import EnhancementResult
from cmnet_ros.web.host import PageHost

# At a lower `compressed.max_rate`, the page would report a lost signal between frames.
_MIN_RATE_LIMIT_HZ = 5.0


class JpegFormat(NamedTuple):
    """The maximum width in pixels, and the quality from 1 to 100."""

    width: int
    quality: int


@dataclass(frozen=True)
class Frame:
    """A frame whose pixels no other thread modifies."""

    result: EnhancementResult
    arrival_s: float
    """The value of `time.monotonic` when the host received the frame."""
    jpegs: dict[tuple[bool, JpegFormat], asyncio.Future[bytes]] = field(default_factory=dict)


class CameraFeed:
    """Passes frames from the host to the event loop. Only the latest frame is kept."""

    def __init__(
        self, name: str, host: PageHost, loop: asyncio.AbstractEventLoop, encoder: Executor
    ) -> None:
        self.name = name
        self.latest_frame: Frame | None = None
        self._host = host
        self._loop = loop
        self._encoder = encoder
        self._rate_limiter = RateLimiter()
        self._frame_events: set[asyncio.Event] = set()

    @property
    def has_viewers(self) -> bool:
        return bool(self._frame_events)

    def publish_frame(self, result: EnhancementResult, arrival_s: float) -> None:
        """Offer a frame to the viewers, from the host's thread, without waiting for them.

        The caller may then overwrite the pixels of `result.after`, but not of `result.before`.
        """
        if not self.has_viewers:
            return
        max_rate_hz = self._host.settings.compressed__max_rate
        max_rate_hz = max_rate_hz and max(max_rate_hz, _MIN_RATE_LIMIT_HZ)
        if not self._rate_limiter.try_acquire(arrival_s, max_rate_hz):
            return
        if isinstance(output := result.output, ImageBuffer):  # A YuvFrame is never reused.
            result = replace(result, output=replace(output, pixels=output.pixels.copy()))
        self.latest_frame = Frame(result, arrival_s)
        with suppress(RuntimeError):  # The event loop has been closed.
            self._loop.call_soon_threadsafe(self._notify_subscribers)

    @contextmanager
    def subscribe(self) -> Iterator[AsyncIterator[Frame]]:
        """Yield an iterator of new frames, which skips those that its consumer is too slow for."""
        event = asyncio.Event()
        self._frame_events.add(event)
        try:
            yield self._iterate_frames(event)
        finally:
            self._frame_events.remove(event)
            self._release_unwatched_frame()

    async def get_jpeg(self, frame: Frame, is_enhanced: bool, jpeg_format: JpegFormat) -> bytes:
        """Return one image of `frame` as a JPEG, which is encoded on the first request."""
        key = is_enhanced, jpeg_format
        if key not in frame.jpegs:
            image = frame.result.output if is_enhanced else frame.result.source
            frame.jpegs[key] = self._loop.run_in_executor(
                self._encoder, lambda: _resize_and_encode(image.to_image(), jpeg_format)
            )
        # Other viewers await the same future, so a disconnection must not cancel it.
        return await asyncio.shield(frame.jpegs[key])

    async def _iterate_frames(self, event: asyncio.Event) -> AsyncIterator[Frame]:
        previous_frame = None
        while await event.wait():
            event.clear()
            frame = self.latest_frame
            if frame is not None and frame is not previous_frame:
                previous_frame = frame
                yield frame

    def _notify_subscribers(self) -> None:
        for event in self._frame_events:
            event.set()
        self._release_unwatched_frame()

    def _release_unwatched_frame(self) -> None:
        if not self.has_viewers:
            self.latest_frame = None


def _resize_and_encode(image: ImageBuffer, jpeg_format: JpegFormat) -> bytes:
    return encode_jpeg(image.resize_to_max_width(jpeg_format.width), jpeg_format.quality)

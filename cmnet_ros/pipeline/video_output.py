"""One camera's live H.264 output, which is encoded once for all consumers and never freezes."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import av
import cv2
import numpy as np

from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.common.memory_errors import describe_error
from cmnet_ros.media.capture.destinations import Destination
from cmnet_ros.media.capture.sender import VideoSender
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.video.encoder import EncodedFrame, H264Encoder, convert_to_yuv420
from cmnet_ros.media.video.yuv_frame import AnyImage
from cmnet_ros.settings.definitions import Settings

_NO_SIGNAL_TIMEOUT_S = 1.0
# At the full rate, since a receiver's decoder may hold back a frame for each of its threads.
_NO_SIGNAL_INTERVAL_S = 1 / DEFAULT_FRAME_RATE_HZ
_FINAL_FRAME_COUNT = 8
_DEFAULT_SIZE = Size(1920, 1080)
# Absorbs a burst of frames, and bounds the delay if the encoder is too slow.
_MAX_QUEUE_LENGTH = 2
_BACKGROUND_RGB = 110, 0, 0
_FONT = cv2.FONT_HERSHEY_SIMPLEX


class VideoSink(Protocol):
    """A receiver of the encoded frames."""

    def get_consumer_count(self) -> int: ...

    def send_frame(self, frame: EncodedFrame, time_s: float, header: Any) -> None:
        """Send `frame`. `header` is the one given to `write_frame`, or None for NO SIGNAL."""


@dataclass(frozen=True)
class _NetworkSink:
    sender: VideoSender

    def get_consumer_count(self) -> int:
        return int(self.sender.is_connected)

    def send_frame(self, frame: EncodedFrame, time_s: float, header: Any) -> None:
        self.sender.send_frame(frame, time_s)


class VideoOutput:
    """Encodes on its own thread for `destination` and `sinks`, from construction until `close`.

    After a second without a frame, and on `close`, it sends NO SIGNAL frames. `warn` is called
    repeatedly for as long as a problem lasts.
    """

    def __init__(
        self,
        get_settings: Callable[[], Settings],
        warn: Callable[[str], None],
        destination: Destination | None,
        sinks: Sequence[VideoSink] = (),
    ) -> None:
        self._get_settings = get_settings
        self._warn = warn
        self._sender = VideoSender(destination, warn) if destination else None
        self._sinks = [_NetworkSink(self._sender), *sinks] if self._sender else list(sinks)
        self._consumer_counts = [0] * len(self._sinks)
        settings = get_settings()
        self.encoder = H264Encoder(settings.video__bitrate_kbps, threads=settings.threads)
        self._size = _DEFAULT_SIZE.scale_to_max_width(settings.video__width)
        self._queue: deque[tuple[av.VideoFrame, float, Any]] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._condition = threading.Condition()
        self._last_input_s = time.monotonic()
        self._is_closed = False
        self._draw_no_signal = lru_cache(maxsize=1)(draw_no_signal_frame)
        self._thread = threading.Thread(target=self._run_encoder, name='cmnet-video', daemon=True)
        self._thread.start()

    @property
    def has_consumers(self) -> bool:
        has_consumers = any(sink.get_consumer_count() for sink in self._sinks)
        if not has_consumers:
            self.encoder.request_keyframe()  # For the next one.
        return has_consumers

    def write_frame(
        self, image: av.VideoFrame | AnyImage, time_s: float, header: Any = None
    ) -> None:
        """Queue `image`, which arrived at `time_s` by `time.monotonic`, if it has a consumer.

        An ImageBuffer may be reused as soon as this returns.
        """
        if not self.has_consumers:
            self.record_input()
            return
        with self._report_errors():
            frame = convert_to_yuv420(image, self._get_settings().video__width)
            with self._condition:
                self._queue.append((frame, time_s, header))
                self._condition.notify()

    def record_input(self) -> None:
        """Defer NO SIGNAL by a second. Call this for a frame that was skipped for no consumer."""
        self._last_input_s = time.monotonic()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join()
        if self._sender:
            self._sender.close()

    def _run_encoder(self) -> None:
        deadline_s = 0.0
        while not self._is_closed:
            with self._condition:
                deadline_s = max(deadline_s, self._last_input_s + _NO_SIGNAL_TIMEOUT_S)
                self._condition.wait_for(
                    lambda: self._queue or self._is_closed, deadline_s - time.monotonic()
                )
                item = self._queue.popleft() if self._queue else None
            with self._report_errors():
                if item:
                    self._send_frame(*item)
                    # Only now, so that frames that cannot be encoded also lead to NO SIGNAL.
                    self._size = Size(item[0].width, item[0].height)
                    self.record_input()
                elif (idle_s := time.monotonic() - self._last_input_s) >= _NO_SIGNAL_TIMEOUT_S:
                    deadline_s = time.monotonic() + _NO_SIGNAL_INTERVAL_S
                    self._send_no_signal(f'no video for {int(idle_s)} s')
        with self._report_errors():
            for _ in range(_FINAL_FRAME_COUNT):
                self._send_no_signal('the enhancer has stopped')

    def _send_no_signal(self, caption: str) -> None:
        if self.has_consumers:
            self._send_frame(self._draw_no_signal(self._size, caption), time.monotonic(), None)

    def _send_frame(self, frame: av.VideoFrame, time_s: float, header: Any) -> None:
        counts = [sink.get_consumer_count() for sink in self._sinks]
        if any(new > old for new, old in zip(counts, self._consumer_counts, strict=True)):
            self.encoder.request_keyframe()
        self._consumer_counts = counts
        self.encoder.bitrate_kbps = self._get_settings().video__bitrate_kbps
        encoded = self.encoder.encode_frame(frame, time_s)
        for sink, count in zip(self._sinks, counts, strict=True):
            if count:
                sink.send_frame(encoded, time_s, header)

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001  The next frame may succeed.
            self._warn(f'cannot encode the video: {describe_error(error)}')


def draw_no_signal_frame(size: Size, caption: str) -> av.VideoFrame:
    """Draw white text on dark red, a color that no underwater scene has."""
    pixels = cv2.repeat(np.array([[_BACKGROUND_RGB]], np.uint8), size.height, size.width)
    unit = min(size.width / 16, size.height / 9)
    for text, height, baseline in ('NO SIGNAL', 1.3 * unit, 0), (caption, 0.5 * unit, 1.3 * unit):
        thickness = max(1, round(height / 8))
        scale = cv2.getFontScaleFromHeight(_FONT, max(4, round(height)), thickness)
        (width, _), _ = cv2.getTextSize(text, _FONT, scale, thickness)
        origin = (size.width - width) // 2, round(size.height / 2 + baseline)
        cv2.putText(pixels, text, origin, _FONT, scale, (255, 255, 255), thickness, cv2.LINE_AA)
    return convert_to_yuv420(ImageBuffer(pixels), 0)

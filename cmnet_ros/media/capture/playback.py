"""Real-time, looped playback of a video file."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import av

from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.media.video.frames import decode_video

# A longer interval is a gap in the recording, which playback skips.
_MAX_FRAME_INTERVAL_S = 5.0
# Beyond this lag, playback slows down instead of emitting a burst of frames.
_MAX_LAG_S = 0.1


def play_video_loop(
    path: Path, stop: threading.Event, warn: Callable[[str], None]
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield frames in real time, with their `time.monotonic` time, until `stop` is set."""
    warn_once = cache(warn)
    deadline_s = time.monotonic()
    interval_s = 1 / DEFAULT_FRAME_RATE_HZ
    while True:
        previous_s = math.inf
        for time_s, frame in decode_video(path, warn_once):
            if 0 < time_s - previous_s <= _MAX_FRAME_INTERVAL_S:
                interval_s = time_s - previous_s
            previous_s = time_s
            deadline_s = max(deadline_s + interval_s, time.monotonic() - _MAX_LAG_S)
            if stop.wait(deadline_s - time.monotonic()):
                return
            yield time.monotonic(), frame

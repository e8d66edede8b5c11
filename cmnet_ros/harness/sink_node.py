"""A subscriber that measures delivery and latency, and optionally writes a comparison video."""

import json
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.atomic_write import atomic_write
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.errors import InputError
from cmnet_ros.harness.clip import read_clip
from cmnet_ros.harness.runner import (
    COMPARISON_IMAGE_NAME,
    COMPARISON_VIDEO_NAME,
    WARMUP_NS,
    SinkStatistics,
)
from cmnet_ros.media.codecs import encode_jpeg
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.messages.decoding import decode_image_message, get_stamp_ns, read_image_size
from cmnet_ros.media.video.frames import write_video
from cmnet_ros.node.parameters import declare_settings
from cmnet_ros.node.process import spin_node
from cmnet_ros.pipeline.previews import draw_side_by_side
from cmnet_ros.settings.schema import declare_setting
from cmnet_ros.settings.topics import COMPRESSED_SUFFIX

_QUEUE_DEPTH = 10
# CameraInfo messages count the frames sent, so none may be dropped while the sink is stalled.
_INFO_QUEUE_DEPTH = 1000
_PANEL_WIDTH = 960
_JPEG_QUALITY = 95
# The time allowed after the measurement window for frames in transit.
_DRAIN_TIME_NS = 10**9
_TIMER_PERIOD_S = 0.25


@dataclass(frozen=True)
class SinkSettings:
    """The sink node's parameters."""

    topic: str = declare_setting('camera/enhanced/image', 'The image topic to measure.')
    duration_s: float = declare_setting(4.0, 'Duration of the measurement window.', (0.1, 1e9))
    frames: int = declare_setting(0, 'Maximum frame count. 0 is unlimited.', (0, 10**9))
    timeout_s: float = declare_setting(120.0, 'Maximum time without a frame.', (0.1, 3600.0))
    output: str = declare_setting('', 'Directory for the comparison files. Empty writes none.')
    source: str = declare_setting('', "The source node's video, for the comparison's left panel.")


class SinkNode(Node):
    """Measures a window of frames, prints `SinkStatistics` as JSON, and exits."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__('viewer')
        self._settings = declare_settings(self, SinkSettings())
        self._stop_event = stop
        self._window_ns = range(0)
        self._sent_stamps_ns: set[int] = set()
        self._latencies_ms: dict[int, float] = {}
        self._byte_count = 0
        self._image_size = ''
        self._cast_summaries: list[str] = []
        self._images_by_index: dict[int, ImageBuffer] = {}
        self._last_frame_s = time.monotonic()
        topic = self._settings.topic
        message_type = CompressedImage if topic.endswith(COMPRESSED_SUFFIX) else Image
        self.create_subscription(message_type, topic, self._image_callback, _QUEUE_DEPTH)
        self.create_subscription(
            CameraInfo, 'camera/camera_info', self._camera_info_callback, _INFO_QUEUE_DEPTH
        )
        if self._settings.output:
            self.create_subscription(
                DiagnosticArray, 'camera/enhanced/color_cast', self._cast_callback, _QUEUE_DEPTH
            )
        self.create_timer(_TIMER_PERIOD_S, self._timer_callback)

    def _camera_info_callback(self, message: CameraInfo) -> None:
        self._sent_stamps_ns.add(get_stamp_ns(message))

    def _cast_callback(self, message: DiagnosticArray) -> None:
        if get_stamp_ns(message) in self._window_ns:
            casts = ({item.key: item.value for item in status.values} for status in message.status)
            self._cast_summaries = [
                f'{cast["hue"]}, severity {float(cast["severity"]):.2f}' for cast in casts
            ]

    def _image_callback(self, message: Any) -> None:
        now_ns = self.get_clock().now().nanoseconds
        stamp_ns = get_stamp_ns(message)
        self._last_frame_s = time.monotonic()
        if not self._window_ns:
            start_ns = now_ns + WARMUP_NS
            self._window_ns = range(start_ns, start_ns + int(self._settings.duration_s * 1e9))
        if stamp_ns not in self._window_ns:
            return
        self._latencies_ms[stamp_ns] = (now_ns - stamp_ns) / 1e6
        self._byte_count += len(message.data)
        self._image_size = self._image_size or str(read_image_size(message))
        if len(self._latencies_ms) == self._settings.frames:
            self._window_ns = range(self._window_ns.start, stamp_ns + 1)
        if self._settings.output:
            index = int(message.header.frame_id)
            # Video encoding is deferred, so that it does not affect the measurement.
            if index not in self._images_by_index:
                image = decode_image_message(message)
                self._images_by_index[index] = image.resize_to_max_width(_PANEL_WIDTH)

    def _timer_callback(self) -> None:
        now_ns = self.get_clock().now().nanoseconds
        if self._window_ns and now_ns > self._window_ns.stop + _DRAIN_TIME_NS:
            self._report_results()
            self._stop_event.set()
        elif time.monotonic() - self._last_frame_s > self._settings.timeout_s:
            raise InputError(
                f'{self._settings.topic}: no frame received for {self._settings.timeout_s:g} s; '
                "check the enhancer's warnings, and that DDS traffic on loopback is allowed"
            )

    def _report_results(self) -> None:
        if not self._latencies_ms:
            raise InputError(
                f'{self._settings.topic}: no frame received in the measurement window of '
                f'{self._settings.duration_s:g} s; increase --seconds'
            )
        if self._images_by_index:
            path = Path(self._settings.output, COMPARISON_VIDEO_NAME)
            write_video(path, self._generate_comparison_frames(), DEFAULT_FRAME_RATE_HZ)
        median_ms, p99_ms = np.percentile(list(self._latencies_ms.values()), (50, 99))
        sent_stamps_ns = self._sent_stamps_ns | self._latencies_ms.keys()
        statistics = SinkStatistics(
            self._image_size,
            self._window_ns.start / 1e9,
            len(self._window_ns) / 1e9,
            sum(stamp_ns in self._window_ns for stamp_ns in sent_stamps_ns),
            len(self._latencies_ms),
            self._byte_count,
            median_ms,
            p99_ms,
            *self._cast_summaries,
        )
        print(json.dumps(asdict(statistics)), flush=True)

    def _generate_comparison_frames(self) -> Iterator[tuple[float, Pixels]]:
        """Yield input and output side by side, and save the middle frame as a JPEG."""
        images = self._images_by_index
        clip = islice(read_clip(Path(self._settings.source), math.inf), max(images) + 1)
        middle_index = median_low(images)
        for index, (time_s, rgb) in enumerate(clip):
            if index in images:
                comparison = draw_side_by_side(ImageBuffer(rgb), images[index], _PANEL_WIDTH)
                if index == middle_index:
                    with atomic_write(Path(self._settings.output, COMPARISON_IMAGE_NAME)) as path:
                        path.write_bytes(encode_jpeg(comparison, _JPEG_QUALITY))
                yield time_s, comparison.rgb


if __name__ == '__main__':
    spin_node(SinkNode)

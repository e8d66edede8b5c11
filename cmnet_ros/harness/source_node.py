"""A camera node for measurements, which preloads its clip to minimize CPU use during playback."""

import array
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.harness.clip import (
    COMPRESSED_FORMATS,
    ENCODINGS,
    create_frame_encoder,
    get_camera_topic,
    read_clip,
)
from cmnet_ros.node.dds_profile import OUTPUT_QUEUE_DEPTH
from cmnet_ros.node.parameters import declare_settings
from cmnet_ros.node.process import spin_node
from cmnet_ros.node.threaded_node import ThreadedPublisherNode
from cmnet_ros.settings.schema import declare_setting

# In lockstep mode, a frame counts as lost if no result arrives within this timeout.
_RESULT_TIMEOUT_S = 0.5


@dataclass(frozen=True)
class SourceSettings:
    """The source node's parameters."""

    source: str = declare_setting('', 'The video file from which the clip is read.')
    duration_s: float = declare_setting(4.0, 'Maximum duration of the clip.', (0.1, 86400.0))
    encoding: str = declare_setting('rgb8', f'One of {", ".join(ENCODINGS)}.')
    lockstep: bool = declare_setting(
        False, 'Publish each frame only after the result of the previous one.'
    )


class SourceNode(ThreadedPublisherNode):
    """Publishes a clip in a loop. `frame_id` is the frame's index, for matching by the sink."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__('camera', stop)
        settings = declare_settings(self, SourceSettings())
        self._result_received = threading.Event()
        self._frames = []
        times_s = []
        encode_frame = create_frame_encoder(settings.encoding)
        for time_s, rgb in read_clip(Path(settings.source), settings.duration_s):
            info = CameraInfo(height=rgb.shape[0], width=rgb.shape[1])
            message = _make_image_message(rgb, encode_frame(rgb), settings.encoding)
            self._frames.append((info, message))
            times_s.append(time_s)
        self._period_s = max(times_s[-1] / max(len(times_s) - 1, 1), 1 / DEFAULT_FRAME_RATE_HZ)
        message_type = type(self._frames[0][1])
        self._image_publisher = self.create_publisher(
            message_type, get_camera_topic(settings.encoding), OUTPUT_QUEUE_DEPTH
        )
        self._info_publisher = self.create_publisher(
            CameraInfo, 'camera/camera_info', OUTPUT_QUEUE_DEPTH
        )
        if settings.lockstep:
            self.create_subscription(
                DiagnosticArray,
                'camera/enhanced/color_cast',
                lambda _: self._result_received.set(),
                1,
            )
        wait = self._wait_for_result if settings.lockstep else self._wait_for_next_period
        self.start_publisher_thread(lambda: self._publish_frames(wait))

    def _wait_for_next_period(self) -> None:
        # Sleep to the next period boundary: a missed period is skipped and causes no burst.
        time.sleep(self._period_s - time.monotonic() % self._period_s)

    def _wait_for_result(self) -> None:
        self._result_received.wait(_RESULT_TIMEOUT_S)
        self._result_received.clear()

    def _publish_frames(self, wait: Callable[[], None]) -> None:
        for index, (info, image) in cycle(enumerate(self._frames)):
            wait()
            if self._stop_event.is_set():
                return
            image.header.frame_id = str(index)
            image.header.stamp = self.get_clock().now().to_msg()
            info.header = image.header
            self._image_publisher.publish(image)
            self._info_publisher.publish(info)


def _make_image_message(rgb: Pixels, encoded: Pixels, encoding: str) -> Any:
    data = array.array('B', encoded.tobytes())
    if encoding in COMPRESSED_FORMATS:
        return CompressedImage(format=COMPRESSED_FORMATS[encoding], data=data)
    height, width = rgb.shape[:2]
    return Image(height=height, width=width, encoding=encoding, step=len(data) // height, data=data)


if __name__ == '__main__':
    spin_node(SourceNode)

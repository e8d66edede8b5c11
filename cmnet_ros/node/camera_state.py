"""The input side of one camera: its subscriptions, its latest CameraInfo and its diagnostics."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size
from cmnet_ros.media.messages import decoding
from cmnet_ros.media.messages.video import VideoFrameMessage, VideoPacket, is_video_message
from cmnet_ros.node.conversions import create_message
from cmnet_ros.node.diagnostics import CameraDiagnostics
from cmnet_ros.node.publishers import CameraPublishers
from cmnet_ros.node.subscription import AdaptiveQosSubscription
from cmnet_ros.pipeline.messages import build_camera_info
from cmnet_ros.pipeline.status import DiagnosticIssue
from cmnet_ros.pipeline.video_input import VideoInput
from cmnet_ros.settings.topics import COMPRESSED_INPUT_TYPES, INPUT_TYPES, Branch


@dataclass(frozen=True)
class ReceivedFrame:
    """An image message that has been validated but not decoded, or a `VideoFrameMessage`."""

    message: Any
    size: Size
    receive_time_s: float


class CameraState:
    """The subscriptions, publishers and diagnostics of one camera."""

    def __init__(
        self, node: Node, publishers: CameraPublishers, enqueue: Callable[[ReceivedFrame], None]
    ) -> None:
        self.publishers = publishers
        self._enqueue = enqueue
        self.diagnostics = CameraDiagnostics(time.monotonic())
        self.issues: tuple[DiagnosticIssue, ...] = ()
        """Those of the latest diagnostic status."""
        self.logged_sizes = ''
        self._camera_info_lock = threading.Lock()
        self._camera_info: CameraInfo | None = None
        self._deferred_publishes: dict[Branch, Callable[[CameraInfo], None]] = {}
        self._video_input: VideoInput | None = None
        topics = publishers.topics
        # Until there is a publisher, the name decides the type.
        image_types = (
            (*COMPRESSED_INPUT_TYPES, *INPUT_TYPES) if topics.is_compressed else INPUT_TYPES
        )
        info_types = ['sensor_msgs/msg/CameraInfo']
        self.image_subscription = AdaptiveQosSubscription(
            node, image_types, topics.image, self._image_callback, self._message_lost_callback
        )
        self.subscriptions = (
            self.image_subscription,
            AdaptiveQosSubscription(node, info_types, topics.camera_info, self._info_callback),
        )

    def close(self) -> None:
        for subscription in self.subscriptions:
            subscription.close()
        if self._video_input:
            self._video_input.close()

    def add_video_frame(self, message: VideoFrameMessage, receive_time_s: float) -> None:
        self._enqueue(ReceivedFrame(message, message.size, receive_time_s))

    def count_video_frames(self, skipped_count: int, dropped_count: int) -> None:
        self.diagnostics.counts.skipped += skipped_count
        self.diagnostics.counts.dropped += dropped_count

    def record_error(self, error: Exception) -> None:
        self.diagnostics.record_error(error)

    def publish_camera_info(self, branch: Branch, frame: ReceivedFrame, output_width: int) -> None:
        """Publish the frame's CameraInfo. Until the first arrives, defer the latest frame's."""
        publisher = self.publishers.branches[branch].camera_info
        if not publisher.get_subscription_count():
            return
        header = frame.message.header
        sizes = frame.size, frame.size.scale_to_max_width(output_width)

        def publish_scaled_info(camera_info: CameraInfo) -> None:
            publisher.publish(build_camera_info(camera_info, header, *sizes))

        with self._camera_info_lock:
            if self._camera_info is None:
                self._deferred_publishes[branch] = publish_scaled_info
            else:
                publish_scaled_info(self._camera_info)

    def _info_callback(self, camera_info: CameraInfo) -> None:
        with self._camera_info_lock:
            for publish in self._deferred_publishes.values():
                publish(camera_info)
            self._deferred_publishes.clear()
            self._camera_info = camera_info
        self.diagnostics.record_camera_info(time.monotonic())

    def _image_callback(self, message: Any) -> None:
        receive_time_s = time.monotonic()
        self.diagnostics.record_received_frame(receive_time_s)
        try:
            if is_video_message(message):
                self._add_packet(VideoPacket.from_message(message, create_message), receive_time_s)
            else:
                size = decoding.read_image_size(message)
                self._enqueue(ReceivedFrame(message, size, receive_time_s))
        except InputError as error:
            self.diagnostics.record_invalid_frame(error)

    def _add_packet(self, packet: VideoPacket, receive_time_s: float) -> None:
        if self._video_input is None:
            self._video_input = VideoInput(self)
            self._video_input.start()
        self._video_input.add_packet(packet, receive_time_s)

    def _message_lost_callback(self, lost_count: int) -> None:
        self.diagnostics.counts.lost += lost_count

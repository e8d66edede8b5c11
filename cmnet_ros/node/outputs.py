"""The consumers of a branch's enhanced frames."""

import time
from typing import Protocol

from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from cmnet_ros.common.rate_limiter import RateLimiter
from cmnet_ros.node.conversions import create_message, get_message_class
from cmnet_ros.node.dds_profile import OUTPUT_QUEUE_DEPTH
from cmnet_ros.node.failover_publisher import FailoverPublisher
from cmnet_ros.pipeline.camera import EnhancementResult
from cmnet_ros.pipeline.messages import OUTPUT_TYPES, build_output_message
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import CameraTopics, OutputTopic

# `ros2 bag record -a` subscribes to the previews too, so their cost must be low.
_PREVIEW_RATE_HZ = 2.0


class Output(Protocol):
    """A consumer of enhanced frames. The worker thread calls `is_pending` and `publish`."""

    def is_pending(self, settings: Settings) -> bool:
        """Return whether to publish the current frame. Called once per frame."""

    def publish(
        self, result: EnhancementResult, header: Header, receive_time_s: float, settings: Settings
    ) -> None:
        """Publish `result`, whose pixels the next frame overwrites."""

    def close(self) -> None: ...


def create_output_publisher(
    node: Node, topics: CameraTopics, output: OutputTopic, depth: int = OUTPUT_QUEUE_DEPTH
) -> Publisher:
    """Create a reliable, volatile publisher, which is compatible with any volatile subscriber."""
    return node.create_publisher(
        get_message_class(OUTPUT_TYPES[output]),
        topics.outputs[output],
        depth,
        qos_overriding_options=QoSOverridingOptions.with_default_policies(),
    )


class ImageOutput:
    """The raw image. The engine renders directly into `message`, which every frame reuses."""

    def __init__(self, node: Node, topics: CameraTopics, output: OutputTopic) -> None:
        self._node = node
        self._primary_publisher = create_output_publisher(node, topics, output)
        self.publisher = FailoverPublisher(node, self._primary_publisher)
        self.message = Image()

    def is_pending(self, settings: Settings) -> bool:
        return self.publisher.get_subscription_count() > 0

    def publish(
        self, result: EnhancementResult, header: Header, receive_time_s: float, settings: Settings
    ) -> None:
        self.message.header = header
        self.publisher.publish(self.message)

    def close(self) -> None:
        self.publisher.close_standby()
        self._node.destroy_publisher(self._primary_publisher)


class DerivedOutput:
    """A message that `build_output_message` derives from the frame, at a limited rate."""

    def __init__(self, node: Node, topics: CameraTopics, output: OutputTopic) -> None:
        self._node = node
        self._input_topic = topics.image
        self._output = output
        self._publisher = create_output_publisher(node, topics, output)
        self._rate_limiter = RateLimiter()

    def is_pending(self, settings: Settings) -> bool:
        if not self._publisher.get_subscription_count():
            return False
        max_rates_hz = {
            OutputTopic.COMPRESSED: settings.compressed__max_rate,
            OutputTopic.COMPARE: _PREVIEW_RATE_HZ,
            OutputTopic.CHROMATICITY: _PREVIEW_RATE_HZ,
        }
        return self._rate_limiter.try_acquire(time.monotonic(), max_rates_hz.get(self._output, 0))

    def publish(
        self, result: EnhancementResult, header: Header, receive_time_s: float, settings: Settings
    ) -> None:
        arguments = result, header, self._input_topic, settings
        self._publisher.publish(build_output_message(create_message, self._output, *arguments))

    def close(self) -> None:
        self._node.destroy_publisher(self._publisher)

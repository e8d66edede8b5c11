"""A camera's H.264 output in the node: the video topic and `video.output`."""

import time
from collections.abc import Callable

from rclpy.node import Node
from std_msgs.msg import Header

from cmnet_ros.common.warning_log import WarningLog
from cmnet_ros.errors import InputError
from cmnet_ros.media.capture.destinations import Destination
from cmnet_ros.media.video.encoder import EncodedFrame
from cmnet_ros.node.conversions import create_message
from cmnet_ros.node.outputs import create_output_publisher
from cmnet_ros.pipeline.camera import EnhancementResult
from cmnet_ros.pipeline.messages import build_video_message
from cmnet_ros.pipeline.video_output import VideoOutput
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import CameraTopics, OutputTopic

# A lost message corrupts the video up to the next keyframe, so allow a second for retransmission.
_QUEUE_DEPTH = 30


class _TopicSink:
    def __init__(self, node: Node, topics: CameraTopics) -> None:
        self._clock = node.get_clock()
        self._frame_id = ''
        self.publisher = create_output_publisher(node, topics, OutputTopic.VIDEO, _QUEUE_DEPTH)

    def get_consumer_count(self) -> int:
        return int(self.publisher.get_subscription_count())

    def send_frame(self, frame: EncodedFrame, time_s: float, header: Header | None) -> None:
        if header is None:
            header = Header(stamp=self._clock.now().to_msg(), frame_id=self._frame_id)
        self._frame_id = header.frame_id
        self.publisher.publish(build_video_message(create_message, header, frame.data))


class NodeVideoOutput:
    """An `Output` that encodes between `start` and `stop`, which is while the node is active."""

    def __init__(self, node: Node, topics: CameraTopics) -> None:
        self._node = node
        self._output: VideoOutput | None = None
        self._sinks: list[_TopicSink] = []
        self.warnings = WarningLog()
        try:
            self._sinks.append(_TopicSink(node, topics))
        except InputError as error:
            node.get_logger().info(f'{topics.outputs[OutputTopic.VIDEO]} is off: {error}')

    @property
    def encoder_name(self) -> str:
        """The encoder in use, or empty while there is no consumer."""
        return self._output.encoder.name if self._output and self._output.has_consumers else ''

    def start(self, get_settings: Callable[[], Settings], destination: Destination | None) -> None:
        if destination or self._sinks:
            warn = self.warnings.report_warning
            self._output = VideoOutput(get_settings, warn, destination, self._sinks)

    def stop(self) -> None:
        if self._output:
            self._output.close()
            self._output = None

    def is_pending(self, settings: Settings) -> bool:
        if self._output is None:
            return False
        if not (has_consumers := self._output.has_consumers):
            self._output.record_input()
        return has_consumers

    def publish(
        self, result: EnhancementResult, header: Header, receive_time_s: float, settings: Settings
    ) -> None:
        if self._output:
            # Not `receive_time_s`, which is out of order if the input has B-frames.
            self._output.write_frame(result.output, time.monotonic(), header)

    def close(self) -> None:
        self.stop()
        for sink in self._sinks:
            self._node.destroy_publisher(sink.publisher)

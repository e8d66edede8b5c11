"""A camera node for a video file, a V4L2 device, RTSP or RTP."""

import math
import threading
import time
from collections.abc import Iterable
from typing import Any

import av
import numpy as np
from rcl_interfaces.msg import SetParametersResult
from rclpy.parameter import Parameter
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from cmnet_ros.common.rate_limiter import RateLimiter
from cmnet_ros.common.warning_log import WarningLog
from cmnet_ros.errors import InputError
from cmnet_ros.media.capture import sources
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.messages.calibration import read_calibration, scale_camera_info
from cmnet_ros.media.video.frames import RgbConverter, get_display_size
from cmnet_ros.node.conversions import allocate_pixels
from cmnet_ros.node.dds_profile import OUTPUT_QUEUE_DEPTH
from cmnet_ros.node.failover_publisher import FailoverPublisher
from cmnet_ros.node.parameters import declare_settings
from cmnet_ros.node.process import spin_node
from cmnet_ros.node.threaded_node import ThreadedPublisherNode
from cmnet_ros.pipeline.source import open_source, resolve_source
from cmnet_ros.settings.definitions import CameraSettings
from cmnet_ros.settings.schema import get_setting_specs

# The source is logged again when frames resume after a longer gap.
_MIN_OUTAGE_S = 3.0


class CameraNode(ThreadedPublisherNode):
    """Publishes `camera/image_raw` and `camera/camera_info`."""

    def __init__(self, stop_event: threading.Event, **options: Any) -> None:
        super().__init__('camera', stop_event, **options)
        self._settings = declare_settings(self, CameraSettings())
        self.add_on_set_parameters_callback(self._set_parameters_callback)
        frames = self._open_source()
        path = self._settings.calibration
        self._calibration = read_calibration(sources.parse_local_path(path)) if path else None
        depth = OUTPUT_QUEUE_DEPTH
        image_publisher = self.create_publisher(Image, 'camera/image_raw', depth)
        self._image_topic = image_publisher.topic_name
        self._image_publisher = FailoverPublisher(self, image_publisher)
        self._info_publisher = self.create_publisher(CameraInfo, 'camera/camera_info', depth)
        self._image_message = Image()
        self._convert_to_rgb = RgbConverter()
        self.start_publisher_thread(lambda: self._run_publisher(frames))

    def _set_parameters_callback(self, parameters: list[Parameter]) -> SetParametersResult:
        for parameter in parameters:
            if parameter.name in get_setting_specs(CameraSettings):
                reason = (
                    f'{parameter.name} is read at startup; restart the camera node to change it'
                )
                return SetParametersResult(successful=False, reason=reason)
        return SetParametersResult(successful=True)

    def _open_source(self) -> Iterable[tuple[float, av.VideoFrame]]:
        source = resolve_source(self._settings)
        self._source_label = str(source)
        return open_source(source, self._stop_event, WarningLog(self._log_warning).report_warning)

    def _log_warning(self, message: str) -> None:
        self.get_logger().warning(message)

    def _run_publisher(self, frames: Iterable[tuple[float, av.VideoFrame]]) -> None:
        try:
            self._publish_frames(frames)
        finally:
            self._image_publisher.close_standby()

    def _publish_frames(self, frames: Iterable[tuple[float, av.VideoFrame]]) -> None:
        rate_limiter = RateLimiter()
        camera_info = None
        previous_time_s = -math.inf
        for time_s, frame in frames:
            size = get_display_size(frame)
            is_new_size = camera_info is None or size != (camera_info.width, camera_info.height)
            if is_new_size:
                camera_info = self._build_camera_info(size, is_first_frame=camera_info is None)
            if is_new_size or time_s - previous_time_s > _MIN_OUTAGE_S:
                self.get_logger().info(f'{self._source_label}: {size} -> {self._image_topic}')
            previous_time_s = time_s
            if rate_limiter.try_acquire(time_s, self._settings.max_rate):
                self._publish_frame(frame, camera_info, self._build_header(time_s))

    def _build_header(self, receive_time_s: float) -> Header:
        clock = self.get_clock()
        # The age is measured in monotonic time, so it does not apply to simulated time.
        age_s = 0 if clock.ros_time_is_active else time.monotonic() - receive_time_s
        stamp = Time(nanoseconds=clock.now().nanoseconds - round(age_s * 1e9))
        return Header(stamp=stamp.to_msg(), frame_id=self._settings.frame_id)

    def _publish_frame(self, frame: av.VideoFrame, camera_info: CameraInfo, header: Header) -> None:
        camera_info.header = self._image_message.header = header
        self._info_publisher.publish(camera_info)
        if self._image_publisher.get_subscription_count():
            rgb = self._convert_to_rgb(frame)
            np.copyto(allocate_pixels(self._image_message, ImageBuffer(rgb)), rgb)
            self._image_publisher.publish(self._image_message)

    def _build_camera_info(self, size: Size, is_first_frame: bool) -> CameraInfo:
        """Scale the calibration to `size`. Zero matrices mean uncalibrated, as in CameraInfo."""
        info = CameraInfo(width=size.width, height=size.height)
        if (calibration := self._calibration) is None:
            return info
        try:
            calibration.check_aspect_ratio(size)
        except InputError as error:
            if is_first_frame:
                raise
            # During a dive, uncalibrated video is better than none.
            self._log_warning(f'{error}. Continuing without calibration')
            return info
        info.width, info.height = calibration.size
        for field in 'distortion_model', 'd', 'k', 'r', 'p':
            setattr(info, field, getattr(calibration, field))
        scale_camera_info(info, calibration.size, size)
        return info


def main() -> None:
    spin_node(CameraNode)


if __name__ == '__main__':
    main()

"""The resources of an active node: subscriptions, worker threads and diagnostics."""

import threading
import time
from collections.abc import Callable, Sequence

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from std_msgs.msg import Header

from cmnet_ros.media.capture.destinations import parse_destination
from cmnet_ros.node.camera_state import CameraState
from cmnet_ros.node.conversions import create_message
from cmnet_ros.node.diagnostics import TopicState, build_engine_status
from cmnet_ros.node.publishers import CameraPublishers
from cmnet_ros.node.subscription import declare_qos_overrides
from cmnet_ros.node.worker import CameraWorker, Configuration
from cmnet_ros.pipeline.camera import CameraPipeline
from cmnet_ros.pipeline.messages import build_diagnostic_array
from cmnet_ros.pipeline.status import DiagnosticIssue, DiagnosticLevel, StatusReport
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import INPUT_TYPES, Branch, filter_camera_topics

_POLL_PERIOD_S = 0.1
_DIAGNOSTICS_PERIOD_S = 1.0
_LOG_THROTTLE_S = 30.0
# Simulated time counts as paused if it is constant for this long. /clock may be as slow as 1 Hz.
_MIN_PAUSE_S = 1.5
# The executor blocks up to this long on each frame, because GIL contention costs milliseconds.
_PUT_TIMEOUT_S = 0.02


class Session:
    """Processes frames from construction until `close`."""

    def __init__(
        self,
        node: Node,
        publishers: Sequence[CameraPublishers],
        get_configuration: Callable[[], Configuration],
        pipelines: dict[str, CameraPipeline],
    ) -> None:
        """Start processing. `pipelines`, keyed by input topic, gains any that is missing."""
        self._node = node
        self._get_configuration = get_configuration
        _, settings = get_configuration()
        # An invalid value must fail before any subscription exists, since nothing would close it.
        for camera in publishers:
            for topic in camera.topics.image, camera.topics.camera_info:
                declare_qos_overrides(node, topic)
        groups = [publishers] if settings.stereo else [[camera] for camera in publishers]
        # With several workers, blocking the executor for one would delay the others' frames.
        put_timeout_s = _PUT_TIMEOUT_S if len(groups) == 1 else 0.0
        engine_lock = threading.Lock()
        self._workers = [
            CameraWorker(
                node,
                group,
                get_configuration,
                put_timeout_s,
                engine_lock,
                pipelines.setdefault(group[0].topics.image, CameraPipeline()),
            )
            for group in groups
        ]
        self.cameras = [camera for worker in self._workers for camera in worker.cameras]
        self._subscriptions = [entry for camera in self.cameras for entry in camera.subscriptions]
        self._diagnostics_publisher = node.create_publisher(DiagnosticArray, '/diagnostics', 10)
        self._last_log_times_s: dict[tuple[str, str, str], float] = {}
        self._ros_time_ns = 0
        self._ros_time_change_s = time.monotonic()
        clock = Clock(clock_type=ClockType.STEADY_TIME)  # ROS time stops while a bag is paused.
        group = MutuallyExclusiveCallbackGroup()
        self._timers = [
            node.create_timer(_POLL_PERIOD_S, self._poll_callback, group, clock),
            node.create_timer(_DIAGNOSTICS_PERIOD_S, self._diagnostics_callback, group, clock),
        ]
        destination = parse_destination(settings.video__output)
        for index, camera in enumerate(publishers):
            camera.video.start(lambda: get_configuration()[1], None if index else destination)
        for worker in self._workers:
            worker.start()

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.join()
        for camera in self.cameras:
            camera.publishers.video.stop()
            camera.publishers.close_standby_publishers()
        for timer in self._timers:
            self._node.destroy_timer(timer)
        for camera in self.cameras:
            camera.close()
        self._node.destroy_publisher(self._diagnostics_publisher)

    def _poll_callback(self) -> None:
        for subscription in self._subscriptions:
            subscription.update_qos()
        # A publisher declares its QoS parameters, which a parameter callback must not do.
        enhancers, _ = self._get_configuration()
        for camera in self.cameras:
            camera.publishers.add_branches(enhancers)
        if (ros_time_ns := self._node.get_clock().now().nanoseconds) != self._ros_time_ns:
            self._ros_time_ns = ros_time_ns
            self._ros_time_change_s = time.monotonic()

    def _is_clock_paused(self) -> bool:
        # Without a publisher, `use_sim_time` is set by mistake or the replay has ended.
        is_constant = time.monotonic() - self._ros_time_change_s > _MIN_PAUSE_S
        return is_constant and bool(self._node.count_publishers('/clock'))

    def _diagnostics_callback(self) -> None:
        enhancers, settings = self._get_configuration()
        enhancer = enhancers[Branch.PILOT]
        prefix = self._node.get_fully_qualified_name().lstrip('/') + ': '
        statuses = [self._build_status(camera, prefix, settings) for camera in self.cameras]
        for camera, status in zip(self.cameras, statuses, strict=True):
            camera.issues = status.issues
        statuses.append(build_engine_status(f'{prefix}engine', enhancers, settings))
        for status in statuses:
            for issue in status.issues:
                self._log_issue(status.name.removeprefix(prefix), issue)
        header = Header(stamp=self._node.get_clock().now().to_msg())
        message = build_diagnostic_array(create_message, header, enhancer.device, statuses)
        self._diagnostics_publisher.publish(message)

    def _build_status(self, camera: CameraState, prefix: str, settings: Settings) -> StatusReport:
        subscription = camera.image_subscription
        topic_state = TopicState(
            subscription.publisher_ids,
            subscription.is_reliable,
            () if subscription.publisher_ids else self._find_image_topics(),
            subscription.mismatched_type,
            subscription.missing_package_hint,
            reports_losses=subscription.reports_losses,
            is_paused=bool(subscription.publisher_ids) and self._is_clock_paused(),
            has_unresponsive_subscriber=camera.publishers.has_unresponsive_subscriber,
            video_encoder=camera.publishers.video.encoder_name,
            video_warnings=tuple(camera.publishers.video.warnings.get_active_warnings()),
        )
        name = prefix + camera.publishers.topics.image
        return camera.diagnostics.build_status(name, topic_state, settings, time.monotonic())

    def _find_image_topics(self) -> tuple[str, ...]:
        """Return the camera topics that have a publisher of a supported type."""
        get_publishers = self._node.get_publishers_info_by_topic
        return tuple(
            topic
            for topic in filter_camera_topics(self._node.get_topic_names_and_types())
            if any(info.topic_type in INPUT_TYPES for info in get_publishers(topic))
        )

    def _log_issue(self, status_name: str, issue: DiagnosticIssue) -> None:
        key = status_name, issue.cause, issue.deduplication_key
        now_s = time.monotonic()
        if now_s - self._last_log_times_s.get(key, -_LOG_THROTTLE_S) < _LOG_THROTTLE_S:
            return
        self._last_log_times_s[key] = now_s
        # Two call sites, because rclpy raises if the severity of one call site changes.
        if issue.level is DiagnosticLevel.ERROR:
            self._node.get_logger().error(f'{status_name}: {issue}')
        else:
            self._node.get_logger().warning(f'{status_name}: {issue}')

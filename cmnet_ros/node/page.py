"""Connect the node to the pilot's page."""

from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

from rclpy.node import Node
from rclpy.parameter import Parameter
from std_msgs.msg import Header

from cmnet_ros.errors import InputError
from cmnet_ros.node.publishers import CameraPublishers
from cmnet_ros.node.session import Session
from cmnet_ros.pipeline.camera import EnhancementResult
from cmnet_ros.pipeline.status import DiagnosticLevel
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import Branch
from cmnet_ros.web.feed import CameraFeed
from cmnet_ros.web.host import CameraStatus
from cmnet_ros.web.server import PageServer

_EXECUTOR_TIMEOUT_S = 10.0


class PageOutput:
    """The `Output` that passes a camera's frames to its viewers."""

    def __init__(self, feed: CameraFeed) -> None:
        self._feed = feed

    def is_pending(self, settings: Settings) -> bool:
        return self._feed.has_viewers

    def publish(
        self, result: EnhancementResult, header: Header, receive_time_s: float, settings: Settings
    ) -> None:
        self._feed.publish_frame(result, receive_time_s)

    def close(self) -> None:
        """Do nothing, because the server owns the feed."""


class NodePageHost:
    """The node's `PageHost`, which serves the page from construction until `close`."""

    def __init__(
        self,
        node: Node,
        cameras: Sequence[CameraPublishers],
        get_session: Callable[[], Session | None],
    ) -> None:
        self._node = node
        self._get_session = get_session
        self._closed: futures.Future[None] = futures.Future()
        names = [camera.topics.image for camera in cameras]
        self.server = PageServer(self, names, self.settings.web__host, self.settings.web__port)
        for camera, feed in zip(cameras, self.server.feeds, strict=True):
            camera.branches[Branch.PILOT].outputs.append(PageOutput(feed))

    def close(self) -> None:
        # The executor may never spin again, and a waiting command would delay the process's exit.
        self._closed.set_result(None)
        self.server.close()

    @property
    def settings(self) -> Settings:
        settings: Settings = self._node.settings
        return settings

    def get_camera_status(self, camera_index: int) -> CameraStatus:
        """Report only errors. Warnings can last a whole dive, and would cover the video."""
        if not (session := self._get_session()):
            return CameraStatus(('the node is not active',), is_hold_waiting=True)
        camera = session.cameras[camera_index]
        errors = (str(issue) for issue in camera.issues if issue.level is DiagnosticLevel.ERROR)
        return CameraStatus(tuple(errors), camera.diagnostics.is_hold_waiting)

    def change_setting(self, name: str, value: float | bool) -> None:
        """Set the ROS parameter on the executor's thread, where the parameter services run."""
        reason: futures.Future[str | None] = futures.Future()

        def set_parameter() -> None:
            if reason.set_running_or_notify_cancel():
                (result,) = self._node.set_parameters([Parameter(name, value=value)])
                reason.set_result(None if result.successful else result.reason)

        if executor := self._node.executor:
            executor.create_task(set_parameter)
            events: list[futures.Future[Any]] = [reason, self._closed]
            futures.wait(events, _EXECUTOR_TIMEOUT_S, futures.FIRST_COMPLETED)
        if reason.cancel():
            raise InputError(f'{name} is unchanged, because the node is busy; try again')
        if (text := reason.result(_EXECUTOR_TIMEOUT_S)) is not None:
            raise InputError(text)

    def set_recording(self, camera_index: int, is_recording: bool) -> None:
        raise InputError('the node does not record; use ros2 bag record')

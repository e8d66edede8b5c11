"""Connect a live session to the pilot's page."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from cmnet_ros.live.session import LiveSession
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.web.host import CameraStatus
from cmnet_ros.web.server import PageServer


class LivePageHost:
    """The `PageHost` of a session, which has one camera."""

    def __init__(self, session: LiveSession) -> None:
        self._session = session

    @property
    def settings(self) -> Settings:
        return self._session.settings

    def get_camera_status(self, camera_index: int) -> CameraStatus:
        session = self._session
        path = session.recorder.path
        return CameraStatus(
            tuple(session.get_warnings()),
            session.pipeline.is_hold_waiting,
            session.can_record,
            session.recorder.is_recording,
            path.name if path else '',
        )

    def change_setting(self, name: str, value: float | bool) -> None:
        self._session.change_setting(name, value)

    def set_recording(self, camera_index: int, is_recording: bool) -> None:
        if is_recording:
            self._session.recorder.start()
        else:
            self._session.recorder.stop()


@contextmanager
def serve_page(session: LiveSession) -> Iterator[PageServer]:
    """Serve the session's frames at `web.host` and `web.port` until the block exits."""
    settings = session.settings
    host = LivePageHost(session)
    server = PageServer(host, [str(session.source)], settings.web__host, settings.web__port)
    with closing(server):
        session.frame_listeners.append(server.feeds[0].publish_frame)
        yield server

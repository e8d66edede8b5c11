"""The interface between the page and its host, which is `cmnet live` or the node."""

from dataclasses import dataclass
from typing import Protocol

from cmnet_ros.settings.definitions import Settings


@dataclass(frozen=True)
class CameraStatus:
    """The state of one camera that its frames do not show. No text may contain credentials."""

    warnings: tuple[str, ...] = ()
    is_hold_waiting: bool = False
    can_record: bool = False
    is_recording: bool = False
    recording_name: str = ''
    """The file name of the current or the last recording. Empty until its first keyframe."""


class PageHost(Protocol):
    """The program that serves the page. The server calls it from its own threads."""

    @property
    def settings(self) -> Settings:
        """The current settings."""

    def get_camera_status(self, camera_index: int) -> CameraStatus:
        """Return the camera's status without blocking."""

    def change_setting(self, name: str, value: float | bool) -> None:
        """Apply a validated value, or raise InputError. This may block."""

    def set_recording(self, camera_index: int, is_recording: bool) -> None:
        """Start or stop recording a camera with `can_record`, or raise InputError. May block."""

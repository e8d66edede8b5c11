"""Open the video source that the camera settings describe."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace

import av

from cmnet_ros.media.capture import sources
from cmnet_ros.media.capture.playback import play_video_loop
from cmnet_ros.media.capture.receiver import LiveVideoReader, ReceivedPacket
from cmnet_ros.settings.definitions import CameraSettings


def resolve_source(settings: CameraSettings) -> sources.VideoFileSource | sources.LiveSource:
    """Parse `settings.source`, and apply the settings that concern its type."""
    source = sources.parse_source(settings.source, settings.use_pilot_port)
    if isinstance(source, sources.V4l2Source):
        mode = settings.capture_size, settings.capture__rate, settings.capture__format.lower()
        return sources.V4l2Source(source.path, *mode)
    if isinstance(source, sources.RtspSource):
        return replace(source, transport=settings.rtsp_transport.lower())
    return source


def open_source(
    source: sources.VideoFileSource | sources.LiveSource,
    stop: threading.Event,
    warn: Callable[[str], None],
    on_packet: Callable[[ReceivedPacket], None] = lambda _: None,
) -> Iterable[tuple[float, av.VideoFrame]]:
    """Return the frames with their arrival times. Only a live source calls `on_packet`."""
    if isinstance(source, sources.VideoFileSource):
        return play_video_loop(source.path, stop, warn)
    return LiveVideoReader(source, stop, warn, on_packet)

"""`cmnet live`."""

import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from cmnet_ros.cli.options import ENGINE_SETTINGS, add_setting_options, parse_path
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.paths import escape_control_characters
from cmnet_ros.settings.definitions import CameraSettings, Settings
from cmnet_ros.settings.schema import get_setting_specs, update_settings

_SOURCE_HELP = get_setting_specs(CameraSettings)['source'].description
_OUTPUT_HELP = (
    'Send H.264 to udp://HOST:PORT as RTP, or to the RTSP server at rtsp://HOST:PORT/PATH.'
)
_HOST_HELP = get_setting_specs(Settings)['web.host'].description
_PORT_HELP = get_setting_specs(Settings)['web.port'].description
_DEFAULT_PORT = 8090
_RECORD_HELP = "Save the camera's own stream as .mkv, .mp4 or .ts. An existing file is kept."


@add_setting_options(
    'max_rate',
    *('capture.size', 'capture.rate', 'capture.format', 'rtsp_transport', 'use_pilot_port'),
    settings_class=CameraSettings,
    parameter_name='camera_settings',
)
@add_setting_options(*ENGINE_SETTINGS, 'output_width', 'hold', 'video.bitrate_kbps', 'video.width')
def live(
    source: Annotated[str, Argument(metavar='SOURCE', help=_SOURCE_HELP)],
    output: Annotated[str, Option('--output', '-o', metavar='URL', help=_OUTPUT_HELP)] = '',
    record: Annotated[
        Path | None, Option(metavar='FILE', help=_RECORD_HELP, parser=parse_path)
    ] = None,
    host: Annotated[str, Option(metavar='ADDRESS', help=_HOST_HELP)] = Settings.web__host,
    port: Annotated[int, Option(min=0, max=65535, help=_PORT_HELP)] = _DEFAULT_PORT,
    *,
    settings: Settings,
    camera_settings: CameraSettings,
) -> None:
    """Enhance a live camera for the pilot. Does not need ROS."""
    settings = update_settings(
        settings, {'video.output': output, 'web.host': host, 'web.port': port}
    )
    with handle_stop_signals(), ExitStack() as stack:
        from cmnet_ros.live.session import LiveSession

        session = LiveSession(replace(camera_settings, source=source), settings, record, _log_line)
        if port:
            from cmnet_ros.live.page_host import serve_page

            for url in stack.enter_context(serve_page(session)).urls:
                _log_line(f"the pilot's page is at {url}")
        _log_line(f'waiting for {session.source}')
        session.run(threading.Event())


def _log_line(message: str) -> None:
    with suppress(OSError):  # A log on a full disk or a closed pipe must not stop the video.
        echo(escape_control_characters(message), err=True)

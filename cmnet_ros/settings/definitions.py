"""The settings of the enhancer, the camera node and bag replay.

The descriptions are user documentation: they appear in `--help`, `--show-args` and the manual.
"""

import ipaddress
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cmnet_ros.engine.options import (
    MAX_CLARITY,
    MAX_RESOLUTION,
    MAX_THREADS,
    check_device,
    check_resolution,
)
from cmnet_ros.errors import InputError
from cmnet_ros.media.capture.destinations import parse_destination
from cmnet_ros.settings.schema import declare_setting, parse_size
from cmnet_ros.settings.topics import Branch, check_topics

_WIDTH_LIMITS = 0, 16384
_FRACTION_LIMITS = 0.0, 1.0
_RATE_LIMITS_HZ = 0.0, 1000.0
_declare_static = partial(declare_setting, dynamic=False)


def _check_web_host(value: str) -> None:
    try:
        ipaddress.ip_address('127.0.0.1' if value == 'localhost' else value)
    except ValueError:
        raise InputError(
            f'web.host must be an IP address of this computer, or 0.0.0.0 for all, got {value!r}'
        ) from None


@dataclass(frozen=True)
class Settings:
    """The enhancer's settings. The node reads the static ones when it is configured."""

    topics: tuple[str, ...] = _declare_static(
        ('camera/image_raw',),
        'Input topics of type Image, CompressedImage, CompressedVideo or FFMPEGPacket.',
        check=check_topics,
    )
    device: str = _declare_static(
        'auto',
        'auto, cpu, cuda or cuda:N. auto falls back to the CPU; cuda fails without a usable GPU.',
        check=check_device,
    )
    resolution: int | None = declare_setting(
        None,
        'Network input size: 64 to 512 pixels, 0 for the full frame, or auto (from the weights).',
        (0, MAX_RESOLUTION),
        check=check_resolution,
    )
    output_width: int = declare_setting(
        0,
        'Maximum output width in pixels, at the same aspect ratio. 0 keeps the input size.',
        _WIDTH_LIMITS,
    )
    strength: float = declare_setting(
        1.0, 'Blend between the input (0) and the fully enhanced image (1).', _FRACTION_LIMITS
    )
    clarity: float = declare_setting(
        1.0,
        'Local contrast: 0 corrects color and exposure only, 1 is as trained, 2 is the maximum.',
        (0.0, float(MAX_CLARITY)),
    )
    enabled: bool = declare_setting(True, 'If false, frames are published without enhancement.')
    weights: str = declare_setting(
        '', 'Path of a weights file from cmnet train. Empty selects the bundled weights.'
    )
    threads: int = _declare_static(
        0, 'Number of CPU threads. 0 uses one per core, up to 8.', (0, MAX_THREADS)
    )
    stereo: bool = _declare_static(
        False, 'Treat the two topics as a left and right stereo pair, matched by timestamp.'
    )
    hold: bool = declare_setting(False, 'Freeze the color mapping, for SLAM and surveys.')
    bit_depth: int | None = declare_setting(
        None,
        'Significant bits in 16-bit frames: 8 to 16, or auto (from the metadata or the samples).',
        (8, 16),
    )
    autostart: bool = _declare_static(True, 'Configure and activate the lifecycle node at startup.')
    compressed__quality: int = declare_setting(85, 'Quality of the JPEG output.', (1, 100))
    compressed__width: int = declare_setting(
        0, 'Maximum width of the JPEG output in pixels. 0 keeps the output size.', _WIDTH_LIMITS
    )
    compressed__max_rate: float = declare_setting(
        0.0, 'Maximum frame rate of the JPEG output in Hz. 0 is unlimited.', _RATE_LIMITS_HZ
    )
    detector__weights: str = declare_setting(
        '', 'A weights file from cmnet adapt, for the detector output. Empty disables that output.'
    )
    detector__width: int = declare_setting(
        0, 'Maximum width of the detector output in pixels. 0 keeps the input size.', _WIDTH_LIMITS
    )
    video__output: str = _declare_static(
        '',
        'udp://HOST:PORT (RTP) or rtsp://HOST:PORT/PATH, to send the first camera as H.264.',
        check=parse_destination,
    )
    video__bitrate_kbps: int = declare_setting(
        6000, 'Maximum bitrate of the H.264 output in kbit/s.', (100, 100_000)
    )
    video__width: int = declare_setting(
        0, 'Maximum width of the H.264 output in pixels. 0 keeps the output size.', _WIDTH_LIMITS
    )
    web__port: int = _declare_static(
        0, "TCP port of the pilot's page, such as 8090. 0 disables the page.", (0, 65535)
    )
    web__host: str = _declare_static(
        '127.0.0.1',
        'IP address of the page, or 0.0.0.0 for all. Beyond this computer, it requires a token.',
        check=_check_web_host,
    )
    diagnostics__silence_s: float | None = declare_setting(
        None,
        'Seconds without a frame until a camera is silent. auto follows its frame rate.',
        (0.1, 3600.0),
    )
    diagnostics__lost_share: float = declare_setting(
        0.05, 'Warn if more than this fraction of frames is lost in transport.', _FRACTION_LIMITS
    )
    diagnostics__dropped_share: float = declare_setting(
        0.1, 'Warn if more than this fraction of frames is dropped under load.', _FRACTION_LIMITS
    )
    diagnostics__dark_share: float = declare_setting(
        0.9, 'Warn if more than this fraction of pixels is too dark to recover.', _FRACTION_LIMITS
    )
    diagnostics__blown_share: float = declare_setting(
        0.25, 'Warn if more than this fraction of pixels is overexposed.', _FRACTION_LIMITS
    )
    diagnostics__cast_severity: float = declare_setting(
        0.6, 'Warn if the color cast severity of the output exceeds this value.', _FRACTION_LIMITS
    )

    @property
    def branches(self) -> tuple[Branch, ...]:
        """The enabled branches, in processing order."""
        return (Branch.PILOT, Branch.DETECTOR) if self.detector__weights else (Branch.PILOT,)

    def get_branch_settings(self, branch: Branch) -> 'Settings':
        """Return the settings with which `branch` is resized and enhanced."""
        if branch is Branch.PILOT:
            return self
        # All other settings keep their defaults, so that no pilot control affects the detector.
        return Settings(
            weights=self.detector__weights,
            output_width=self.detector__width,
            device=self.device,
            threads=self.threads,
        )

    def check_consistency(self) -> None:
        """Raise InputError if individually valid settings conflict."""
        if self.stereo and len(self.topics) != 2:
            raise InputError(f'stereo requires two topics (left, right), got {len(self.topics)}')


def make_choice_check(name: str, *choices: str) -> Callable[[str], None]:
    """Return a check that the setting `name` is one of `choices`, ignoring case."""

    def check_choice(value: str) -> None:
        if value.lower() not in choices:
            raise InputError(f'{name} must be one of {", ".join(choices)}, got {value!r}')

    return check_choice


def _normalize_capture_size(text: str) -> str:
    return text and 'x'.join(map(str, parse_size('capture.size', text)))


@dataclass(frozen=True)
class CameraSettings:
    """The camera node's settings, read once at startup."""

    source: str = _declare_static(
        '', 'A video file, /dev/video0, rtsp://host/path, or udp://:5602 for RTP or MPEG-TS.'
    )
    frame_id: str = _declare_static('camera', 'The frame_id of every message.')
    calibration: str = _declare_static(
        '', 'Path or file:// URL of a YAML file from camera_calibration.'
    )
    max_rate: float = _declare_static(
        0.0, 'Maximum frame rate in Hz. 0 is unlimited.', _RATE_LIMITS_HZ
    )
    capture__size: str = _declare_static(
        '',
        'Frame size to request from a V4L2 device, such as 1920x1080. Empty keeps its setting.',
        check=_normalize_capture_size,
    )
    capture__rate: float = _declare_static(
        0.0, 'Frame rate in Hz to request from a V4L2 device. 0 keeps its setting.', _RATE_LIMITS_HZ
    )
    capture__format: str = _declare_static(
        'auto',
        'Format to request from a V4L2 device: mjpeg, h264, raw, or auto for the first available.',
        check=make_choice_check('capture.format', 'auto', 'mjpeg', 'h264', 'raw'),
    )
    rtsp_transport: str = _declare_static(
        'tcp',
        'Transport protocol for RTSP: tcp or udp.',
        check=make_choice_check('rtsp_transport', 'tcp', 'udp'),
    )
    use_pilot_port: bool = _declare_static(
        False, 'Allow UDP port 5600, which QGroundControl then cannot use.'
    )

    @property
    def capture_size(self) -> str:
        """`capture.size` as WIDTHxHEIGHT, or empty if it is unset."""
        return _normalize_capture_size(self.capture__size)


@dataclass(frozen=True)
class ReplaySettings:
    """The settings of bag replay, read once at startup."""

    bag: str = _declare_static(
        '', 'A ROS 2 bag whose camera topics are replayed: its directory, or a .mcap or .db3 file.'
    )
    rate: float = _declare_static(1.0, 'Playback speed of the bag. 1 is real time.', (0.01, 100.0))
    loop: bool = _declare_static(False, 'Replay the bag in a loop.')

"""Parse the `source` parameter into a file, device or network source."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from cmnet_ros.errors import InputError

PILOT_PORT = 5600
SECOND_STREAM_HINT = (
    'use RTSP, or add a second endpoint in BlueOS (Video Streams) on a port such as 5602'
)

_SOURCE_HINT = 'expected a video file, /dev/video0, rtsp://host/path or udp://:5602'
_MAX_SOURCE_LENGTH = 4096
_SCHEME_PATTERN = re.compile(r'([a-z][a-z0-9]*)://|(udp|rtp):', re.IGNORECASE)
_ENDPOINT_PATTERN = re.compile(r'@?(?:([a-z0-9.-]*):)?([0-9]{1,5})/?(?:\?.*)?', re.IGNORECASE)
_TLS_OPTION_PATTERN = re.compile(r'(.*)#(tls_verify|ca_file)=(.*)')
_DEVICE_PATTERN = re.compile(r'(?:(?:/dev/)?video)?([0-9]{1,3})')


@dataclass(frozen=True)
class VideoFileSource:
    """A file to play in a loop."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class V4l2Source:
    """A V4L2 device and its requested mode. An empty size or a rate of 0 keeps the current one."""

    path: str
    size: str = ''
    rate_hz: float = 0.0
    format: str = 'auto'

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True)
class RtspSource:
    """An RTSP stream. `str` and `repr` omit its credentials."""

    url: str = field(repr=False)
    transport: str = 'tcp'
    tls_verify: bool = True
    ca_file: Path | None = None
    """The PEM certificates that rtsps:// trusts; None selects the system's trust store."""

    def __str__(self) -> str:
        return redact_credentials(self.url)


@dataclass(frozen=True)
class RtpSource:
    """A local UDP endpoint that receives RTP or MPEG-TS. An empty host binds all interfaces."""

    host: str
    port: int

    def __str__(self) -> str:
        return f'udp://{self.host}:{self.port}'


LiveSource = V4l2Source | RtspSource | RtpSource


def redact_credentials(text: str) -> str:
    """Mask the user information before an @ and everything after an =, where passwords occur."""
    if ':' not in text:
        return text
    credentials, separator, location = text.rpartition('@')
    if separator:
        scheme = _SCHEME_PATTERN.match(credentials)
        # An @ after an = may be part of a password, so the text after it is masked too.
        text = f'{scheme[0] if scheme else ""}***' + ('' if '=' in credentials else f'@{location}')
    return re.sub(r'=.*', '=***', text, flags=re.DOTALL)


def parse_local_path(text: str) -> Path:
    """Convert a path or a file:// URL to a Path, expanding a leading ~."""
    url_prefix = re.match(r'file://(localhost(?=/))?', text, re.IGNORECASE)
    path = Path(unquote(text[url_prefix.end() :]) if url_prefix else text)
    return path.expanduser() if path.parts[:1] == ('~',) else path


def parse_source(text: str, use_pilot_port: bool = False) -> VideoFileSource | LiveSource:
    """Parse and validate a source without opening it."""
    text = text.strip().strip('\'"')
    if not text:
        raise InputError(f'source: is not set; {_SOURCE_HINT}')
    if len(text) > _MAX_SOURCE_LENGTH or not text.isprintable():
        raise InputError(
            f'source: must be at most {_MAX_SOURCE_LENGTH} printable characters; {_SOURCE_HINT}'
        )
    if device_match := _DEVICE_PATTERN.fullmatch(text):
        return V4l2Source(f'/dev/video{int(device_match[1])}')
    prefix = _SCHEME_PATTERN.match(text)
    scheme = (prefix[1] or prefix[2]).lower() if prefix else 'file'
    address = text[prefix.end() :] if prefix else text
    if scheme in ('rtsp', 'rtsps'):
        return _parse_rtsp_url(scheme, address)
    # The last two are QGroundControl's spellings. The content is detected in any case.
    if scheme in ('udp', 'rtp', 'udp265', 'mpegts'):
        return _parse_rtp_endpoint(text, address, use_pilot_port)
    if scheme == 'v4l2' or (text.startswith('/dev/') and not text.startswith('/dev/shm/')):
        return V4l2Source(address)
    path = parse_local_path(text)
    # Before Python 3.14, Path.exists raises for EACCES and ENAMETOOLONG.
    if scheme != 'file' or not os.path.exists(path):  # noqa: PTH110
        cause = 'no such file' if scheme == 'file' else f'{scheme} is not supported'
        raise InputError(f'source: {redact_credentials(text)}: {cause}; {_SOURCE_HINT}')
    return V4l2Source(str(path)) if path.is_char_device() else VideoFileSource(path)


def _parse_rtsp_url(scheme: str, address: str) -> RtspSource:
    """Read a TLS option from the URL's fragment, which is not sent to the server."""
    option = _TLS_OPTION_PATTERN.fullmatch(address) if scheme == 'rtsps' else None
    url = f'{scheme}://{escape_credentials(option[1] if option else address)}'
    if not option:
        return RtspSource(url)
    _, name, value = option.groups()
    if name == 'tls_verify':
        if value not in ('0', '1'):
            raise InputError(f'source: tls_verify must be 0 or 1, got {value!r}')
        return RtspSource(url, tls_verify=value == '1')
    ca_file = parse_local_path(value)
    if not os.path.exists(ca_file):  # noqa: PTH110
        raise InputError(f"source: ca_file: {value} does not exist; pass the camera's PEM file")
    return RtspSource(url, ca_file=ca_file)


def escape_credentials(address: str) -> str:
    """Percent-encode the credentials, since pasted passwords may contain URL delimiters."""
    credentials, separator, location = address.rpartition('@')
    # If a host and an optional port precede the first slash, the @ is part of the path.
    if not separator or re.match(r'[^:@/]*(:[0-9]+)?/', credentials):
        return address
    return f'{quote(credentials, safe=":%")}@{location}'


def _parse_rtp_endpoint(text: str, endpoint: str, use_pilot_port: bool) -> RtpSource:
    match = _ENDPOINT_PATTERN.fullmatch(endpoint)
    if not match or not 0 < int(match[2]) < 1 << 16:
        raise InputError(
            f'source: {redact_credentials(text)} needs a port in [1, 65535], as in udp://:5602'
        )
    source = RtpSource(match[1] or '', int(match[2]))
    if re.match(r'2(2[4-9]|3[0-9])\.', source.host):
        raise InputError(
            f'source: {source} is multicast, which is not supported; {SECOND_STREAM_HINT}'
        )
    # Rejected even if free: a ground station that starts later could not bind the port.
    if source.port == PILOT_PORT and not use_pilot_port:
        raise InputError(
            f"source: port {PILOT_PORT} is reserved for the pilot's video stream; "
            f'{SECOND_STREAM_HINT}. If no pilot uses this machine, set use_pilot_port:=true '
            'or pass --use-pilot-port'
        )
    return source

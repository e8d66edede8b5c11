"""Parse the `video.output` setting into a network destination."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from cmnet_ros.errors import InputError
from cmnet_ros.media.capture.sources import (
    RtpSource,
    RtspSource,
    escape_credentials,
    redact_credentials,
)

_DESTINATION_HINT = 'expected udp://HOST:PORT for RTP, or rtsp://HOST:PORT/PATH'
_MAX_URL_LENGTH = 1024
_DEFAULT_RTSP_PORT = 554


@dataclass(frozen=True)
class Destination:
    """An RTP receiver or an RTSP server. `str` and `repr` omit its credentials."""

    url: str = field(repr=False)
    host: str
    port: int
    is_rtsp: bool

    def __str__(self) -> str:
        return redact_credentials(self.url)

    def check_differs_from(self, source: object) -> None:
        """Raise InputError if `source` would evidently receive this output."""
        is_own_port = (
            isinstance(source, RtpSource)
            and (self.is_rtsp, self.port) == (False, source.port)
            and self.host in ('localhost', '127.0.0.1', '0.0.0.0', source.host)
        )
        if is_own_port or (isinstance(source, RtspSource) and source.url == self.url):
            raise InputError(
                f'video.output: {self} is also the source; choose another port or path'
            )


def parse_destination(text: str) -> Destination | None:
    """Parse and validate a URL without resolving its host. Return None for an empty string."""
    if not text:
        return None
    if len(text) > _MAX_URL_LENGTH or not text.isprintable():
        raise InputError(
            f'video.output must be at most {_MAX_URL_LENGTH} printable characters; '
            f'{_DESTINATION_HINT}'
        )

    def make_error(cause: str) -> InputError:
        return InputError(f'video.output: {redact_credentials(text)}: {cause}; {_DESTINATION_HINT}')

    scheme, _, address = text.partition('://')
    scheme = scheme.lower()
    if scheme not in ('udp', 'rtp', 'rtsp'):
        raise make_error('is not a supported URL')
    is_rtsp = scheme == 'rtsp'
    url = f'{scheme}://{escape_credentials(address)}'
    try:
        parts = urlsplit(url)
        port = _DEFAULT_RTSP_PORT if is_rtsp and parts.port is None else parts.port
        host = (parts.hostname or '').encode('idna').decode()
    except ValueError:
        raise make_error('has an invalid host or port') from None
    if not host or not port:
        raise make_error("needs the receiver's host and a port in [1, 65535]")
    if not is_rtsp and (parts.path.strip('/') or parts.query):
        raise make_error('takes no path or options')
    return Destination(url, host, port, is_rtsp)

"""Access control: the token, and the checks of the Host and Origin headers."""

import ipaddress
import logging
import os
import re
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cmnet_ros.common.atomic_write import atomic_write
from cmnet_ros.common.paths import expand_user_path

_LOCAL_HOSTS = 'localhost', '127.0.0.1', '::1'
_TOKEN_BYTES = 16
_TOKEN_PATTERN = re.compile(r'[0-9a-f]{32}')
_HOST_HEADER_PATTERN = re.compile(r'(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?')
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AccessPolicy:
    """Decides which requests to serve. The token is the first segment of every path."""

    token: str | None = field(repr=False)

    @classmethod
    def from_address(cls, address: str) -> 'AccessPolicy':
        """Return the policy of a server that is bound to `address`."""
        return cls(None if address in _LOCAL_HOSTS else load_token())

    @property
    def path_prefix(self) -> str:
        return f'/{self.token}' if self.token else ''

    def get_rejection_reason(self, path: str, host: str, origin: str | None) -> str | None:
        """Return why a request with this path, Host and Origin is rejected, or None."""
        if not self._is_host_allowed(host.lower()):
            return 'The Host header does not name this computer. Use its IP address.'
        # A browser sends Origin with every WebSocket and POST request. Other clients need not.
        if origin is not None and origin.lower() != f'http://{host.lower()}':
            return 'The Origin header names another site.'
        received_token = path.removeprefix('/').partition('/')[0].encode(errors='replace')
        if self.token and not secrets.compare_digest(received_token, self.token.encode()):
            return 'The token is missing or wrong. Open the whole URL that was printed at startup.'
        return None

    def _is_host_allowed(self, host_header: str) -> bool:
        """Reject names that public DNS could resolve to this computer, as in DNS rebinding."""
        if not (match := _HOST_HEADER_PATTERN.fullmatch(host_header)):
            return False
        name = match[1] or match[2]
        if name in _LOCAL_HOSTS or not self.token:
            return name in _LOCAL_HOSTS
        # Behind port forwarding, as in a container, the client's URL has another address.
        with suppress(ValueError):
            ipaddress.ip_address(name)
            return True
        return name == socket.gethostname().lower() or name.endswith('.local')


def load_token() -> str:
    """Return this user's token, which is generated once, so that pages survive a restart."""
    path = _get_token_path()
    with suppress(OSError, UnicodeError):
        if _TOKEN_PATTERN.fullmatch(token := path.read_text().strip()):
            return token
    token = secrets.token_hex(_TOKEN_BYTES)
    try:
        with atomic_write(path) as temporary_path:
            temporary_path.touch(0o600)
            temporary_path.write_text(f'{token}\n')
    except (OSError, ValueError) as error:
        _logger.warning(
            "the page's token cannot be stored (%s), so its URL changes at every start; "
            'set XDG_STATE_HOME to a writable directory',
            error,
        )
    return token


def _get_token_path() -> Path:
    state_directory = expand_user_path(os.environ.get('XDG_STATE_HOME') or '~/.local/state')
    return state_directory / 'cmnet_ros' / 'web_token'

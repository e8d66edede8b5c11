"""The page's server, which runs an event loop on its own thread."""

import asyncio
import ipaddress
import os
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import cast

import psutil
from aiohttp import web

from cmnet_ros.errors import InputError
from cmnet_ros.web.access import AccessPolicy
from cmnet_ros.web.feed import CameraFeed
from cmnet_ros.web.host import PageHost
from cmnet_ros.web.routes import PageRoutes

MAX_CONNECTIONS = 64
IDLE_TIMEOUT_S = 5.0
"""A connection without a complete request for this long is closed."""

_SHUTDOWN_TIMEOUT_S = 0.05


class PageServer:
    """Serves the page from construction until `close`.

    Attributes:
        feeds: The destination of each camera's frames.
        urls: The page's URL, with its token, for each address that the server listens on.
    """

    def __init__(
        self, host: PageHost, camera_names: Sequence[str], address: str, port: int
    ) -> None:
        """Listen on the IP `address` and `port`, or raise InputError. Port 0 selects a free one."""
        self._socket = _open_listening_socket(address, port)
        address, port = self._socket.getsockname()[:2]
        policy = AccessPolicy.from_address(address)
        self.urls = [
            f'http://{name}:{port}{policy.path_prefix}/' for name in list_url_hosts(address)
        ]
        self._loop = asyncio.new_event_loop()
        # One thread, so that the page uses at most one core for any number of viewers.
        self._encoder = ThreadPoolExecutor(1, 'cmnet-web-encode')
        self.feeds = [CameraFeed(name, host, self._loop, self._encoder) for name in camera_names]
        self._application = PageRoutes(host, self.feeds, policy).create_application()
        self._stop_event = asyncio.Event()
        self._thread = threading.Thread(target=self._run_loop, name='cmnet-web', daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Disconnect every viewer and release the port. Later frames are ignored."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop_event.set)
            self._thread.join()

    def _run_loop(self) -> None:
        try:
            self._loop.run_until_complete(self._serve_until_stopped())
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        finally:
            self._encoder.shutdown()
            self._loop.close()

    async def _serve_until_stopped(self) -> None:
        runner = web.AppRunner(
            self._application,
            access_log=None,  # Each line would contain the token.
            keepalive_timeout=IDLE_TIMEOUT_S,
            shutdown_timeout=_SHUTDOWN_TIMEOUT_S,
            auto_decompress=False,
        )
        await runner.setup()
        create_protocol = partial(_AdmissionProtocol, cast(web.Server, runner.server))
        listener = await self._loop.create_server(create_protocol, sock=self._socket)
        await self._stop_event.wait()
        listener.close()
        await runner.cleanup()


class _AdmissionProtocol(asyncio.Protocol):
    """Passes a connection to aiohttp, which has no limit, unless `MAX_CONNECTIONS` are open."""

    def __init__(self, server: web.Server) -> None:
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if len(self._server.connections) >= MAX_CONNECTIONS:
            transport.close()
            return
        handler = self._server()
        transport.set_protocol(handler)
        handler.connection_made(transport)


def _open_listening_socket(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ':' in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family)
    except OSError as error:
        raise InputError(
            f'the page cannot listen on {address} port {port} ({os.strerror(error.errno or 0)}); '
            'choose a free port and an address of this computer'
        ) from error


def list_url_hosts(address: str) -> list[str]:
    """Return the URL hosts of a bound address. A wildcard gives every interface, loopback last."""
    bound = ipaddress.ip_address(address)
    addresses = [bound]
    if bound.is_unspecified:
        family = socket.AF_INET if bound.version == 4 else socket.AF_INET6
        addresses = [
            ipaddress.ip_address(entry.address)
            for entries in psutil.net_if_addrs().values()
            for entry in entries
            # Browsers reject the zone identifier of a link-local IPv6 address.
            if entry.family == family and '%' not in entry.address
        ]
        addresses.sort(key=lambda entry: entry.is_loopback)
    return [f'[{entry}]' if entry.version == 6 else str(entry) for entry in addresses]

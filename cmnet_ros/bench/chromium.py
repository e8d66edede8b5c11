"""A headless Chromium for the page's benchmark.

It is driven through the DevTools protocol directly, because Playwright enables the Network domain,
which copies every WebSocket message and so slows the page down.
"""

import asyncio
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cmnet_ros.errors import InputError
from cmnet_ros.harness.runner import run_process

if TYPE_CHECKING:
    from aiohttp import ClientSession, ClientWebSocketResponse

DevToolsCall = Callable[..., Awaitable[Any]]
"""Takes the name of a method and its parameters, and returns its result."""

OFFLINE_FLAGS = (
    '--disable-background-networking',
    '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*',
)
_FLAGS = '--headless', '--window-size=1366,768', '--remote-debugging-port=0', *OFFLINE_FLAGS
_POLL_PERIOD_S = 0.1


def find_chromium() -> str | None:
    return shutil.which('chromium') or shutil.which('google-chrome')


def get_chromium_unavailable_reason() -> str | None:
    return None if find_chromium() else 'Chromium is not installed'


@asynccontextmanager
async def open_tab(session: 'ClientSession') -> AsyncIterator[DevToolsCall]:
    """Start Chromium, and yield a function that calls a DevTools method in its only tab."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [str(find_chromium()), *_FLAGS, f'--user-data-dir={profile}', 'about:blank']
        if os.geteuid() == 0:
            command.append('--no-sandbox')  # Chromium refuses to run its sandbox as root.
        with run_process(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while not (url := await _find_tab_url(session, Path(profile))):
                if process.poll() is not None:
                    raise InputError(f'{command[0]} exited with status {process.returncode}')
                await asyncio.sleep(_POLL_PERIOD_S)
            async with session.ws_connect(url, max_msg_size=0) as socket:
                yield partial(_call_method, socket)


async def _find_tab_url(session: 'ClientSession', profile: Path) -> str | None:
    port_file = profile / 'DevToolsActivePort'
    if not (port_file.exists() and (fields := port_file.read_text().split())):
        return None
    async with session.get(f'http://127.0.0.1:{fields[0]}/json') as response:
        tabs = [target for target in await response.json() if target['type'] == 'page']
    return tabs[0]['webSocketDebuggerUrl'] if tabs else None


async def _call_method(socket: 'ClientWebSocketResponse', method: str, **parameters: Any) -> Any:
    await socket.send_json({'id': 1, 'method': method, 'params': parameters})
    while 'id' not in (message := await socket.receive_json()):
        pass  # An event.
    return message['result']

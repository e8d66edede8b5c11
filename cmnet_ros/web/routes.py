"""The HTTP application: static files, the video stream and the viewers' commands."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import WSCloseCode, hdrs, web
from aiohttp.typedefs import Handler

from cmnet_ros.errors import InputError
from cmnet_ros.web.access import AccessPolicy
from cmnet_ros.web.feed import CameraFeed
from cmnet_ros.web.host import PageHost
from cmnet_ros.web.snapshot import encode_snapshot
from cmnet_ros.web.status import CONTROL_SPECS, describe_controls
from cmnet_ros.web.viewer import Viewer

MAX_VIEWERS = 16
MAX_MESSAGE_BYTES = 1024
VIEWER_TIMEOUT_S = 5.0
"""A viewer that sends nothing for this long is disconnected."""

_CLOSE_TIMEOUT_S = 1.0
_SNAPSHOT_TIMEOUT_S = 2.0
_STATIC_DIRECTORY = Path(__file__).with_name('static')
_CONTENT_TYPES = {
    '.css': 'text/css',
    '.html': 'text/html',
    '.js': 'text/javascript',
    '.svg': 'image/svg+xml',
}
_RESPONSE_HEADERS = {
    'Cache-Control': 'no-store',
    'Content-Security-Policy': (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    'Cross-Origin-Resource-Policy': 'same-origin',
    'Referrer-Policy': 'same-origin',
    'X-Content-Type-Options': 'nosniff',
}


class PageRoutes:
    """The request handlers of one server."""

    def __init__(self, host: PageHost, feeds: Sequence[CameraFeed], policy: AccessPolicy) -> None:
        self._host = host
        self._feeds = {str(index): (index, feed) for index, feed in enumerate(feeds)}
        self._policy = policy
        self._viewer_count = 0
        # One thread each, which applies commands in order and limits the CPU use of snapshots.
        self._command_executor = ThreadPoolExecutor(1, 'cmnet-web-command')
        self._snapshot_executor = ThreadPoolExecutor(1, 'cmnet-web-snapshot')
        self._static_files = {
            path.name: (path.read_bytes(), _CONTENT_TYPES[path.suffix])
            for path in _STATIC_DIRECTORY.iterdir()
            if path.suffix in _CONTENT_TYPES
        }

    def create_application(self) -> web.Application:
        application = web.Application(
            middlewares=[self._check_access, web.normalize_path_middleware(merge_slashes=False)],
            client_max_size=MAX_MESSAGE_BYTES,
        )
        prefix = self._policy.path_prefix
        application.add_routes(
            [
                web.get(prefix + '/', self._get_static_file),
                web.get(prefix + '/static/{name}', self._get_static_file),
                web.get(prefix + '/configuration', self._get_configuration),
                web.put(prefix + '/settings/{name}', self._put_setting),
                web.get(prefix + '/cameras/{index}/stream', self._stream_video),
                web.post(prefix + '/cameras/{index}/snapshot', self._take_snapshot),
                web.put(prefix + '/cameras/{index}/recording', self._put_recording),
            ]
        )
        application.on_response_prepare.append(_add_response_headers)
        application.on_cleanup.append(self._stop_executors)
        return application

    @web.middleware
    async def _check_access(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get(hdrs.HOST, '')
        origin = request.headers.get(hdrs.ORIGIN)
        if reason := self._policy.get_rejection_reason(request.path, host, origin):
            response = web.Response(status=web.HTTPForbidden.status_code, text=reason)
            response.force_close()  # A rejected client must not keep one of the connections.
            return response
        try:
            return await handler(request)
        except InputError as error:
            raise web.HTTPBadRequest(text=str(error)) from error

    async def _get_static_file(self, request: web.Request) -> web.Response:
        name = request.match_info.get('name', 'index.html')
        if name not in self._static_files:
            raise web.HTTPNotFound
        body, content_type = self._static_files[name]
        return web.Response(body=body, content_type=content_type, charset='utf-8')

    async def _get_configuration(self, request: web.Request) -> web.Response:
        names = [feed.name for _, feed in self._feeds.values()]
        return web.json_response({'cameras': names, 'controls': describe_controls()})

    async def _put_setting(self, request: web.Request) -> web.Response:
        if not (spec := CONTROL_SPECS.get(request.match_info['name'])):
            raise web.HTTPNotFound(text=f'the page can change only {", ".join(CONTROL_SPECS)}')
        value = spec.parse_value(await _read_json(request))
        await asyncio.wrap_future(
            self._command_executor.submit(self._host.change_setting, spec.name, value)
        )
        return web.json_response(value)

    async def _put_recording(self, request: web.Request) -> web.Response:
        camera_index, _ = self._find_camera(request)
        is_recording = await _read_json(request)
        if not isinstance(is_recording, bool):
            raise InputError(f'recording must be true or false, got {is_recording!r}')
        if is_recording and not self._host.get_camera_status(camera_index).can_record:
            raise web.HTTPConflict(text='this source cannot be recorded')
        await asyncio.wrap_future(
            self._command_executor.submit(self._host.set_recording, camera_index, is_recording)
        )
        return web.json_response(is_recording)

    async def _take_snapshot(self, request: web.Request) -> web.Response:
        _, feed = self._find_camera(request)
        with feed.subscribe() as frames:
            try:
                frame = feed.latest_frame or await asyncio.wait_for(
                    anext(frames), _SNAPSHOT_TIMEOUT_S
                )
            except asyncio.TimeoutError:
                raise web.HTTPConflict(text='the camera sends no video') from None
        name, archive = await asyncio.wrap_future(
            self._snapshot_executor.submit(encode_snapshot, frame)
        )
        headers = {hdrs.CONTENT_DISPOSITION: f'attachment; filename="{name}"'}
        return web.Response(body=archive, content_type='application/zip', headers=headers)

    async def _stream_video(self, request: web.Request) -> web.WebSocketResponse:
        camera_index, feed = self._find_camera(request)
        socket = web.WebSocketResponse(
            timeout=_CLOSE_TIMEOUT_S,
            receive_timeout=VIEWER_TIMEOUT_S,
            compress=False,
            max_msg_size=MAX_MESSAGE_BYTES,
        )
        await socket.prepare(request)
        if self._viewer_count >= MAX_VIEWERS:
            # A page can read the reason of a close frame, but not of a failed handshake.
            reason = f'The limit of {MAX_VIEWERS} viewers is reached.'
            await socket.close(code=WSCloseCode.TRY_AGAIN_LATER, message=reason.encode())
            return socket
        self._viewer_count += 1
        transport = request.transport
        try:
            with suppress(asyncio.TimeoutError, ConnectionError):
                await Viewer(socket, self._host, camera_index, feed).serve_until_closed()
        finally:
            self._viewer_count -= 1
            if transport:
                transport.abort()  # `close` would wait for a stalled viewer to read the buffer.
        return socket

    def _find_camera(self, request: web.Request) -> tuple[int, CameraFeed]:
        if not (camera := self._feeds.get(request.match_info['index'])):
            raise web.HTTPNotFound(text=f'the camera index must be in [0, {len(self._feeds) - 1}]')
        return camera

    async def _stop_executors(self, application: web.Application) -> None:
        for executor in self._command_executor, self._snapshot_executor:
            executor.shutdown(wait=False, cancel_futures=True)


async def _add_response_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_RESPONSE_HEADERS)


async def _read_json(request: web.Request) -> Any:
    try:
        return await request.json()
    except (ValueError, LookupError, RecursionError) as error:
        raise InputError(f'the request body must be one JSON value ({error})') from error

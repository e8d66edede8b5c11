"""A host for the page without a camera, and a client without a browser."""

import asyncio
import itertools
import json
import struct
import time
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass, replace

import aiohttp
import cv2
import numpy as np
from background_thread import run_in_thread
from polling import TIMEOUT_S

from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline.camera import EnhancementResult
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.schema import update_settings
from cmnet_ros.web.host import CameraStatus

CLOSE_TYPES = aiohttp.WSMsgType.CLOSE, aiohttp.WSMsgType.CLOSED, aiohttp.WSMsgType.ERROR
RAW_RGB = 20, 160, 60
ENHANCED_RGB = 150, 150, 150


class FakeHost:
    def __init__(self):
        self.settings = Settings()
        self.status = CameraStatus(can_record=True)
        self.rejection = None

    def get_camera_status(self, camera_index):
        return self.status

    def change_setting(self, name, value):
        if self.rejection:
            raise InputError(self.rejection)
        self.settings = update_settings(self.settings, {name: value})

    def set_recording(self, camera_index, is_recording):
        self.status = replace(self.status, is_recording=is_recording, recording_name='dive.mkv')


def make_result(raw_rgb=RAW_RGB, enhanced_rgb=ENHANCED_RGB, size=(320, 180)):
    before, after = (
        ImageBuffer(np.full((*size[::-1], 3), rgb, np.uint8)) for rgb in (raw_rgb, enhanced_rgb)
    )
    return EnhancementResult(before, after)


@contextmanager
def publish_frames(feed, create_result=lambda index: make_result(), age_s=0.0):
    """Publish at about 10 Hz until the block exits."""

    def publish_until_stopped(stop_event):
        for index in itertools.count():
            feed.publish_frame(create_result(index), time.monotonic() - age_s)
            if stop_event.wait(0.1):
                return

    with run_in_thread(publish_until_stopped):
        yield


def decode_rgb(data):
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    return pixels[..., ::-1] if pixels.ndim == 3 else pixels


def read_snapshot(file):
    """Return the raw and the enhanced image."""
    with zipfile.ZipFile(file) as archive:
        images = {name.rpartition('_')[2]: archive.read(name) for name in archive.namelist()}
    return decode_rgb(images['raw.png']), decode_rgb(images['enhanced.png'])


@dataclass
class ReceivedFrame:
    arrival_s: float
    raw: np.ndarray | None
    enhanced: np.ndarray | None

    @classmethod
    def from_message(cls, data):
        arrival_s, _, raw_size, enhanced_size = struct.unpack_from('<ddII', data)
        assert len(data) == 24 + raw_size + enhanced_size
        jpegs = data[24 : 24 + raw_size], data[24 + raw_size :]
        return cls(arrival_s, *(decode_rgb(jpeg) if jpeg else None for jpeg in jpegs))


class PageClient:
    """A blocking client. It reads from its sockets only during a call."""

    def __init__(self, url):
        self.url = url
        self._loop = asyncio.new_event_loop()
        self.run = self._loop.run_until_complete
        self._session = self.run(self._create_session())

    async def _create_session(self):
        return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_S))

    def close(self):
        self.run(self._session.close())
        self._loop.close()

    def send_request(self, method, path, **options):
        """Return the response, with its content in `body`. `path` may be a whole URL."""

        async def fetch_response():
            url = path if '://' in path else self.url + path
            async with self._session.request(method, url, **options) as response:
                response.body = await response.read()
                return response

        return self.run(fetch_response())

    def open_socket(self, camera_index=0, url=None, **options):
        async def connect():
            stream_url = f'{url or self.url}cameras/{camera_index}/stream'
            return await self._session.ws_connect(stream_url, **options)

        return self.run(connect())

    def open_viewer(self, view='enhanced', camera_index=0, **options):
        viewer = ViewerClient(self.run, self.open_socket(camera_index, **options), view)
        viewer.send_text(f'{view} 0')
        return viewer


class ViewerClient:
    def __init__(self, run, socket, view):
        self._run = run
        self.socket = socket
        self.view = view

    def send_text(self, text):
        self._run(self.socket.send_str(text))

    def acknowledge_frame(self):
        self.send_text('decoded')
        self.send_text('drawn')

    def receive_message(self):
        """Return a status, which is answered, or a frame, or else the message's type."""
        message = self._run(self.socket.receive(TIMEOUT_S))
        if message.type is aiohttp.WSMsgType.TEXT:
            self.send_text(f'{self.view} 0')
            return json.loads(message.data)
        if message.type is aiohttp.WSMsgType.BINARY:
            return ReceivedFrame.from_message(message.data)
        return message.type

    def wait_for_close(self):
        """Return the close code."""
        while (message := self._run(self.socket.receive(TIMEOUT_S))).type not in CLOSE_TYPES:
            pass
        return message.data

    def receive_until(self, condition, acknowledge=True):
        deadline_s = time.monotonic() + TIMEOUT_S
        while True:
            message = self.receive_message()
            if acknowledge and isinstance(message, ReceivedFrame):
                self.acknowledge_frame()
            if condition(message):
                return message
            assert message not in CLOSE_TYPES, f'the socket closed: {self.socket.close_code}'
            assert time.monotonic() < deadline_s, 'no message met the condition before the timeout'

    def receive_frame(self, acknowledge=True):
        return self.receive_until(lambda message: isinstance(message, ReceivedFrame), acknowledge)

    def receive_status(self, condition=lambda status: True):
        return self.receive_until(lambda message: isinstance(message, dict) and condition(message))

"""The delay of the pilot's page: RTP into `cmnet live`, and on to Chromium on the same machine."""

import asyncio
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low

import numpy as np
from aiohttp import ClientSession, WSMsgType

from cmnet_ros.bench.chromium import DevToolsCall, open_tab
from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.rtp_loop import LOOPBACK, RtpLoop, encode_clip
from cmnet_ros.errors import InputError
from cmnet_ros.harness.runner import read_resource_usage, run_process

_RATE_HZ = 30
_DURATION_FACTOR = 5
_WARMUP_S = 2.0
_DRAIN_S = 0.5
_TIMEOUT_S = 300
# The browser's view, and the numbers of other viewers that keep up and that are stalled.
_CASES = ('enhanced', 0, 0), ('split', 0, 0), ('enhanced', 3, 1)

# The page sends `drawn` in the animation frame that paints an image. By the next one, the image
# has been passed to the compositor.
_RECORD_SHOWN_FRAMES = """
window.shownFrames = [];
window.WebSocket = class extends WebSocket {
  pending = [];
  constructor(url) {
    super(url);
    this.addEventListener('message', ({ data }) => {
      if (typeof data === 'string') return;
      this.pending.push([new DataView(data).getFloat64(0, true), data.byteLength]);
    });
  }
  send(text) {
    super.send(text);
    if (text !== 'drawn') return;
    const frame = [...this.pending.shift(), document.getElementById('enhanced').width];
    requestAnimationFrame(() => shownFrames.push([...frame, Date.now() / 1000]));
  }
};
"""


@dataclass(frozen=True)
class PageRow:
    """Delay runs from a frame's last RTP packet to its display. CPU and memory are the server's."""

    input: str
    view: str
    viewers: str
    shown_percent: float
    median_ms: float | None
    p99_ms: float | None
    width: int | None
    mbit_s: float
    cpu_percent: float | None
    memory_growth_mb: float | None


def benchmark_page(config: BenchmarkConfig) -> Iterator[PageRow]:
    frame_count = max(3, round(config.seconds * _DURATION_FACTOR * _RATE_HZ))
    for size in config.sizes_or_1080p:
        clip = encode_clip(config.generate_frames(size), _RATE_HZ)
        input_port = _find_free_port(socket.SOCK_DGRAM)
        port = _find_free_port(socket.SOCK_STREAM)
        command = [sys.executable, '-m', 'cmnet_ros', 'live', f'udp://{LOOPBACK}:{input_port}']
        with (
            socket.socket(type=socket.SOCK_DGRAM) as udp_socket,
            run_process([*command, '--port', str(port)], stderr=subprocess.DEVNULL) as process,
        ):
            udp_socket.bind((LOOPBACK, 0))
            camera = RtpLoop(clip, udp_socket, input_port)
            run = _PageRun(camera, process, f'http://{LOOPBACK}:{port}/', frame_count)
            yield from asyncio.run(run.measure_cases(f'{size} {_RATE_HZ} Hz'))


@dataclass(frozen=True)
class _PageRun:
    camera: RtpLoop
    process: subprocess.Popen[str]
    url: str
    frame_count: int

    async def measure_cases(self, input_name: str) -> list[PageRow]:
        rows = []
        async with ClientSession() as session, open_tab(session) as call_method:
            await call_method('Page.enable')
            await call_method('Page.addScriptToEvaluateOnNewDocument', source=_RECORD_SHOWN_FRAMES)
            await self._wait_for_server(session)
            for view, active_count, stalled_count in _CASES:
                await call_method('Page.navigate', url='about:blank')
                await call_method('Page.navigate', url=f'{self.url}#view={view}')
                viewers = [
                    asyncio.create_task(self._simulate_viewer(session, is_stalled))
                    for is_stalled in [False] * active_count + [True] * stalled_count
                ]
                await self._stream_until_shown(call_method)
                await self._stream_frames(round(_WARMUP_S * _RATE_HZ))
                before = read_resource_usage(self.process.pid)
                await self._stream_frames(self.frame_count)
                after = read_resource_usage(self.process.pid)
                await asyncio.sleep(_DRAIN_S)
                shown_frames = await _read_shown_frames(call_method)
                for viewer in viewers:
                    if not viewer.cancel():
                        raise InputError('a simulated viewer was disconnected; rerun when idle')
                rows.append(
                    PageRow(
                        input_name,
                        view,
                        f'{1 + active_count} + {stalled_count} stalled',
                        *self._summarize_frames(shown_frames),
                        after.compute_cpu_percent(before) if before and after else None,
                        after.memory_mb - before.memory_mb if before and after else None,
                    )
                )
        return rows

    def _summarize_frames(
        self, shown_frames: list[list[float]]
    ) -> tuple[float, float | None, float | None, int | None, float]:
        """Return the share of frames shown, the delays, the median width and the bit rate."""
        send_times_s = np.array(self.camera.send_times_s[-self.frame_count :])
        frames = [frame for frame in shown_frames if frame[0] >= send_times_s[0]]
        if not frames:
            return 0.0, None, None, None, 0.0
        arrival_times_s, byte_counts, widths, shown_times_s = np.array(frames).T
        # The server's monotonic clock is this process's, and the browser's is the wall clock.
        shown_times_s -= time.time() - time.monotonic()
        indexes = np.searchsorted(send_times_s, arrival_times_s, 'right') - 1
        delays_ms = 1000 * (shown_times_s - send_times_s[indexes])
        median_ms, p99_ms = np.percentile(delays_ms, (50, 99)).tolist()
        mbit_s = float(byte_counts.sum()) * 8 / 1e6 * _RATE_HZ / self.frame_count
        shown_percent = 100 * len(frames) / self.frame_count
        return shown_percent, median_ms, p99_ms, int(median_low(widths)), mbit_s

    async def _stream_frames(self, frame_count: int) -> None:
        await asyncio.to_thread(self.camera.stream_frames, frame_count, _RATE_HZ)

    async def _stream_until_shown(self, call_method: DevToolsCall) -> None:
        deadline_s = time.monotonic() + _TIMEOUT_S
        while not await _read_shown_frames(call_method):
            if self.process.poll() is not None or time.monotonic() > deadline_s:
                raise InputError('the page shows no frame; run `cmnet doctor`')
            await self._stream_frames(_RATE_HZ // 5)

    async def _wait_for_server(self, session: ClientSession) -> None:
        deadline_s = time.monotonic() + _TIMEOUT_S
        while self.process.poll() is None and time.monotonic() < deadline_s:
            try:
                async with session.get(self.url):
                    return
            except OSError:
                await asyncio.sleep(_DRAIN_S)
        raise InputError('cmnet live did not start; run `cmnet doctor`')

    async def _simulate_viewer(self, session: ClientSession, is_stalled: bool) -> None:
        """Acknowledge each frame at once, or stay connected and never acknowledge one."""
        async with session.ws_connect(f'{self.url}cameras/0/stream') as stream:
            async for message in stream:
                if message.type is WSMsgType.TEXT:
                    await stream.send_str('enhanced 0')
                elif not is_stalled:
                    await stream.send_str('decoded')
                    await stream.send_str('drawn')


async def _read_shown_frames(call_method: DevToolsCall) -> list[list[float]]:
    """Return the arrival time, the size in bytes, the width and the display time of each frame."""
    reply = await call_method(
        'Runtime.evaluate', expression='window.shownFrames ?? []', returnByValue=True
    )
    return list(reply['result']['value'])


def _find_free_port(socket_type: socket.SocketKind) -> int:
    with socket.socket(type=socket_type) as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])

"""Benchmarks of `cmnet live` in its own process, from RTP to RTP on loopback."""

import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.rtp_loop import LOOPBACK, Clip, RtpLoop, encode_clip
from cmnet_ros.errors import InputError
from cmnet_ros.harness.runner import ResourceUsage, read_resource_usage, run_process

_RATES_HZ = 30, 60
_DURATION_FACTOR = 5
_WARMUP_S = 1.2
_DRAIN_S = 0.6
_START_TIMEOUT_S = 300
_OVERLOAD_OPTIONS = '--resolution', '512', '--threads', '1'
_DEFAULT_SOAK_FRAMES = 600
_SOAK_SAMPLE_COUNT = 6
_LOCKSTEP_TIMEOUT_S = 0.5
_RELAY_NAME = 'decode + encode'
_LIVE_NAME = 'cmnet live'


@dataclass(frozen=True)
class LiveRow:
    """Delay runs from a frame's last packet in to its last packet out. CPU is of one core."""

    program: str
    input: str
    frames: int
    delivered_percent: float
    median_ms: float | None
    p99_ms: float | None
    cpu_percent: float | None
    cpu_over_baseline_percent: float | None
    input_mbit_s: float
    output_mbit_s: float


@dataclass(frozen=True)
class LiveOverloadRow:
    """The median delays are those of the first, middle and last third of the run."""

    input: str
    output_hz: float
    median_ms: tuple[float | None, ...]
    max_ms: float | None


@dataclass(frozen=True)
class LiveSoakRow:
    """`memory_mb` is resident memory after each equal share of the frames."""

    input: str
    frames: int
    delivered_percent: float
    rate_hz: float
    memory_mb: tuple[int | None, ...]


@dataclass(frozen=True)
class _Measurement:
    delays_ms: list[float | None]
    """For each frame that was sent, or None if it did not come back."""
    cpu_percent: float | None
    output_mbit_s: float

    @property
    def delivered_ms(self) -> list[float]:
        return [delay for delay in self.delays_ms if delay is not None]


def benchmark_live(config: BenchmarkConfig) -> Iterator[LiveRow]:
    for size in config.sizes_or_1080p:
        for rate_hz in _RATES_HZ:
            clip = encode_clip(config.generate_frames(size), rate_hz)
            label = f'{size} {rate_hz} Hz'
            relay = _measure_row(_RELAY_NAME, label, clip, rate_hz, config.seconds)
            yield relay
            live = _measure_row(_LIVE_NAME, label, clip, rate_hz, config.seconds)
            if live.cpu_percent is None or relay.cpu_percent is None:
                yield live
            else:
                yield replace(live, cpu_over_baseline_percent=live.cpu_percent - relay.cpu_percent)


def _measure_row(program: str, label: str, clip: Clip, rate_hz: int, seconds: float) -> LiveRow:
    run = _measure_stream(program, (), clip, rate_hz, seconds)
    delivered_ms = run.delivered_ms
    clip_bytes = sum(len(datagram) for frame in clip for datagram in frame)
    return LiveRow(
        program=program,
        input=label,
        frames=len(run.delays_ms),
        delivered_percent=100 * len(delivered_ms) / len(run.delays_ms),
        median_ms=median(delivered_ms) if delivered_ms else None,
        p99_ms=float(np.percentile(delivered_ms, 99)) if delivered_ms else None,
        cpu_percent=run.cpu_percent,
        cpu_over_baseline_percent=None,
        input_mbit_s=clip_bytes * 8 / 1e6 * rate_hz / len(clip),
        output_mbit_s=run.output_mbit_s,
    )


def benchmark_live_overload(config: BenchmarkConfig) -> Iterator[LiveOverloadRow]:
    rate_hz = _RATES_HZ[0]
    for size in config.sizes_or_1080p:
        clip = encode_clip(config.generate_frames(size), rate_hz)
        run = _measure_stream(_LIVE_NAME, _OVERLOAD_OPTIONS, clip, rate_hz, config.seconds)
        thirds = np.array_split(np.array(run.delays_ms, float), 3)
        yield LiveOverloadRow(
            f'{size} {rate_hz} Hz',
            rate_hz * len(run.delivered_ms) / len(run.delays_ms),
            tuple(None if np.isnan(part).all() else float(np.nanmedian(part)) for part in thirds),
            max(run.delivered_ms, default=None),
        )


def benchmark_live_soak(config: BenchmarkConfig) -> Iterator[LiveSoakRow]:
    """Send each frame as soon as the previous one has come back."""
    frame_count = config.soak_frames or _DEFAULT_SOAK_FRAMES
    for size in config.sizes_or_1080p:
        clip = encode_clip(config.generate_frames(size), _RATES_HZ[0])
        with _start_program(_LIVE_NAME, (), clip, _RATES_HZ[0]) as (loop, read_usage):
            _drain_output(loop)
            delivered_count = 0
            memory_mb = []
            start_s = time.monotonic()
            for share in np.array_split(np.arange(frame_count), _SOAK_SAMPLE_COUNT):
                for _ in share:
                    loop.send_frame()
                    delivered_count += loop.receive_frame(time.monotonic() + _LOCKSTEP_TIMEOUT_S)
                    loop.received.clear()
                usage = read_usage()
                memory_mb.append(round(usage.memory_mb) if usage else None)
            rate_hz = delivered_count / (time.monotonic() - start_s)
        delivered_percent = 100 * delivered_count / frame_count
        yield LiveSoakRow(str(size), frame_count, delivered_percent, rate_hz, tuple(memory_mb))


def _measure_stream(
    program: str, options: Sequence[str], clip: Clip, rate_hz: int, seconds: float
) -> _Measurement:
    frame_count = max(3, round(seconds * _DURATION_FACTOR * rate_hz))
    with _start_program(program, options, clip, rate_hz) as (loop, read_usage):
        first_index = len(loop.send_times_s)
        first_packet = len(loop.received)
        before = read_usage()
        loop.stream_frames(frame_count, rate_hz)
        after = read_usage()
        byte_count = sum(len(datagram) for _, datagram in loop.received[first_packet:])
        _drain_output(loop)
    delays_s = loop.compute_delays_s()
    indexes = range(first_index, first_index + frame_count)
    return _Measurement(
        [1000 * delays_s[index] if index in delays_s else None for index in indexes],
        after.compute_cpu_percent(before) if before and after else None,
        byte_count * 8 / 1e6 * rate_hz / frame_count,
    )


def _drain_output(loop: RtpLoop) -> None:
    deadline_s = time.monotonic() + _DRAIN_S
    while loop.receive_frame(deadline_s):
        pass


@contextmanager
def _start_program(
    program: str, options: Sequence[str], clip: Clip, rate_hz: int
) -> Iterator[tuple[RtpLoop, Callable[[], ResourceUsage | None]]]:
    """Start `program`, and yield once it has been sending video for `_WARMUP_S`."""
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket, tempfile.TemporaryFile('w+') as log:
        udp_socket.bind((LOOPBACK, 0))
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind((LOOPBACK, 0))
            loop = RtpLoop(clip, udp_socket, probe.getsockname()[1])
        source, output = (
            f'udp://{LOOPBACK}:{port}' for port in (loop.input_port, udp_socket.getsockname()[1])
        )
        arguments = ['cmnet_ros', 'live', source, '--output', output, '--port', '0', *options]
        if program == _RELAY_NAME:
            arguments = ['cmnet_ros.bench.live_relay', source, output]
        with run_process([sys.executable, '-m', *arguments], stdout=log, stderr=log) as process:

            def check_running() -> None:
                if process.poll() is not None or time.monotonic() > deadline_s:
                    log.seek(0)
                    last_line = log.read().strip().rpartition('\n')[2]
                    raise InputError(f'{program}: failed ({last_line}); run `cmnet doctor`')

            deadline_s = time.monotonic() + _START_TIMEOUT_S
            # The first output is NO SIGNAL, which shows that the input port is open.
            while not loop.receive_frame(time.monotonic() + _DRAIN_S):
                check_running()
            loop.stream_frames(round(_WARMUP_S * rate_hz), rate_hz)
            yield loop, lambda: read_resource_usage(process.pid)
            deadline_s = float('inf')
            check_running()

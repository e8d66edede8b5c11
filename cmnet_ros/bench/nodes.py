"""Benchmarks of the node, between a source and a sink process on loopback."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from cmnet_ros.bench.config import FRAME_SIZES, BenchmarkConfig
from cmnet_ros.bench.engine import time_enhancer_ms
from cmnet_ros.bench.inputs import create_temporary_input
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.engine.options import FULL_RESOLUTION
from cmnet_ros.harness import runner
from cmnet_ros.harness.clip import create_frame_encoder, get_camera_topic, read_clip
from cmnet_ros.harness.runner import ResourceUsage
from cmnet_ros.media.image import Size
from cmnet_ros.settings.topics import OutputTopic

_SECOND_NAMESPACE = '/second'

# At 30 Hz, a node benchmark needs longer than an engine benchmark for as many frames.
DURATION_FACTOR = 5
_DEFAULT_SOAK_FRAMES = 50_000
_SOAK_SAMPLE_COUNT = 11
_UNLIMITED_DURATION_S = 1e8
# Lets the source and the sink start first, so that their startup is not measured.
_NODE_START_DELAY_S = 2
_OVERLOAD_SETTINGS: dict[str, Any] = {'device': 'cpu', 'resolution': FULL_RESOLUTION, 'threads': 1}


@dataclass(frozen=True)
class CameraInput:
    """A simulated camera: a video that the source node publishes in `encoding`."""

    video: Path
    frames: Sequence[Pixels]
    encoding: str

    def __str__(self) -> str:
        height, width = self.frames[0].shape[:2]
        return f'{width}x{height} {self.encoding}'

    def build_enhancer_command(
        self, parameter_file: Path | None, camera_count: int = 1, **settings: object
    ) -> list[str]:
        """Return the command line of a node that subscribes to `camera_count` cameras."""
        topic = get_camera_topic(self.encoding)
        topics = [topic, f'{_SECOND_NAMESPACE}/{topic}'][:camera_count]
        parameters = {'topics': topics, 'stereo': False, 'autostart': True}
        command = runner.build_node_command('cmnet_ros.node', parameters | settings)
        # The last value of a parameter takes precedence, so the file goes first.
        index = command.index('--ros-args') + 1
        command[index:index] = ['--params-file', str(parameter_file)] if parameter_file else []
        return [*command, '--log-level', 'warn']

    def run_graph(
        self, node_command: Sequence[str], lockstep: bool = False, **sink_parameters: object
    ) -> tuple[runner.SinkStatistics, list[ResourceUsage]]:
        return runner.run_graph(
            self.source_parameters | {'lockstep': lockstep}, node_command, sink_parameters
        )

    def run_two_camera_graph(
        self, node_command: Sequence[str], **sink_parameters: object
    ) -> tuple[list[runner.SinkStatistics], list[ResourceUsage]]:
        """Run two synchronized sources, each with its own sink."""
        return runner.run_graph_in_namespaces(
            ['/', _SECOND_NAMESPACE], self.source_parameters, node_command, sink_parameters
        )

    @property
    def source_parameters(self) -> dict[str, object]:
        return {'source': str(self.video), 'encoding': self.encoding}


def generate_camera_inputs(
    config: BenchmarkConfig,
    sizes: Sequence[Size] = (FRAME_SIZES['1080p'],),
    encodings: Sequence[str] = ('rgb8',),
) -> Iterator[CameraInput]:
    """Yield an input per size and encoding; those in `config` override the arguments."""
    for size in config.sizes or sizes:
        frames = config.generate_frames(size)
        with create_temporary_input('video', frames, len(frames)) as video:
            decoded = [rgb for _, rgb in read_clip(video, math.inf)]
            yield from (CameraInput(video, decoded, name) for name in config.encodings or encodings)


@dataclass(frozen=True)
class NodeRow:
    """Source-to-sink latency, and the node's CPU time and memory."""

    node: str
    input: str
    frames: int
    camera_hz: float
    delivered_percent: float
    median_ms: float
    p99_ms: float
    cpu_percent: float | None
    peak_mb: float | None
    engine_ms: float | None = None


@dataclass(frozen=True)
class BandwidthRow:
    """Image payload only, without DDS headers."""

    input: str
    input_mbit_s: float
    topic: str
    output: str
    rate_hz: float
    output_mbit_s: float


@dataclass(frozen=True)
class SoakRow:
    """`memory_mb` is the node's resident memory, sampled evenly over the run."""

    input: str
    frames: int
    rate_hz: float
    peak_mb: float | None
    shared_mb: float | None
    memory_mb: tuple[int, ...]


@dataclass(frozen=True)
class FirstFrameRow:
    """Times run from the start of the node's process to the first frame at a waiting sink."""

    input: str
    runs: int
    median_s: float
    slowest_s: float


def benchmark_two_cameras(config: BenchmarkConfig) -> Iterator[NodeRow]:
    for camera in generate_camera_inputs(config, sizes=[FRAME_SIZES['720p']]):
        command = camera.build_enhancer_command(config.config, camera_count=2)
        sink_statistics, usage = camera.run_two_camera_graph(
            command, duration_s=config.seconds * DURATION_FACTOR
        )
        for number, statistics in enumerate(sink_statistics, 1):
            yield build_node_row('cmnet', f'{camera} #{number}', statistics, usage)


def benchmark_overload(config: BenchmarkConfig) -> Iterator[NodeRow]:
    for camera in generate_camera_inputs(config):
        command = camera.build_enhancer_command(None, **_OVERLOAD_SETTINGS)
        statistics, usage = camera.run_graph(command, duration_s=config.seconds * DURATION_FACTOR)
        engine_ms = time_enhancer_ms(Enhancer(**_OVERLOAD_SETTINGS), camera.frames, config.seconds)
        yield replace(build_node_row('cmnet', str(camera), statistics, usage), engine_ms=engine_ms)


def benchmark_first_frame(config: BenchmarkConfig) -> Iterator[FirstFrameRow]:
    run_count = math.ceil(config.seconds)
    for camera in generate_camera_inputs(config):
        command = camera.build_enhancer_command(config.config)
        _time_first_frame(camera, command)  # Warm-up run, which fills the caches.
        times_s = [_time_first_frame(camera, command) for _ in range(run_count)]
        yield FirstFrameRow(str(camera), run_count, median(times_s), max(times_s))


def benchmark_bandwidth(config: BenchmarkConfig) -> Iterator[BandwidthRow]:
    for camera in generate_camera_inputs(config):
        frame_bytes = fmean(
            data.nbytes for data in map(create_frame_encoder(camera.encoding), camera.frames)
        )
        for output in OutputTopic.IMAGE, OutputTopic.COMPRESSED:
            statistics, _ = camera.run_graph(
                camera.build_enhancer_command(config.config),
                topic=f'camera/enhanced/{output.value}',
                duration_s=config.seconds * DURATION_FACTOR,
            )
            yield BandwidthRow(
                input=str(camera),
                input_mbit_s=_convert_to_mbit(frame_bytes * statistics.frames_sent)
                / statistics.duration_s,
                topic=output.value,
                output=statistics.size,
                rate_hz=statistics.rate_hz,
                output_mbit_s=_convert_to_mbit(statistics.bytes_delivered) / statistics.duration_s,
            )


def benchmark_soak(config: BenchmarkConfig) -> Iterator[SoakRow]:
    for camera in generate_camera_inputs(config):
        statistics, usage = camera.run_graph(
            camera.build_enhancer_command(config.config),
            lockstep=True,
            frames=config.soak_frames or _DEFAULT_SOAK_FRAMES,
            duration_s=_UNLIMITED_DURATION_S,
        )
        indices = np.linspace(0, len(usage) - 1, min(len(usage), _SOAK_SAMPLE_COUNT), dtype=int)
        memory_mb = tuple(round(usage[index].memory_mb) for index in indices)
        shared_mb = usage[-1].shared_memory_mb if usage else None
        yield SoakRow(
            str(camera),
            statistics.frames_delivered,
            statistics.rate_hz,
            _get_peak_mb(usage),
            shared_mb,
            memory_mb,
        )


def build_node_row(
    node: str, input_label: str, statistics: runner.SinkStatistics, usage: Sequence[ResourceUsage]
) -> NodeRow:
    """Summarize a run; `cpu_percent` is relative to one core."""
    cpu_percent = None
    if len(usage) > 1:
        first = usage[0]
        last = usage[-1]
        cpu_percent = last.compute_cpu_percent(first)
    return NodeRow(
        node=node,
        input=input_label,
        frames=statistics.frames_sent,
        camera_hz=statistics.frames_sent / statistics.duration_s,
        delivered_percent=100 * statistics.frames_delivered / statistics.frames_sent,
        median_ms=statistics.latency_ms,
        p99_ms=statistics.latency_p99_ms,
        cpu_percent=cpu_percent,
        peak_mb=_get_peak_mb(usage),
    )


def _time_first_frame(camera: CameraInput, command: Sequence[str]) -> float:
    # The marker's mtime records the node's start, which excludes a Zenoh router's startup.
    with tempfile.NamedTemporaryFile() as marker:
        script = f'sleep {_NODE_START_DELAY_S} && touch "$0" && exec "$@"'
        delayed_command = ['sh', '-c', script, marker.name, *command]
        statistics, _ = camera.run_graph(
            delayed_command, frames=1, duration_s=_UNLIMITED_DURATION_S
        )
        launch_s = Path(marker.name).stat().st_mtime
    return statistics.start_s - runner.WARMUP_NS / 1e9 - launch_s


def _get_peak_mb(usage: Sequence[ResourceUsage]) -> float | None:
    return max((sample.peak_memory_mb for sample in usage), default=None)


def _convert_to_mbit(byte_count: float) -> float:
    return byte_count * 8 / 1e6

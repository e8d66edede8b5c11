"""Benchmark of how the time and memory of `cmnet enhance` grow with ten times the input."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cmnet_ros.bench.config import FRAME_SIZES, BenchmarkConfig
from cmnet_ros.bench.files import time_job
from cmnet_ros.bench.inputs import INPUT_WRITERS, create_temporary_input
from cmnet_ros.bench.memory import get_peak_memory_mb, run_in_subprocess
from cmnet_ros.media.image import Size
from cmnet_ros.offline.job import Job
from cmnet_ros.settings.definitions import Settings

_SCALE_FACTOR = 10
# Many small frames reveal a cost that grows with their count sooner than a few large ones.
_FRAMES_PER_SECOND = 100
_RUN_COUNT = 2


@dataclass(frozen=True)
class ScalingRow:
    """A ratio above 10 means growth faster than the input. Times exclude the process's startup."""

    input: str
    input_1x: str
    input_10x: str
    time_1x_ms: float
    time_10x_ms: float
    time_ratio: float
    peak_1x_mb: float | None
    peak_10x_mb: float | None
    peak_ratio: float | None


def benchmark_scaling(config: BenchmarkConfig) -> Iterator[ScalingRow]:
    """Scale the pixel count of one image, then the frame count of each input type."""
    for size in config.sizes_or_1080p:
        sizes = size, Size(*(round(extent * math.sqrt(_SCALE_FACTOR)) for extent in size))
        inputs = (
            create_temporary_input('stills', config.generate_frames(size)[:1], 1) for size in sizes
        )
        yield _measure_pair('one JPEG', *map(str, sizes), inputs=inputs)
    base_count = math.ceil(config.seconds * _FRAMES_PER_SECOND)
    counts = base_count, base_count * _SCALE_FACTOR
    for size in config.sizes or [FRAME_SIZES['480p']]:
        frames = config.generate_frames(size)
        for name in INPUT_WRITERS:
            inputs = (create_temporary_input(name, frames, count) for count in counts)
            labels = (f'{count} frames' for count in counts)
            yield _measure_pair(f'{size} {name}', *labels, inputs=inputs)


def _measure_pair(
    name: str, label_1x: str, label_10x: str, *, inputs: Iterator[AbstractContextManager[Path]]
) -> ScalingRow:
    measurements = []
    for temporary_input in inputs:
        with temporary_input as source:
            measurements.append(run_in_subprocess(partial(_measure_input, source)))
    times_ms, (peak_1x_mb, peak_10x_mb) = zip(*measurements, strict=True)
    return ScalingRow(
        name,
        label_1x,
        label_10x,
        time_1x_ms=times_ms[0],
        time_10x_ms=times_ms[1],
        time_ratio=times_ms[1] / times_ms[0],
        peak_1x_mb=peak_1x_mb,
        peak_10x_mb=peak_10x_mb,
        peak_ratio=peak_1x_mb and peak_10x_mb and peak_10x_mb / peak_1x_mb,
    )


def _measure_input(source: Path) -> tuple[float, float | None]:
    """Return the milliseconds of the fastest run, and the peak memory of the process."""
    job = Job(Settings(device='cpu'))
    job.load_enhancer()
    time_ms = 1000 * min(time_job(source, job) for _ in range(_RUN_COUNT))
    return time_ms, get_peak_memory_mb()

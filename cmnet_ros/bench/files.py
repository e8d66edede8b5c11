"""Benchmark of `cmnet enhance` for each input type, with enhancement enabled and disabled."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter

from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.engine import time_enhancer_ms
from cmnet_ros.bench.inputs import INPUT_WRITERS, create_temporary_input
from cmnet_ros.bench.memory import get_peak_memory_mb, run_in_subprocess
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.common.progress import WarningCollector
from cmnet_ros.errors import InputError
from cmnet_ros.offline.inputs import InputType, detect_input_type, make_input, scan_directory
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.runner import DirectoryJob, enhance_directory
from cmnet_ros.offline.tasks import Task
from cmnet_ros.settings.definitions import Settings

_LONG_INPUT_FACTOR = 10
_ROUND_COUNT = 2


@dataclass(frozen=True)
class FileRow:
    """Times are per frame of the long input, from the faster of two runs."""

    input: str
    size: str
    frames: int
    enhanced_ms: float
    plain_ms: float
    vs_plain: float
    engine_ms: float
    peak_1x_mb: float | None
    peak_10x_mb: float | None


def benchmark_files(config: BenchmarkConfig) -> Iterator[FileRow]:
    frame_count = math.ceil(config.seconds * DEFAULT_FRAME_RATE_HZ)
    job = Job(Settings(device='cpu'))
    for size in config.sizes_or_1080p:
        frames = config.generate_frames(size)
        engine_ms = time_enhancer_ms(job.enhancer, frames, config.seconds)
        for input_name in INPUT_WRITERS:
            with (
                create_temporary_input(input_name, frames, frame_count) as short_input,
                create_temporary_input(
                    input_name, frames, frame_count * _LONG_INPUT_FACTOR
                ) as long_input,
            ):
                times_s, peaks_mb = run_in_subprocess(
                    partial(_measure_inputs, short_input, long_input)
                )
            enhanced_ms, plain_ms = (
                1000 * time_s / (frame_count * _LONG_INPUT_FACTOR) for time_s in times_s
            )
            metrics = enhanced_ms, plain_ms, enhanced_ms / plain_ms, engine_ms
            yield FileRow(
                input_name, str(size), frame_count * _LONG_INPUT_FACTOR, *metrics, *peaks_mb
            )


def _measure_inputs(
    short_input: Path, long_input: Path
) -> tuple[list[float], tuple[float | None, float | None]]:
    """Return the seconds with and without enhancement, and the peak memory after each input."""
    jobs = [Job(Settings(device='cpu', enabled=enabled)) for enabled in (True, False)]
    time_job(short_input, jobs[0])
    peak_short_mb = get_peak_memory_mb()
    time_job(long_input, jobs[0])
    peak_long_mb = get_peak_memory_mb()
    time_job(short_input, jobs[1])
    rounds = [[time_job(long_input, job) for job in jobs] for _ in range(_ROUND_COUNT)]
    return [min(times_s) for times_s in zip(*rounds, strict=True)], (peak_short_mb, peak_long_mb)


def time_job(source: Path, job: Job) -> float:
    """Enhance a file, a bag or a directory, delete the output, and return the seconds taken."""
    target = source.parent / 'out' / source.name
    collector = WarningCollector()
    start_s = perf_counter()
    if (input_type := detect_input_type(source)) is not InputType.DIRECTORY:
        Task(make_input(source, input_type), target).run(job, collector)
    elif enhance_directory(
        DirectoryJob(source, target), scan_directory(source), job, collector
    ).failed:
        raise InputError(collector.warnings[0])
    elapsed_s = perf_counter() - start_s
    shutil.rmtree(target.parent)
    return elapsed_s

"""Benchmark of the command line: a new process per run."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from cmnet_ros.adaptation.sampling import MAX_SAMPLE_COUNT
from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.inputs import create_temporary_input
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.errors import InputError
from cmnet_ros.harness.runner import read_resource_usage

_RUNS_PER_SECOND = 2
_POLL_PERIOD_S = 0.005
_MODULE_ARGUMENTS = '-m', 'cmnet_ros'


@dataclass(frozen=True)
class CommandRow:
    """Times run from process start to exit."""

    command: str
    input: str | None
    runs: int
    median_s: float
    slowest_s: float
    cpu_s: float
    peak_mb: float | None


def benchmark_commands(config: BenchmarkConfig) -> Iterator[CommandRow]:
    run_count = math.ceil(config.seconds * _RUNS_PER_SECOND)
    yield time_python_command('python alone', None, ['-c', ''], run_count)
    yield time_python_command('cmnet --help', None, [*_MODULE_ARGUMENTS, '--help'], run_count)
    for size in config.sizes_or_1080p:
        frames = config.generate_frames(size)
        with (
            create_temporary_input('stills', frames, 1) as image_directory,
            create_temporary_input('video', frames, DEFAULT_FRAME_RATE_HZ) as video,
        ):
            [image_path] = image_directory.iterdir()
            for source, label in (image_path, 'JPEG'), (video, 'video, 1 s'):
                arguments = _build_enhance_arguments(source)
                yield time_python_command('cmnet enhance', f'{size} {label}', arguments, run_count)
            yield time_python_command(
                'cmnet enhance, first start',
                f'{size} JPEG',
                _build_enhance_arguments(image_path),
                math.ceil(config.seconds),
                is_jit_cache_empty=True,
            )


def benchmark_adaptation(config: BenchmarkConfig) -> Iterator[CommandRow]:
    """Time `cmnet adapt` on the largest number of images that it reads."""
    for size in config.sizes_or_1080p:
        frames = config.generate_frames(size)
        for input_type, label in ('stills', 'JPEGs'), ('video', 'video frames'):
            with create_temporary_input(input_type, frames, MAX_SAMPLE_COUNT) as source:
                output = source.with_name('adapted.safetensors')
                arguments = [*_MODULE_ARGUMENTS, 'adapt', str(source), '-o', str(output)]
                yield time_python_command(
                    'cmnet adapt',
                    f'{MAX_SAMPLE_COUNT} {size} {label}',
                    [*arguments, '--overwrite'],
                    math.ceil(config.seconds),
                )


def _build_enhance_arguments(source: Path) -> list[str]:
    output = source.with_stem('enhanced')
    return [*_MODULE_ARGUMENTS, 'enhance', str(source), '-o', str(output), '--overwrite']


def time_python_command(
    name: str,
    source: str | None,
    arguments: Sequence[str],
    run_count: int,
    *,
    is_jit_cache_empty: bool = False,
) -> CommandRow:
    _measure_process(name, arguments, {})  # Warm-up run, which fills the caches.
    samples = []
    for _ in range(run_count):
        with tempfile.TemporaryDirectory() as empty_directory:
            variables = {'NUMBA_CACHE_DIR': empty_directory} if is_jit_cache_empty else {}
            samples.append(_measure_process(name, arguments, variables))
    wall_s, cpu_s, peaks_mb = zip(*samples, strict=True)
    return CommandRow(
        name, source, run_count, median(wall_s), max(wall_s), fmean(cpu_s), max(peaks_mb) or None
    )


def _measure_process(
    name: str, arguments: Sequence[str], variables: Mapping[str, str]
) -> tuple[float, float, float]:
    """Run Python with `arguments`; return wall seconds, CPU seconds and peak memory in MB."""
    with tempfile.TemporaryFile('w+', errors='replace') as output_file:
        peak_mb = 0.0
        cpu_s = _get_children_cpu_s()
        start_s = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, *arguments],
            stdout=output_file,
            stderr=output_file,
            env={**os.environ, **variables},
        ) as child:
            # Poll, since the peak that wait4 reports includes this process's memory at the fork.
            while child.poll() is None:
                if usage := read_resource_usage(child.pid):
                    peak_mb = usage.peak_memory_mb
                time.sleep(_POLL_PERIOD_S)
        wall_s = time.perf_counter() - start_s
        if child.returncode:
            output_file.seek(0)
            last_line = output_file.read().strip().rpartition('\n')[2] or child.returncode
            raise InputError(f'{name}: failed ({last_line}); run `cmnet doctor`')
    return wall_s, _get_children_cpu_s() - cpu_s, peak_mb


def _get_children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system

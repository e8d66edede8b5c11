"""Benchmark of the engine's peak memory, in a subprocess that holds no benchmark frames."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from typing import TypeVar

import numpy as np

from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.engine import make_stream_case
from cmnet_ros.common.process_tuning import tune_malloc_thresholds
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.harness.runner import read_resource_usage
from cmnet_ros.media.image import Size

_Result = TypeVar('_Result')
_FRAME_COUNT = 5


@dataclass(frozen=True)
class MemoryRow:
    """Resident memory, including Python, the libraries, and one 8-bit input and output frame."""

    size: str
    peak_mb: float | None


def benchmark_memory(config: BenchmarkConfig) -> list[MemoryRow]:
    # The peak is monotonic, so measure the sizes in ascending order.
    sizes = sorted(config.sizes_or_all, key=math.prod)
    return run_in_subprocess(partial(_measure_peaks, sizes))


def run_in_subprocess(measure: Callable[[], _Result]) -> _Result:
    """Call `measure` in a new process, where the peak memory starts from zero."""
    with ProcessPoolExecutor(1, get_context('spawn'), tune_malloc_thresholds) as executor:
        return executor.submit(measure).result()


def get_peak_memory_mb() -> float | None:
    usage = read_resource_usage(os.getpid())
    return usage.peak_memory_mb if usage else None


def _measure_peaks(sizes: Sequence[Size]) -> list[MemoryRow]:
    enhancer = Enhancer(device='cpu')
    rng = np.random.default_rng(0)
    rows = []
    for size in sizes:
        enhance = make_stream_case(
            enhancer, [rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)]
        )
        for _ in range(_FRAME_COUNT):
            enhance()
        rows.append(MemoryRow(str(size), get_peak_memory_mb()))
    return rows

"""Interleaved timing, so that drift in machine speed affects all cases equally."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from time import perf_counter, process_time
from typing import TypeVar

import numpy as np

from cmnet_ros.common.arrays import Pixels

BenchmarkCase = Callable[[], object]

_Name = TypeVar('_Name')
_CALLS_PER_ROUND = 5


@dataclass(frozen=True)
class Timing:
    """Times per frame. `cpu_ms` is the mean CPU time, summed over threads."""

    frames: int
    median_ms: float
    p99_ms: float
    cpu_ms: float


def cycle_inputs(function: Callable[[Pixels], object], frames: Sequence[Pixels]) -> BenchmarkCase:
    """Return a case that calls `function` with the next of `frames`, cyclically."""
    frame_iterator = cycle(frames)
    return lambda: function(next(frame_iterator))


def time_interleaved(
    cases: Mapping[_Name, BenchmarkCase], seconds: float, calls_per_round: int = _CALLS_PER_ROUND
) -> dict[_Name, Timing]:
    """Time `cases` round-robin for about `seconds` in total, with equal call counts."""
    samples_s: dict[_Name, list[tuple[float, float]]] = {name: [] for name in cases}
    deadline_s = perf_counter() + seconds
    while True:
        for name, case in cases.items():
            # Warm-up call: the previous case's threads may still spin, and its data is cached.
            case()
            samples_s[name] += [_time_call(case) for _ in range(calls_per_round)]
        if perf_counter() >= deadline_s:
            return {name: _summarize_samples(samples) for name, samples in samples_s.items()}


def _time_call(case: BenchmarkCase) -> tuple[float, float]:
    cpu_s = process_time()
    start_s = perf_counter()
    case()
    return perf_counter() - start_s, process_time() - cpu_s


def _summarize_samples(samples_s: Sequence[tuple[float, float]]) -> Timing:
    wall_ms, cpu_ms = 1000 * np.array(samples_s).T
    median_ms, p99_ms = np.percentile(wall_ms, (50, 99)).tolist()
    return Timing(len(samples_s), median_ms, p99_ms, float(cpu_ms.mean()))

"""Benchmarks of the CPU engine, against gray world with CLAHE and against a frame copy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import count, cycle, product
from time import perf_counter

import cv2
import numpy as np

from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.timing import BenchmarkCase, Timing, cycle_inputs, time_interleaved
from cmnet_ros.color.baselines import apply_gray_world_clahe
from cmnet_ros.color.cast import measure_cast
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.engine.backend import AnyBackend
from cmnet_ros.engine.enhancer import Enhancer

# A median needs far fewer frames than a 99th percentile.
_STAGES_DURATION_FACTOR = 0.3
_RESOLUTIONS = 64, 128, 256, 512
_CLARITIES = 0.0, 1.0, 2.0


@dataclass(frozen=True)
class CpuRow:
    """`classic` is gray world with CLAHE. The `vs_*` fields are ratios of medians."""

    size: str
    bits: int
    threads: int
    frames: int
    median_ms: float
    p99_ms: float
    cpu_ms: float
    classic_ms: float
    vs_classic: float
    copy_ms: float
    vs_copy: float


@dataclass(frozen=True)
class ResolutionRow:
    """For 8-bit frames and the default thread count."""

    size: str
    resolution: int
    median_ms: float
    p99_ms: float
    cpu_ms: float
    vs_classic: float


@dataclass(frozen=True)
class ClarityRow:
    """For 8-bit frames. All values of `clarity` and the baseline alternate in one run."""

    size: str
    clarity: float
    frames: int
    median_ms: float
    p99_ms: float
    cpu_ms: float
    vs_classic: float


@dataclass(frozen=True)
class StagesRow:
    """Median times. `cast_ms` is for `measure_cast`, which `enhance` does not call."""

    size: str
    bits: int
    thumbnail_ms: float
    network_ms: float
    render_ms: float
    cast_ms: float


def make_stream_case(enhancer: Enhancer, frames: Sequence[Pixels]) -> BenchmarkCase:
    """Return a case that enhances the next frame of a 30 Hz stream on each call."""
    stream = enhancer.stream()
    stamps_s = count(0.0, 1 / DEFAULT_FRAME_RATE_HZ)
    return cycle_inputs(lambda frame: stream.enhance(frame, next(stamps_s)), frames)


def time_enhancer(enhancer: Enhancer, frames: Sequence[Pixels], seconds: float) -> Timing:
    """Return the times per frame of a stream."""
    [timing] = time_interleaved({'engine': make_stream_case(enhancer, frames)}, seconds).values()
    return timing


def time_enhancer_ms(enhancer: Enhancer, frames: Sequence[Pixels], seconds: float) -> float:
    return time_enhancer(enhancer, frames, seconds).median_ms


def benchmark_cpu(
    config: BenchmarkConfig,
    bits: int = 8,
    threads: int | None = None,
    resolution: int | None = None,
) -> Iterator[CpuRow]:
    enhancer = Enhancer(device='cpu', resolution=resolution, threads=threads)
    for size in config.sizes_or_all:
        frames = config.generate_frames(size, bits)
        cases = {
            'engine': make_stream_case(enhancer, frames),
            # OpenCV has no 16-bit Lab, so this baseline gets 8-bit frames, converted in advance.
            'classic': cycle_inputs(
                apply_gray_world_clahe, frames if bits == 8 else config.generate_frames(size)
            ),
            'copy': cycle_inputs(np.copy, frames),
        }
        with override_opencv_threads(enhancer.threads):
            engine, baseline, copy = time_interleaved(cases, config.seconds).values()
        yield CpuRow(
            size=str(size),
            bits=bits,
            threads=enhancer.threads,
            **asdict(engine),
            classic_ms=baseline.median_ms,
            vs_classic=engine.median_ms / baseline.median_ms,
            copy_ms=copy.median_ms,
            vs_copy=engine.median_ms / copy.median_ms,
        )


def benchmark_resolutions(config: BenchmarkConfig) -> Iterator[ResolutionRow]:
    sized_config = replace(config, sizes=config.sizes_or_1080p)
    for resolution in _RESOLUTIONS:
        for row in benchmark_cpu(sized_config, resolution=resolution):
            metrics = row.median_ms, row.p99_ms, row.cpu_ms, row.vs_classic
            yield ResolutionRow(row.size, resolution, *metrics)


def benchmark_clarity(config: BenchmarkConfig) -> Iterator[ClarityRow]:
    enhancers = [Enhancer(device='cpu', clarity=clarity) for clarity in _CLARITIES]
    for size in config.sizes_or_1080p:
        frames = config.generate_frames(size)
        cases = [make_stream_case(enhancer, frames) for enhancer in enhancers]
        cases.append(cycle_inputs(apply_gray_world_clahe, frames))
        with override_opencv_threads(enhancers[0].threads):
            *timings, baseline = time_interleaved(dict(enumerate(cases)), config.seconds).values()
        for clarity, timing in zip(_CLARITIES, timings, strict=True):
            vs_classic = timing.median_ms / baseline.median_ms
            yield ClarityRow(str(size), clarity, **asdict(timing), vs_classic=vs_classic)


def benchmark_stages(config: BenchmarkConfig) -> Iterator[StagesRow]:
    enhancer = Enhancer(device='cpu')
    seconds = config.seconds * _STAGES_DURATION_FACTOR
    for bits, size in product((8, 16), config.sizes_or_all):
        with override_opencv_threads(enhancer.threads):
            medians_ms = enhancer.run_with_cpu_fallback(
                partial(_time_stages, config.generate_frames(size, bits), seconds)
            )
        yield StagesRow(str(size), bits, *medians_ms)


def _time_stages(frames: Sequence[Pixels], seconds: float, backend: AnyBackend) -> list[float]:
    """Time the stages in sequence, since a stage timed alone would have a warmer cache."""
    samples_s = []
    state = None
    deadline_s = perf_counter() + seconds
    for pixels in cycle(frames):
        timestamps_s = [perf_counter()]
        frame = backend.load_frame(pixels)
        inputs = backend.make_network_inputs(frame)
        timestamps_s.append(perf_counter())
        correction, state = backend.predict_correction(inputs, state, 1 / DEFAULT_FRAME_RATE_HZ)
        timestamps_s.append(perf_counter())
        backend.render_frame(frame, correction, 1.0, np.empty_like(pixels))
        timestamps_s.append(perf_counter())
        measure_cast(pixels)
        samples_s.append(np.diff([*timestamps_s, perf_counter()]))
        if len(samples_s) >= len(frames) and perf_counter() >= deadline_s:
            break
    return [1000 * float(stage_s) for stage_s in np.median(samples_s, axis=0)]


@contextmanager
def override_opencv_threads(threads: int) -> Iterator[None]:
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(threads)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_count)

"""The CUDA benchmarks."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import Any

import numpy as np
import torch

from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.engine import make_stream_case
from cmnet_ros.bench.timing import BenchmarkCase, Timing, cycle_inputs, time_interleaved
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.engine.pytorch.backend import TorchBackend
from cmnet_ros.errors import InputError
from cmnet_ros.harness.runner import read_resource_usage
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.factory import save_weights
from cmnet_ros.model.presets import PRESETS

_CAMERA_COUNTS = 1, 2, 4
_MEMORY_SAMPLE_COUNT = 4
_FRAMES_PER_MEMORY_SAMPLE = 25
_EAGER_FRAME_COUNT = 30
_POLL_PERIOD_S = 0.01


@dataclass(frozen=True)
class GpuRow:
    """Times from a pageable host array to another, for the engine and for a bare transfer."""

    size: str
    bits: int
    frames: int
    median_ms: float
    p99_ms: float
    cpu_ms: float
    transfer_ms: float
    vs_transfer: float
    tensor_ms: float
    """From a tensor on the GPU to another, until the GPU is idle."""
    eager_tensor_ms: float
    """The same before the frame's graph is compiled."""
    compile_s: float
    """From the first frame until the graph is in use."""
    gap_levels: float
    """The greatest difference from the CPU's result for two frames, in 8-bit levels."""


@dataclass(frozen=True)
class CamerasRow:
    """One unthrottled thread per camera. The times are those of the slowest camera."""

    size: str
    cameras: int
    median_ms: float
    p99_ms: float
    total_hz: float


@dataclass(frozen=True)
class GpuMemoryRow:
    """Memory in use after `frames` frames of random sizes."""

    frames: int
    gpu_in_use_mb: float
    gpu_reserved_mb: float
    host_mb: float | None


def benchmark_gpu(
    config: BenchmarkConfig, device: str = 'cuda', weights: Path | None = None
) -> Iterator[GpuRow]:
    enhancer = Enhancer(weights, device)
    cpu_enhancer = Enhancer(weights, 'cpu')
    for bits, size in product((8, 16), config.sizes_or_1080p):
        frames = config.generate_frames(size, bits)
        tensors: list[Any] = [torch.tensor(frame, device=device) for frame in frames]
        cases = {
            'engine': make_stream_case(enhancer, frames),
            'transfer': cycle_inputs(
                lambda frame: torch.from_numpy(frame).to(device).cpu(), frames
            ),
            'tensor': _synchronize_after(make_stream_case(enhancer, tensors), device),
        }
        [eager] = time_interleaved({'eager': cases['tensor']}, 0, _EAGER_FRAME_COUNT).values()
        compile_s = _wait_for_graph(enhancer, cases['engine'])
        engine, transfer, tensor = time_interleaved(cases, config.seconds).values()
        # A stream's first frame takes the eager path, and its second the graph.
        actual, expected = (
            np.array([run() for run in [make_stream_case(candidate, frames)] * 2], int)
            for candidate in (enhancer, cpu_enhancer)
        )
        max_difference = np.abs(actual - expected).max()
        _check_no_fallback(enhancer)
        yield GpuRow(
            size=str(size),
            bits=bits,
            **asdict(engine),
            transfer_ms=transfer.median_ms,
            vs_transfer=engine.median_ms / transfer.median_ms,
            tensor_ms=tensor.median_ms,
            eager_tensor_ms=eager.median_ms,
            compile_s=compile_s,
            gap_levels=float(max_difference * 255 / (2**bits - 1)),
        )


def benchmark_paper_network(config: BenchmarkConfig, device: str = 'cuda') -> Iterator[GpuRow]:
    """Time the `paper` preset with untrained weights, which are as fast as trained ones."""
    with TemporaryDirectory() as directory:
        weights = Path(directory, 'paper.safetensors')
        save_weights(CMNet(PRESETS['paper']), weights)
        yield from benchmark_gpu(config, device, weights)


def benchmark_gpu_cameras(config: BenchmarkConfig, device: str = 'cuda') -> Iterator[CamerasRow]:
    enhancer = Enhancer(device=device)

    def run_camera(frames: Sequence[Pixels]) -> tuple[Timing, float]:
        case = make_stream_case(enhancer, frames)
        calls = count()
        start_s = perf_counter()
        [timing] = time_interleaved(
            {'engine': lambda: (case(), next(calls))}, config.seconds
        ).values()
        return timing, next(calls) / (perf_counter() - start_s)

    for size, cameras in product(config.sizes_or_1080p, _CAMERA_COUNTS):
        _wait_for_graph(enhancer, make_stream_case(enhancer, config.generate_frames(size)))
        with ThreadPoolExecutor(cameras) as pool:
            results = pool.map(run_camera, [config.generate_frames(size)] * cameras)
            timings, rates_hz = zip(*results, strict=True)
        _check_no_fallback(enhancer)
        slowest = max(timings, key=lambda timing: timing.median_ms)
        yield CamerasRow(str(size), cameras, slowest.median_ms, slowest.p99_ms, sum(rates_hz))


def benchmark_gpu_memory(config: BenchmarkConfig, device: str = 'cuda') -> Iterator[GpuMemoryRow]:
    stream = Enhancer(device=device).stream()
    rng = np.random.default_rng(0)
    largest = config.generate_frames(max(config.sizes_or_1080p))[0]
    stream.enhance(largest, 0.0)
    for sample_number in range(1, _MEMORY_SAMPLE_COUNT + 1):
        for height, width in rng.integers(1, largest.shape[:2], (_FRAMES_PER_MEMORY_SAMPLE, 2)):
            stream.enhance(largest[:height, :width], 0.0)
        _check_no_fallback(stream.enhancer)
        usage = read_resource_usage(os.getpid())
        yield GpuMemoryRow(
            frames=sample_number * _FRAMES_PER_MEMORY_SAMPLE,
            gpu_in_use_mb=torch.cuda.memory_allocated() / 1e6,
            gpu_reserved_mb=torch.cuda.memory_reserved() / 1e6,
            host_mb=usage.memory_mb if usage else None,
        )


def _synchronize_after(case: BenchmarkCase, device: str) -> BenchmarkCase:
    """Include the final copy, which is still queued when `enhance` returns a tensor."""
    synchronize = torch.get_device_module(device).synchronize
    return lambda: (case(), synchronize())


def _wait_for_graph(enhancer: Enhancer, enhance_frame: BenchmarkCase) -> float:
    """Play frames until their format is compiled, and return the seconds that this took."""
    start_s = perf_counter()
    for _ in range(2):  # The second frame of a stream is the first to count.
        enhance_frame()
    while enhancer.run_with_cpu_fallback(_is_compiling):
        sleep(_POLL_PERIOD_S)
        enhance_frame()
    return perf_counter() - start_s


def _is_compiling(backend: object) -> bool:
    return isinstance(backend, TorchBackend) and bool(backend.graphs and backend.graphs.is_pending)


def _check_no_fallback(enhancer: Enhancer) -> None:
    if enhancer.device_warning:
        raise InputError(f'{enhancer.device_warning}; free the GPU and try again')

"""Benchmark of other enhancers against the engine, on the same frames and thread count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.engine import make_stream_case, override_opencv_threads
from cmnet_ros.bench.peer_models import load_network
from cmnet_ros.bench.timing import BenchmarkCase, cycle_inputs, time_interleaved
from cmnet_ros.color.baselines import apply_gray_world_clahe
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size

CLASSIC_METHOD = 'classic'


@dataclass(frozen=True)
class PeerRow:
    """Median times from uint8 to uint8. `cmnet_ms` is timed interleaved with this row's model."""

    size: str
    peer: str
    runtime: str
    frames: int
    median_ms: float
    cpu_ms: float
    cmnet_ms: float
    vs_cmnet: float


def check_baseline_models(config: BenchmarkConfig) -> None:
    """Raise InputError before any timing if a `--peer` is invalid or accepts none of the sizes."""
    sizes = config.sizes_or_1080p
    for peer in config.peers:
        if peer.name == CLASSIC_METHOD:
            raise InputError(
                f'--peer: the name {CLASSIC_METHOD} is reserved for a baseline; choose another name'
            )
        network = load_network(peer.file, 1)
        if not any(map(network.accepts_size, sizes)):
            raise InputError(
                f'{peer.file}: has input shape {tuple(network.shape)}; export it for '
                f'(1, 3, H, W) at {" or ".join(map(str, sizes))}, or choose another --size'
            )


def benchmark_baseline_models(config: BenchmarkConfig) -> Iterator[PeerRow]:
    enhancer = Enhancer(device='cpu')
    for size in config.sizes_or_1080p:
        frames = config.generate_frames(size)
        for name, runtime, case in _generate_cases(config, size, frames, enhancer.threads):
            with override_opencv_threads(enhancer.threads):
                pair = {'peer': case, 'engine': make_stream_case(enhancer, frames)}
                peer, engine = time_interleaved(pair, config.seconds).values()
            yield PeerRow(
                size=str(size),
                peer=name,
                runtime=runtime,
                frames=peer.frames,
                median_ms=peer.median_ms,
                cpu_ms=peer.cpu_ms,
                cmnet_ms=engine.median_ms,
                vs_cmnet=peer.median_ms / engine.median_ms,
            )


def _generate_cases(
    config: BenchmarkConfig, size: Size, frames: Sequence[Pixels], threads: int
) -> Iterator[tuple[str, str, BenchmarkCase]]:
    """Yield (name, fastest runtime, case) lazily, since a network may use gigabytes."""
    yield CLASSIC_METHOD, 'OpenCV', cycle_inputs(apply_gray_world_clahe, frames)
    for name in dict.fromkeys(peer.name for peer in config.peers):
        networks = (load_network(peer.file, threads) for peer in config.peers if peer.name == name)
        cases = {
            (network.file, runtime): cycle_inputs(partial(network.enhance, runtime), frames)
            for network in networks
            if network.accepts_size(size)
            for runtime in network.runtimes
        }
        if cases:
            with override_opencv_threads(threads):
                timings = time_interleaved(cases, config.seconds, calls_per_round=1)
            file, runtime = min(timings, key=lambda key: timings[key].median_ms)
            yield name, runtime, cases[file, runtime]

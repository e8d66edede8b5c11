"""The registry of benchmark suites, which the command line calls groups.

A suite yields dataclass rows, whose fields become the table columns and the JSON keys.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from cmnet_ros.bench.chromium import get_chromium_unavailable_reason
from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.engine.devices import get_cuda_unavailable_reason
from cmnet_ros.harness.runner import get_ros_unavailable_reason


@dataclass(frozen=True)
class Suite:
    """A benchmark that produces one table."""

    title: str
    run_benchmark: Callable[[BenchmarkConfig], Iterable[Any]]
    get_unavailable_reason: Callable[[], str | None] = lambda: None
    """Returns why the suite cannot run on this machine, or None."""


def _defer_import(name: str, **options: int) -> Callable[[BenchmarkConfig], Iterable[Any]]:
    """Import `module:function` at call time, so that a suite needs only its own libraries."""
    return lambda config: resolve_name(f'{__package__}.{name}')(config, **options)


DEFAULT_SUITES = {
    'engine': Suite(
        'the CPU engine against gray world + CLAHE (classic) and a frame copy',
        _defer_import('engine:benchmark_cpu'),
    ),
    '16-bit': Suite(
        '16-bit frames; the classic baseline gets 8-bit frames',
        _defer_import('engine:benchmark_cpu', bits=16),
    ),
    'one-thread': Suite(
        'the engine and OpenCV on one thread', _defer_import('engine:benchmark_cpu', threads=1)
    ),
    'resolution': Suite(
        'time per frame for each network resolution', _defer_import('engine:benchmark_resolutions')
    ),
    'clarity': Suite('time per frame for each clarity', _defer_import('engine:benchmark_clarity')),
    'stages': Suite(
        'time per stage on the CPU, and for measuring the color cast',
        _defer_import('engine:benchmark_stages'),
    ),
    'memory': Suite(
        'peak memory of a process that only runs the CPU engine',
        _defer_import('memory:benchmark_memory'),
    ),
    'commands': Suite(
        'process start to exit; the first start has an empty JIT cache',
        _defer_import('commands:benchmark_commands'),
    ),
    'cuda': Suite(
        'host to host, against an upload and download without processing',
        _defer_import('cuda:benchmark_gpu'),
        get_cuda_unavailable_reason,
    ),
    'node': Suite(
        'publisher-to-subscriber latency at 30 Hz; bounds = relay + 1.2 (CPU: 1.5) x engine',
        _defer_import('node_latency:benchmark_latency'),
        get_ros_unavailable_reason,
    ),
    'detector': Suite(
        "one node with the pilot's and the detector's image; CPU and memory are for both",
        _defer_import('node_latency:benchmark_detector_output'),
        get_ros_unavailable_reason,
    ),
    'two-cameras': Suite(
        'one node; CPU and memory are for both cameras',
        _defer_import('nodes:benchmark_two_cameras'),
        get_ros_unavailable_reason,
    ),
    'overload': Suite(
        'a node overloaded by resolution 0 on one thread',
        _defer_import('nodes:benchmark_overload'),
        get_ros_unavailable_reason,
    ),
    'first-frame': Suite(
        'node start to first output frame, with a warm JIT cache',
        _defer_import('nodes:benchmark_first_frame'),
        get_ros_unavailable_reason,
    ),
}
OPTIONAL_SUITES = {
    'peers': Suite(
        'other enhancers on the CPU, each in its fastest runtime',
        _defer_import('peers:benchmark_baseline_models'),
    ),
    'files': Suite(
        'cmnet enhance with and without enhancement',
        _defer_import('files:benchmark_files'),
    ),
    'scaling': Suite(
        'cmnet enhance with ten times the pixels or frames',
        _defer_import('scaling:benchmark_scaling'),
    ),
    'adapt': Suite(
        'cmnet adapt, from process start to exit', _defer_import('commands:benchmark_adaptation')
    ),
    'bandwidth': Suite(
        'network bandwidth of each image topic',
        _defer_import('nodes:benchmark_bandwidth'),
        get_ros_unavailable_reason,
    ),
    'soak': Suite(
        "the node's memory over a long run at its maximum frame rate",
        _defer_import('nodes:benchmark_soak'),
        get_ros_unavailable_reason,
    ),
    'live': Suite(
        'cmnet live from RTP to RTP, against decoding and encoding alone',
        _defer_import('live:benchmark_live'),
    ),
    'live-overload': Suite(
        'cmnet live overloaded by resolution 512 on one thread',
        _defer_import('live:benchmark_live_overload'),
    ),
    'live-soak': Suite(
        "cmnet live's memory over a run at its maximum frame rate",
        _defer_import('live:benchmark_live_soak'),
    ),
    'page': Suite(
        "the pilot's page, from RTP into cmnet live to a headless Chromium on this machine",
        _defer_import('page:benchmark_page'),
        get_chromium_unavailable_reason,
    ),
    'cuda-paper': Suite(
        "the cuda group with the paper's network",
        _defer_import('cuda:benchmark_paper_network'),
        get_cuda_unavailable_reason,
    ),
    'cuda-cameras': Suite(
        'one thread per camera on a shared GPU',
        _defer_import('cuda:benchmark_gpu_cameras'),
        get_cuda_unavailable_reason,
    ),
    'cuda-memory': Suite(
        'GPU and host memory while the frame size varies',
        _defer_import('cuda:benchmark_gpu_memory'),
        get_cuda_unavailable_reason,
    ),
}
SUITES = DEFAULT_SUITES | OPTIONAL_SUITES

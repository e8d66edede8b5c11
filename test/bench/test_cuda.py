"""The CUDA benchmarks, run on the CPU with a simulated clock and allocator."""

import threading
from dataclasses import replace

import pytest
import torch

from cmnet_ros.bench import cuda, timing
from cmnet_ros.engine.stream import Stream
from cmnet_ros.model.presets import PRESETS

ARRAY_MS = 4
TENSOR_MS = 3
CLOCK_READ_MS = 1


@pytest.fixture
def frame_shapes(monkeypatch):
    """Give each thread a clock that only frames and clock reads advance, and record the frames."""
    clock = threading.local()
    shapes = []
    enhance = Stream.enhance

    def advance_clock(duration_ms=CLOCK_READ_MS):
        clock.time_ms = getattr(clock, 'time_ms', 0) + duration_ms
        return clock.time_ms / 1000

    def enhance_and_advance(stream, image, *args, **kwargs):
        shapes.append(tuple(image.shape))
        advance_clock(TENSOR_MS if torch.is_tensor(image) else ARRAY_MS)
        return enhance(stream, image, *args, **kwargs)

    monkeypatch.setattr(Stream, 'enhance', enhance_and_advance)
    for module in cuda, timing:
        monkeypatch.setattr(module, 'perf_counter', advance_clock)
    return shapes


@pytest.mark.usefixtures('frame_shapes')
def test_rows_time_arrays_tensors_and_the_bare_transfer(small_config, monkeypatch):
    tiny_preset = replace(PRESETS['paper'], stages='acm', resolution=64, lattice=3)
    monkeypatch.setitem(PRESETS, 'paper', tiny_preset)
    rows = list(cuda.benchmark_paper_network(small_config, 'cpu'))
    assert [(row.bits, row.gap_levels) for row in rows] == [(8, 0), (16, 0)]
    for row in rows:
        times_ms = row.median_ms, row.tensor_ms, row.eager_tensor_ms, row.transfer_ms
        assert times_ms == pytest.approx((5, 4, 4, 1))
        assert row.vs_transfer == pytest.approx(5)


@pytest.mark.usefixtures('frame_shapes')
def test_total_rate_is_the_sum_over_cameras(small_config):
    rows = list(cuda.benchmark_gpu_cameras(small_config, 'cpu'))
    assert [row.cameras for row in rows] == [1, 2, 4]
    assert [row.median_ms for row in rows] == pytest.approx([5] * 3)
    # A frame costs ARRAY_MS, and at most two clock reads.
    assert 1000 / 6 <= rows[0].total_hz <= 1000 / 4
    assert [row.total_hz / rows[0].total_hz for row in rows] == pytest.approx([1, 2, 4])


def test_memory_is_sampled_between_frames_of_random_sizes(small_config, frame_shapes, monkeypatch):
    monkeypatch.setattr(torch.cuda, 'memory_allocated', lambda: 1e6 * len(frame_shapes))
    monkeypatch.setattr(torch.cuda, 'memory_reserved', lambda: 2e6 * len(frame_shapes))
    rows = list(cuda.benchmark_gpu_memory(small_config, 'cpu'))
    assert [(row.frames, row.gpu_in_use_mb, row.gpu_reserved_mb) for row in rows] == [
        (count, count + 1, 2 * (count + 1)) for count in (25, 50, 75, 100)
    ]
    assert frame_shapes[0] == (64, 96, 3)
    assert len(set(frame_shapes)) > 90

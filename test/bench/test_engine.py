import sys
from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest

from cmnet_ros.bench import engine, timing
from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.memory import benchmark_memory
from cmnet_ros.engine.cpu.backend import CpuBackend
from cmnet_ros.engine.stream import Stream
from cmnet_ros.media.image import Size


@pytest.mark.parametrize('size', [Size(31, 17), Size(301, 40), Size(200, 150)])
def test_generated_frames_differ_and_keep_texture_at_any_size(small_config, size):
    def measure_texture(frame):
        return np.abs(np.diff(frame.astype(int), axis=1)).mean()

    first, second, *_ = small_config.generate_frames(size)
    assert first.shape == (size.height, size.width, 3)
    assert (first != second).mean() > 0.9
    assert measure_texture(first) > 0.9 * measure_texture(
        small_config.generate_frames(Size(64, 48))[0]
    )


def test_16_bit_frames_extend_8_bit_frames_with_random_low_bytes():
    size = Size(64, 48)
    config = BenchmarkConfig(0.1, (size,))
    frame = config.generate_frames(size, 16)[0]
    assert frame.dtype == np.uint16
    assert np.array_equal(frame // 256, config.generate_frames(size)[0])
    assert len(np.unique(frame % 256)) == 256


def test_baseline_gets_8_bit_frames_and_the_engine_thread_count(small_config, monkeypatch):
    calls = set()
    thread_count = cv2.getNumThreads()
    monkeypatch.setattr(
        engine,
        'apply_gray_world_clahe',
        lambda frame: calls.add((frame.dtype.name, cv2.getNumThreads())),
    )
    [row] = engine.benchmark_cpu(small_config, bits=16, threads=3)
    assert calls == {('uint8', 3)}
    assert cv2.getNumThreads() == thread_count
    assert (row.size, row.bits, row.threads) == ('96x64', 16, 3)
    assert row.vs_classic == pytest.approx(row.median_ms / row.classic_ms)
    assert row.vs_copy == pytest.approx(row.median_ms / row.copy_ms)


def test_each_clarity_row_times_an_enhancer_with_that_clarity(small_config, monkeypatch):
    now_s = [0.0]

    def advance_clock(duration_s):
        now_s[0] += duration_s

    monkeypatch.setattr(timing, 'perf_counter', lambda: now_s[0])
    monkeypatch.setattr(engine, 'apply_gray_world_clahe', lambda _: advance_clock(0.010))
    monkeypatch.setattr(
        Stream, 'enhance', lambda stream, *_: advance_clock(0.001 + stream.enhancer.clarity / 1000)
    )
    rows = list(engine.benchmark_clarity(small_config))
    assert [row.clarity for row in rows] == [0, 1, 2]
    assert [row.vs_classic for row in rows] == pytest.approx([0.1, 0.2, 0.3])


def test_each_stage_time_is_reported_in_its_own_column(small_config, monkeypatch):
    now_s = [0.0]

    def add_duration(owner, name, duration_ms):
        function = getattr(owner, name)

        def advance_clock(*arguments):
            now_s[0] += duration_ms / 1000
            return function(*arguments)

        monkeypatch.setattr(owner, name, advance_clock)

    monkeypatch.setattr(engine, 'perf_counter', lambda: now_s[0])
    add_duration(CpuBackend, 'make_thumbnail', 1)
    add_duration(CpuBackend, 'predict_correction', 2)
    add_duration(CpuBackend, 'render_frame', 4)
    add_duration(engine, 'measure_cast', 8)
    rows = [astuple(row) for row in engine.benchmark_stages(small_config)]
    assert rows == [pytest.approx(('96x64', bits, 1, 2, 4, 8)) for bits in (8, 16)]


def test_resolution_suite_creates_an_enhancer_per_resolution(small_config, monkeypatch):
    resolutions = []
    enhancer = engine.Enhancer(device='cpu')
    monkeypatch.setattr(
        engine, 'Enhancer', lambda **options: resolutions.append(options['resolution']) or enhancer
    )
    rows = list(engine.benchmark_resolutions(small_config))
    assert [row.resolution for row in rows] == resolutions == [64, 128, 256, 512]


@pytest.mark.skipif(sys.platform != 'linux', reason='only Linux reports memory')
def test_peak_memory_grows_with_ascending_frame_size(small_config):
    sizes = Size(3840, 2160), Size(96, 64)
    small, large = benchmark_memory(replace(small_config, sizes=sizes))
    assert (small.size, large.size) == ('96x64', '3840x2160')
    # One input and one output frame; the allocator may reuse or retain about one more.
    frame_mb = 3840 * 2160 * 3 / 1e6
    assert frame_mb < large.peak_mb - small.peak_mb < 4 * frame_mb

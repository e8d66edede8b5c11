import subprocess
import sys
from dataclasses import astuple

import pytest

from cmnet_ros.bench import files
from cmnet_ros.engine.stream import Stream


def test_module_does_not_import_pytorch():
    """PyTorch would inflate the measured memory, since `cmnet enhance` does not load it."""
    code = 'import sys, cmnet_ros.bench.files; sys.exit("torch" in sys.modules)'
    assert subprocess.run([sys.executable, '-c', code]).returncode == 0


def test_rows_report_time_per_frame_with_and_without_enhancement(small_config, monkeypatch):
    """On a fake clock, a run takes 60 ms plus 5 ms per enhanced frame."""
    enhanced_frames = []
    clock_reads = []
    enhance = Stream.enhance
    enhance_yuv = Stream.enhance_yuv

    def record_yuv_frame(stream, image, *arguments, **options):
        enhanced_frames.append((*image.planes[0].shape, 3))
        return enhance_yuv(stream, image, *arguments, **options)

    def record_frame(stream, image, *arguments, **options):
        enhanced_frames.append(image.shape)
        return enhance(stream, image, *arguments, **options)

    def read_clock():
        clock_reads.append(None)
        return 0.060 * len(clock_reads) + 0.005 * len(enhanced_frames)

    def read_peak_memory_mb():
        return len(enhanced_frames)

    def run_in_process(measure):  # A subprocess would not see these patches.
        enhanced_frames.clear()
        return measure()

    monkeypatch.setattr(Stream, 'enhance', record_frame)
    monkeypatch.setattr(Stream, 'enhance_yuv', record_yuv_frame)
    monkeypatch.setattr(files, 'perf_counter', read_clock)
    monkeypatch.setattr(files, 'get_peak_memory_mb', read_peak_memory_mb)
    monkeypatch.setattr(files, 'run_in_subprocess', run_in_process)
    monkeypatch.setattr(files, 'time_enhancer_ms', lambda *_: 4.0)

    rows = [astuple(row) for row in files.benchmark_files(small_config)]

    # 0.1 s at 30 Hz is 3 frames, and the long input has 30: 210 ms enabled and 60 ms disabled.
    assert rows == [
        pytest.approx((name, '96x64', 30, 7, 2, 3.5, 4, 3, 33))
        for name in ('video', 'raw bag', 'JPEG bag', 'H.264 bag', 'stills')
    ]
    assert set(enhanced_frames) == {(64, 96, 3)}

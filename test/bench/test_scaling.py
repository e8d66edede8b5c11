import cv2
import pytest

from cmnet_ros.bench import scaling


def test_ratios_reveal_quadratic_growth_in_pixels_and_in_frames(small_config, monkeypatch):
    """The fake job takes the square of its pixel count in nanoseconds, and one MB per pixel."""
    pixel_counts = []

    def time_quadratic_job(source, job):
        pixel_counts.append(sum(cv2.imread(str(path))[..., 0].size for path in source.iterdir()))
        return pixel_counts[-1] ** 2 / 1e9

    monkeypatch.setattr(scaling, 'INPUT_WRITERS', ['stills'])
    monkeypatch.setattr(scaling, 'time_job', time_quadratic_job)
    monkeypatch.setattr(scaling, 'get_peak_memory_mb', lambda: pixel_counts[-1])
    monkeypatch.setattr(scaling, 'run_in_subprocess', lambda measure: measure())

    rows = list(scaling.benchmark_scaling(small_config))

    assert [(row.input, row.input_1x, row.input_10x) for row in rows] == [
        ('one JPEG', '96x64', '304x202'),
        ('96x64 stills', '10 frames', '100 frames'),
    ]
    for row in rows:
        assert (row.time_ratio, row.peak_ratio) == pytest.approx((100, 10), rel=0.01)

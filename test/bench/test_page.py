from dataclasses import replace

import pytest

from cmnet_ros.bench import page
from cmnet_ros.bench.chromium import get_chromium_unavailable_reason


def test_page_is_measured_beside_an_active_and_a_stalled_viewer(small_config, monkeypatch):
    if reason := get_chromium_unavailable_reason():
        pytest.skip(reason)
    monkeypatch.setattr(page, '_CASES', [('split', 1, 1)])
    monkeypatch.setattr(page, '_WARMUP_S', 0.1)
    (row,) = page.benchmark_page(replace(small_config, seconds=0.2))
    assert (row.view, row.viewers, row.width) == (
        'split',
        '2 + 1 stalled',
        small_config.sizes[0][0],
    )
    assert 0 < row.shown_percent <= 100
    assert 0 < row.median_ms <= row.p99_ms < 60_000

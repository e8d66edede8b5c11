from itertools import groupby

import pytest

from cmnet_ros.bench import timing


@pytest.fixture
def advance_clock(monkeypatch):
    """Install a fake clock, with CPU time at twice wall time; return a function to advance it."""
    now_s = [0.0]
    monkeypatch.setattr(timing, 'perf_counter', lambda: now_s[0])
    monkeypatch.setattr(timing, 'process_time', lambda: 2 * now_s[0])

    def advance(milliseconds):
        now_s[0] += milliseconds / 1000

    return advance


def test_statistics_exclude_the_warm_up_call(advance_clock):
    durations_ms = iter([500, 1, 2, 3, 4, 10])
    [result] = timing.time_interleaved(
        {'only': lambda: advance_clock(next(durations_ms))}, 0.1
    ).values()
    assert result.frames == 5
    assert result.median_ms == pytest.approx(3)
    assert result.p99_ms == pytest.approx(4 + 0.96 * 6)
    assert result.cpu_ms == pytest.approx(2 * 4)


def test_speed_drift_does_not_bias_the_ratio(advance_clock):
    order = []

    def make_case(name, cost_ms):
        return lambda: (order.append(name), advance_clock(cost_ms * (1 + len(order) / 200)))

    fast, slow = timing.time_interleaved(
        {'a': make_case('a', 1), 'b': make_case('b', 4)}, 3
    ).values()
    assert len(list(groupby(order))) > 50
    assert fast.frames == slow.frames
    assert fast.median_ms / slow.median_ms == pytest.approx(0.25, rel=0.02)


def test_cycle_inputs_repeats_inputs_in_order():
    case = timing.cycle_inputs(str.upper, 'abc')
    assert [case() for _ in range(4)] == ['A', 'B', 'C', 'A']

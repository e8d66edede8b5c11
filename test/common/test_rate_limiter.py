import random

import pytest

from cmnet_ros.common.rate_limiter import RateLimiter


@pytest.mark.parametrize(
    ('limit_hz', 'expected_count'), [(0, 300), (60, 300), (15, 150), (12, 120), (1, 10)]
)
def test_jittered_30_hz_input_is_limited_to_rate(limit_hz, expected_count):
    rng = random.Random(0)
    limiter = RateLimiter()
    times_s = [frame / 30 + rng.uniform(-0.004, 0.004) for frame in range(300)]
    assert sum(limiter.try_acquire(now, limit_hz) for now in times_s) == pytest.approx(
        expected_count, abs=1
    )


def test_idle_interval_does_not_allow_a_burst():
    limiter = RateLimiter()
    assert [limiter.try_acquire(now, 1) for now in (0, 60, 60.1, 60.2, 61)] == [1, 1, 0, 0, 1]

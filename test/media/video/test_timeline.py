import random
from fractions import Fraction
from itertools import pairwise

import pytest

from cmnet_ros.media.video.timeline import Timeline


def assign_times_ms(stamps_ms, timeline=None, track_index=0):
    timeline = timeline or Timeline(Fraction(0))
    stamps_s = (None if stamp is None else Fraction(stamp, 1000) for stamp in stamps_ms)
    return [
        timeline.assign_time(stamp_s, Fraction(1, 25), track_index) * 1000 for stamp_s in stamps_s
    ]


@pytest.mark.parametrize(
    ('stamps_ms', 'times_ms'),
    [
        ([0, 33, 900], [0, 33, 900]),
        ([None, None, None], [0, 40, 80]),
        ([0, None, 100], [0, 40, 100]),
        ([0, 40, 40, 80], [0, 40, 50, 80]),
        ([0, 0, 0, 0, 0], [0, 10, 20, 60, 100]),
        ([0, 5000, 0, 100], [0, 5000, 5040, 5140]),
        ([900, 940, 0, 1020], [900, 940, 980, 1020]),
        ([0, 10**12, 10**12 + 50], [0, 40, 90]),
        ([0, 10**12, 80], [0, 40, 80]),
    ],
)
def test_valid_timestamps_are_kept_and_invalid_ones_are_repaired(stamps_ms, times_ms):
    assert assign_times_ms(stamps_ms) == times_ms


def test_tracks_stay_in_sync_after_a_clock_reset():
    timeline = Timeline(Fraction(0))
    assign_times_ms([900], timeline, track_index=1)
    assert assign_times_ms([1000, 0], timeline) == [1000, 1040]
    assert assign_times_ms([20], timeline, track_index=1) == [1060]


def test_times_increase_strictly_for_random_timestamps():
    rng = random.Random(0)
    stamps_ms = [rng.choice([None, 0, rng.randrange(-100, 2000)]) for _ in range(2000)]
    assert all(a < b for a, b in pairwise(assign_times_ms(stamps_ms)))

from collections import Counter, deque
from dataclasses import replace

import pytest

from cmnet_ros.settings.definitions import Settings
from cmnet_ros.web.quality import QualityController

# The size of a 1080p frame of a reef at each level.
FRAME_MEGABITS = 0.17, 0.55, 1.2, 2.1


def simulate_link(controller, rate_mbit_s, latency_s, start_s=0, duration_s=120):
    """Send 30 Hz through a link with two frames in flight. Return each (level, round trip)."""
    in_flight = deque()
    link_idle_s = start_s
    samples = []
    for index in range(30 * duration_s):
        now_s = start_s + index / 30
        while in_flight and in_flight[0][2] <= now_s:
            level, send_s, reply_s = in_flight.popleft()
            controller.record_round_trip(level, reply_s - send_s, reply_s)
            samples.append((level, reply_s - send_s))
        if len(in_flight) < 2:
            link_idle_s = max(link_idle_s, now_s) + FRAME_MEGABITS[controller.level] / rate_mbit_s
            in_flight.append((controller.level, now_s, link_idle_s + latency_s))
    return samples


@pytest.mark.parametrize(
    ('rate_mbit_s', 'latency_s', 'expected_level'),
    [(1000, 0.01, 3), (1000, 0.2, 3), (30, 0.01, 2), (15, 0.01, 1), (5, 0.01, 0)],
)
def test_level_settles_where_the_link_adds_little_delay(rate_mbit_s, latency_s, expected_level):
    samples = simulate_link(QualityController(), rate_mbit_s, latency_s)
    ((level, count),) = Counter(level for level, _ in samples).most_common(1)
    assert (level, count > 0.9 * len(samples)) == (expected_level, True)
    assert sum(round_trip_s > latency_s + 0.1 for _, round_trip_s in samples) < 0.05 * len(samples)


def test_level_follows_a_link_that_degrades_and_recovers():
    controller = QualityController()
    states = []
    for index, rate_mbit_s in enumerate((1000, 3, 1000)):
        simulate_link(controller, rate_mbit_s, 0.01, start_s=40 * index, duration_s=40)
        states.append((controller.level, controller.is_reduced))
    assert states == [(3, False), (0, True), (3, False)]


@pytest.mark.parametrize(
    ('frame_width', 'changes', 'expected'),
    [
        (1920, {}, [(480, 60), (960, 70), (1920, 55), (1920, 85)]),
        (3840, {}, [(480, 60), (960, 70), (1920, 55), (1920, 85)]),
        (320, {}, [(320, 60), (320, 70), (320, 55), (320, 85)]),
        (
            1920,
            {'compressed__width': 1280, 'compressed__quality': 65},
            [(480, 60), (640, 65), (1280, 55), (1280, 65)],
        ),
    ],
)
def test_format_of_each_level(frame_width, changes, expected):
    controller = QualityController()
    formats = []
    for controller.level in range(4):
        formats.append(controller.select_format(frame_width, replace(Settings(), **changes)))
    assert formats == expected

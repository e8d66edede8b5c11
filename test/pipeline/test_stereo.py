import random

import pytest

from cmnet_ros.pipeline.stereo import StereoSynchronizer


def test_only_equal_stamps_are_paired():
    rng = random.Random(0)
    for _ in range(50):
        stamps = [[stamp for stamp in range(40) if rng.random() < 0.8] for _ in range(2)]
        lag = rng.uniform(-3, 3)
        events = sorted(
            (stamp + lag * camera_index, camera_index, stamp)
            for camera_index in (0, 1)
            for stamp in stamps[camera_index]
        )
        synchronizer = StereoSynchronizer()
        pairs = [
            pair
            for _, camera_index, stamp in events
            if (pair := synchronizer.add_frame(camera_index, stamp, (camera_index, stamp)))
        ]
        assert pairs == [[(0, stamp), (1, stamp)] for stamp in stamps[0] if stamp in stamps[1]]


def test_unpaired_frames_are_counted_and_the_queue_is_bounded():
    synchronizer = StereoSynchronizer()
    assert not any(synchronizer.add_frame(0, stamp, 'left') for stamp in range(100))
    assert synchronizer.unpaired_counts == [95, 0]


@pytest.mark.parametrize('lead_frame_count', [1, 3, 20])
@pytest.mark.parametrize('lag', [-0.3, 0.3])
def test_zero_stamps_are_paired_by_receive_time(lead_frame_count, lag):
    events = [(frame_index, 0, frame_index) for frame_index in range(40)]
    events += [(frame_index + lag, 1, frame_index) for frame_index in range(lead_frame_count, 40)]
    synchronizer = StereoSynchronizer()
    added = (
        synchronizer.add_frame(camera_index, 0, frame_index, time_s)
        for time_s, camera_index, frame_index in sorted(events)
    )
    assert [pair for pair in added if pair][-15:] == [
        [frame_index, frame_index] for frame_index in range(25, 40)
    ]

import numpy as np
import pytest

from cmnet_ros.report.samples import BucketSampler


@pytest.mark.parametrize('seed', range(20))
def test_sampler_keeps_best_item_per_bucket_within_capacity(seed):
    rng = np.random.default_rng(seed)
    capacity = rng.integers(1, 20)
    positions = rng.exponential(1, 300).cumsum()
    scores = rng.integers(0, 4, 300)
    sampler = BucketSampler(0.5, capacity)
    for index, (position, score) in enumerate(zip(positions, scores, strict=True)):
        if sampler.would_accept(position, score):
            sampler.add_item(position, index, score)
        assert len(sampler.items) <= capacity
    bucket_indices = positions // sampler.bucket_width
    assert sampler.items == [
        np.where(bucket_indices == bucket_index, scores, -1).argmax()
        for bucket_index in np.unique(bucket_indices)
    ]
    assert len(np.unique(positions // (sampler.bucket_width / 2))) > capacity


def test_accepted_frame_count_grows_logarithmically_with_duration():
    def count_accepted_frames(hours):
        sampler = BucketSampler(0.5, 4000)
        count = 0
        for time_s in np.arange(0, hours * 3600, 0.25).tolist():
            if sampler.would_accept(time_s):
                sampler.add_item(time_s, None)
                count += 1
        return count

    # 4,000 buckets fill the first 2,000 s, and each doubling of the duration adds 2,000 more.
    assert count_accepted_frames(1) == pytest.approx(4000 + 1600, abs=1)
    assert count_accepted_frames(10) == pytest.approx(4000 + 4 * 2000 + 4000 / 16, abs=1)

from dataclasses import replace

import numpy as np
import pytest
from offline.bag_helpers import get_shared_enhancer, make_job
from offline.video_helpers import RecordingProgress
from report.synthetic_frames import (
    blur_frame,
    make_frames_at_1_hz,
    make_lazy_frame,
    make_scene,
    make_uniform_frame,
    sample_frames,
)

from cmnet_ros import measure_cast
from cmnet_ros.engine.stream import Stream
from cmnet_ros.errors import EnhancementError
from cmnet_ros.report import sampler
from cmnet_ros.report.sampler import select_slider_frames
from cmnet_ros.report.samples import SamplingLimits


def get_frame_numbers(camera_sampler):
    return [sample.frame_number for sample in camera_sampler.samples.items]


def get_slider_times(frames, count):
    [camera_sampler] = sample_frames(make_frames_at_1_hz(frames))
    return [
        candidate.sample.time_s
        for candidate in select_slider_frames(camera_sampler.candidates.items, count)
    ]


def test_only_two_frames_per_second_are_decoded():
    progress = RecordingProgress()
    [camera_sampler] = sample_frames(
        (make_lazy_frame(None if i % 16 else make_scene(), i / 32) for i in range(64)), progress
    )
    assert (get_frame_numbers(camera_sampler), camera_sampler.frame_count, progress.warnings) == (
        [1, 17, 33, 49],
        64,
        [],
    )


def test_sample_casts_match_public_api():
    pixels = make_scene(tint=(0.3, 0.9, 1))
    [camera_sampler] = sample_frames([make_lazy_frame(pixels, 0.0)])
    [sample] = camera_sampler.samples.items
    assert sample.before == measure_cast(pixels)
    assert sample.after == measure_cast(get_shared_enhancer().enhance(pixels))


@pytest.mark.parametrize(
    ('shape', 'expected_shape'), [((1080, 1920), (540, 960)), ((1920, 1080), (960, 540))]
)
def test_frames_are_downscaled_before_enhancement(monkeypatch, shape, expected_shape):
    observed_shapes = []
    monkeypatch.setattr(
        Stream,
        'enhance',
        lambda _, pixels, *args, **kwargs: observed_shapes.append(pixels.shape) or pixels,
    )
    sample_frames([make_lazy_frame(np.zeros(shape, np.uint8), 0.0)])
    assert observed_shapes == [expected_shape]


@pytest.mark.parametrize('get_stamp_s', [lambda _: 0.0, lambda i: -i / 30, lambda i: i % 10 / 30])
def test_non_monotonic_timestamps_sample_whole_sequence(get_stamp_s):
    [camera_sampler] = sample_frames(
        make_lazy_frame(make_scene(), get_stamp_s(index)) for index in range(70)
    )
    assert get_frame_numbers(camera_sampler) == pytest.approx([1, 16, 31, 46, 61], abs=1)


def test_invalid_frame_warns_and_next_frame_is_sampled():
    progress = RecordingProgress()
    [camera_sampler] = sample_frames(
        [
            make_lazy_frame(make_scene(), 0.0),
            make_lazy_frame(None, 2.0),
            make_lazy_frame(make_scene(), 2.1),
        ],
        progress,
    )
    assert get_frame_numbers(camera_sampler) == [1, 3]
    assert progress.warnings == ['front, frame 2 at 2.0 s: the data is truncated']


def test_invalid_frame_warnings_are_capped():
    progress = RecordingProgress()
    assert sample_frames(make_frames_at_1_hz([None] * 1000), progress) == []
    assert (len(progress.warnings), progress.warnings[-1]) == (
        11,
        'front: 1,000 invalid frames in total',
    )


def test_enhancement_error_produces_warning_and_no_sample(monkeypatch):
    def raise_enhancement_error(*_, **__):
        raise EnhancementError('the network gave NaN')

    progress = RecordingProgress()
    monkeypatch.setattr(Stream, 'enhance', raise_enhancement_error)
    assert sample_frames([make_lazy_frame(make_scene(), None, name='a.jpg')], progress) == []
    assert progress.warnings == ['a.jpg: the network gave NaN']


def test_cameras_share_sample_limit_and_stay_evenly_spaced(monkeypatch):
    def divide_limits(camera_count):
        return replace(single_camera_limits, max_samples=12 // camera_count)

    single_camera_limits = SamplingLimits.from_camera_count(1)
    monkeypatch.setattr(SamplingLimits, 'from_camera_count', divide_limits)
    frames = (
        make_lazy_frame(make_scene(), float(i), camera) for camera in 'abc' for i in range(16)
    )
    samplers = sampler.sample_cameras(frames, make_job(), RecordingProgress())
    assert {
        camera_sampler.name: get_frame_numbers(camera_sampler) for camera_sampler in samplers
    } == {name: [1, 5, 9, 13] for name in 'abc'}


def test_total_sample_limit_does_not_grow_with_camera_count():
    assert (
        100 * SamplingLimits.from_camera_count(100).max_samples
        <= 2 * SamplingLimits.from_camera_count(2).max_samples
    )


def test_sliders_select_sharpest_frame_of_each_part():
    frames = [make_scene(i) if i in (1, 3, 8) else blur_frame(make_scene(i)) for i in range(9)]
    assert get_slider_times(frames, 3) == [1, 3, 8]


def test_sliders_skip_black_white_and_duplicate_frames():
    black = make_uniform_frame(0)
    white = make_uniform_frame(255)
    frames = [black, make_scene(1), make_scene(1) + 2, white, make_scene(2), make_scene(1)]
    assert get_slider_times(frames, 6) == [1, 4]


def test_sliders_prefer_well_exposed_frames():
    spot = make_scene(1)
    spot[:, 16:] = 0
    assert get_slider_times([spot, make_scene(2) // 2], 1) == [1]

import math

import numpy as np
import pytest
from engine.scenarios import apply_gain, enhance_frames
from engine.support import compute_absolute_difference

from cmnet_ros.errors import InputError


@pytest.fixture(scope='module')
def fading_frames(image):
    """A fade too gradual to be detected as a cut, so the filter lags behind it."""
    return [apply_gain(image, 1 - 0.02 * index) for index in range(8)]


def get_last_result(enhancer, frames, stamps):
    stream = enhancer.stream()
    return [stream.enhance(*arguments) for arguments in zip(frames, stamps, strict=True)][-1]


def count_colors_and_mappings(images, results):
    """Count the distinct input colors, and the distinct (input, output) color pairs."""
    raw = np.reshape(images, (-1, 3))
    both = np.hstack([raw, np.reshape(results, (-1, 3))])
    return len(np.unique(raw, axis=0)), len(np.unique(both, axis=0))


@pytest.mark.parametrize(
    'stamps',
    [
        [0] * 8,
        [1.8e9] * 8,
        [math.nan] * 8,
        [math.inf] * 8,
        [0, 1 / 30, math.nan, 3 / 30, 3 / 30, 4 / 30, 5 / 30, 6 / 30],
        1.8e9 + np.arange(8) / 30,
    ],
    ids=['zero', 'repeated', 'nan', 'infinite', 'mixed', 'epoch'],
)
def test_uninformative_stamps_count_as_30_hz(enhancer, fading_frames, stamps):
    *_, expected = enhance_frames(enhancer, fading_frames)
    assert compute_absolute_difference(expected, enhancer.enhance(fading_frames[-1])).mean() > 2
    assert (
        compute_absolute_difference(
            get_last_result(enhancer, fading_frames, stamps), expected
        ).mean()
        < 0.01
    )


@pytest.mark.parametrize('stamp', [0.0, -5.0, 2.0, math.inf])
def test_stamp_jump_resets_the_filter(enhancer, fading_frames, stamp):
    result = get_last_result(enhancer, fading_frames, [*np.arange(7) / 30, stamp])
    assert np.array_equal(result, enhancer.enhance(fading_frames[-1]))


def test_lower_frame_rate_converges_in_fewer_frames(enhancer, fading_frames):
    unfiltered = enhancer.enhance(fading_frames[-1])
    fast, slow = (list(enhance_frames(enhancer, fading_frames, rate_hz))[-1] for rate_hz in (60, 2))
    assert (
        compute_absolute_difference(slow, unfiltered).mean()
        < compute_absolute_difference(fast, unfiltered).mean() / 2
    )


def test_frame_size_change_resets_the_filter(enhancer, fading_frames):
    result = get_last_result(
        enhancer, [*fading_frames[:-1], fading_frames[-1][1:]], np.arange(8) / 30
    )
    assert np.array_equal(result, enhancer.enhance(fading_frames[-1][1:]))


def test_rejected_frames_leave_the_state_unchanged(enhancer, fading_frames):
    stream = enhancer.stream()
    stream.enhance(fading_frames[0], 0)
    with pytest.raises(InputError, match=r'stamp must .*got None'):
        stream.enhance(fading_frames[5], None)
    with pytest.raises(InputError, match='float'):
        stream.enhance_pair((fading_frames[5], fading_frames[5] / 255), 0)
    with pytest.raises(InputError, match='got 3 images'):
        stream.enhance_pair(fading_frames[:3], 0)
    assert np.array_equal(
        stream.enhance(fading_frames[1], 0), get_last_result(enhancer, fading_frames[:2], [0, 0])
    )


@pytest.mark.parametrize('holds_from_start', [True, False])
def test_hold_maps_each_color_to_one_output(enhancer, image, holds_from_start):
    stream = enhancer.stream()
    stream.hold = holds_from_start
    for _ in range(20 if holds_from_start else 2):
        stream.enhance(image, 0)
    stream.hold = True
    frames = [image, image[::-1, ::-1], np.minimum(image, image[0, 0])]
    results = [stream.enhance(frame, -10 * index) for index, frame in enumerate(frames)]
    color_count, mapping_count = count_colors_and_mappings(frames, results)
    assert mapping_count == color_count
    assert compute_absolute_difference(results[0], image).mean() > 5


def test_releasing_hold_resumes_adaptation(enhancer, image):
    stream = enhancer.stream()
    stream.hold = True
    stream.enhance(image, 0)
    stream.hold = False
    assert (
        compute_absolute_difference(
            stream.enhance(image // 2, 0), enhancer.enhance(image // 2)
        ).max()
        <= 1
    )


def test_stereo_pair_shares_one_mapping_without_local_maps(enhancer, image):
    pair = image[:, :-60], image[:, 60:]
    results = enhancer.stream().enhance_pair(pair, 0)
    color_count, mapping_count = count_colors_and_mappings(pair, results)
    assert mapping_count == color_count
    assert compute_absolute_difference(results[1], pair[1]).mean() > 5


def test_stereo_pair_applies_bgr_and_out_per_image(enhancer, image):
    out = np.empty_like(image), np.empty_like(image)
    enhancer.stream().enhance_pair((image, image[..., ::-1]), 0, bgr=(False, True), out=out)
    expected, _ = enhancer.stream().enhance_pair((image, image), 0)
    assert np.array_equal(out[0], expected)
    assert compute_absolute_difference(out[1][..., ::-1], expected).max() <= 1


def test_fixed_mapping_reproduces_its_source_stream(enhancer, image):
    source_stream = enhancer.stream()
    target_stream = enhancer.stream()
    source_stream.hold = True
    expected = source_stream.enhance(image, 0.0)
    target_stream.fixed_mapping = source_stream.mapping
    target_stream.enhance(255 - image, 0.0)
    assert np.array_equal(target_stream.enhance(image[:50, :70], 9.0), expected[:50, :70])

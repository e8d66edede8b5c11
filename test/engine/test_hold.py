"""Which frames `hold` takes its mapping from, and how long it keeps it."""

import av
import cv2
import numpy as np
import pytest
import torch
from engine.scenarios import apply_gain
from engine.support import compute_absolute_difference

from cmnet_ros import Enhancer
from cmnet_ros.errors import EnhancementError


def start_hold(enhancer, frames=(), rate_hz=30, **options):
    """Return a stream that has `hold` on from the start, and its outputs for `frames`."""
    stream = enhancer.stream()
    stream.hold = True
    return stream, [
        stream.enhance(frame, index / rate_hz, **options) for index, frame in enumerate(frames)
    ]


def make_bands(image, *colors):
    """Return a textured frame of horizontal bands."""
    bands = cv2.resize(np.uint8(colors)[:, None], image.shape[1::-1], None, 0, 0, cv2.INTER_NEAREST)
    return (bands * (0.8 + image[..., 1:2] / 1275)).astype(np.uint8)


def read_frames(path, frame_count):
    with av.open(path) as container:
        frames = zip(range(frame_count), container.decode(video=0), strict=False)
        return [frame.to_ndarray(format='rgb24', width=320, height=180) for _, frame in frames]


UNUSABLE_FRAMES = {
    'black': np.zeros_like,
    'sensor noise': lambda image: np.random.default_rng(0).integers(
        24, size=image.shape, dtype='B'
    ),
    'white': lambda image: np.full_like(image, 255),
    'overexposed': lambda image: apply_gain(image, 3),
    'decoder fill': lambda image: np.full_like(image, (0, 135, 0)),
    'wooden deck': lambda image: make_bands(image, (200, 200, 205), (170, 120, 80)),
    'sky, sea and steel deck': lambda image: make_bands(
        image, (150, 190, 235), (60, 100, 130), (120, 122, 125)
    ),
}


@pytest.mark.parametrize('name', UNUSABLE_FRAMES)
def test_unusable_frames_are_enhanced_normally_and_do_not_affect_the_mapping(
    enhancer, dive_frames, name
):
    unusable = UNUSABLE_FRAMES[name](dive_frames[0])
    stream, outputs = start_hold(enhancer, [unusable] * 4, rate_hz=0.1)
    assert stream.is_hold_waiting
    assert np.array_equal(outputs[-1], enhancer.enhance(unusable))
    outputs = [stream.enhance(frame, 30) for frame in dive_frames]
    assert not stream.is_hold_waiting
    assert np.array_equal(outputs, start_hold(enhancer, dive_frames)[1])


@pytest.mark.parametrize(('start_gain', 'frame_count'), [(0, 15), (0, 120), (0.4, 30), (3, 45)])
def test_mapping_is_taken_after_a_fade(enhancer, image, start_gain, frame_count):
    fade = [apply_gain(image, gain) for gain in np.linspace(start_gain, 1, frame_count)]
    stream, outputs = start_hold(enhancer, fade + [image] * 20)
    assert not stream.is_hold_waiting
    assert np.array_equal(outputs[-1], start_hold(enhancer, [image])[1][0])


def test_flickering_light_engages_after_the_timeout(enhancer, image):
    stream, _ = start_hold(enhancer, [image, apply_gain(image, 0.7)] * 14, rate_hz=5)
    assert not stream.is_hold_waiting


@pytest.mark.parametrize(
    ('convert', 'bgr'),
    [
        (lambda image: image[..., 1], True),
        (lambda image: image[..., [1, 1, 1]], False),
        (lambda image: image[..., ::-1], True),
        (lambda image: image * np.uint16(257), False),
        (torch.tensor, False),
    ],
    ids=['mono', 'mono as color', 'bgr', '16-bit', 'tensor'],
)
def test_hold_engages_for_every_frame_format(enhancer, image, convert, bgr):
    stream, _ = start_hold(enhancer, [convert(image * 0)] * 2 + [convert(image)], 1, bgr=bgr)
    assert stream.is_hold_waiting
    stream.enhance(convert(image), 3, bgr=bgr)
    assert not stream.is_hold_waiting


def test_stereo_pair_waits_and_then_holds(enhancer, image):
    stream, _ = start_hold(enhancer)
    for stamp_s, frame in enumerate([image * 0, image, image, image // 2]):
        stream.enhance_pair((frame, frame), stamp_s)
    _, right = stream.enhance_pair((image // 3, image), 4)
    assert np.array_equal(right, start_hold(enhancer, [image])[1][0])


def test_held_mapping_survives_an_error_and_a_new_enhancer(enhancer, image, monkeypatch):
    def raise_error(_operation):
        raise EnhancementError

    stream, outputs = start_hold(enhancer, [image] * 2, rate_hz=1)
    stream.enhancer = Enhancer(device='cpu', resolution=96)
    with monkeypatch.context() as patch:
        patch.setattr(stream.enhancer, 'run_with_cpu_fallback', raise_error)
        with pytest.raises(EnhancementError):
            stream.enhance(image, 2)
    stream.enhance(image // 2, 3)
    assert np.array_equal(stream.enhance(image, 4), outputs[0])


def test_switching_hold_on_keeps_the_mapping_in_use(enhancer, image):
    stream = enhancer.stream()
    stream.enhance(image, 0)
    mapping = stream.mapping
    stream.hold = True
    stream.enhance(image // 2, 1)
    assert not stream.is_hold_waiting
    assert stream.mapping is mapping


@pytest.mark.parametrize('name', ['reef_720p', 'lamps_1080p', 'night_1080p', 'green_left_half'])
def test_hold_engages_on_real_dives(enhancer, data_directory, name):
    stream, _ = start_hold(enhancer, read_frames(data_directory / f'video/{name}.mp4', 20))
    assert not stream.is_hold_waiting


@pytest.mark.parametrize('name', ['black', 'deck'])
def test_real_start_does_not_affect_the_underwater_part(enhancer, data_directory, name):
    frames = read_frames(data_directory / f'field/hold_{name}_start.mp4', 45)
    _, outputs = start_hold(enhancer, frames)
    _, expected = start_hold(enhancer, frames[15:])
    assert compute_absolute_difference(np.array(outputs[15:]), np.array(expected)).max() == 0

import re
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from engine.support import compute_absolute_difference

from cmnet_ros import Enhancer
from cmnet_ros.errors import EnhancementError, InputError
from cmnet_ros.model.factory import load_weights, save_weights


@pytest.fixture(scope='module')
def full_resolution_enhancer():
    return Enhancer(device='cpu', resolution=0)


@pytest.mark.parametrize('strength', [0, np.float32(0.5), 1])
def test_strength_blends_input_and_full_result(enhancer, image, strength, monkeypatch):
    full = enhancer.enhance(image).astype(float)
    assert compute_absolute_difference(full, image).mean() > 5
    monkeypatch.setattr(enhancer, 'strength', strength)
    rounding = 0.75 if 0 < strength < 1 else 0
    assert (
        compute_absolute_difference(
            enhancer.enhance(image), image + (full - image) * strength
        ).max()
        <= rounding
    )


def test_bgr_matches_rgb(enhancer, image):
    from_bgr = enhancer.enhance(image[..., ::-1], bgr=True)
    assert compute_absolute_difference(from_bgr[..., ::-1], enhancer.enhance(image)).max() <= 1


def test_uint16_matches_uint8_with_finer_quantization(enhancer, image):
    result = enhancer.enhance(image.astype(np.uint16) * 257)
    assert result.dtype == np.uint16
    assert compute_absolute_difference(result / 257, enhancer.enhance(image)).mean() < 0.5
    assert len(np.unique(result)) > 5000


@pytest.mark.parametrize('bgr', [False, True])
def test_mono_output_is_luma_of_enhanced_gray_image(enhancer, image, bgr):
    mono = image[..., 1]
    luma = enhancer.enhance(np.dstack([mono] * 3)) @ [0.299, 0.587, 0.114]
    assert compute_absolute_difference(enhancer.enhance(mono, bgr=bgr), luma).max() < 0.6


def test_hazy_mono_gains_contrast(enhancer, image):
    hazy = image[..., 1] // 3 + 80
    assert enhancer.enhance(hazy).std() > 1.2 * hazy.std()


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
@pytest.mark.parametrize('shape', [(1, 1, 3), (1, 1), (1, 300, 3), (301, 1, 3), (37, 53), (3, 3)])
def test_output_keeps_shape_and_dtype(enhancer, full_resolution_enhancer, shape, dtype):
    pixels = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    for result in enhancer.enhance(pixels), full_resolution_enhancer.enhance(pixels):
        assert (result.shape, result.dtype) == (shape, dtype)


@pytest.mark.parametrize(
    'view',
    [
        lambda pixels: pixels[::2, 1::3],
        lambda pixels: pixels[::-1, :, ::-1],
        lambda pixels: pixels[:, ::-1, 1],
        lambda pixels: np.broadcast_to(pixels[0], pixels.shape),
        np.asfortranarray,
        np.rot90,
    ],
)
def test_read_only_view_matches_its_copy(enhancer, image, view):
    assert np.array_equal(enhancer.enhance(view(image)), enhancer.enhance(view(image).copy()))


@pytest.mark.parametrize('channels', [slice(None), 1])
@pytest.mark.parametrize('first_row', [0, 7, 180], ids=['in_place', 'overlapping', 'disjoint'])
def test_out_may_overlap_the_input(enhancer, image, channels, first_row):
    source = image[..., channels]
    buffer = np.concatenate([source, source])
    out = buffer[first_row : first_row + len(source)]
    assert enhancer.enhance(buffer[: len(source)], out=out) is out
    assert np.array_equal(out, enhancer.enhance(source))


@pytest.mark.parametrize(
    'out',
    [
        np.zeros((4, 5, 3), np.uint8),
        np.zeros((4, 4, 3), np.uint16),
        np.zeros((4, 8, 3), np.uint8)[:, ::2],
        np.frombuffer(bytes(48), np.uint8).reshape(4, 4, 3),
        bytearray(48),
    ],
)
def test_mismatched_out_raises_input_error(enhancer, out):
    with pytest.raises(InputError, match=r'out must .* uint8 array of shape \(4, 4, 3\)'):
        enhancer.enhance(np.zeros((4, 4, 3), np.uint8), out=out)


@pytest.mark.parametrize(
    ('invalid_image', 'message'),
    [
        (None, 'NoneType'),
        (torch.zeros(4, 4, 3), 'Tensor'),
        (np.zeros((4, 4, 3), np.float32), 'float32'),
        (np.zeros((4, 4, 3), '>u2'), 'native'),
        (np.zeros((4, 4, 4), np.uint8), 'shape'),
        (np.zeros((0, 4, 3), np.uint8), r'\(0, 4, 3\)'),
    ],
)
def test_invalid_image_raises_input_error(enhancer, invalid_image, message):
    with pytest.raises(InputError, match=message):
        enhancer.enhance(invalid_image)


@pytest.mark.parametrize(
    ('option', 'value'),
    [('resolution', value) for value in (63, 513, -1, 128.5, False, '1280x720', (64, 64))]
    + [('strength', value) for value in (-0.1, 1.1, float('nan'), '1', None)]
    + [('clarity', value) for value in (-0.1, 2.1, float('nan'), '1', None)]
    + [('threads', value) for value in (-1, 257, 1.5, '2', True)]
    + [('device', value) for value in ('gpu', 'cuda:', None)],
)
def test_invalid_option_error_names_option_and_value(option, value):
    with pytest.raises(InputError, match=f'^{option} must .*got {re.escape(repr(value))}'):
        Enhancer(**{option: value})


def test_device_is_case_insensitive():
    assert Enhancer(device='CPU').device == 'cpu'


def test_concurrent_streams_match_sequential_streams(enhancer, dive_frames):
    def enhance_clip(start):
        stream = enhancer.stream()
        frames = (cv2.resize(frame, (800, 450)) for frame in dive_frames[start : start + 5])
        return [stream.enhance(frame, index / 30) for index, frame in enumerate(frames)]

    starts = range(0, 40, 10)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(enhance_clip, starts)), list(map(enhance_clip, starts)))


def test_result_is_independent_of_thread_count(image):
    large = cv2.resize(image, (800, 450))
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(
            lambda thread_count: Enhancer(None, 'cpu', threads=thread_count).enhance(large), (1, 3)
        )
        assert np.array_equal(*results)


@pytest.mark.parametrize('resolution', [0, 64])
def test_caller_autocast_does_not_affect_result(image, resolution):
    with torch.autocast('cpu'):
        with_autocast = Enhancer(device='cpu', resolution=resolution).enhance(image)
    assert np.array_equal(
        with_autocast, Enhancer(device='cpu', resolution=resolution).enhance(image)
    )


def test_overflow_raises_and_leaves_out_unchanged(image, tmp_path):
    model = load_weights()
    for weight in model.acm.base.parameters():
        weight.fill_(1e30)
    save_weights(model, tmp_path / 'overflow.safetensors')
    out = image.copy()
    with pytest.raises(EnhancementError, match='NaN or infinity'):
        Enhancer(tmp_path / 'overflow.safetensors', 'cpu').enhance(image, out=out)
    assert np.array_equal(out, image)

"""`Stream.enhance_yuv` against conversion to RGB, enhancement, and conversion back."""

import cv2
import numpy as np
import pytest

from cmnet_ros import Enhancer
from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.engine.pytorch.backend import TorchBackend
from cmnet_ros.errors import InputError

# The matrices of ITU-R BT.709 in limited range, and of JFIF (BT.601 in full range).
BT709_LIMITED = np.array(
    [
        [46.559, 156.629, 15.812, 16],
        [-25.664, -86.336, 112, 128],
        [112, -101.730, -10.270, 128],
        [0, 0, 0, 1],
    ]
)
BT601_FULL = np.array(
    [
        [76.245, 149.685, 29.07, 0],
        [-43.028, -84.472, 127.5, 128],
        [127.5, -106.765, -20.735, 128],
        [0, 0, 0, 1],
    ]
)


def make_yuv_image(rgb, matrix=BT709_LIMITED, padding=0):
    height, width = rgb.shape[:2]
    planes = [np.zeros((height // n, width // n + padding), np.uint8) for n in (1, 2, 2)]
    image = Yuv420Image(planes, width, matrix)
    image.copy_from_rgb(rgb)
    return image


def enhance_yuv(stream, image, stamp_s=0.0, matrix=None):
    matrix = image.rgb_to_yuv if matrix is None else matrix
    out = make_yuv_image(np.zeros(image.shape, np.uint8), matrix)
    stream.enhance_yuv(image, stamp_s, out)
    return out


def assert_matches_rgb_path(actual, expected_rgb):
    expected = make_yuv_image(expected_rgb, actual.rgb_to_yuv)
    samples = (np.concatenate(image.planes, axis=None) for image in (actual, expected))
    assert cv2.PSNR(*samples) > 45


@pytest.mark.parametrize('size', [(2, 2), (34, 6), (320, 180), (642, 482)])
@pytest.mark.parametrize(
    ('input_matrix', 'output_matrix', 'padding'),
    [
        (BT709_LIMITED, BT709_LIMITED, 0),
        (BT601_FULL, BT601_FULL, 5),
        (BT601_FULL, BT709_LIMITED, 64),
    ],
)
def test_video_matches_the_rgb_path(
    enhancer, dive_frames, size, input_matrix, output_matrix, padding
):
    yuv_stream = enhancer.stream()
    rgb_stream = enhancer.stream()
    for index, frame in enumerate(dive_frames[:3]):
        image = make_yuv_image(cv2.resize(frame, size), input_matrix, padding)
        actual = enhance_yuv(yuv_stream, image, index / 30, output_matrix)
        assert_matches_rgb_path(actual, rgb_stream.enhance(image.to_rgb(), index / 30))


def test_colors_outside_the_rgb_gamut_are_clipped_as_in_the_rgb_path(enhancer, image):
    source = make_yuv_image(image)
    rng = np.random.default_rng(0)
    for plane in source.planes:
        plane[:] = rng.integers(256, size=plane.shape)
    actual = enhance_yuv(enhancer.stream(), source)
    assert_matches_rgb_path(actual, enhancer.enhance(source.to_rgb()))


def test_strength_0_preserves_the_planes(enhancer, image, monkeypatch):
    monkeypatch.setattr(enhancer, 'strength', 0)
    source = make_yuv_image(image)
    for actual, expected in zip(
        enhance_yuv(enhancer.stream(), source).planes, source.planes, strict=True
    ):
        assert np.mean(actual != expected) < 0.01


def test_hold_takes_its_mapping_from_yuv_frames(enhancer, image):
    stream = enhancer.stream()
    stream.hold = True
    for index in range(8):
        enhance_yuv(stream, make_yuv_image(image), index / 10)
    assert not stream.is_hold_waiting
    dimmed = make_yuv_image(image // 2)
    assert_matches_rgb_path(enhance_yuv(stream, dimmed, 1.0), stream.enhance(dimmed.to_rgb(), 1.0))


def test_pytorch_backend_converts_through_rgb(image, monkeypatch):
    monkeypatch.setattr(
        Enhancer, '_create_backend', lambda self, _: TorchBackend(self._weights, 'cpu', 64)
    )
    enhancer = Enhancer()
    source = make_yuv_image(image)
    assert_matches_rgb_path(
        enhance_yuv(enhancer.stream(), source), enhancer.enhance(source.to_rgb())
    )


def test_output_must_be_separate_and_of_the_same_size(enhancer, image):
    source = make_yuv_image(image)
    for out in source, make_yuv_image(image[:-2]):
        with pytest.raises(InputError, match='out must be a writable 320x180 image'):
            enhancer.stream().enhance_yuv(source, 0, out)


@pytest.mark.parametrize(
    ('shapes', 'width', 'message'),
    [
        ([(4, 3), (2, 2), (2, 2)], 3, 'even size, got 3x4'),
        ([(4, 4), (1, 2), (2, 2)], 4, 'plane of 2 rows'),
        ([(4, 4), (2, 2), (2, 2)], 6, 'at least 6 columns'),
    ],
)
def test_planes_of_the_wrong_size_are_rejected(shapes, width, message):
    with pytest.raises(InputError, match=message):
        Yuv420Image([np.zeros(shape, np.uint8) for shape in shapes], width, BT709_LIMITED)

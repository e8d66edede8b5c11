import av
import cv2
import numpy as np
import pytest

from cmnet_ros import Enhancer
from cmnet_ros.color.cast import measure_cast
from cmnet_ros.engine.stream import Stream
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.video.yuv import BT601, SRGB_TAGS, ColorTags, frame_to_image, image_to_frame
from cmnet_ros.media.video.yuv_frame import YuvFrame
from cmnet_ros.pipeline.camera import CameraPipeline
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.simulation.video import simulate_dive

FULL_RANGE_BT601 = ColorTags(BT601, full_range=True)
PQ_TRANSFER = 16


@pytest.fixture(scope='module')
def enhancer():
    return Enhancer(device='cpu')


@pytest.fixture(scope='module')
def source():
    [rgb] = simulate_dive(1, (322, 180))
    rgb[:, :40] = rgb[:, -40:] = 0
    cv2.putText(rgb, 'DEPTH 12.4 m', (50, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    return YuvFrame(FULL_RANGE_BT601.assign_to(image_to_frame(ImageBuffer(rgb), FULL_RANGE_BT601)))


@pytest.mark.parametrize('tags', [None, FULL_RANGE_BT601])
def test_yuv_frame_stays_in_yuv_and_matches_the_rgb_path(enhancer, source, tags):
    [result] = CameraPipeline(yuv_output_tags=tags).enhance(enhancer, [source], 0, Settings())
    expected_tags = tags or SRGB_TAGS
    assert ColorTags.from_frame(result.output.frame) == expected_tags
    expected = ImageBuffer(enhancer.enhance(frame_to_image(source.frame).pixels))
    expected_planes = image_to_frame(expected, expected_tags).to_ndarray()
    assert cv2.PSNR(result.output.frame.to_ndarray(), expected_planes) > 45


@pytest.mark.parametrize(
    ('max_width', 'expected_type'),
    [(214, YuvFrame), (72, YuvFrame), (215, ImageBuffer), (160, ImageBuffer)],
)
def test_resized_frame_stays_in_yuv_if_its_size_is_even(source, max_width, expected_type):
    resized = source.resize_to_max_width(max_width)
    expected = source.to_image().resize_to_max_width(max_width)
    assert (type(resized), resized.size) == (expected_type, expected.size)
    if expected_type is YuvFrame:
        assert resized.tags == FULL_RANGE_BT601
        expected_planes = image_to_frame(expected, FULL_RANGE_BT601).to_ndarray()
        assert cv2.PSNR(resized.frame.to_ndarray(), expected_planes) > 45


def test_casts_match_those_of_the_converted_images(enhancer, source):
    [result] = CameraPipeline().enhance(enhancer, [source], 0, Settings())
    for cast, image in zip(result.casts, (result.before, result.after), strict=True):
        expected = measure_cast(image.rgb)
        assert (cast.hue, cast.lab) == (expected.hue, pytest.approx(expected.lab, abs=0.05))


@pytest.mark.parametrize('enabled', [False, True], ids=['disabled', 'failed'])
def test_frame_passes_through_with_the_output_tags(enhancer, source, monkeypatch, enabled):
    monkeypatch.setattr(Stream, 'enhance_yuv', lambda *_: 1 / 0)
    [result] = CameraPipeline().enhance(enhancer, [source], 0, Settings(enabled=enabled))
    assert isinstance(result.error, ZeroDivisionError) == enabled
    assert result.output.tags == SRGB_TAGS
    assert cv2.PSNR(result.after.pixels, result.before.pixels) > 45


def test_stereo_pair_is_enhanced_in_rgb(enhancer, source):
    results = CameraPipeline().enhance(enhancer, [source, source], 0, Settings())
    expected, _ = enhancer.stream().enhance_pair((source.to_image().pixels,) * 2, 0)
    assert [np.array_equal(result.output.pixels, expected) for result in results] == [True, True]


@pytest.mark.parametrize(
    ('width', 'pixel_format', 'transfer', 'is_supported'),
    [
        (4, 'yuv420p', 1, True),
        (4, 'yuvj420p', 2, True),
        (5, 'yuv420p', 1, False),
        (4, 'yuv422p', 1, False),
        (4, 'yuv420p10le', 1, False),
        (4, 'yuv420p', PQ_TRANSFER, False),
    ],
)
def test_only_ordinary_420_frames_stay_in_yuv(width, pixel_format, transfer, is_supported):
    frame = av.VideoFrame(width, 4, pixel_format)
    frame.color_trc = transfer
    assert (YuvFrame.from_frame(frame) is not None) == is_supported

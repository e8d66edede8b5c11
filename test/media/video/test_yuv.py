import av
import numpy as np
import pytest

from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.video.yuv import ColorTags, frame_to_image, image_to_frame

# Y, Cb and Cr of the 75% yellow, cyan and blue bars, by matrix: SMPTE RP 219 and ITU-R BT.801.
YUV_BARS = {
    1: [(168, 44, 136), (145, 147, 44), (28, 212, 120)],
    6: [(162, 44, 142), (131, 156, 44), (35, 212, 114)],
}
RGB_BARS = [(191, 191, 0), (0, 191, 191), (0, 0, 191)]


def make_solid_frame(levels, pixel_format, matrix):
    frame = av.VideoFrame(33, 17, pixel_format)
    dtype = np.dtype(np.uint16 if pixel_format.endswith('le') else np.uint8)
    for plane, level in zip(frame.planes, levels, strict=True):
        plane.update(np.full(plane.buffer_size // dtype.itemsize, level, dtype))
    frame.colorspace = matrix
    return frame


@pytest.mark.parametrize('matrix', YUV_BARS)
@pytest.mark.parametrize(
    ('pixel_format', 'scale'),
    [('yuv420p', 1), ('yuv411p', 1), ('yuv422p10le', 4), ('yuv444p12le', 16)],
)
def test_color_bars_decode_to_the_reference_values(matrix, pixel_format, scale):
    for levels, color in zip(YUV_BARS[matrix], RGB_BARS, strict=True):
        image = frame_to_image(make_solid_frame(np.multiply(levels, scale), pixel_format, matrix))
        assert image.size == (33, 17)
        assert np.abs(image.to_uint8().rgb - np.array(color)).max() <= 2


@pytest.mark.parametrize('matrix', YUV_BARS)
@pytest.mark.parametrize('bgr', [False, True])
def test_color_bars_encode_to_the_reference_values(matrix, bgr):
    for levels, color in zip(YUV_BARS[matrix], RGB_BARS, strict=True):
        pixels = np.full((2, 2, 3), color[::-1] if bgr else color, np.uint8)
        frame = image_to_frame(ImageBuffer(pixels, bgr), ColorTags(matrix))
        assert [bytes(plane)[0] for plane in frame.planes] == pytest.approx(levels, abs=1)


@pytest.mark.parametrize('pixel_format', ['yuv420p', 'yuvj420p'])
def test_a_round_trip_adds_no_bias_to_any_plane(pixel_format):
    planes = np.random.default_rng(0).integers(100, 156, (192, 128), np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, pixel_format)
    result = image_to_frame(frame_to_image(frame), ColorTags.from_frame(frame))
    error = result.to_ndarray() - planes.astype(int)
    assert np.abs(error).max() <= 1
    assert max(abs(plane.mean()) for plane in np.split(error, [128, 160])) < 0.05

from itertools import product

import numpy as np
import pytest
from media.messages.message_builders import (
    assert_pixels_match,
    encode_with_opencv,
    make_bayer_mosaic,
    make_compressed_message,
    make_image_message,
    make_noise_image,
)

from cmnet_ros.errors import InputError
from cmnet_ros.media.bit_depth import BitDepthDetector
from cmnet_ros.media.messages.decoding import decode_image_message, read_image_size

FAMILIES = {
    'Mono': 'mono',
    'RGB': 'rgb',
    'BGR': 'bgr',
    'RGBa': 'rgba',
    'BGRa': 'bgra',
    'BayerRG': 'bayer_rggb',
    'BayerBG': 'bayer_bggr',
    'BayerGB': 'bayer_gbrg',
    'BayerGR': 'bayer_grbg',
}


def decode_renamed(name, ros_name, colors):
    message = make_image_message(ros_name, colors, padding=2)
    message.encoding = name
    return decode_image_message(message, BitDepthDetector())


@pytest.mark.parametrize(
    ('name', 'ros_name'),
    [
        *((f'{name}8', f'{ros_name}8') for name, ros_name in FAMILIES.items()),
        *((f'{name}16', f'{ros_name}16') for name, ros_name in FAMILIES.items()),
        ('RGB8Packed', 'rgb8'),
        ('BGRA8Packed', 'bgra8'),
    ],
)
def test_genicam_name_decodes_like_its_ros_name(name, ros_name):
    colors = make_noise_image(bits=16 if name.endswith('16') else 8)
    expected = decode_image_message(make_image_message(ros_name, colors))
    image = decode_renamed(name, ros_name, colors)
    assert image.bgr == expected.bgr
    assert_pixels_match(image.pixels, expected.pixels)


def encode_yuv(rgb, name):
    """Apply the forward equations of ITU-R BT.601 or BT.709."""
    red_weight, blue_weight = (0.2126, 0.0722) if '709' in name else (0.299, 0.114)
    luma = rgb @ (red_weight, 1 - red_weight - blue_weight, blue_weight)
    u = (rgb[..., 2] - luma) / (2 - 2 * blue_weight)
    v = (rgb[..., 0] - luma) / (2 - 2 * red_weight)
    if '601' in name or '709' in name:
        luma, u, v = 16 + luma * 219 / 255, u * 224 / 255, v * 224 / 255
    return {'y': luma, 'u': u + 128, 'v': v + 128}


@pytest.mark.parametrize(
    ('name', 'sample_order'),
    [
        *product(['YUV422_8', 'YUV422_YUYV_Packed', 'YCbCr422_8', 'YCbCr709_422_8'], ['yuyv']),
        *product(['YUV422_8_UYVY', 'YUV422Packed', 'YCbCr601_422_8_CbYCrY'], ['uyvy']),
        *product(['YUV8_UYV', 'YUV444Packed', 'YCbCr601_8_CbYCr', 'YCbCr709_8_CbYCr'], ['uyv']),
        ('YCbCr8', 'yuv'),
    ],
)
@pytest.mark.parametrize('width', [5, 6])
def test_yuv_name_selects_the_matrix_and_range(name, sample_order, width):
    # Rows have one chroma, so that subsampling is lossless. Luma differs between columns.
    rgb = np.random.default_rng(0).integers(0, 200, (20, 1, 3)) + np.arange(6)[:, None] * 11
    planes = encode_yuv(rgb, name)
    channel_count = 2 if len(sample_order) == 4 else 3
    samples = np.empty((20, 6 * channel_count), np.uint8)
    for index in range(samples.shape[1]):
        plane = planes[sample_order[index % len(sample_order)]]
        samples[:, index] = np.rint(plane[:, index // channel_count])
    message = make_image_message('mono8', np.zeros((20, width, 3), np.uint8))
    message.encoding, message.step, message.data = name, samples.shape[1], samples.tobytes()
    assert_pixels_match(decode_image_message(message).rgb, rgb[:, :width], 2)


@pytest.mark.parametrize('bit_depth', [10, 12, 14])
@pytest.mark.parametrize('family', [*FAMILIES, 'RGB{}Packed'])
def test_name_gives_the_bit_depth_of_a_dark_frame(family, bit_depth):
    name = family.format(bit_depth) if '{' in family else f'{family}{bit_depth}'
    colors = np.full((4, 4, 3), (100, 200, 300), np.uint16)
    image = decode_renamed(name, f'{FAMILIES.get(family, "rgb")}16', colors)
    expected = colors[..., 1] if family == 'Mono' else colors
    assert_pixels_match(image.rgb, expected / (2**bit_depth - 1) * 65535, 0.51)


@pytest.mark.parametrize('suffix', ['', 'BayerGR12'])
def test_compressed_mosaic_uses_the_pattern_and_bit_depth_of_its_name(suffix):
    colors = np.full((4, 4, 3), (0, 273, 819), np.uint16)
    data = encode_with_opencv('.png', make_bayer_mosaic(colors, 'grbg'))
    message = make_compressed_message(f'BayerGR12; png compressed {suffix}', data)
    image = decode_image_message(message, BitDepthDetector())
    assert (image.rgb == (0, 65535 // 15, 65535 // 5)).all()


@pytest.mark.parametrize(
    ('name', 'expected_error'),
    [
        ('Mono12Packed', 'bit-packed.*pixel format to Mono12$'),
        ('BayerRG10p', 'bit-packed.*pixel format to BayerRG10$'),
        ('BayerGB12_Packed', 'bit-packed.*pixel format to BayerGB12$'),
        ('RGB12p', 'bit-packed.*pixel format to RGB12$'),
        ('Coord3D_C16', 'is depth'),
        ('RGB8_Planar', 'not supported; set the driver'),
        ('Confidence8', 'not supported; set the driver'),
    ],
)
def test_unsupported_genicam_name_is_rejected_with_the_cause(name, expected_error):
    message = make_image_message('rgb16', make_noise_image(bits=16))
    message.encoding = name
    with pytest.raises(InputError, match=expected_error):
        read_image_size(message)

import array
from types import SimpleNamespace

import numpy as np
import pytest
from media.messages import message_builders
from media.messages.message_builders import (
    assert_pixels_match,
    compute_max_difference,
    get_bit_depth,
    make_image_message,
    make_noise_image,
)
from version_markers import MIN_IMAGE_SHAPE

from cmnet_ros.errors import InputError
from cmnet_ros.media.messages.decoding import decode_image_message, read_image_size
from cmnet_ros.media.messages.encodings import get_output_encoding

SIZES = [(16, 12), (7, 5), (6, 3), (3, 4), (2, 2), (2, 9), (9, 2), MIN_IMAGE_SHAPE, (1, 4), (5, 1)]


def convert_bt601_to_rgb(yuv):
    """Convert limited-range YUV to RGB with the ITU-R BT.601 luma weights."""
    y, u, v = np.moveaxis((yuv - [16.0, 128, 128]) / [219, 224, 224], -1, 0)
    red = y + 2 * (1 - 0.299) * v
    blue = y + 2 * (1 - 0.114) * u
    green = (y - 0.299 * red - 0.114 * blue) / 0.587
    return 255 * np.dstack([red, green, blue]).clip(0, 1)


@pytest.mark.parametrize('encoding', [*message_builders.INTERLEAVED, *message_builders.MONO])
def test_interleaved_and_mono_samples_are_unchanged(encoding):
    for size in SIZES:
        colors = make_noise_image(*size, get_bit_depth(encoding))
        image = decode_image_message(make_image_message(encoding, colors))
        assert image.pixels.dtype == colors.dtype
        assert_pixels_match(
            image.rgb, colors[..., 1] if encoding in message_builders.MONO else colors
        )


@pytest.mark.parametrize('encoding', message_builders.BAYER)
def test_uniform_bayer_mosaic_demosaics_exactly_at_any_size(encoding):
    for width, height in SIZES:
        colors = np.tile(make_noise_image(1, 1, get_bit_depth(encoding)), (height, width, 1))
        image = decode_image_message(make_image_message(encoding, colors))
        assert image.size == (width, height)
        if min(width, height) > 1:  # A single row or column lacks one color channel.
            assert_pixels_match(image.rgb, colors)


@pytest.mark.parametrize('encoding', [*message_builders.PACKED_YUV, *message_builders.PLANAR_YUV])
def test_yuv_conversion_matches_bt601(encoding):
    subsampling = 1 if encoding == 'nv24' else 2
    for width, height in SIZES:
        yuv = make_noise_image(width, height).clip(16, 235)
        y, x = np.indices((height, width))
        rows = y if encoding in message_builders.PACKED_YUV else y // subsampling * subsampling
        yuv[..., 1:] = yuv[rows, x // subsampling * subsampling, 1:]
        if encoding in message_builders.PACKED_YUV and width % 2:  # The last pixel's V is not sent.
            yuv[:, -1, 2] = yuv[:, -2, 2] if width > 1 else 128
        assert (
            compute_max_difference(
                decode_image_message(make_image_message(encoding, yuv)).rgb,
                convert_bt601_to_rgb(yuv),
            )
            < 1.5
        )


@pytest.mark.parametrize('encoding', message_builders.ALL_ENCODINGS)
def test_output_encoding_is_bgr8_except_for_rgb8_and_mono(encoding):
    expected = (
        'mono8' if encoding in message_builders.MONO else 'rgb8' if encoding == 'rgb8' else 'bgr8'
    )
    message = make_image_message(encoding, make_noise_image(bits=get_bit_depth(encoding)))
    assert get_output_encoding(decode_image_message(message)) == expected


@pytest.mark.parametrize('encoding', message_builders.ALL_ENCODINGS)
def test_padding_byte_order_and_nonconforming_step_decode_identically(encoding):
    for size in SIZES:
        colors = make_noise_image(*size, get_bit_depth(encoding))
        unpadded = make_image_message(encoding, colors)
        padded = make_image_message(encoding, colors, padding=8)
        variants = [
            padded,
            make_image_message(encoding, colors, padding=3),
            make_image_message(encoding, colors, big_endian=True),
            make_image_message(encoding, colors, padding=5, big_endian=True),
            make_image_message(encoding, colors, step=0),
            make_image_message(encoding, colors, step=size[0]),
            make_image_message(encoding, colors, data=unpadded.data + bytes(100)),
            SimpleNamespace(**vars(unpadded) | {'encoding': encoding.swapcase()}),
        ]
        if encoding not in message_builders.PLANAR_YUV:
            variants.append(make_image_message(encoding, colors, padding=8, data=padded.data[:-8]))
        for variant in variants:
            assert read_image_size(variant) == size
            pixels = decode_image_message(variant).pixels
            assert_pixels_match(pixels, decode_image_message(unpadded).pixels)


@pytest.mark.parametrize(('encoding', 'step'), [('nv12', 24), ('nv24', 32), ('nv24', 48)])
def test_step_including_chroma_plane_is_accepted(encoding, step):
    expected = decode_image_message(make_image_message(encoding, make_noise_image())).pixels
    pixels = decode_image_message(
        make_image_message(encoding, make_noise_image(), step=step)
    ).pixels
    assert_pixels_match(pixels, expected)


@pytest.mark.parametrize('big_endian', [False, True])
@pytest.mark.parametrize('bit_depth', [8, 10, 12, 14])
@pytest.mark.parametrize('encoding', ['mono16', 'rgb16', 'bgra16', 'bayer_grbg16'])
def test_bit_depth_scales_to_full_range_and_clips(encoding, bit_depth, big_endian):
    max_value = 2**bit_depth - 1
    for value, expected in {
        0: 0,
        100: 100 / max_value,
        max_value: 1,
        max_value + 1: 1,
        65535: 1,
    }.items():
        message = make_image_message(encoding, np.full((4, 4, 3), value, np.uint16), 2, big_endian)
        pixels = decode_image_message(message, bit_depth).pixels
        assert pixels.dtype == np.uint16
        assert (pixels == round(65535 * expected)).all()


def test_bit_depth_does_not_affect_8_bit_frames():
    pixels = decode_image_message(make_image_message('rgb8', make_noise_image()), 12).rgb
    assert_pixels_match(pixels, make_noise_image())


def test_out_of_range_bit_depth_is_rejected():
    with pytest.raises(InputError, match=r'bit_depth must be in \[8, 16\], got 0'):
        decode_image_message(make_image_message('mono16', make_noise_image(bits=16)), 0)


@pytest.mark.parametrize('padding', [0, 4])
@pytest.mark.parametrize('encoding', ['rgb8', 'bgr8', 'mono8', 'bgr16', 'mono16'])
@pytest.mark.parametrize(
    'make_buffer',
    [bytes, lambda data: array.array('B', data), lambda data: np.frombuffer(data, 'u1')],
)
def test_frames_without_conversion_are_zero_copy(make_buffer, encoding, padding):
    message = make_image_message(encoding, make_noise_image(bits=get_bit_depth(encoding)), padding)
    message.data = make_buffer(message.data)
    assert np.shares_memory(
        decode_image_message(message).pixels, np.frombuffer(message.data, np.uint8)
    )


@pytest.mark.parametrize(
    ('fields', 'expected_error'),
    [
        ({'encoding': '16UC1'}, 'is depth'),
        ({'encoding': '32FC1'}, 'is depth'),
        ({'encoding': '8UC2'}, 'not supported'),
        ({'encoding': ''}, 'not supported'),
        ({'width': 0}, 'empty'),
        ({'height': 0}, 'empty'),
        ({'data': b''}, '0 bytes'),
        ({'data': bytes(16 * 12 * 3 - 1)}, '575 bytes'),
        ({'step': 50}, 'step 50'),
        ({'step': 0, 'data': bytes(50 * 12)}, 'step 0'),
        ({'encoding': 'nv12', 'step': 16, 'data': bytes(16 * 12)}, '192 bytes'),
        # Planes aligned to 1088 rows: the chroma does not start where the fields say.
        (
            {'encoding': 'nv12', 'width': 1920, 'height': 1080, 'step': 1920}
            | {'data': bytes(1920 * 1088 * 3 // 2)},
            'do not match',
        ),
        ({'width': 16_000, 'height': 8001}, '128 megapixels'),
        ({'width': np.uint32(2**31), 'height': np.uint32(2)}, '128 megapixels'),
    ],
)
@pytest.mark.parametrize('read', [read_image_size, decode_image_message])
def test_invalid_frame_error_names_cause(read, fields, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read(SimpleNamespace(**vars(make_image_message('rgb8', make_noise_image())) | fields))


def test_frame_at_pixel_limit_is_accepted():
    data = np.empty(128_000_000, np.uint8)
    message = make_image_message(
        'mono8', make_noise_image(), width=16_000, height=8000, step=16_000, data=data
    )
    assert read_image_size(message) == (16_000, 8000)


def test_non_image_message_is_rejected():
    with pytest.raises(InputError, match='choose an Image or CompressedImage topic'):
        read_image_size(SimpleNamespace(data=b'points', width=1, height=1))

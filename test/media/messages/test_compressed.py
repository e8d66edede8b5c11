import io
import struct
import zlib

import av
import cv2
import numpy as np
import pytest
from media.messages.message_builders import (
    BAYER,
    assert_pixels_match,
    encode_with_opencv,
    make_bayer_mosaic,
    make_compressed_message,
    make_gradient_image,
    make_noise_image,
)
from PIL import Image
from version_markers import MIN_IMAGE_SHAPE

from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.messages.compressed import encode_compressed_fields
from cmnet_ros.media.messages.decoding import decode_image_message, read_image_size

RGB = make_gradient_image()
BGR = RGB[..., ::-1]
JPEG = encode_with_opencv('.jpg', BGR)
# In 8-bit levels: quantization and 4:2:0 subsampling of the gradient at quality 95.
JPEG_TOLERANCE = 5
END_OF_IMAGE = b'\xff\xd9'


def encode_with_pillow(image, format_name, **options):
    file = io.BytesIO()
    image.save(file, format_name, **options)
    return file.getvalue()


def remove_huffman_tables(jpeg):
    while (start := jpeg.find(b'\xff\xc4', 0, jpeg.index(b'\xff\xda'))) > 0:
        jpeg = jpeg[:start] + jpeg[start + 2 + struct.unpack_from('>H', jpeg, start + 2)[0] :]
    return jpeg


@pytest.mark.parametrize(
    ('format_', 'stored'),
    [
        *[(format_, BGR) for format_ in ('jpeg', 'jpg', 'JPEG', 'mjpeg', 'image/jpeg', 'png', '')],
        ('rgb8; jpeg compressed bgr8', BGR),
        ('bgr8; jpeg compressed bgr8', BGR),
        ('rgba16; jpeg compressed bgr8', BGR),
        ('yuv422; jpeg compressed bgr8', BGR),
        ('bayer_rggb8; jpeg compressed bgr8', BGR),
        ('8UC3; jpeg compressed ', BGR),
        ('rgb8; jpeg compressed rgb8', RGB),
        ('bgr8; jpeg compressed rgb8', RGB),
        ('rgb8; jpeg compressed ', RGB),
        ('bgr8; jpeg compressed', RGB),
    ],
)
def test_format_field_selects_jpeg_channel_order(format_, stored):
    message = make_compressed_message(format_, encode_with_opencv('.jpg', stored))
    image = decode_image_message(message)
    assert read_image_size(message) == (64, 48)
    assert image.bgr
    assert_pixels_match(image.rgb, RGB, tolerance=JPEG_TOLERANCE)


@pytest.mark.parametrize('bits', [8, 16])
@pytest.mark.parametrize(
    ('format_', 'extension', 'channels'),
    [
        ('png', '.png', [2, 1, 0]),
        ('png', '.png', [2, 1, 0, 0]),
        ('png', '.png', 1),
        ('rgb{0}; png compressed bgr{0}', '.png', [2, 1, 0]),
        ('bgr{0}; png compressed rgb{0}', '.png', [0, 1, 2]),
        ('mono{0}; png compressed ', '.png', 1),
        ('tiff', '.tiff', [2, 1, 0]),
        ('rgb{0}; tiff compressed ', '.tiff', [0, 1, 2]),
        ('bgr{0}; tiff compressed ', '.tiff', [2, 1, 0]),
        ('rgba{0}; tiff compressed ', '.tiff', [0, 1, 2, 0]),
        ('bgra{0}; tiff compressed ', '.tiff', [2, 1, 0, 0]),
        ('mono{0}; tiff compressed ', '.tiff', 1),
    ],
)
def test_png_and_tiff_decode_losslessly_without_alpha(format_, extension, channels, bits):
    for size in [MIN_IMAGE_SHAPE, (17, 11)]:
        colors = make_noise_image(*size, bits)
        data = encode_with_opencv(extension, colors[..., channels])
        image = decode_image_message(make_compressed_message(format_.format(bits), data))
        assert image.pixels.dtype == colors.dtype
        assert_pixels_match(image.rgb, colors[..., 1] if channels == 1 else colors)


@pytest.mark.parametrize(('mode', 'expected_mode'), [('P', 'RGB'), ('LA', 'L'), ('1', 'L')])
def test_palette_gray_alpha_and_bilevel_png_decode(mode, expected_mode):
    image = Image.fromarray(make_noise_image()).convert(mode)
    expected = np.asarray(image.convert(expected_mode))
    pixels = decode_image_message(
        make_compressed_message('png', encode_with_pillow(image, 'PNG'))
    ).rgb
    assert_pixels_match(pixels, expected)


def test_bit_depth_scales_16_bit_png():
    data = encode_with_opencv('.png', np.array([[0, 1365, 4095, 5000]], np.uint16))
    image = decode_image_message(make_compressed_message('mono16; png compressed ', data), 12)
    assert image.pixels.tolist() == [[0, 21845, 65535, 65535]]


@pytest.mark.parametrize(
    'format_',
    [
        'jpeg',
        'mono8; jpeg compressed ',
        'mono16; jpeg compressed mono8',
        'bayer_rggb8; jpeg compressed mono8',
    ],
)
def test_grayscale_jpeg_decodes_to_mono(format_):
    image = decode_image_message(
        make_compressed_message(format_, encode_with_opencv('.jpg', RGB[..., 1]))
    )
    assert_pixels_match(image.pixels, RGB[..., 1], tolerance=JPEG_TOLERANCE)


@pytest.mark.parametrize('codec', ['png', 'tiff'])
@pytest.mark.parametrize('encoding', BAYER)
def test_bayer_original_without_suffix_is_demosaiced(encoding, codec):
    pattern, bits = BAYER[encoding]
    colors = np.tile(make_noise_image(1, 1, bits), (6, 8, 1))
    data = encode_with_opencv(f'.{codec}', make_bayer_mosaic(colors, pattern))
    pixels = decode_image_message(
        make_compressed_message(f'{encoding}; {codec} compressed ', data)
    ).rgb
    assert_pixels_match(pixels, colors)


@pytest.mark.parametrize('format_name', ['JPEG', 'PNG', 'TIFF'])
@pytest.mark.parametrize('orientation', [3, 6])
def test_exif_orientation_is_ignored(format_name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    message = make_compressed_message(
        format_name, encode_with_pillow(Image.fromarray(RGB), format_name, exif=exif, quality=95)
    )
    assert read_image_size(message) == (64, 48)
    assert_pixels_match(decode_image_message(message).rgb, RGB, tolerance=JPEG_TOLERANCE)


@pytest.mark.parametrize('stored', [BGR, BGR[..., 1]], ids=['color', 'gray'])
@pytest.mark.parametrize(
    'quirk',
    [
        remove_huffman_tables,
        lambda jpeg: jpeg + bytes(999),
        lambda jpeg: jpeg[:-2] + bytes(50) + END_OF_IMAGE,
        lambda jpeg: jpeg.replace(b'\xff\xdb', b'\0\0\xff\xdb', 1),
        lambda jpeg: jpeg.replace(b'JFIF\0\1', b'JFIF\0\0', 1),
    ],
    ids=['no tables', 'trailing', 'padded scan', 'padded header', 'JFIF 0'],
)
def test_nonconforming_usb_camera_jpeg_decodes_without_stderr_output(quirk, stored, capfd):
    jpeg = encode_with_opencv('.jpg', stored)
    expected = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_UNCHANGED)
    assert quirk(jpeg) != jpeg
    pixels = decode_image_message(make_compressed_message('jpeg', quirk(jpeg))).pixels
    assert_pixels_match(pixels, expected, tolerance=1)
    assert capfd.readouterr().err == ''


@pytest.mark.parametrize('sampling', ['yuvj420p', 'yuvj422p', 'yuvj444p'])
def test_ffmpeg_mjpeg_decodes(sampling):
    encoder = av.CodecContext.create('mjpeg', 'w')
    encoder.width, encoder.height, encoder.pix_fmt, encoder.qmax = 64, 48, sampling, 2
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(RGB)) + encoder.encode(None)
    pixels = decode_image_message(make_compressed_message('jpeg', bytes(packet))).rgb
    assert_pixels_match(pixels, RGB, tolerance=2 * JPEG_TOLERANCE)


@pytest.mark.parametrize(
    ('data', 'trailer'),
    [
        (JPEG, b''),
        (JPEG, END_OF_IMAGE),
        (JPEG, bytes(4096)),
        (JPEG.replace(b'JFIF\0\1', b'JFIF\0\0', 1), bytes(4096)),
        (encode_with_opencv('.jpg', BGR, cv2.IMWRITE_JPEG_RST_INTERVAL, 1), END_OF_IMAGE),
        (encode_with_opencv('.jpg', BGR, cv2.IMWRITE_JPEG_PROGRESSIVE, 1), b''),
        (encode_with_opencv('.png', make_noise_image()), b''),
        (encode_with_pillow(Image.fromarray(RGB), 'TIFF'), b''),
    ],
    ids=['jpeg', 'closed', 'zero-filled', 'quirky', 'restarts', 'progressive', 'png', 'tiff'],
)
def test_truncated_data_is_rejected_without_stderr_output(data, trailer, capfd):
    for length in np.linspace(200, len(data) - 30, 25, dtype=int):
        with pytest.raises(InputError, match='corrupt or truncated'):
            decode_image_message(make_compressed_message('', data[:length] + trailer))
    assert capfd.readouterr().err == ''


@pytest.mark.parametrize(
    ('format_', 'data', 'expected_error'),
    [
        ('rgb8; jpeg compressed bgr8', b'', 'empty'),
        (
            '16UC1; png compressed ',
            encode_with_opencv('.png', make_noise_image(bits=16)[..., 0]),
            'is depth',
        ),
        ('mono16; compressedDepth png', bytes(12) + encode_with_opencv('.png', BGR), 'is depth'),
        (
            'tiff',
            encode_with_opencv('.tiff', np.ones((4, 4), np.float32)),
            'must be unsigned integers',
        ),
        ('zstd', b'\x28\xb5\x2f\xfd' + bytes(20), 'not a JPEG, PNG or TIFF'),
        ('h264', b'\0\0\0\1\x67' + bytes(20), 'not a JPEG, PNG or TIFF'),
        ('jpeg', JPEG[:40], 'corrupt or truncated'),
    ],
    ids=['empty', '16UC1', 'compressedDepth', 'floats', 'zstd', 'h264', 'truncated header'],
)
def test_non_image_data_is_rejected_before_decoding(format_, data, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read_image_size(make_compressed_message(format_, data))


def make_jpeg_with_header_size(width, height):
    start = JPEG.index(b'\xff\xc0') + 5
    return JPEG[:start] + struct.pack('>HH', height, width) + JPEG[start + 4 :]


def make_png_with_header_size(width, height):
    png = encode_with_opencv('.png', BGR)
    chunk = b'IHDR' + struct.pack('>II', width, height) + png[24:29]
    return png[:12] + chunk + struct.pack('>I', zlib.crc32(chunk)) + png[33:]


def make_tiff_with_header_size(width, height):
    tiff = encode_with_pillow(Image.fromarray(RGB), 'TIFF')
    for tag, old, new in (256, 64, width), (257, 48, height):
        tiff = tiff.replace(*(struct.pack('<HHII', tag, 4, 1, value) for value in (old, new)))
    return tiff


@pytest.mark.parametrize(
    'make_data', [make_jpeg_with_header_size, make_png_with_header_size, make_tiff_with_header_size]
)
def test_pixel_limit_is_checked_from_header(make_data):
    assert read_image_size(make_compressed_message('', make_data(16_000, 8000))) == (16_000, 8000)
    with pytest.raises(InputError, match='128 megapixels'):
        read_image_size(make_compressed_message('', make_data(60_000, 60_000)))
    for read in read_image_size, decode_image_message:
        with pytest.raises(InputError, match=r'16000x8001 .* 128 megapixels'):
            read(make_compressed_message('', make_data(16_000, 8001)))


@pytest.mark.parametrize(
    ('image', 'expected_format'),
    [
        (ImageBuffer(RGB), 'rgb8; jpeg compressed bgr8'),
        (ImageBuffer(BGR, bgr=True), 'bgr8; jpeg compressed bgr8'),
        (ImageBuffer(RGB[..., 1]), 'mono8; jpeg compressed mono8'),
    ],
)
def test_jpeg_output_matches_image_transport(image, expected_format):
    stored = RGB[..., 1] if image.is_mono else BGR
    expected_data = encode_with_opencv('.jpg', stored, cv2.IMWRITE_JPEG_QUALITY, 60)
    assert encode_compressed_fields(image, 60) == (expected_format, expected_data)


def test_oversized_jpeg_output_is_rejected():
    with pytest.raises(InputError, match='65501x1 image is too large for JPEG'):
        encode_compressed_fields(ImageBuffer(np.zeros((1, 65501), np.uint8)), 60)

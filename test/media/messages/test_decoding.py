"""Property tests of the decoder, recorded frames, and decoding followed by enhancement."""

import cv2
import numpy as np
import pytest
from media.messages import message_builders
from media.messages.message_builders import (
    assert_pixels_match,
    compute_max_difference,
    encode_with_opencv,
    get_bit_depth,
    make_compressed_message,
    make_gradient_image,
    make_image_message,
    make_noise_image,
)
from rosbags.highlevel import AnyReader

from cmnet_ros import Enhancer
from cmnet_ros.common.arrays import check_image
from cmnet_ros.errors import InputError
from cmnet_ros.media.messages.decoding import decode_image_message, read_image_size
from cmnet_ros.media.messages.encodings import get_output_encoding
from cmnet_ros.pipeline.camera import CameraPipeline
from cmnet_ros.settings.definitions import Settings


def check_decoding(message, bit_depth):
    """Return whether `message` decodes, asserting a valid image and unmodified data."""
    before = bytes(message.data)
    try:
        size = read_image_size(message)
        image = decode_image_message(message, bit_depth)
    except InputError:
        return False
    finally:
        assert bytes(message.data) == before
    check_image(image.pixels)
    assert image.size == size
    return True


@pytest.mark.parametrize('seed', range(3))
def test_random_fields_yield_valid_image_or_input_error(seed):
    rng = np.random.default_rng(seed)
    accepted = []
    for encoding in rng.choice(message_builders.ALL_ENCODINGS, 600):
        colors = make_noise_image(*rng.integers(1, 12, 2), get_bit_depth(encoding))
        message = make_image_message(encoding, colors, rng.integers(4), rng.integers(2))
        for field in 'width', 'height', 'step':
            if rng.random() < 0.2:
                setattr(message, field, rng.choice([0, 1, rng.integers(40), 2**32 - 1]))
        if rng.random() < 0.2:
            message.encoding = rng.choice([*message_builders.ALL_ENCODINGS, '32FC1', 'ü'])
        length = len(message.data) + rng.choice([0, 0, 0, -1, 1, 50])
        message.data = np.resize(np.frombuffer(message.data, np.uint8), length)
        accepted.append(check_decoding(message, rng.integers(8, 17)))
    assert 0.2 < np.mean(accepted) < 0.8


@pytest.mark.parametrize('extension', ['.jpg', '.png', '.tiff'])
def test_corrupt_data_yields_valid_image_or_input_error(extension, capfd, recwarn):
    rng = np.random.default_rng(1)
    accepted = []
    formats = ['', ';', 'rgb8; x', 'bayer_rggb8; compressed', 'bayer_rggb; x', 'a;compressed bayer']
    valid_files = [
        encode_with_opencv(extension, pixels)
        for pixels in (make_noise_image(), make_noise_image()[..., 0])
    ]
    for _ in range(500):
        data = np.frombuffer(valid_files[rng.integers(2)], np.uint8).copy()
        offsets = rng.integers(len(data), size=rng.integers(4))
        data[offsets] = rng.integers(256, size=len(offsets))
        length = rng.integers(len(data)) if rng.random() < 0.2 else None
        accepted.append(
            check_decoding(make_compressed_message(rng.choice(formats), data[:length]), 12)
        )
    assert 0.1 < np.mean(accepted) < 0.9
    assert capfd.readouterr().err == ''
    # Only Pillow's warning about a corrupt TIFF IFD is expected.
    for warning in recwarn:
        assert warning.category is UserWarning
        assert warning.filename.endswith('TiffImagePlugin.py')


@pytest.fixture(scope='module')
def recorded_messages(data_directory):
    with AnyReader(sorted((data_directory / 'bags/ros1').glob('*.bag'))) as reader:
        return {c.topic: reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages()}


@pytest.mark.parametrize(
    ('camera', 'shape'),
    [('hand_color', (480, 640, 3)), ('frontleft', (480, 640)), ('hand_mono', (171, 224))],
)
def test_recorded_raw_and_compressed_frames_match(recorded_messages, camera, shape):
    topic = f'/spot/camera/{camera}/image'
    raw = decode_image_message(recorded_messages[topic]).rgb
    jpeg = decode_image_message(recorded_messages[f'{topic}/compressed']).rgb
    assert_pixels_match(raw, recorded_messages[topic].data.reshape(shape))
    # JPEG smooths the sensor's noise, so compare the means of large blocks.
    assert (
        compute_max_difference(
            *(cv2.resize(p, (8, 6), interpolation=cv2.INTER_AREA) for p in (jpeg, raw))
        )
        < 3
    )


@pytest.mark.parametrize('transport', ['', '/compressed'])
def test_recorded_depth_frames_are_rejected(recorded_messages, transport):
    with pytest.raises(InputError, match='is depth'):
        read_image_size(recorded_messages[f'/spot/depth/frontleft/image{transport}'])


@pytest.fixture(scope='module')
def enhance():
    enhancer = Enhancer(device='cpu', threads=1)

    def enhance_image(image):
        (frame,) = CameraPipeline().enhance(enhancer, [image], 0.0, Settings())
        assert frame.error is None
        return frame.after

    return enhance_image


LOW_CONTRAST = 90 + make_noise_image(16, 12).repeat(8, axis=0).repeat(8, axis=1) // 5


@pytest.mark.parametrize(
    'message',
    [
        make_image_message('mono8', LOW_CONTRAST, padding=3),
        make_image_message('mono16', LOW_CONTRAST.astype(np.uint16) * 16, big_endian=True),
        make_compressed_message(
            'mono8; jpeg compressed mono8', encode_with_opencv('.jpg', LOW_CONTRAST[..., 1])
        ),
    ],
    ids=['mono8', '12 bits', 'jpeg'],
)
def test_mono_input_stays_mono_and_gains_contrast(enhance, message):
    after = enhance(decode_image_message(message, 12))
    assert get_output_encoding(after) == 'mono8'
    assert after.pixels.std() > 1.2 * LOW_CONTRAST[..., 1].std()
    assert np.corrcoef(after.pixels.ravel(), LOW_CONTRAST[..., 1].ravel())[0, 1] > 0.9


@pytest.mark.parametrize('encoding', ['bgr8', 'bgra8', 'bgr16'])
def test_enhanced_output_is_independent_of_encoding(enhance, encoding):
    colors = make_gradient_image(63, 47)
    expected = enhance(decode_image_message(make_image_message('rgb8', colors))).rgb
    samples = colors.astype(np.uint16) * 257 if get_bit_depth(encoding) == 16 else colors
    pixels = enhance(decode_image_message(make_image_message(encoding, samples, padding=2))).rgb
    assert_pixels_match(pixels, expected, tolerance=3)

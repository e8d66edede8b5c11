import numpy as np
import pytest
from media.messages.message_builders import (
    encode_with_opencv,
    make_compressed_message,
    make_image_message,
)

from cmnet_ros.media.bit_depth import BitDepthDetector
from cmnet_ros.media.messages.decoding import decode_image_message


def make_samples(value, hot_pixel_value=None):
    samples = np.full((64, 64), value, np.uint16)
    samples[5, 7] = hot_pixel_value or value
    return samples


@pytest.mark.parametrize(
    ('max_value', 'expected'),
    [(0, 10), (1023, 10), (1024, 12), (4095, 12), (4096, 14), (16383, 14), (16384, 16)],
)
def test_smallest_bit_depth_that_holds_every_sample_is_detected(max_value, expected):
    assert BitDepthDetector().update(make_samples(0, max_value)) == expected


def test_bit_depth_never_decreases():
    detector = BitDepthDetector()
    bit_depths = [detector.update(make_samples(value)) for value in (0, 900, 4000, 5, 65535, 0)]
    assert bit_depths == [10, 10, 12, 12, 16, 16]
    assert detector.increase_count == 2


def test_declared_bit_depth_ignores_a_defect_but_not_msb_aligned_samples():
    detector = BitDepthDetector()
    assert detector.update(make_samples(100, 65535), 12) == 12
    assert detector.update(make_samples(500 << 4), 12) == 16
    assert detector.update(make_samples(0), 12) == 16
    assert detector.update(make_samples(100), 10) == 10


@pytest.mark.parametrize('encoding', ['mono16', 'rgb16', 'bgra16', 'bayer_grbg16', '.png', '.tif'])
def test_12_bit_message_is_scaled_to_full_range(encoding):
    colors = np.full((4, 4, 3), 1365, np.uint16)
    if encoding.startswith('.'):
        message = make_compressed_message(encoding[1:], encode_with_opencv(encoding, colors))
    else:
        message = make_image_message(encoding, colors, big_endian=True)
    if encoding == 'bgra16':
        message.data = np.full((4, 4, 4), (1365, 1365, 1365, 65535), '>u2').tobytes()
    assert (decode_image_message(message, BitDepthDetector()).pixels == 65535 // 3).all()

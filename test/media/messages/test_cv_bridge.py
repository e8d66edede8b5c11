"""Check decoding and published messages against cv_bridge as the reference implementation."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from media.messages import message_builders
from media.messages.message_builders import (
    assert_pixels_match,
    encode_with_opencv,
    get_bit_depth,
    make_compressed_message,
    make_gradient_image,
    make_image_message,
    make_noise_image,
)

from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.messages.compressed import encode_compressed_fields
from cmnet_ros.media.messages.decoding import decode_image_message
from cmnet_ros.media.messages.encodings import get_output_encoding

# With an incompatible NumPy, cv_bridge imports successfully but fails at its first conversion.
PROBE = (
    'import cv_bridge, numpy; bridge = cv_bridge.CvBridge(); '
    'bridge.imgmsg_to_cv2(bridge.cv2_to_imgmsg(numpy.zeros((2, 2, 3), "u1"), "rgb8"), "bgr8")'
)
OPTIONAL_ENCODINGS = {'yuv422_yuy2', 'yuyv', 'uyvy', *message_builders.PLANAR_YUV}
RGB = make_gradient_image()
PUBLISHED = {
    'rgb8': ImageBuffer(RGB),
    'bgr8': ImageBuffer(RGB[..., ::-1], bgr=True),
    'mono8': ImageBuffer(RGB[..., 1]),
}


def make_raw_case(encoding, big_endian):
    bits = get_bit_depth(encoding)
    target_encoding = f'{"mono" if encoding in message_builders.MONO else "bgr"}{bits}'
    message = make_image_message(encoding, make_noise_image(bits=bits), big_endian=big_endian)
    return message, 'passthrough' if 'UC' in encoding else target_encoding


def make_published_cases(image):
    height = len(image.pixels)
    data = image.pixels.tobytes()
    raw = make_image_message('rgb8', RGB, step=len(data) // height, data=data)
    raw.encoding = get_output_encoding(image)
    target_encoding = 'passthrough' if image.is_mono else 'rgb8'
    return {
        'raw': (raw, target_encoding),
        'jpeg': (make_compressed_message(*encode_compressed_fields(image, 95)), target_encoding),
    }


CASES = {
    **{
        (name, big_endian): make_raw_case(name, big_endian)
        for name in message_builders.ALL_ENCODINGS
        for big_endian in (False, True)
    },
    **{
        codec: (
            make_compressed_message(codec, encode_with_opencv(f'.{codec}', make_noise_image())),
            'bgr8',
        )
        for codec in ('jpg', 'png', 'tiff')
    },
    **{
        (name, transport): case
        for name, image in PUBLISHED.items()
        for transport, case in make_published_cases(image).items()
    },
}


@pytest.fixture(scope='module')
def cv_bridge_results():
    for python in filter(shutil.which, (sys.executable, '/usr/bin/python3')):
        if subprocess.run([python, '-c', PROBE], capture_output=True).returncode == 0:
            cases = {
                name: (vars(message), target_encoding)
                for name, (message, target_encoding) in CASES.items()
            }
            command = [python, Path(__file__).with_name('cv_bridge_oracle.py')]
            return pickle.loads(subprocess.check_output(command, input=pickle.dumps(cases)))
    return pytest.skip("no working cv_bridge: source ROS 2, or install Debian's python3-cv-bridge")


@pytest.mark.parametrize('encoding', message_builders.ALL_ENCODINGS)
def test_raw_decoding_matches_cv_bridge(cv_bridge_results, encoding):
    for case in (encoding, False), (encoding, True):
        if isinstance(cv_bridge_results[case], str):
            assert encoding in OPTIONAL_ENCODINGS, cv_bridge_results[case]
            pytest.skip(f'this cv_bridge does not support {encoding}')
        expected = np.array(cv_bridge_results[case])
        image = decode_image_message(CASES[case][0])
        assert_pixels_match(image.to_bgr(), expected if image.is_mono else expected[..., :3])


@pytest.mark.parametrize(('codec', 'tolerance'), [('jpg', 1), ('png', 0), ('tiff', 0)])
def test_compressed_decoding_matches_cv_bridge(cv_bridge_results, codec, tolerance):
    pixels = decode_image_message(CASES[codec][0]).pixels
    assert_pixels_match(pixels, np.array(cv_bridge_results[codec]), tolerance=tolerance)


@pytest.mark.parametrize(('transport', 'tolerance'), [('raw', 0), ('jpeg', 5)])
@pytest.mark.parametrize('encoding', PUBLISHED)
def test_cv_bridge_decodes_published_messages(cv_bridge_results, encoding, transport, tolerance):
    expected = RGB[..., 1] if encoding == 'mono8' else RGB
    assert_pixels_match(
        np.array(cv_bridge_results[encoding, transport]), expected, tolerance=tolerance
    )

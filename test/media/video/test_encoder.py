import re
from itertools import pairwise

import av
import numpy as np
import pytest

from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.video import encoder as encoder_module
from cmnet_ros.media.video.encoder import H264Encoder

ORANGE = (220, 120, 30)


def make_solid_image(width=64, height=48):
    return ImageBuffer(np.full((height, width, 3), ORANGE, np.uint8))


def generate_noise_images(count):
    rng = np.random.default_rng(0)
    return (ImageBuffer(rng.integers(96, 160, (96, 160, 3), np.uint8)) for _ in range(count))


def decode_keyframe(encoded):
    [frame] = av.CodecContext.create('h264', 'r').decode(av.Packet(encoded.data))
    return frame


def get_nal_types(encoded):
    return {header[0] & 0x1F for header in re.findall(b'\0\0\1(.)', encoded.data, re.DOTALL)}


def test_each_frame_decodes_at_once_and_each_keyframe_has_parameter_sets():
    encoder = H264Encoder(500)
    decoder = av.CodecContext.create('h264', 'r')
    for index, image in enumerate(generate_noise_images(60)):
        encoded = encoder.encode_frame(image, index / 30)
        assert len(decoder.decode(av.Packet(encoded.data))) == 1
        assert get_nal_types(encoded) - {6} == ({5, 7, 8} if encoded.is_keyframe else {1})
    assert not decoder.has_b_frames


@pytest.mark.parametrize('rate_hz', [2, 10, 30, 60])
def test_the_bitrate_and_the_keyframe_interval_hold_at_any_frame_rate(rate_hz):
    encoder = H264Encoder(200)
    images = generate_noise_images(6 * rate_hz)
    frames = [encoder.encode_frame(image, index / rate_hz) for index, image in enumerate(images)]
    assert 130 < sum(len(frame.data) for frame in frames) * 8 / 6000 <= 200
    keyframe_times_s = [index / rate_hz for index, frame in enumerate(frames) if frame.is_keyframe]
    assert max(end - start for start, end in pairwise([*keyframe_times_s, 6])) < 0.9
    assert len(keyframe_times_s) <= 12


@pytest.mark.parametrize('rate_hz', [1.45, 2.49])
def test_the_bitrate_holds_at_a_low_fractional_frame_rate(rate_hz):
    encoder = H264Encoder(100)
    rng = np.random.default_rng(0)
    images = (ImageBuffer(rng.integers(96, 160, (240, 320, 3), np.uint8)) for _ in range(60))
    frames = [encoder.encode_frame(image, index / rate_hz) for index, image in enumerate(images)]
    assert 50 < np.mean([len(frame.data) for frame in frames]) * 8 * rate_hz / 1000 <= 100


@pytest.mark.parametrize('times_s', [[0] * 60, [index % 10 / 30 for index in range(60)]])
def test_keyframes_continue_if_timestamps_repeat_or_jump_back(times_s):
    encoder = H264Encoder(200)
    frames = [encoder.encode_frame(make_solid_image(), time_s) for time_s in times_s]
    assert sum(frame.is_keyframe for frame in frames) == 3


def test_a_request_or_a_new_setting_gives_one_keyframe():
    encoder = H264Encoder(500)

    def encode_two_frames():
        return [encoder.encode_frame(make_solid_image(), 0).is_keyframe for _ in range(2)]

    assert encode_two_frames() == [True, False]
    encoder.request_keyframe()
    assert encode_two_frames() == [True, False]
    encoder.bitrate_kbps = 300
    assert encode_two_frames() == [True, False]


def test_the_picture_type_of_a_decoded_frame_does_not_force_a_keyframe():
    encoder = H264Encoder(500)
    keyframe = decode_keyframe(encoder.encode_frame(make_solid_image(), 0))
    assert not encoder.encode_frame(keyframe, 1 / 30).is_keyframe


@pytest.mark.parametrize('max_width', [0, 32])
@pytest.mark.parametrize(
    ('pixel_format', 'matrix', 'color_range'),
    [
        ('rgb24', 'itu709', 'JPEG'),
        ('yuv420p', 'itu709', 'MPEG'),
        ('yuv420p', 'itu601', 'JPEG'),
        ('yuvj422p', 'itu601', 'JPEG'),
        ('yuv420p10le', 'itu709', 'MPEG'),
    ],
)
def test_ffmpeg_restores_the_color_from_the_tags(pixel_format, matrix, color_range, max_width):
    frame = av.VideoFrame.from_ndarray(make_solid_image().pixels, 'rgb24').reformat(
        format=pixel_format, dst_colorspace=matrix, dst_color_range=color_range
    )
    decoded = decode_keyframe(H264Encoder(500, max_width).encode_frame(frame, 0))
    assert np.abs(decoded.to_ndarray(format='rgb24').astype(int) - ORANGE).max() <= 4


@pytest.mark.parametrize('is_video_frame', [False, True])
@pytest.mark.parametrize(
    ('size', 'max_width', 'expected'),
    [((65, 49), 0, (66, 50)), ((1, 1), 0, (2, 2)), ((128, 96), 65, (64, 48))],
)
def test_the_size_is_even_and_within_the_width(size, max_width, expected, is_video_frame):
    image = av.VideoFrame(*size, 'yuv420p') if is_video_frame else make_solid_image(*size)
    decoded = decode_keyframe(H264Encoder(500, max_width).encode_frame(image, 0))
    assert (decoded.width, decoded.height) == expected


def test_an_oversized_frame_is_rejected():
    with pytest.raises(InputError, match=r'at most 16384, got 16400x2; lower video\.width'):
        H264Encoder(500).encode_frame(make_solid_image(16400, 2), 0)


@pytest.mark.parametrize(
    ('preferred', 'options', 'expected'),
    [
        ('libx264rgb', {}, 'libx264'),  # Does not open for 4:2:0.
        ('absent', {}, 'libx264'),
        ('h264', {'tune': 'film'}, 'libx264'),  # Opens, and delays frames.
        ('h264', {'tune': 'zerolatency', 'flags': 'global_header'}, 'libx264'),
        ('h264', {'tune': 'zerolatency'}, 'h264'),
    ],
)
def test_a_preferred_encoder_is_used_only_if_it_meets_the_contract(
    monkeypatch, preferred, options, expected
):
    """FFmpeg resolves `h264` to libx264, which stands in for a hardware encoder."""
    table = {preferred: options, 'libx264': encoder_module._ENCODER_OPTIONS['libx264']}
    monkeypatch.setattr(encoder_module, '_ENCODER_OPTIONS', table)
    encoder = H264Encoder(500)
    assert decode_keyframe(encoder.encode_frame(make_solid_image(), 0)).width == 64
    assert encoder.name == expected

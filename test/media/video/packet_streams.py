"""Encode small H.264 and H.265 streams with PyAV, independently of the code under test."""

from fractions import Fraction
from functools import cache
from typing import NamedTuple

import av
import cv2
import numpy as np

FRAME_PERIOD_NS = 40_000_000
KEYFRAME_INTERVAL = 10
_ENCODERS = {'h264': ('libx264', 'x264-params'), 'hevc': ('libx265', 'x265-params')}


class Packet(NamedTuple):
    index: int
    """The frame's position in display order."""
    data: bytes
    is_keyframe: bool


def make_moving_frame(index, width=64, height=48):
    """Return a blue-green RGB texture that moves by two pixels per frame."""
    texture = np.random.default_rng(0).integers((10, 90, 100), (60, 180, 190), (8, 64, 3), np.uint8)
    panorama = cv2.resize(texture, (8 * width, height), interpolation=cv2.INTER_CUBIC)
    return np.roll(panorama, -2 * index, axis=1)[:, :width].copy()


@cache
def encode_packets(codec='h264', count=30, parameters='', size=(64, 48), pixel_format='yuv420p'):
    """Return packets in decoding order. `parameters` overrides the x264 or x265 defaults here."""
    encoder_name, option_name = _ENCODERS[codec]
    encoder = av.CodecContext.create(encoder_name, 'w')
    encoder.width, encoder.height = size
    encoder.pix_fmt = pixel_format
    encoder.time_base = Fraction(FRAME_PERIOD_NS, 10**9)
    encoder.thread_count = 1
    defaults = f'keyint={KEYFRAME_INTERVAL}:scenecut=0:bframes=0:b-adapt=0:qp=18'
    if codec == 'hevc':
        defaults += ':log-level=none:pools=none'
    encoder.options = {'preset': 'veryfast', option_name: f'{defaults}:{parameters}'.strip(':')}
    packets = []
    for index in range(count):
        frame = av.VideoFrame.from_ndarray(make_moving_frame(index, *size), 'rgb24')
        frame.pts = index
        packets += encoder.encode(frame)
    packets += encoder.encode(None)
    return tuple(Packet(packet.pts, bytes(packet), packet.is_keyframe) for packet in packets)


def decode_frames(codec, payloads):
    """Decode an intact stream with FFmpeg's defaults."""
    decoder = av.CodecContext.create(codec, 'r')
    packets = [*(av.Packet(bytes(payload)) for payload in payloads), None]
    return [frame for packet in packets for frame in decoder.decode(packet)]

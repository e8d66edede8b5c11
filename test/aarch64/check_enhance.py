"""Compares `cmnet enhance` on aarch64 and x86_64. Runs on the host, started by run.sh."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from cmnet_ros.media.video.frames import read_video, write_video
from cmnet_ros.simulation.video import simulate_dive

FRAME_COUNT = 8
# Tolerances are in 8-bit levels. SIMD width changes the order of float32 sums, which can move a
# sample across a rounding boundary, but only rarely.
MAX_IMAGE_DIFFERENCE = 1
MAX_MEAN_IMAGE_DIFFERENCE = 0.01
# YUV conversion and H.264 encoding are not bit-exact across architectures, so each video has its
# own quantization noise. That noise averages out over a channel, whereas a color error does not.
MAX_MEAN_VIDEO_DIFFERENCE = 3
MAX_VIDEO_CHANNEL_BIAS = 0.1
# The enhancement must far exceed the tolerances, or a pass-through would satisfy them.
MIN_MEAN_ENHANCEMENT = 15


@pytest.fixture(scope='module')
def directory(tmp_path_factory):
    """Create `input/`, and enhance it into `x86_64/` and `aarch64/`."""
    root = tmp_path_factory.mktemp('enhance')
    input_directory = root / 'input'
    input_directory.mkdir()
    frames = list(simulate_dive(FRAME_COUNT, (320, 180)))
    write_video(input_directory / 'dive.mp4', ((i / 30, rgb) for i, rgb in enumerate(frames)), 30)
    # Large enough for the render threads, and no multiple of a vector's width.
    bgr = cv2.resize(frames[0][..., ::-1].astype(np.float32), (701, 403))
    cv2.imwrite(str(input_directory / '8_bit.png'), bgr.astype(np.uint8))
    cv2.imwrite(str(input_directory / '16_bit.png'), (bgr * 257).astype(np.uint16))
    for name, python in ('x86_64', sys.executable), ('aarch64', os.environ['AARCH64_PYTHON']):
        command = python, '-m', 'cmnet_ros', 'enhance', input_directory, '-o', root / name
        subprocess.run([*command, '--device', 'cpu', '--threads', '2'], check=True)
    return root


def read_image_levels(path):
    pixels = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    return pixels / (np.iinfo(pixels.dtype).max // 255)


def read_video_levels(path):
    return np.array([rgb for _, rgb in read_video(path)], float)


@pytest.mark.parametrize('name', ['8_bit.png', '16_bit.png'])
def test_image_matches_x86_64(directory, name):
    actual = read_image_levels(directory / 'aarch64' / name)
    difference = np.abs(actual - read_image_levels(directory / 'x86_64' / name))
    enhancement = np.abs(actual - read_image_levels(directory / 'input' / name))
    assert difference.max() <= MAX_IMAGE_DIFFERENCE
    assert difference.mean() < MAX_MEAN_IMAGE_DIFFERENCE
    assert enhancement.mean() > MIN_MEAN_ENHANCEMENT


def test_video_matches_x86_64(directory):
    actual = read_video_levels(directory / 'aarch64/dive.mp4')
    difference = actual - read_video_levels(directory / 'x86_64/dive.mp4')
    enhancement = np.abs(actual - read_video_levels(directory / 'input/dive.mp4'))
    assert len(actual) == FRAME_COUNT
    assert np.abs(difference).mean(axis=(1, 2, 3)).max() < MAX_MEAN_VIDEO_DIFFERENCE
    assert np.abs(difference.mean(axis=(0, 1, 2))).max() < MAX_VIDEO_CHANNEL_BIAS
    assert enhancement.mean() > MIN_MEAN_ENHANCEMENT

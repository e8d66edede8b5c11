"""Synthetic frames and frame sequences for the report tests."""

import cv2
import numpy as np
from offline.bag_helpers import make_job
from offline.video_helpers import RecordingProgress

from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.offline.job import LazyFrame
from cmnet_ros.report.sampler import sample_cameras


def make_scene(seed=0, tint=(1, 1, 1)):
    """Return a well-exposed grid of random gray blocks, multiplied by `tint`."""
    blocks = np.random.default_rng(seed).uniform(40, 230, (6, 8, 1))
    return (np.kron(blocks, np.ones((8, 8, 1))) * tint).astype(np.uint8)


def make_uniform_frame(level):
    return np.full((48, 64, 3), level, np.uint8)


def blur_frame(pixels):
    return cv2.GaussianBlur(pixels, (0, 0), 3)


def make_lazy_frame(pixels, time_s, camera='front', name=''):
    """Return a frame whose `load` raises InputError if `pixels` is None."""

    def load():
        if pixels is None:
            raise InputError('the data is truncated')
        return ImageBuffer(pixels)

    return LazyFrame(camera, time_s, name, load)


def make_frames_at_1_hz(frames):
    return [make_lazy_frame(pixels, float(index)) for index, pixels in enumerate(frames)]


def sample_frames(frames, progress=None):
    return sample_cameras(frames, make_job(), progress or RecordingProgress())

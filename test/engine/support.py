"""Conversions and video clips shared by the engine's tests."""

from itertools import islice

import numpy as np
import torch

CLIPS = 'reef_720p', 'lamps_1080p', 'night_1080p', 'green_left_half'


def read_clip_frames(data_directory, name, start, stop):
    from cmnet_ros.media.video.frames import read_video  # `make check-gpu` runs without PyAV.

    for _, frame in islice(read_video(data_directory / 'video' / f'{name}.mp4'), start, stop):
        yield frame[:, : frame.shape[1] // 2] if name == 'green_left_half' else frame


def pixels_to_tensor(pixels):
    return torch.tensor(pixels / np.iinfo(pixels.dtype).max).float().permute(2, 0, 1)[None]


def tensor_to_levels(tensor):
    return tensor[0].permute(1, 2, 0).clamp(0, 1).numpy() * 255


def compute_absolute_difference(actual, expected):
    """Return per-sample absolute differences, without integer wraparound."""
    return np.abs(actual.astype(np.float32) - expected)

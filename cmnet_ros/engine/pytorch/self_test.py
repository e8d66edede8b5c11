"""Compare a device's result with a trusted one before any user sees it."""

import numpy as np

from cmnet_ros.common.arrays import Pixels

# Two evaluations of the same float32 arithmetic can round to neighboring levels, and no further.
_MAX_DIFFERENCE_LEVELS = 1
_FRAME_SHAPE = 96, 128, 3
_DARK_RGB = 10, 50, 60
_BRIGHT_RGB = 70, 190, 170
_TEXTURE_LEVELS = 8


class SelfTestError(RuntimeError):
    """A device computed a wrong result."""


def make_test_frame() -> Pixels:
    """Return a textured gradient with a green cast, which every stage of the network changes."""
    gradient = np.linspace(_BRIGHT_RGB, _DARK_RGB, _FRAME_SHAPE[0])[:, None]
    texture = np.random.default_rng(0).uniform(-_TEXTURE_LEVELS, _TEXTURE_LEVELS, _FRAME_SHAPE)
    return (gradient + texture).astype(np.uint8)


def check_agreement(actual: Pixels, expected: Pixels, actual_name: str, expected_name: str) -> None:
    """Raise SelfTestError if two images differ by more than rounding."""
    difference = np.maximum(actual, expected) - np.minimum(actual, expected)
    difference_levels = int(difference.max()) * 255 / np.iinfo(expected.dtype).max
    if difference_levels > _MAX_DIFFERENCE_LEVELS:
        raise SelfTestError(
            f'self-test: {actual_name} differs from {expected_name} by {difference_levels:.0f} '
            f'8-bit levels, expected at most {_MAX_DIFFERENCE_LEVELS}'
        )

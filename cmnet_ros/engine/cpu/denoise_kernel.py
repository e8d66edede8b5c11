"""The Numba version of `denoise_images`, on a sliding window of three rows.

The window has three planes per row, first blurred horizontally and then as read from the frame.
"""

from typing import Any

from numpy.typing import NDArray

from cmnet_ros.engine.cpu.frame_rows import FrameRows, read_row
from cmnet_ros.engine.cpu.jit import jit_helper, jit_inline
from cmnet_ros.engine.cpu.simd import LANE_COUNT, Vector
from cmnet_ros.engine.cpu.simd_memory import load_vector, store_vector

SAMPLE_SCALE = 128
"""A denoised sample is the frame's value times this."""

_BLURRED_PLANE_COUNT = 9
WINDOW_PLANE_COUNT = 2 * _BLURRED_PLANE_COUNT

# The weights of the 3x3 binomial filter sum to this.
_BLUR_SCALE = 16


@jit_helper
def read_window_row(frame: FrameRows, y: int, window: NDArray[Any]) -> None:
    """Replace row `y - 3` by row `y`. A row outside the frame repeats the nearest one."""
    width = frame.width
    read_row(frame, min(max(y, 0), len(frame.samples) - 1), window, get_source_plane(y))
    for channel in range(3):
        plane = get_source_plane(y) + channel
        # The element before a plane belongs to the padding of the previous plane.
        window[plane - 1, -1] = window[plane, 0]
        window[plane, width] = window[plane, width - 1]
        for x in range(0, width, LANE_COUNT):
            total = load_vector(window, (plane, x - 1)) + load_vector(window, (plane, x + 1))
            total = total + load_vector(window, (plane, x)) * 2
            store_vector(window, (plane - _BLURRED_PLANE_COUNT, x), total)


@jit_inline
def denoise_samples(window: NDArray[Any], y: int, channel: int, x: int, threshold: float) -> Vector:
    """Return a vector of one channel, times `SAMPLE_SCALE`. Row `y + 1` must have been read."""
    blurred = load_vector(window, (_get_blurred_plane(y) + channel, x)) * 2
    blurred = blurred + load_vector(window, (_get_blurred_plane(y - 1) + channel, x))
    blurred = blurred + load_vector(window, (_get_blurred_plane(y + 1) + channel, x))
    samples = load_vector(window, (get_source_plane(y) + channel, x)) * SAMPLE_SCALE
    change = blurred * (SAMPLE_SCALE // _BLUR_SCALE) - samples
    return samples + min(max(change, -threshold), threshold)


@jit_inline
def get_source_plane(y: int) -> int:
    """Return the index of the first plane that holds row `y` unchanged."""
    return _BLURRED_PLANE_COUNT + _get_blurred_plane(y)


@jit_inline
def _get_blurred_plane(y: int) -> int:
    return 3 * (y % 3)

"""A fixed-size sample of the scene's pixels, without black borders and on-screen text."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Floats, Pixels

DARK_LEVEL = 16 / 255
"""A pixel with no channel above this value is dominated by sensor noise."""

LIT_LEVEL = 2 * DARK_LEVEL

# A Fibonacci lattice covers the frame evenly and, unlike a grid, does not alias with a fishing net.
_SAMPLE_COUNT = 987
_LATTICE_STEP = 610
_SAMPLE_ROWS = (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT
_SAMPLE_COLUMNS = _SAMPLE_ROWS[np.arange(_SAMPLE_COUNT) * _LATTICE_STEP % _SAMPLE_COUNT]

_MIN_BORDER_SAMPLE_COUNT = 5
# Text may be drawn on a border, so a border tolerates one other sample for this many dark ones.
_DARK_SAMPLES_PER_OUTLIER = 8
# As fractions of the border's distance from the center: the end of its soft edge, and of the rim.
_SOFT_EDGE_END = 0.955
_RIM_END = 0.87
# The lit fraction of the rim times the fraction of the frame inside the border. A lamp's beam has
# a dim rim, and an object in black water is small, so the darkness around them is not a border.
_MIN_BORDER_EVIDENCE = 0.15

# Text covers less than this fraction of the scene, and is darker or brighter than the rest.
# The thresholds lie between 8-bit levels, so that rounding cannot change a comparison.
_MAX_TEXT_FRACTION = 0.05
_MIN_TEXT_DEVIATION = 12.5 / 255
_MIN_GLYPH_LEVEL = 199.5 / 255
_MIN_GLYPH_CONTRAST = 79.5 / 255
# The window around a sample is 5x5, with a spacing of the frame's height divided by this.
_WINDOW_STEPS_PER_HEIGHT = 400
_WINDOW_OFFSETS = np.arange(-2, 3)[:, None]

_Indices = NDArray[np.intp]


class _BorderShape(NamedTuple):
    """The samples in order of descending distance from the center, by one measure of distance."""

    order: _Indices
    negated_distances: Floats


class _Lattice(NamedTuple):
    sample_indices: tuple[_Indices, ...]
    """The row, column and channel of each value, as (3, N). A mono channel is repeated."""
    window_rows: _Indices
    window_columns: _Indices
    border_shapes: list[_BorderShape]


def sample_colors(image: Pixels | Yuv420Image) -> Floats:
    """Return the scene's colors in [0, 1], as (3, N): NumPy is faster when the last axis is long.

    Samples on black bars, on the surround of a round port and on text are omitted. N is at least 1.
    """
    pixels = image if isinstance(image, Yuv420Image) else np.atleast_3d(image)
    lattice = _get_lattice(*pixels.shape)
    colors: Floats = _read_samples(pixels, lattice.sample_indices) / np.iinfo(image.dtype).max
    [indices] = (~_find_border(colors.max(axis=0), lattice)).nonzero()
    # Green is bright in white, yellow, green and cyan text.
    is_text = _find_text(pixels, colors[1].take(indices), indices, lattice)
    return colors.take(indices[~is_text], axis=1)


def _read_samples(pixels: Pixels | Yuv420Image, indices: tuple[_Indices | int, ...]) -> Pixels:
    return pixels.sample_rgb(indices) if isinstance(pixels, Yuv420Image) else pixels[indices]


@lru_cache(maxsize=8)
def _get_lattice(height: int, width: int, channel_count: int) -> _Lattice:
    y = np.abs(_SAMPLE_ROWS - 0.5) * height
    x = np.abs(_SAMPLE_COLUMNS - 0.5) * width
    # Side bars, bars at the top and bottom, and a round port.
    shapes = [
        _BorderShape(np.argsort(-distances), np.sort(-distances))
        for distances in (x, y, np.hypot(x, y))
    ]
    rows = (_SAMPLE_ROWS * height).astype(np.intp)
    columns = (_SAMPLE_COLUMNS * width).astype(np.intp)
    offsets = _WINDOW_OFFSETS * max(round(height / _WINDOW_STEPS_PER_HEIGHT), 1)
    window_rows = (rows + offsets).clip(0, height - 1)
    window_columns = (columns + offsets).clip(0, width - 1)
    coordinates = np.broadcast_arrays(rows, columns, np.arange(3)[:, None] % channel_count)
    sample_indices = tuple(map(np.ascontiguousarray, coordinates))
    return _Lattice(sample_indices, window_rows, window_columns, shapes)


def _find_border(max_channel: Floats, lattice: _Lattice) -> NDArray[np.bool_]:
    """Mark the samples in a dark, centered border that ends abruptly at a lit scene."""
    is_border = np.zeros(_SAMPLE_COUNT, bool)
    is_dark = max_channel <= DARK_LEVEL
    if np.count_nonzero(is_dark) < _MIN_BORDER_SAMPLE_COUNT:
        return is_border
    votes = np.where(is_dark, 1, -_DARK_SAMPLES_PER_OUTLIER)
    for order, negated_distances in lattice.border_shapes:
        totals = votes.take(order).cumsum()
        last_index = int(totals.argmax())
        if totals[last_index] < _MIN_BORDER_SAMPLE_COUNT:
            continue
        edge = negated_distances[last_index]
        start, stop = negated_distances.searchsorted((edge * _SOFT_EDGE_END, edge * _RIM_END))
        lit_count = np.count_nonzero(max_channel[order[start:stop]] >= LIT_LEVEL)
        scene_fraction = 1 - start / _SAMPLE_COUNT
        if lit_count * scene_fraction > _MIN_BORDER_EVIDENCE * (stop - start):
            is_border[order[:start]] = True
    return is_border


def _find_text(
    pixels: Pixels | Yuv420Image, levels: Floats, indices: _Indices, lattice: _Lattice
) -> NDArray[np.bool_]:
    """Mark the outliers among green `levels` that lie next to a sharp edge of something bright."""
    tail_count = int(_MAX_TEXT_FRACTION * len(levels))
    sorted_levels = np.sort(levels.astype(np.float32))
    low = float(sorted_levels[tail_count])
    high = float(sorted_levels[-1 - tail_count])
    is_text: NDArray[np.bool_] = (levels < low - _MIN_TEXT_DEVIATION) | (
        levels > high + _MIN_TEXT_DEVIATION
    )
    if not (candidates := indices[is_text]).size:
        return is_text
    rows = lattice.window_rows.take(candidates, axis=1)
    columns = lattice.window_columns.take(candidates, axis=1)
    window_indices = rows[:, None], columns, pixels.shape[2] // 2
    windows = _read_samples(pixels, window_indices).reshape(-1, len(candidates))
    full_scale = np.iinfo(pixels.dtype).max
    brightest = windows.max(axis=0)
    # An edge of the scene itself rarely spans more than the range of the scene's levels.
    min_contrast = max(_MIN_GLYPH_CONTRAST, high - low + _MIN_TEXT_DEVIATION)
    is_text[is_text] = (brightest >= _MIN_GLYPH_LEVEL * full_scale) & (
        brightest - windows.min(axis=0) >= min_contrast * full_scale
    )
    return is_text

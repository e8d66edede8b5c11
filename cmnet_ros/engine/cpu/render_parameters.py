"""A `Correction` in the fixed-point units of the CPU render.

The kernel computes 8-bit frames in int16, which has twice the SIMD lanes of float32. Each frame
scales its values to fill that range. 16-bit frames use the same scales in float32, unrounded.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmnet_ros.common.arrays import Floats
from cmnet_ros.engine.cpu.denoise_kernel import SAMPLE_SCALE
from cmnet_ros.engine.cpu.lut_kernel import ORDER_COUNT, LevelsCurve, PackedLut, pack_lut
from cmnet_ros.engine.cpu.map_kernel import MAP_COUNT
from cmnet_ros.engine.cpu.simd import FRACTION_BITS, FRACTION_ONE, LANE_COUNT
from cmnet_ros.errors import EnhancementError
from cmnet_ros.model.correction import DETAIL_HEADROOM_FRACTION, TAIL_SLOPE, Correction

# The largest magnitude of a scaled value, which leaves room in int16 for rounding errors.
_MAX_SCALED = FRACTION_ONE - 64
# The limits of `white - black`, between which the ramp's slope is positive and representable.
_MIN_LEVELS_RANGE = 1 / 256
_MAX_LEVELS_RANGE = 4
# Above this, one step of int16 would exceed an 8-bit level.
_MAX_RANGE = 120


class _NumberFormat(NamedTuple):
    """The arithmetic for one frame dtype."""

    dtype: type
    max_sample: int
    step: float
    """The resolution of `dtype` near `FRACTION_ONE`."""

    def round_scalar(self, value: float) -> float:
        return float(round(value) if self.step == 1 else value)

    def round_array(self, values: Floats) -> NDArray[Any]:
        return (np.rint(values) if self.step == 1 else values).astype(self.dtype)


_NUMBER_FORMATS = {
    np.dtype(np.uint8): _NumberFormat(np.int16, 255, 1),
    np.dtype(np.uint16): _NumberFormat(np.float32, 65535, 1 / 32),
}


class RenderParameters(NamedTuple):
    """The per-frame constants of `render_row_pairs`."""

    denoise_threshold: float
    curves: tuple[LevelsCurve, ...]
    lut: PackedLut
    maps: NDArray[Any]
    """As `MapRows.maps`. Gains are fractions, and the other maps have the unit of `white`."""
    white: float
    """The value of 1 after the gain and the offset."""
    detail_scale: int
    """The detail gain and `detail_headroom` are divided by this, so that they are fractions."""
    detail_headroom: float
    output_scale: float
    """The fraction that converts `white` to the largest sample."""
    strength: float

    @classmethod
    def from_correction(
        cls, correction: Correction, strength: float, dtype: np.dtype[Any]
    ) -> 'RenderParameters':
        """Raise EnhancementError if `correction` is outside the range of the kernel."""
        numbers = _NUMBER_FORMATS[dtype]
        threshold = correction.denoise_threshold.item() if correction.has_detail else 0
        black, white, table, gains_and_offsets, detail = (
            np.asarray(part, np.float32)[0] for part in correction[:5]
        )
        maps = np.empty((MAP_COUNT, *gains_and_offsets.shape[1:]), np.float32)
        maps[:6] = gains_and_offsets
        maps[6:] = detail if correction.has_detail else 0
        ranges = _measure_ranges(table, maps)

        # These two are rounded first, and the other scales follow, so that none adds an error.
        output_scale = math.ceil(ranges.base * numbers.max_sample * FRACTION_ONE / _MAX_SCALED)
        detail_scale = math.floor(ranges.detail_gain * FRACTION_ONE / _MAX_SCALED) + 1
        table_scale = _MAX_SCALED / ranges.table
        base_scale = numbers.max_sample * FRACTION_ONE / output_scale
        gain_scale = base_scale / table_scale * FRACTION_ONE
        map_scales = *[gain_scale] * 3, *[base_scale] * 3, FRACTION_ONE / detail_scale, base_scale

        lut = _quantize_lut(table, table_scale, numbers)
        levels = zip(black.ravel().tolist(), white.ravel().tolist(), strict=True)
        return cls(
            numbers.round_scalar(min(max(threshold, 0), 1) * numbers.max_sample * SAMPLE_SCALE),
            tuple(_make_levels_curve(*pair, lut, numbers) for pair in levels),
            lut,
            _quantize_maps(maps, map_scales, numbers),
            numbers.round_scalar(base_scale),
            detail_scale,
            numbers.round_scalar(DETAIL_HEADROOM_FRACTION * FRACTION_ONE / detail_scale),
            float(output_scale),
            float(strength),
        )


class _Ranges(NamedTuple):
    """Bounds on the magnitude of each quantity, and of any difference that the kernel forms."""

    table: float
    base: float
    detail_gain: float


def _measure_ranges(table: Floats, maps: Floats) -> _Ranges:
    table_min = float(table.min(initial=0))
    table_range = float(table.max(initial=1)) - table_min
    minima = maps.min((1, 2), initial=0).tolist()
    maxima = maps.max((1, 2), initial=0).tolist()
    gain_range = max(maxima[:3]) - min(minima[:3])
    min_offset = min(minima[3:6])
    min_product = min(max(maxima[:3]) * table_min, min(minima[:3]) * table_range)
    color_range = gain_range * table_range + max(maxima[3:6]) - min_offset - minima[7]
    # White and the local mean are subtracted from the darkest color.
    darkness_range = max(maxima[7], 1) - min_offset - min_product
    # A gain of `base_range / table_range` is scaled to `FRACTION_ONE`, which overflows int16.
    product_range = gain_range * table_range * FRACTION_ONE / _MAX_SCALED
    base_range = max(color_range, darkness_range, product_range)
    ranges = _Ranges(table_range, base_range, maxima[6] - minima[6])
    if not all(value <= _MAX_RANGE for value in ranges):
        raise EnhancementError(
            f'the network predicted a color range of {max(ranges[:2]):.3g} and a detail gain of '
            f'{ranges.detail_gain:.3g}, expected at most {_MAX_RANGE}; try the bundled weights'
        )
    return ranges


def _make_levels_curve(
    black: float, white: float, lut: PackedLut, numbers: _NumberFormat
) -> LevelsCurve:
    """Express `apply_levels` for samples in [0, 1] with terms that cannot overflow."""
    if not _MIN_LEVELS_RANGE <= white - black <= _MAX_LEVELS_RANGE:
        raise EnhancementError(
            f'the network predicted invalid levels (black {black}, white {white}), expected white '
            f'- black in [{_MIN_LEVELS_RANGE:.3f}, {_MAX_LEVELS_RANGE}]; try the bundled weights'
        )
    max_sample = numbers.max_sample * SAMPLE_SCALE
    # The margin keeps white inside the last cell, despite rounding.
    max_coordinate = (lut.cell_count << lut.cell_bits) - 3 * numbers.step
    slope = 1 / (white - black) - TAIL_SLOPE
    at_zero = -black / (white - black)
    intercept = min(max(at_zero, 0), 1 - TAIL_SLOPE)
    start = min(max(-at_zero / slope, 0), 1)
    length = min((1 - TAIL_SLOPE - intercept) / slope, 1 - start)
    unit = max_coordinate / max_sample
    integer_slope, fractional_slope = divmod(
        numbers.round_scalar(slope * unit * FRACTION_ONE), FRACTION_ONE
    )
    return LevelsCurve(
        numbers.round_scalar(start * max_sample),
        length * max_sample // numbers.step * numbers.step,
        integer_slope,
        fractional_slope,
        numbers.round_scalar(TAIL_SLOPE * unit * FRACTION_ONE),
        numbers.round_scalar(intercept * max_coordinate),
    )


def _quantize_lut(table: Floats, scale: float, numbers: _NumberFormat) -> PackedLut:
    size = table.shape[1]
    cell_count = size - 1
    nodes: NDArray[Any] = np.zeros(table.size + LANE_COUNT, numbers.dtype)
    for channel, values in enumerate(numbers.round_array(table.reshape(3, -1) * scale)):
        nodes[channel : table.size : 3] = values
    max_key = ORDER_COUNT * cell_count**3 - 1
    return PackedLut(
        pack_lut(nodes, size),
        cell_count,
        FRACTION_BITS - (cell_count - 1).bit_length(),
        np.promote_types(np.min_scalar_type(max_key), np.uint16).type(max_key),
    )


def _quantize_maps(maps: Floats, scales: tuple[float, ...], numbers: _NumberFormat) -> NDArray[Any]:
    scaled = numbers.round_array(maps * np.array(scales, np.float32)[:, None, None])
    return np.ascontiguousarray(np.concatenate([scaled, scaled[..., -1:]], 2).transpose(1, 2, 0))

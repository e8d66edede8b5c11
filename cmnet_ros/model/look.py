"""The look of a frame: its brightness, contrast and tint, for NumPy and PyTorch.

`cmnet adapt` measures the looks of a training set with NumPy, and `LookMatching` those of frames.
"""

from cmnet_ros.model.correction import Array
from cmnet_ros.model.noise import compute_luma

LOOK_SIZE = 5
"""The number of values in a look: mean luma, contrast, and the mean color over the mean luma."""

MASK_MARGIN = 2
"""The cells that `compute_scene_mask` removes around a border, and crops from the thumbnail."""

_LEVEL = 1 / 255
_BLOCK_COUNT = 6
# A cell is black, or a row or column is flat, below the first value, and not above the second.
_BLACK_LUMA = 1.5 * _LEVEL, 3 * _LEVEL
_FLAT_DEVIATION = 0.1 * _LEVEL, 0.2 * _LEVEL
# A frame that is masked entirely is measured entirely.
_MIN_WEIGHT = 1e-4
_LUMA_FLOOR = _LEVEL
_CONTRAST_FLOOR = 0.05 * _LEVEL


def compute_scene_mask(thumbnails: Array) -> Array:
    """Return weights (B, 1, 60, 60) that exclude black regions and bars of any uniform color."""
    luma = compute_luma(thumbnails)
    mask = _ramp_up(luma, _BLACK_LUMA)
    for axis in 2, 3:
        deviation = abs(luma - luma.mean(axis, keepdims=True)).mean(axis, keepdims=True)
        mask = mask * _ramp_up(deviation, _FLAT_DEVIATION)
    # The erosion removes the cells that a border covers in part.
    before = slice(None, -2 * MASK_MARGIN)
    center = slice(MASK_MARGIN, -MASK_MARGIN)
    after = slice(2 * MASK_MARGIN, None)
    vertical = mask[..., before, center] * mask[..., after, center]
    horizontal = mask[..., center, before] * mask[..., center, after]
    return mask[..., center, center] * vertical * horizontal + _MIN_WEIGHT


def measure_look(thumbnails: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Return the brightness (B, 1), contrast (B, 1) and tint (B, 3) of thumbnails (B, 3, 64, 64).

    The contrast is the luma's mean absolute deviation from the mean of its block, so the uneven
    light of a lamp or a veil adds little to it.
    """
    block_size = mask.shape[2] // _BLOCK_COUNT
    block_shape = _BLOCK_COUNT, block_size, _BLOCK_COUNT, block_size
    colors = thumbnails[..., MASK_MARGIN:-MASK_MARGIN, MASK_MARGIN:-MASK_MARGIN]
    total_weight = mask.sum((2, 3))
    mean_color = (colors * mask).sum((2, 3)) / total_weight + _LUMA_FLOOR
    brightness = compute_luma(mean_color)

    luma = compute_luma(colors).reshape(-1, *block_shape)
    weights = mask.reshape(-1, *block_shape)
    block_means = (luma * weights).sum((2, 4), keepdims=True) / weights.sum((2, 4), keepdims=True)
    deviation = (abs(luma - block_means) * weights).sum((1, 2, 3, 4))[:, None] / total_weight
    return brightness, deviation + _CONTRAST_FLOOR, mean_color / brightness


def _ramp_up(values: Array, bounds: tuple[float, float]) -> Array:
    start, end = bounds
    return ((values - start) / (end - start)).clip(0, 1)

"""The steps of `render_frames`, applied to one channel at a time for `torch.compile`.

Inductor fuses only loops of equal size. With one plane per value, the whole render is one kernel;
with channel axes of 1, 2, 3 and 6, it would pass eight full-frame buffers between kernels.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from cmnet_ros.model.color_mapping import apply_levels
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.noise import mix_luma
from cmnet_ros.model.render import blend_images, compute_detail, limit_change, upsample_maps

_BINOMIAL_WEIGHTS = 0.25, 0.5, 0.25


def render_planes(
    planes: Sequence[Tensor], correction: Correction, strength: Tensor
) -> list[Tensor]:
    """Return the result of `render_frames` for three planes (1, 1, H, W)."""
    pairs = zip(planes, _apply_correction(planes, correction), strict=True)
    return [blend_images(plane, rendered, strength) for plane, rendered in pairs]


def _apply_correction(planes: Sequence[Tensor], correction: Correction) -> list[Tensor]:
    if correction.has_detail:
        planes = [
            limit_change(plane, _blur_plane(plane), correction.denoise_threshold)
            for plane in planes
        ]
    levels = zip(planes, correction.black.unbind(1), correction.white.unbind(1), strict=True)
    mapped = _sample_lut(correction.table, [apply_levels(*arguments) for arguments in levels])
    maps = [upsample_maps(part, planes[0]) for part in correction.maps.split(1, 1)]
    base = [mapped[channel] * maps[channel] + maps[channel + 3] for channel in range(3)]
    if not correction.has_detail:
        return base
    gain, local_mean = (upsample_maps(part, planes[0]) for part in correction.detail.split(1, 1))
    change = compute_detail(mix_luma(*base), reduce(torch.maximum, base), gain, local_mean)
    return [plane + change for plane in base]


def _blur_plane(plane: Tensor) -> Tensor:
    """Sum nine shifted views. Inductor would store the input of each pooling in memory."""
    height, width = plane.shape[2:]
    padded = F.pad(plane, (1, 1, 1, 1), 'replicate')
    terms = [
        padded[..., y : y + height, x : x + width] * (_BINOMIAL_WEIGHTS[y] * _BINOMIAL_WEIGHTS[x])
        for y, x in product(range(3), repeat=2)
    ]
    return reduce(torch.add, terms)


def _sample_lut(lut: Tensor, colors: Sequence[Tensor]) -> list[Tensor]:
    """Interpolate trilinearly. Inductor cannot fuse `grid_sample` in three dimensions."""
    size = lut.shape[-1]
    positions = [color.nan_to_num().clamp(0, 1) * (size - 1) for color in colors]
    x, y, z = cells = [position.int().clamp(max=size - 2) for position in positions]
    origin = x + size * (y + size * z)
    offsets = [dx + size * (dy + size * dz) for dz, dy, dx in product((0, 1), repeat=3)]
    results = []
    for entries in lut[0].flatten(1):
        corners = [entries[origin + offset] for offset in offsets]
        for position, cell in zip(positions, cells, strict=True):
            pairs = zip(corners[::2], corners[1::2], strict=True)
            corners = [low + (high - low) * (position - cell) for low, high in pairs]
        results.append(corners[0])
    return results

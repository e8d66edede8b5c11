"""The network's output. It does not import PyTorch, so that the CPU backend can use it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Array: TypeAlias = Any
"""A PyTorch tensor or a NumPy array. Use only the operations that both support."""

TAIL_SLOPE = 0.125
"""The slope of the levels curve at both ends, where a plain stretch would clip."""

DETAIL_HEADROOM_FRACTION = 0.7
"""The fraction of a pixel's distance to black or white that the detail term may use."""


class Correction(NamedTuple):
    """The parameters of the render, which `model/render.py` defines.

    base = table(levels(denoise(pixel))) * gain + offset
    output = base + limit(detail_gain * (luma(base) - local_mean))
    """

    black: Array
    """(B, 3, 1, 1)"""
    white: Array
    """(B, 3, 1, 1)"""
    table: Array
    """(B, 3, N, N, N): the lookup table (LUT), indexed by the third, second and first channel."""
    maps: Array
    """(B, 6, h, w): three gains and three offsets, to be upsampled to the frame size."""
    detail: Array
    """(B, 2, h, w): the detail gain and the local mean luma, in the size of `maps` or 1x1."""
    denoise_threshold: Array
    """(B, 1, 1, 1): the largest change that denoising makes to a sample in [0, 1]."""
    global_maps: Array
    """(B, 6, 1, 1): the means of `maps` without local contrast, for `average_local_maps`."""

    @classmethod
    def from_color_mapping(
        cls, black: Array, white: Array, table: Array, maps: Array
    ) -> 'Correction':
        """Return a correction that neither denoises nor amplifies detail."""
        zeros = black * 0
        return cls(black, white, table, maps, zeros[:, :2], zeros[:, :1], _average(maps))

    @property
    def has_detail(self) -> bool:
        """False for a 1x1 `detail`, with which the render skips denoising and the detail term."""
        return tuple(self.detail.shape[2:]) != (1, 1)

    def to_bgr(self, reverse_channels: Callable[[Array], Array]) -> 'Correction':
        """Return the equivalent correction for BGR pixels. `reverse_channels` flips axis 1."""
        black, white, table = map(reverse_channels, self[:3])
        maps, global_maps = (
            reverse_channels(part.reshape(-1, 3, *part.shape[2:])).reshape(part.shape)
            for part in (self.maps, self.global_maps)
        )
        return self._replace(
            black=black, white=white, table=table.swapaxes(2, 4), maps=maps, global_maps=global_maps
        )

    def average_local_maps(self) -> 'Correction':
        """Return a correction with one result per color: mean maps, no denoising and no detail."""
        # Multiplying by zero keeps NaN and infinity detectable by `is_finite`.
        return self._replace(
            maps=self.global_maps + self.maps.sum() * 0,
            detail=self.detail[..., :1, :1] * 0 + self.detail.sum() * 0,
            denoise_threshold=self.denoise_threshold * 0,
        )

    def is_finite(self) -> bool:
        return all(math.isfinite(array.sum()) for array in self)


def _average(maps: Array) -> Array:
    return maps.mean((2, 3))[..., None, None]

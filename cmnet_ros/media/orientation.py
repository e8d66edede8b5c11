"""The rotation or reflection that maps stored pixels to their display orientation."""

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cmnet_ros.common.arrays import Pixels

if TYPE_CHECKING:  # Image files use this module too, and PyAV is slow to import.
    import av


@dataclass(frozen=True)
class Orientation:
    """An optional transpose, followed by a step of 1 or -1 along each axis."""

    is_transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def from_frame(cls, frame: 'av.VideoFrame') -> 'Orientation':
        """Read the display matrix of `frame`.

        Call this once per video: reading side data creates a reference cycle, which keeps the
        frame in memory until the next garbage collection.
        """
        matrix: Any = frame.side_data.get('DISPLAYMATRIX')
        if matrix is None:
            return cls()
        # ISO 14496-12 maps the pixel (x, y) to (ax + cy, bx + dy).
        a, b, _, c, d = struct.unpack_from('5i', bytes(matrix))
        is_transposed = abs(b) > abs(a)
        row_scale, column_scale = (b, c) if is_transposed else (d, a)
        return cls(is_transposed, -1 if row_scale < 0 else 1, -1 if column_scale < 0 else 1)

    def orient_pixels(self, pixels: Pixels) -> Pixels:
        """Return a view of `pixels` in display orientation."""
        if self.is_transposed:
            pixels = pixels.swapaxes(0, 1)
        return pixels[:: self.row_step, :: self.column_step]

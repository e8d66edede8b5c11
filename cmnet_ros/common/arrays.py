"""Array type aliases and image validation."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cmnet_ros.errors import InputError

Pixels: TypeAlias = NDArray[Any]
"""An image of shape (H, W, 3) or (H, W), with dtype uint8 or uint16."""

Floats: TypeAlias = NDArray[Any]
"""A floating-point array. Colors are in [0, 1], with channels last."""


def check_image(image: object) -> None:
    """Raise InputError unless `image` is a non-empty `Pixels` array."""
    if not isinstance(image, np.ndarray):
        raise InputError(f'image must be a NumPy array, got {type(image).__name__}')
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise InputError(
            f'image must be (H, W, 3) for RGB or (H, W) for mono, got shape {image.shape}'
        )
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f'image has unsupported dtype {image.dtype}; '
            'convert it to uint8 (0 to 255) or native uint16 (0 to 65535)'
        )
    if image.size == 0:
        raise InputError(f'image must have at least one pixel, got shape {image.shape}')

"""Operations on frames that are arrays or tensors, without importing PyTorch for arrays."""

import sys
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar

import numpy as np

from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Pixels, check_image
from cmnet_ros.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

ArrayOrTensor: TypeAlias = 'Pixels | Tensor'
ImageT = TypeVar('ImageT', Pixels, 'Tensor')
"""An array input gives an array output, and a tensor input a tensor."""


def is_tensor(image: object) -> TypeGuard['Tensor']:
    return isinstance(image, getattr(sys.modules.get('torch'), 'Tensor', ()))


def check_frame(image: Any, out: Any) -> None:
    """Raise InputError unless `image` is valid and `out` is None or a matching buffer."""
    if is_tensor(image):
        _check_tensor(image)
        description = f'tensor on {image.device}'
        is_writable = is_tensor(out) and out.device == image.device and out.is_contiguous()
    else:
        check_image(image)
        description = 'array'
        is_writable = isinstance(out, np.ndarray) and out.flags.carray
    if out is not None and not (
        is_writable and (out.shape, out.dtype) == (image.shape, image.dtype)
    ):
        raise InputError(
            f'out must be a writable, contiguous {image.dtype} {description} '
            f'of shape {tuple(image.shape)}, like image'
        )


def check_yuv_frame(image: Yuv420Image, out: Yuv420Image) -> None:
    """Raise InputError unless `out` is a separate, writable image of the size of `image`."""
    if out.shape != image.shape or not all(
        target.flags.writeable and not np.may_share_memory(source, target)
        for source, target in zip(image.planes, out.planes, strict=True)
    ):
        raise InputError(
            f'out must be a writable {image.width}x{image.shape[0]} image that shares no memory '
            f'with image, got one of {out.width}x{out.shape[0]}'
        )


def allocate_like(image: Any) -> Any:
    """Allocate a contiguous image with the same type, shape, dtype and device."""
    if is_tensor(image):
        return image.new_empty(image.shape)
    return np.empty(image.shape, image.dtype)


def as_array(image: Any) -> Pixels:
    """Return a view of an image in host memory, or an RGB copy of any other image."""
    if isinstance(image, Yuv420Image):
        return image.to_rgb()
    pixels: Pixels = image.numpy(force=True) if is_tensor(image) else image
    return pixels


def copy_to_output(out: ArrayOrTensor, pixels: Pixels) -> None:
    """Upload `pixels`, from `as_array(out)`, if `out` is a device tensor."""
    if is_tensor(out) and not out.is_cpu:
        import torch

        with torch.inference_mode():  # An inference tensor is writable only in this mode.
            out.copy_(torch.from_numpy(pixels))


def _check_tensor(image: 'Tensor') -> None:
    import torch

    if image.is_meta or image.layout != torch.strided:
        raise InputError('image must be a dense Tensor with data, got a meta or sparse Tensor')
    if image.dtype not in (torch.uint8, torch.uint16):
        raise InputError(
            f'image must be uint8 or uint16, got a Tensor of {image.dtype}; '
            'enhance it before you normalize it'
        )
    check_image(np.broadcast_to(np.uint8(0), image.shape))

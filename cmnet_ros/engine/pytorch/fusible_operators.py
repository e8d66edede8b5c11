"""Decompositions that let Inductor fuse operators for which it would call a library kernel.

On a thumbnail, a layer's time is its launch latency. As a product and a sum it becomes one kernel
together with its bias, activation and neighboring layers. The model's code does not change.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Above this many multiplications in one operator, cuDNN and cuBLAS are faster.
_MAX_MULTIPLICATIONS = 2**24


class FusibleOperators(TorchFunctionMode):
    """Replace operators by their decompositions. Only useful under `torch.compile`."""

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _DECOMPOSITIONS:
            result = _DECOMPOSITIONS[function](*args, **kwargs)
            if result is not None:
                return result
        return function(*args, **kwargs)


def _decompose_matmul(left: Tensor, right: Tensor) -> Tensor | None:
    if left.numel() * right.shape[-1] > _MAX_MULTIPLICATIONS:
        return None
    return (left[..., None] * right[..., None, :, :]).sum(-2)


def _decompose_linear(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    sums = (features[..., None, :] * weight).sum(-1)
    return sums if bias is None else sums + bias


def _decompose_conv2d(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
) -> Tensor | None:
    position_count = math.prod(features.shape[2:]) // math.prod(stride)
    if weight.numel() * position_count > _MAX_MULTIPLICATIONS:
        return None
    patches = F.pad(features, (padding[1], padding[1], padding[0], padding[0]))
    for axis, step, spacing in zip((2, 3), stride, dilation, strict=True):
        extent = (weight.shape[axis] - 1) * spacing + 1
        patches = patches.unfold(axis, extent, step)[..., ::spacing]
    # Axes: batch, group, output channel, input channel, y, x, kernel y, kernel x.
    patches = torch.unflatten(patches, 1, (groups, 1, -1))
    kernels = torch.unflatten(weight, 0, (groups, -1))[:, :, :, None, None]
    return (patches * kernels).sum((3, 6, 7)).flatten(1, 2) + bias[:, None, None]


class _TopValues(NamedTuple):
    values: Tensor


def _decompose_topk(values: Tensor, count: int, largest: bool = True) -> _TopValues:
    """Select by rank along the last axis. The library kernel uses one thread block for a row."""
    size = values.shape[-1]
    index = torch.arange(size, device=values.device, dtype=torch.int32)
    others, own = values[..., None, :], values[..., None]
    precedes = (others < own) | ((others == own) & (index < index[:, None]))
    rank = precedes.sum(-1, dtype=torch.int32)
    selected_rank = size - 1 - index[:count] if largest else index[:count]
    return _TopValues(others.where(rank[..., None, :] == selected_rank[:, None], 0).sum(-1))


_DECOMPOSITIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    Tensor.matmul: _decompose_matmul,
    Tensor.__matmul__: _decompose_matmul,
    torch.matmul: _decompose_matmul,
    F.linear: _decompose_linear,
    F.conv2d: _decompose_conv2d,
    Tensor.topk: _decompose_topk,
}

"""Optimizers and learning rate schedules that a recipe can select."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import AdamW, Optimizer
from torch.overrides import TorchFunctionMode

from cmnet_ros.errors import InputError

_WARMUP_FRACTION = 0.02
_ADAMW_BETAS = 0.9, 0.98
_MIN_MUON_MATRIX_SIZE = 16


def create_adamw(model: nn.Module, lr: float, weight_decay: float) -> list[Optimizer]:
    """Create AdamW, with no weight decay on biases and normalization parameters."""
    groups: list[dict[str, Any]] = [
        {'params': [p for p in model.parameters() if p.ndim > 1]},
        {'params': [p for p in model.parameters() if p.ndim <= 1], 'weight_decay': 0},
    ]
    return [AdamW(groups, lr, _ADAMW_BETAS, weight_decay=weight_decay, fused=True)]


def create_adam(model: nn.Module, lr: float, weight_decay: float) -> list[Optimizer]:
    """Create Adam with its default betas. Any weight decay is decoupled, on all parameters."""
    return [AdamW(model.parameters(), lr, weight_decay=weight_decay, fused=True)]


def create_muon(model: nn.Module, lr: float, weight_decay: float) -> list[Optimizer]:
    """Create Muon for matrices and AdamW for the rest, which converges in far fewer steps."""
    if not hasattr(torch.optim, 'Muon'):  # JetPack 6, for Humble, has PyTorch 2.5.
        raise InputError(
            f'optimizer: muon requires PyTorch 2.9 or later, found {torch.__version__}; '
            'upgrade it, or choose adamw'
        )
    matrices = [p for p in model.parameters() if _is_muon_parameter(p)]
    other_parameters = [p for p in model.parameters() if not _is_muon_parameter(p)]
    optimizers: list[Optimizer] = [
        AdamW(other_parameters, lr, _ADAMW_BETAS, weight_decay=0, fused=True)
    ]
    if matrices:
        # Muon accepts only 2D parameters, so it updates flattened views of the kernels.
        views = [matrix.detach().view(len(matrix), -1) for matrix in matrices]

        def assign_view_gradients(*_: object) -> None:
            for view, matrix in zip(views, matrices, strict=True):
                view.grad = None if matrix.grad is None else matrix.grad.flatten(1)

        muon: Any = torch.optim.Muon(views, lr, weight_decay, adjust_lr_fn='match_rms_adamw')
        muon.register_step_pre_hook(assign_view_gradients)
        if views[0].is_cpu:
            muon.step = partial(_step_in_float32, muon.step)
        optimizers.append(muon)
    return optimizers


class _KeepFloat32(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.bfloat16 or torch.bfloat16 in (kwargs or {}).values():
            return args[0].clone()
        return function(*args, **(kwargs or {}))


def _step_in_float32(step: Callable[[], object]) -> None:
    """Skip Muon's conversion to bfloat16, which makes it 40 times slower on a CPU that lacks it."""
    with _KeepFloat32():
        step()


def _is_muon_parameter(parameter: nn.Parameter) -> bool:
    return parameter.ndim > 1 and min(parameter.flatten(1).shape) >= _MIN_MUON_MATRIX_SIZE


OPTIMIZERS: dict[str, Callable[[nn.Module, float, float], list[Optimizer]]] = {
    'adamw': create_adamw,
    'adam': create_adam,
    'muon': create_muon,
}
"""Factories of (model, learning rate, weight decay). One may return several optimizers."""


def compute_linear_factor(progress: float) -> float:
    """Compute the learning rate factor for linear warmup, then linear decay to zero."""
    return max(0.0, min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION)))


SCHEDULES: dict[str, Callable[[float], float]] = {
    'linear': compute_linear_factor,
    'constant': lambda _: 1.0,
}
"""Map training progress in [0, 1] to a learning rate factor."""

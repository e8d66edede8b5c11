"""Data-parallel training under `torchrun`, with the same interface for a single process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed, nn

from cmnet_ros.errors import InputError

_Value = TypeVar('_Value')


@dataclass(frozen=True)
class DistributedContext:
    """The device and rank of this process."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Only rank 0 reads and writes outputs, so no shared file system is needed."""
        return self.rank == 0

    def broadcast(self, value: _Value) -> _Value:
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def all_reduce_mean(self, value: Tensor) -> float:
        """Average a scalar over all processes."""
        total = value.clone()
        if self.world_size > 1:
            distributed.all_reduce(total)
        return float(total) / self.world_size

    def wrap_ddp(self, model: nn.Module) -> nn.Module:
        """Wrap the model in DistributedDataParallel if there are several processes."""
        if self.world_size == 1:
            return model
        for parameter in model.parameters():
            if parameter.ndim == 4 and 1 in parameter.shape:
                parameter.register_hook(_restride_gradient)  # type: ignore[no-untyped-call]
        return nn.parallel.DistributedDataParallel(model)


def _restride_gradient(gradient: Tensor) -> Tensor:
    """Match DDP's bucket strides on axes of length 1, which `contiguous()` leaves as they are."""
    return gradient.clone(memory_format=torch.contiguous_format)


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    """Select the device and, under torchrun, initialize the process group."""
    device = _select_device()
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    distributed.init_process_group('nccl' if device.type == 'cuda' else 'gloo')
    yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    # Skipped on an exception: the barrier could block, and torchrun stops the other ranks anyway.
    distributed.barrier()
    distributed.destroy_process_group()


def _select_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device('cpu')
    local_rank = int(os.environ.get('LOCAL_RANK', 0))
    gpu_count = torch.cuda.device_count()
    if local_rank >= gpu_count:
        raise InputError(
            f'LOCAL_RANK must be less than the GPU count of {gpu_count}, got {local_rank}; '
            f'pass --nproc-per-node {gpu_count}'
        )
    torch.cuda.set_device(local_rank)
    return torch.device('cuda', local_rank)

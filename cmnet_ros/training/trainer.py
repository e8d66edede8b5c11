"""The training loop."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.factory import build_network
from cmnet_ros.model.weights_file import Weights
from cmnet_ros.training.batches import Batch, count_steps_per_epoch, make_batch
from cmnet_ros.training.distributed import DistributedContext
from cmnet_ros.training.objective import Objective
from cmnet_ros.training.optimizers import OPTIMIZERS, SCHEDULES
from cmnet_ros.training.pairs import ImagePair
from cmnet_ros.training.recipe import Recipe


class Trainer:
    """A model and its optimizers. The step index determines the batch and the learning rate."""

    def __init__(
        self,
        pairs: list[ImagePair],
        recipe: Recipe,
        process: DistributedContext,
        initial_weights: Weights | None = None,
    ) -> None:
        self._pairs = pairs
        self._recipe = recipe
        self._process = process
        self._steps_per_epoch = count_steps_per_epoch(pairs, recipe)
        torch.manual_seed(recipe.seed)
        model = _create_model(recipe, initial_weights)
        if recipe.coarse_lattice > 1:  # A LUT needs at least two points per axis.
            model.set_lut_size(min(recipe.coarse_lattice, model.preset.lattice))
        self.model = model.to(process.device).train().requires_grad_()
        self._objective = process.wrap_ddp(Objective(self.model, recipe, process.device))
        optimizers = OPTIMIZERS[recipe.optimizer](model, recipe.learning_rate, recipe.weight_decay)
        # Keyed by their checkpoint prefixes: optimizer, optimizer1, ...
        self._optimizers = {
            f'optimizer{index or ""}': optimizer for index, optimizer in enumerate(optimizers)
        }

    def run_epoch(self, epoch: int, on_progress: Callable[[float], None]) -> float:
        """Train one epoch, numbered from 1, and return its mean loss."""
        process = self._process
        total_step_count = self._steps_per_epoch * self._recipe.epochs
        if process.world_size > 1 or process.device.type != 'cpu':
            # Reseeding gives each rank its own dropout masks without checkpointing every RNG.
            seeds = np.random.SeedSequence([self._recipe.seed, epoch, process.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
        loss_sum = torch.zeros((), device=process.device)
        for step in range((epoch - 1) * self._steps_per_epoch, epoch * self._steps_per_epoch):
            batch = make_batch(self._pairs, self._recipe, step, process.rank, process.world_size)
            rate_factor = SCHEDULES[self._recipe.schedule]((step + 0.5) / total_step_count)
            loss_sum += self._run_step(batch, rate_factor)
            on_progress((step + 1) / total_step_count)
        return process.all_reduce_mean(loss_sum) / self._steps_per_epoch

    def get_state(self) -> dict[str, Tensor]:
        """Return the model, optimizer and RNG state as flat tensors for `load_state`."""
        tensors = {f'model/{name}': tensor for name, tensor in self.model.state_dict().items()}
        for prefix, optimizer in self._optimizers.items():
            for index, moments in optimizer.state_dict()['state'].items():
                tensors |= {f'{prefix}/{index}/{name}': tensor for name, tensor in moments.items()}
        tensors['random'] = torch.get_rng_state()
        return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        self.model.load_state_dict(
            {key: tensors[f'model/{key}'] for key in self.model.state_dict()}
        )
        for prefix, optimizer in self._optimizers.items():
            state_dict = optimizer.state_dict()
            for key, tensor in tensors.items():
                if key.startswith(f'{prefix}/'):
                    _, index, name = key.split('/')
                    state_dict['state'].setdefault(int(index), {})[name] = tensor
            optimizer.load_state_dict(state_dict)
        torch.set_rng_state(tensors['random'])

    def _run_step(self, batch: Batch, rate_factor: float) -> Tensor:
        device = self._process.device
        loss: Tensor = self._objective(
            Batch._make(None if part is None else part.to(device) for part in batch)
        )
        self.model.zero_grad()
        torch.autograd.backward(loss)
        if max_norm := self._recipe.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), max_norm, foreach=True)
        for optimizer in self._optimizers.values():
            for group in optimizer.param_groups:
                group['lr'] = group.setdefault('initial_lr', group['lr']) * rate_factor
            optimizer.step()
        return loss.detach()


def _create_model(recipe: Recipe, initial_weights: Weights | None) -> CMNet:
    if initial_weights and (
        not recipe.warm_start or initial_weights.preset == recipe.resolved_preset
    ):
        return build_network(initial_weights)
    model = CMNet(recipe.resolved_preset)
    if initial_weights:
        # LE and GG predict other maps in each architecture, so only ACM carries over.
        state = model.state_dict()
        for name, array in initial_weights.arrays.items():
            if name.startswith('acm.') and name in state and state[name].shape == array.shape:
                state[name].copy_(torch.tensor(array))
    return model

"""The inference step in PyTorch, run eagerly or replayed from a CUDA graph."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from cmnet_ros.engine.backend import NetworkInputs
from cmnet_ros.engine.pytorch.cuda import open_device
from cmnet_ros.engine.temporal_filter import TemporalFilterStep
from cmnet_ros.model.correction import Array, Correction
from cmnet_ros.model.factory import build_network
from cmnet_ros.model.noise import NOISE_SHAPE
from cmnet_ros.model.weights_file import Weights


class TorchStep:
    """An eager `InferenceStep` for thumbnails of any size."""

    def __init__(self, weights: Weights, device: str) -> None:
        self._device = open_device(device)
        self.module = TemporalFilterStep(build_network(weights))
        self.module.to(self._device.torch_device).eval()

    def __call__(
        self, inputs: NetworkInputs, elapsed_s: float, state: Sequence[Array] | None
    ) -> Sequence[Array]:
        thumbnail = torch.as_tensor(inputs.thumbnail)
        state = state or self.module.create_initial_state(thumbnail)
        scalars = thumbnail.new_full((), inputs.clarity), thumbnail.new_full((), elapsed_s)
        return self._run_module(thumbnail, torch.as_tensor(inputs.noise), *scalars, *state)

    def _run_module(self, *inputs: Tensor) -> Sequence[Tensor]:
        with self._device.use_full_precision():
            outputs: Sequence[Tensor] = self.module(*inputs)
        return outputs


class GraphStep(TorchStep):
    """An `InferenceStep` for one resolution that launches its hundreds of kernels as one graph.

    The graph has fixed input and output tensors, which all video streams share. The filter state is
    packed into one tensor, so that a call needs one copy in and one copy out.
    """

    def __init__(self, weights: Weights, device: str, resolution: int) -> None:
        super().__init__(weights, device)
        size = 1, 3, resolution, resolution
        self._thumbnail = torch.zeros(size, device=self._device.torch_device)
        self._noise = self._thumbnail.new_zeros(NOISE_SHAPE)
        self._clarity = self._thumbnail.new_ones(())
        self._elapsed_s = self._thumbnail.new_zeros(())
        initial_state = self.module.create_initial_state(self._thumbnail)
        self._state = pack_tensors(initial_state)
        state_views = unpack_tensors(self._state, [part.shape for part in initial_state])
        inputs = self._thumbnail, self._noise, self._clarity, self._elapsed_s, *state_views
        correction = Correction(*self._run_module(*inputs)[: len(Correction._fields)])
        self._output_shapes = [part.shape for part in (*correction, self._state)]
        self.mapping_shapes = [part.shape for part in correction.average_local_maps()]
        self._replay_graph, (self._output,) = self._device.capture_graph(
            lambda: (pack_tensors(self._run_module(*inputs)),)
        )

    @torch.inference_mode()  # The fixed tensors may be inference tensors.
    def __call__(
        self, inputs: NetworkInputs, elapsed_s: float, state: Sequence[Array] | None
    ) -> Sequence[Array]:
        with self._device.run_exclusively():
            self._thumbnail.copy_(inputs.thumbnail)
            self._noise.copy_(inputs.noise)
            self._clarity.fill_(inputs.clarity)
            self._elapsed_s.fill_(elapsed_s)
            if state:
                self._state.copy_(*state)
            else:
                self._state.zero_()
            self._replay_graph()
            output = self._output.clone()
        return unpack_tensors(output, self._output_shapes)


def pack_tensors(parts: Iterable[Tensor]) -> Tensor:
    """Concatenate flattened tensors."""
    return torch.cat([part.reshape(-1) for part in parts])


def unpack_tensors(packed: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """Return views of the tensors that `pack_tensors` concatenated."""
    parts = packed.split_with_sizes([math.prod(shape) for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

"""The inference step in PyTorch on the CPU, where the thread count is a global setting."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from cmnet_ros.engine.backend import NetworkInputs
from cmnet_ros.engine.pytorch.step import TorchStep
from cmnet_ros.model.correction import Array
from cmnet_ros.model.weights_file import Weights

_THREAD_COUNT_LOCK = threading.Lock()


@contextmanager
def override_torch_threads(threads: int) -> Iterator[None]:
    """Set PyTorch's thread count to `threads` for the block, then restore it."""
    with _THREAD_COUNT_LOCK:
        previous_count = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(previous_count)


class CpuTorchStep(TorchStep):
    """An `InferenceStep` limited to `threads`, for resolution 0 and weights without a template."""

    def __init__(self, weights: Weights, threads: int) -> None:
        super().__init__(weights, 'cpu')
        self._threads = threads

    def __call__(
        self, inputs: NetworkInputs, elapsed_s: float, state: Sequence[Array] | None
    ) -> Sequence[Array]:
        with override_torch_threads(self._threads):
            return super().__call__(inputs, elapsed_s, state)

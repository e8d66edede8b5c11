"""Whole frames as single CUDA graphs, prepared in the background while the eager path runs."""

import logging
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from cmnet_ros.engine.backend import RESET_ELAPSED_S, FrameSettings
from cmnet_ros.engine.pytorch.cuda import Device
from cmnet_ros.engine.pytorch.frame_compiler import (
    Compilation,
    FrameFunction,
    is_compiler_available,
)
from cmnet_ros.engine.pytorch.frame_step import FrameFormat, FrameInputs, enhance_frame
from cmnet_ros.engine.pytorch.self_test import check_agreement
from cmnet_ros.engine.temporal_filter import TemporalFilterStep

_LOG = logging.getLogger(__name__)
MIN_FRAME_COUNT = 60
"""Video frames of one format before it is compiled. Still images never pay for a compiler."""
_MAX_FORMAT_COUNT = 8
# Loading is pure Python. At the default 5 ms, each PyTorch call of a frame waits that long.
_LOADING_SWITCH_INTERVAL_S = 1e-4


class FrameGraph:
    """A captured `FrameFunction`. Its tensors are fixed, so calls are serialized."""

    def __init__(
        self,
        function: FrameFunction,
        step: TemporalFilterStep,
        frame_format: FrameFormat,
        device: Device,
    ) -> None:
        self._device = device
        self._inputs = FrameInputs.from_format(step, frame_format, device.torch_device)
        self._function = function  # It owns the kernels that the graph launches.
        self._strength_and_clarity = 1.0, 1.0
        with device.use_full_precision():
            self._replay_graph, self._outputs = device.capture_graph(
                partial(function, step, frame_format, self._inputs)
            )

    def enhance_frame(
        self, pixels: Tensor, target: Tensor, state: Tensor, settings: FrameSettings
    ) -> tuple[Tensor, Tensor]:
        """Queue one frame into `target`. Return the next state and the mapping, both packed.

        The mapping is in host memory, and is valid after the device's `synchronize`.
        """
        inputs = self._inputs
        enhanced, next_state, mapping = self._outputs
        with self._device.run_exclusively():
            inputs.pixels.copy_(pixels)
            inputs.elapsed_s.fill_(settings.elapsed_s)
            inputs.state.copy_(state)
            if (settings.strength, settings.clarity) != self._strength_and_clarity:
                inputs.strength.fill_(settings.strength)
                inputs.clarity.fill_(settings.clarity)
                self._strength_and_clarity = settings.strength, settings.clarity
            self._replay_graph()
            target.copy_(enhanced, non_blocking=True)
            return next_state.clone(), self._device.download_tensor(mapping)


@dataclass
class _Entry:
    frame_count: int = 0
    compilation: Compilation | None = None
    loading: Future[FrameFunction] | None = None
    graph: FrameGraph | None = None


class FrameGraphCache:
    """Compiles the most recent frame formats, one at a time. No frame waits for the compiler."""

    def __init__(self, step: TemporalFilterStep, device: Device, threads: int) -> None:
        self._step = step
        self._device = device
        self._threads = threads
        self._entries: OrderedDict[FrameFormat, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        self._loader = ThreadPoolExecutor(1, 'cmnet-load')
        self.is_enabled = is_compiler_available(device.torch_device)
        """False without a compiler, or after it has failed."""

    def get_graph(self, frame_format: FrameFormat, pixels: Tensor) -> FrameGraph | None:
        """Count one video frame, and return the graph for its format if that is ready."""
        with self._lock:
            entry = self._entries.setdefault(frame_format, _Entry())
            self._entries.move_to_end(frame_format)
            if len(self._entries) > _MAX_FORMAT_COUNT:
                self._entries.popitem(last=False)
            entry.frame_count += 1
            if entry.graph is None and self.is_enabled and entry.frame_count >= MIN_FRAME_COUNT:
                try:
                    self._advance_preparation(entry, frame_format, pixels)
                except Exception as error:  # noqa: BLE001  No compiler error may cost a frame.
                    self.is_enabled = False
                    entry.compilation = entry.loading = None
                    first_line = str(error).partition('\n')[0]
                    _LOG.warning('torch.compile failed, using the eager GPU path: %s', first_line)
            return entry.graph

    @property
    def is_pending(self) -> bool:
        """Whether the most recent format has no graph yet, but will get one."""
        with self._lock:
            latest = next(reversed(self._entries.values()), None)
            return self.is_enabled and (latest is None or latest.graph is None)

    def _advance_preparation(
        self, entry: _Entry, frame_format: FrameFormat, pixels: Tensor
    ) -> None:
        """Take the next step that needs no waiting: compile, load, or capture."""
        if entry.compilation is None:
            others = (other.compilation for other in self._entries.values())
            if all(other is None or other.is_finished() for other in others):
                preset = self._step.model.preset
                entry.compilation = Compilation(
                    preset, frame_format, self._device.torch_device, self._threads
                )
        elif entry.loading is None:
            if entry.compilation.is_finished():
                sample = pixels.to('cpu', copy=True)
                entry.loading = self._loader.submit(
                    self._load_function, entry.compilation, frame_format, sample
                )
        elif entry.loading.done():
            # In the caller's thread, whose own GPU work must not overlap a capture.
            function = entry.loading.result()
            entry.graph = FrameGraph(function, self._step, frame_format, self._device)
            entry.compilation = entry.loading = None

    def _load_function(
        self, compilation: Compilation, frame_format: FrameFormat, sample: Tensor
    ) -> FrameFunction:
        """Load the compiled function, and check it against the eager one on the frame `sample`."""
        device = self._device
        with _shorten_switch_interval():
            function = compilation.load_function()
            with (
                torch.inference_mode(),
                device.select_stream(use_current_stream=False),
                device.use_full_precision(),
            ):
                inputs = FrameInputs.from_format(self._step, frame_format, device.torch_device)
                inputs.pixels.copy_(sample)
                inputs.elapsed_s.fill_(RESET_ELAPSED_S)
                actual, expected = (
                    candidate(self._step, frame_format, inputs)[0].cpu().numpy()
                    for candidate in (function, enhance_frame)
                )
        check_agreement(actual, expected, 'the compiled result', 'the eager result')
        return function


@contextmanager
def _shorten_switch_interval() -> Iterator[None]:
    previous_s = sys.getswitchinterval()
    sys.setswitchinterval(min(previous_s, _LOADING_SWITCH_INTERVAL_S))
    try:
        yield
    finally:
        if previous_s > _LOADING_SWITCH_INTERVAL_S:  # Else another loader restores it.
            sys.setswitchinterval(previous_s)

"""Loaders for other enhancers' exported networks, wrapped to map uint8 frames to uint8 frames."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.engine.cpu.backend import create_onnx_session
from cmnet_ros.engine.pytorch.cpu_step import override_torch_threads
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size

_EXPORT_HINT = 'its input and output must be float32 RGB of shape (1, 3, H, W) in [0, 1]'
_SCALE = np.float32(1 / 255)

_Runtimes = dict[str, Callable[[Pixels], Floats]]


@dataclass(frozen=True)
class ExportedNetwork:
    """A loaded network, with an inference function for each runtime name."""

    file: Path
    shape: Sequence[object]
    """The input shape; any entry that is not an `int` is a dynamic dimension."""
    runtimes: _Runtimes

    def accepts_size(self, size: Size) -> bool:
        frame_shape = 1, 3, size.height, size.width
        return len(self.shape) == len(frame_shape) and all(
            not isinstance(declared, int) or declared == actual
            for declared, actual in zip(self.shape, frame_shape, strict=True)
        )

    def enhance(self, runtime: str, frame: Pixels) -> Pixels:
        with _translate_runtime_errors(self.file):
            result = self.runtimes[runtime](frame)
            if result.shape != (1, 3, *frame.shape[:2]):
                raise ValueError(f'output shape {result.shape} differs from the input shape')
            return _convert_to_uint8(result[0])


def load_network(file: Path, threads: int) -> ExportedNetwork:
    if not file.is_file():
        raise InputError(f'{file}: no such file; check --peer')
    if not (load := _LOADERS.get(file.suffix.lower())):
        raise InputError(f'{file}: unsupported file type; export it as {" or ".join(_LOADERS)}')
    with _translate_runtime_errors(file):
        return load(file, threads)


@contextmanager
def _translate_runtime_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtimes' errors share no narrower base class.
        cause = str(error).partition('\n')[0]
        raise InputError(
            f'{file}: loading or inference failed ({cause}); {_EXPORT_HINT}'
        ) from error


def _load_onnx(file: Path, threads: int) -> ExportedNetwork:
    session = create_onnx_session(file, threads)
    [entry] = session.get_inputs()
    runtimes: _Runtimes = {
        'ONNX Runtime': lambda rgb: session.run(None, {entry.name: _convert_to_planar(rgb)})[0]
    }
    return ExportedNetwork(file, entry.shape, runtimes)


def _load_pytorch(file: Path, threads: int) -> ExportedNetwork:
    program = torch.export.load(file)
    [name] = program.graph_signature.user_inputs
    module = program.module()
    [entry] = (node for node in program.graph.nodes if node.name == name)

    def run(convert: Callable[[Pixels], Floats], frame: Pixels) -> Any:
        with override_torch_threads(threads), torch.inference_mode():
            return module(torch.from_numpy(convert(frame))).numpy()

    runtimes: _Runtimes = {
        'PyTorch': partial(run, _convert_to_planar),
        'PyTorch, channels last': partial(run, _convert_to_channels_last),
    }
    return ExportedNetwork(file, entry.meta['val'].shape, runtimes)


def _convert_to_planar(frame: Pixels) -> Floats:
    return np.multiply([cv2.split(frame)], _SCALE, dtype=np.float32)


def _convert_to_channels_last(frame: Pixels) -> Floats:
    # PyTorch infers the memory format from the strides, and [None] would add a zero stride.
    return np.multiply(frame.reshape(1, *frame.shape), _SCALE).transpose(0, 3, 1, 2)


def _convert_to_uint8(planes: Floats) -> Pixels:
    """Scale, round and clip in one pass in memory order, to minimize the measured overhead."""
    interleaved = planes.transpose(1, 2, 0)
    parts = [interleaved] if interleaved.flags.c_contiguous else planes
    return cv2.merge([cv2.addWeighted(part, 255, part, 0, 0, dtype=cv2.CV_8U) for part in parts])


_LOADERS = {'.onnx': _load_onnx, '.pt2': _load_pytorch}

"""Export of the complete enhancer as one ONNX graph, in operators that TensorRT supports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.engine.backend import RESET_ELAPSED_S
from cmnet_ros.engine.cpu.backend import create_onnx_session
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.engine.options import FULL_RESOLUTION
from cmnet_ros.engine.pytorch.step import pack_tensors, unpack_tensors
from cmnet_ros.engine.stream import MAX_FRAME_INTERVAL_S
from cmnet_ros.engine.temporal_filter import TemporalFilterStep
from cmnet_ros.engine.tracing import convert_to_onnx
from cmnet_ros.errors import InputError
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.factory import build_network
from cmnet_ros.model.layers import measure_noise, resize_to_thumbnail
from cmnet_ros.model.render import render_frames
from cmnet_ros.model.weights_file import Weights
from cmnet_ros.simulation.video import simulate_dive

_MAX_LEVEL = 255
# The example size for a dynamic export. It equals no other dimension, so none is tied to it.
_TRACE_SIZE = 48, 32
# A fixed-size graph is traced and verified at that size, which bounds it by memory.
_MAX_FIXED_PIXEL_COUNT = 4096**2

_VERIFICATION_FRAME_COUNT = 3
_VERIFICATION_SIZE = 320, 180
_FRAME_PERIOD_S = 1 / DEFAULT_FRAME_RATE_HZ
_MAX_MEAN_DIFFERENCE_LEVELS = 1.0


@dataclass(frozen=True)
class ExportOptions:
    """The settings that become constants in the graph."""

    resolution: int
    strength: float = 1.0
    size: tuple[int, int] | None = None
    """(width, height), or None for a dynamic size."""
    bgr: bool = False
    temporal_filter: bool = False
    """Whether to filter the correction over time; the caller then carries the state."""
    clarity: float = 1.0

    def __post_init__(self) -> None:
        if self.size is None and self.resolution == FULL_RESOLUTION:
            raise InputError('--resolution 0 requires a fixed frame size; give --size')
        if self.size and not 0 < self.size[0] * self.size[1] <= _MAX_FIXED_PIXEL_COUNT:
            raise InputError(
                f'--size must have 1 to 4096x4096 pixels, got {self.size[0]}x{self.size[1]}; '
                'omit it to export a graph that accepts any size'
            )


class ExportModule(nn.Module):
    """Maps a uint8 frame (H, W, 3) to the enhanced frame."""

    def __init__(self, weights: Weights, options: ExportOptions) -> None:
        super().__init__()
        self.step = TemporalFilterStep(build_network(weights))
        self._options = options
        width, height = options.size or _TRACE_SIZE
        thumbnail_size = (
            (height, width) if options.resolution == FULL_RESOLUTION else (options.resolution,) * 2
        )
        self._thumbnail_shape = 1, 3, *thumbnail_size
        initial_state = self.step.create_initial_state(torch.zeros(self._thumbnail_shape))
        self._state_shapes = [tuple(part.shape) for part in initial_state]
        self.example_inputs = {'frame': torch.zeros(height, width, 3, dtype=torch.uint8)}
        if options.temporal_filter:
            self.example_inputs |= {
                'elapsed_s': torch.zeros(1),
                'memory': pack_tensors(initial_state),
            }

    def forward(self, frame: Tensor, *filter_inputs: Tensor) -> tuple[Tensor, ...]:
        options = self._options
        # TensorRT supports uint8 only in Cast, so the casts are the first and the last operator.
        image = self._convert_channel_order(frame.float().permute(2, 0, 1)[None] / _MAX_LEVEL)
        thumbnail = image
        if options.resolution != FULL_RESOLUTION:
            thumbnail = resize_to_thumbnail(image, options.resolution)
        # This makes the shapes in the network static, even for a dynamic frame size.
        thumbnail = thumbnail.reshape(self._thumbnail_shape)
        network_inputs = thumbnail, measure_noise(image), image.new_full((), options.clarity)
        correction, *state = (
            self._run_filter_step(network_inputs, *filter_inputs)
            if filter_inputs
            else (self.step.model(*network_inputs),)
        )
        result = render_frames(image, correction, options.strength, sample_lut_2d)
        levels = self._convert_channel_order(result)[0].permute(1, 2, 0) * _MAX_LEVEL
        return levels.round().to(torch.uint8), *state

    def _run_filter_step(
        self, network_inputs: Sequence[Tensor], elapsed_s: Tensor, state: Tensor
    ) -> tuple[Correction, Tensor]:
        is_continuous = (elapsed_s[0] > 0) & (elapsed_s[0] <= MAX_FRAME_INTERVAL_S)
        state_fields = unpack_tensors(torch.where(is_continuous, state, 0.0), self._state_shapes)
        outputs = self.step(
            *network_inputs,
            torch.where(is_continuous, elapsed_s[0], RESET_ELAPSED_S),
            *state_fields,
        )
        field_count = len(Correction._fields)
        return Correction(*outputs[:field_count]), pack_tensors(outputs[field_count:]).reshape(
            state.shape
        )

    def _convert_channel_order(self, images: Tensor) -> Tensor:
        return images.flip(1) if self._options.bgr else images


def sample_lut_2d(lut: Tensor, coordinates: Tensor) -> Tensor:
    """Sample a 3D LUT like `sample_lut`, with the 2D GridSample that TensorRT supports.

    The LUT's layers are stacked vertically, each with the next layer in three extra channels.
    """
    cell_count = int(lut.shape[-1]) - 1
    rows = cell_count * (cell_count + 1)
    layers = torch.cat([lut[:, :, :-1], lut[:, :, 1:]], 1).reshape(1, 6, rows, cell_count + 1)
    x = coordinates[:, 0]
    y = coordinates[:, 1]
    z = coordinates[:, 2]
    depth = (z + 1) * (cell_count / 2)
    layer = depth.floor().clamp(0, cell_count - 1)
    row = layer * (cell_count + 1) + (y + 1) * (cell_count / 2)
    grid = torch.stack([x, row * (2 / (rows - 1)) - 1], 3)
    samples = F.grid_sample(layers, grid, padding_mode='border', align_corners=True)
    below = samples[:, :3]
    above = samples[:, 3:]
    return below + (above - below) * (depth - layer)


def export_onnx_graph(weights: Weights, options: ExportOptions) -> bytes:
    """Return the serialized ONNX model."""
    module = ExportModule(weights, options).eval()
    inputs = tuple(module.example_inputs.values())
    dynamic_shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    if options.size is None:
        dynamic_shapes[module.example_inputs['frame']] = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    model = convert_to_onnx(
        module,
        inputs,
        dynamic_shapes,
        input_names=list(module.example_inputs),
        output_names=['enhanced', 'next_memory'] if options.temporal_filter else ['enhanced'],
    )
    if options.size is None:
        height, width, _ = model.graph.input[0].type.tensor_type.shape.dim
        height.dim_param = 'height'
        width.dim_param = 'width'
        _read_shape_after_cast(model.graph)
    # Callers allocate the output by its declared shape.
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    onnx.helper.set_model_props(
        model,
        {
            'weights_sha256': weights.checksum,
            'resolution': str(options.resolution),
            'strength': str(options.strength),
            'clarity': str(options.clarity),
            'channels': 'bgr' if options.bgr else 'rgb',
        },
    )
    return bytes(model.SerializeToString())


def _read_shape_after_cast(graph: onnx.GraphProto) -> None:
    """Make the input's Cast its only consumer, since TensorRT's Shape takes no uint8."""
    (cast,) = (node for node in graph.node if node.op_type == 'Cast' and 'frame' in node.input)
    for node in graph.node:
        if node.op_type == 'Shape' and node.input[0] == 'frame':
            node.input[0] = cast.output[0]
    graph.node.sort(key=lambda node: node != cast)  # Restores the topological order.


class PixelDifference(NamedTuple):
    """The absolute difference between two outputs, in 8-bit levels."""

    mean_levels: float
    max_levels: int


def verify_onnx_graph(graph: bytes, enhancer: Enhancer, options: ExportOptions) -> PixelDifference:
    """Compare `graph` with `enhancer` on simulated video; raise InputError if they differ."""
    frames = [
        cv2.resize(frame[..., ::-1] if options.bgr else frame, options.size or _VERIFICATION_SIZE)
        for frame in simulate_dive(_VERIFICATION_FRAME_COUNT, _VERIFICATION_SIZE)
    ]
    stream = enhancer.stream()
    results = _run_graph(graph, frames, enhancer.threads)
    differences = []
    for index, (frame, result) in enumerate(zip(frames, results, strict=True)):
        stream = stream if options.temporal_filter else enhancer.stream()
        differences.append(
            cv2.absdiff(result, stream.enhance(frame, index * _FRAME_PERIOD_S, bgr=options.bgr))
        )
    levels = np.array(differences)
    difference = PixelDifference(float(levels.mean()), int(levels.max()))
    if difference.mean_levels > _MAX_MEAN_DIFFERENCE_LEVELS:
        raise InputError(
            f'the exported graph differs from Enhancer by {difference.mean_levels:.1f} levels on '
            f'average, expected at most {_MAX_MEAN_DIFFERENCE_LEVELS:g}; '
            'try the bundled weights, or another version of PyTorch'
        )
    return difference


def _run_graph(graph: bytes, frames: Sequence[Pixels], threads: int) -> Iterator[Pixels]:
    session = create_onnx_session(graph, threads)
    filter_inputs = {
        entry.name: np.zeros(entry.shape, np.float32) for entry in session.get_inputs()[1:]
    }
    for frame in frames:
        enhanced, *state = session.run(None, {'frame': frame, **filter_inputs})
        if state:
            filter_inputs = {
                'elapsed_s': np.array([_FRAME_PERIOD_S], np.float32),
                'memory': state[0],
            }
        yield enhanced

"""Generate the graph templates in `weights/`: `python -m cmnet_ros.engine.cpu.graph_export`."""

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from cmnet_ros.common.atomic_write import atomic_write
from cmnet_ros.engine.cpu.graph_rewrites import rewrite_slow_operators
from cmnet_ros.engine.cpu.graph_templates import (
    FRAME_INPUT_NAMES,
    MAP_DIMENSION,
    RESOLUTION_RANGES,
    THUMBNAIL_DIMENSION,
    Architecture,
    hash_tensor_shapes,
    read_architectures,
)
from cmnet_ros.engine.temporal_filter import FilterState, TemporalFilterStep
from cmnet_ros.engine.tracing import convert_to_onnx
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.noise import NOISE_SHAPE
from cmnet_ros.model.presets import ADAPTED_PRESET
from cmnet_ros.model.weights_file import read_weights

_STEP_INPUTS = *FRAME_INPUT_NAMES, *FilterState._fields
_DYNAMIC_INPUTS = {'thumbnail': THUMBNAIL_DIMENSION, 'maps': MAP_DIMENSION}


class _FunctionalStep(nn.Module):
    """`TemporalFilterStep` with parameters as inputs, so the exporter cannot constant-fold them."""

    def __init__(self, step: TemporalFilterStep) -> None:
        super().__init__()
        self.step = step
        self._parameter_names = [f'model.{name}' for name in step.model.state_dict()]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        count = len(_STEP_INPUTS)
        parameters = dict(zip(self._parameter_names, inputs[count:], strict=True))
        return tuple(torch.func.functional_call(self.step, parameters, inputs[:count]))


def export_template(network: CMNet, resolutions: range) -> bytes:
    """Export the step of `network`'s architecture for square thumbnails of `resolutions`."""
    step = TemporalFilterStep(network)
    parameters = step.model.state_dict()
    # An odd example size avoids tracing a branch that is valid only for unpadded tensors.
    example_size = min(resolutions[0] | 1, resolutions[-1])
    thumbnail = torch.zeros(1, 3, example_size, example_size)
    frame_inputs = thumbnail, torch.zeros(NOISE_SHAPE), torch.ones(()), torch.zeros(())
    inputs = *frame_inputs, *step.create_initial_state(thumbnail), *parameters.values()
    input_names = *_STEP_INPUTS, *parameters
    shapes = {}
    if len(resolutions) > 1:
        size = Dim.DYNAMIC(min=resolutions[0], max=resolutions[-1])
        shapes = {'thumbnail': {2: size, 3: size}}
        if not network.preset.local_contrast:
            shapes['maps'] = {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    model = convert_to_onnx(
        _FunctionalStep(step).eval(),
        inputs,
        (tuple(map(shapes.get, input_names)),),
        input_names=input_names,
    )
    model = rewrite_slow_operators(model)
    _externalize_parameters(model.graph)
    for entry in model.graph.input:
        if entry.name in shapes:
            for dimension in entry.type.tensor_type.shape.dim[2:]:
                dimension.dim_param = _DYNAMIC_INPUTS[entry.name]
    for entry in model.graph.output:
        entry.type.tensor_type.ClearField('shape')
    for node in model.graph.node:
        node.ClearField('name')
    return bytes(model.SerializeToString())


def _externalize_parameters(graph: onnx.GraphProto) -> None:
    """Turn the parameter inputs into external initializers, which a session takes by name."""
    for entry in graph.input[len(_STEP_INPUTS) :]:
        initializer = graph.initializer.add(
            name=entry.name,
            data_type=onnx.TensorProto.FLOAT,
            dims=[dimension.dim_value for dimension in entry.type.tensor_type.shape.dim],
            data_location=onnx.TensorProto.EXTERNAL,
        )
        initializer.external_data.add(key='location', value='parameters')
    del graph.input[len(_STEP_INPUTS) :]


def write_templates() -> None:
    """Regenerate the existing architectures' files, and add the bundled weights' if it is new."""
    bundled = read_weights()
    presets = {architecture.name: architecture.preset for architecture in read_architectures()}
    presets |= {bundled.file.stem: bundled.preset, 'cmnet-adapted': ADAPTED_PRESET}
    for name, preset in presets.items():
        network = CMNet(preset).eval().requires_grad_(False)
        shapes = {key: tuple(tensor.shape) for key, tensor in network.state_dict().items()}
        architecture = Architecture(name, preset, hash_tensor_shapes(shapes))
        architecture.write_descriptor()
        for resolutions in RESOLUTION_RANGES:
            with atomic_write(architecture.get_template_path(resolutions)) as temporary_path:
                temporary_path.write_bytes(export_template(network, resolutions))


if __name__ == '__main__':
    write_templates()

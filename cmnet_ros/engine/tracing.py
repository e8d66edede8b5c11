"""Conversion of a PyTorch module to ONNX."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnxscript import opset18
from torch import Tensor, nn

# The lowest opset that the exporter supports, with its IR version, so older runtimes load the file.
_OPSET = 18
_IR_VERSION = 8

# The exporter warns about each torchvision operator that it cannot register. CM-Net uses none.
logging.getLogger('torch.onnx._internal.exporter._registration').setLevel(logging.ERROR)


def convert_to_onnx(
    module: nn.Module, inputs: Sequence[Tensor], dynamic_shapes: Any = None, **options: Any
) -> onnx.ModelProto:
    """Export `module` without the exporter's metadata. `options` go to `torch.onnx.export`."""
    # Exported separately, since `torch.onnx.export` narrows a dynamic range instead of failing.
    with torch.autocast('cpu', enabled=False):
        program = torch.export.export(
            module,
            tuple(inputs),
            dynamic_shapes=dynamic_shapes,
            prefer_deferred_runtime_asserts_over_guards=True,
        )
        converted = torch.onnx.export(
            program,
            opset_version=_OPSET,
            custom_translation_table={torch.ops.aten.gelu.default: _translate_gelu},
            verbose=False,
            **options,
        )
    assert converted is not None
    model: onnx.ModelProto = converted.model_proto
    model.ir_version = _IR_VERSION
    graph = model.graph
    # Runtimes infer the intermediate shapes, and the metadata holds stack traces with local paths.
    graph.ClearField('value_info')
    for entry in graph, *graph.node, *graph.input, *graph.output, *graph.initializer:
        entry.ClearField('metadata_props')
    return model


def _translate_gelu(features: Any) -> Any:
    """Emit exact GELU in the operand order that ONNX Runtime fuses into one kernel."""
    operators: Any = opset18  # Its annotations omit the Python scalars that it accepts.
    error_function = operators.Erf(operators.Div(features, math.sqrt(2)))
    return operators.Mul(operators.Mul(features, operators.Add(error_function, 1.0)), 0.5)

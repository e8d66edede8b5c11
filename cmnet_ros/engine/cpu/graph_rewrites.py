"""Equivalent operators for those that are slow in ONNX Runtime on a CPU.

The rules apply only to the graph templates, so the model's code stays as in the paper and trains
with the same rounding. Each `_match` function describes a subgraph, and `_emit` its replacement.
"""

from functools import partial
from typing import Any

import numpy as np
import onnx
from onnxscript import ir, rewriter
from onnxscript.rewriter.pattern import ANY_VALUE, RewriteRule

_LUMA_WEIGHTS = 0.25, 0.5, 0.25


def rewrite_slow_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` with the same outputs, up to rounding."""
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    rewritten: onnx.ModelProto = rewriter.rewrite(inferred, _RULES)
    rewritten.graph.ClearField('value_info')
    for node in rewritten.graph.node:
        node.ClearField('metadata_props')
    return rewritten


def _get_static_shape(value: ir.Value) -> tuple[int, ...]:
    """Return the shape of `value`, or an empty tuple if it is unknown or symbolic."""
    return value.shape.numpy() if value.shape is not None and value.shape.is_static() else ()


def _emit_constant(op: Any, values: Any, dtype: type = np.int64) -> Any:
    return op.Constant(value=ir.tensor(np.array(values, dtype)))


def _match_modulated_layer(op: Any, weight: Any, colors: Any, bias: Any) -> Any:
    return op.Add(op.MatMul(weight, colors), op.Unsqueeze(bias, [2]))


def _has_one_weight_matrix(_: Any, weight: ir.Value, **__: Any) -> bool:
    return _get_static_shape(weight)[:-2] == (1,)


def _emit_modulated_layer(op: Any, weight: ir.Value, colors: Any, bias: Any) -> Any:
    """Use a convolution, which applies the bias and a following ReLU in one pass."""
    _, out_channels, in_channels = _get_static_shape(weight)
    kernel = op.Reshape(weight, _emit_constant(op, [out_channels, in_channels, 1]))
    return op.Conv(colors, kernel, op.Reshape(bias, _emit_constant(op, [out_channels])))


def _match_luma(op: Any, images: Any) -> Any:
    first, second, third = (
        op.Mul(op.Slice(images, [channel], ANY_VALUE, [1], [1]), weight)
        for channel, weight in enumerate(_LUMA_WEIGHTS)
    )
    return op.Add(op.Add(first, second), third)


def _match_channel_mean(op: Any, images: Any) -> Any:
    return op.ReduceMean(images, [1], keepdims=1)


def _is_color_image(_: Any, images: ir.Value) -> bool:
    return _get_static_shape(images)[1:-2] == (3,)


def _emit_channel_sum(op: Any, images: ir.Value, weights: tuple[float, ...]) -> Any:
    """Use one matrix product, since the reshapes around it do not copy."""
    batch_size, _, height, width = _get_static_shape(images)
    colors = op.Reshape(images, _emit_constant(op, [batch_size, 3, height * width]))
    sums = op.MatMul(_emit_constant(op, [weights], np.float32), colors)
    return op.Reshape(sums, _emit_constant(op, [batch_size, 1, height, width]))


def _match_bilinear_resize(op: Any, maps: Any, size: Any) -> Any:
    return op.Resize(
        maps, None, None, size, mode='linear', coordinate_transformation_mode='half_pixel'
    )


def _has_static_sizes(_: Any, maps: ir.Value, size: ir.Value) -> bool:
    return bool(_get_static_shape(maps)) and size.const_value is not None


def _emit_bilinear_resize(op: Any, maps: ir.Value, size: Any) -> Any:
    """Use one matrix product per axis, which is vectorized."""
    rows, columns = map(
        _compute_interpolation_matrix, _get_static_shape(maps)[2:], size.const_value.numpy()[2:]
    )
    widened = op.MatMul(maps, _emit_constant(op, columns.T, np.float32))
    return op.MatMul(_emit_constant(op, rows, np.float32), widened)


def _compute_interpolation_matrix(in_size: int, out_size: int) -> Any:
    positions = ((np.arange(out_size) + 0.5) * in_size / out_size - 0.5).clip(0, in_size - 1)
    return (1 - abs(positions[:, None] - np.arange(in_size))).clip(0)


def _emit_fourth_power(op: Any, values: Any) -> Any:
    squares = op.Mul(values, values)
    return op.Mul(squares, squares)


def _emit_inverse_square(op: Any, values: Any) -> Any:
    return op.Reciprocal(op.Mul(values, values))


def _match_same_size_conv(op: Any, features: Any, weight: Any, bias: Any) -> Any:
    return op.Conv(features, weight, bias, pads=[1] * 4, strides=[1, 1], dilations=[1, 1])


def _has_one_output_channel(_: Any, weight: ir.Value, **__: Any) -> bool:
    return _get_static_shape(weight)[:1] == (1,)


def _emit_depthwise_sum(op: Any, features: Any, weight: ir.Value, bias: Any) -> Any:
    """Convolve each channel and sum, since one output channel would be padded to a whole vector."""
    channel_count = _get_static_shape(weight)[1]
    kernels = op.Transpose(weight, perm=[1, 0, 2, 3])
    terms = op.Conv(features, kernels, pads=[1] * 4, group=channel_count)
    return op.Conv(terms, _emit_constant(op, np.ones((1, channel_count, 1, 1)), np.float32), bias)


_RULES = [
    RewriteRule(lambda op, values: op.Pow(values, 4.0), _emit_fourth_power),
    RewriteRule(lambda op, values: op.Pow(values, -2.0), _emit_inverse_square),
    RewriteRule(_match_same_size_conv, _emit_depthwise_sum, _has_one_output_channel),
    RewriteRule(_match_modulated_layer, _emit_modulated_layer, _has_one_weight_matrix),
    RewriteRule(_match_luma, partial(_emit_channel_sum, weights=_LUMA_WEIGHTS), _is_color_image),
    RewriteRule(
        _match_channel_mean, partial(_emit_channel_sum, weights=(1 / 3,) * 3), _is_color_image
    ),
    RewriteRule(_match_bilinear_resize, _emit_bilinear_resize, _has_static_sizes),
]

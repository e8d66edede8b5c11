from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import torch
from engine.scenarios import apply_gain
from engine.support import compute_absolute_difference

from cmnet_ros.engine.cpu.backend import onnxruntime
from cmnet_ros.engine.onnx_export import (
    ExportOptions,
    export_onnx_graph,
    sample_lut_2d,
    verify_onnx_graph,
)
from cmnet_ros.errors import InputError
from cmnet_ros.model.render import sample_lut

# Each is marked as supported in docs/operators.md of onnx/onnx-tensorrt, at TensorRT 10.1.
TENSORRT_OPERATORS = """
    Abs Add And AveragePool Cast Clip Concat Constant ConstantOfShape Conv DepthToSpace Div Equal
    Erf Exp Expand Flatten Floor Gather Gemm GlobalAveragePool Greater GridSample HardSigmoid
    HardSwish Identity LayerNormalization LeakyRelu Less LessOrEqual Log MatMul Max MaxPool Min Mul
    Neg Not Or Pad Pow Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu
    Reshape Resize Round Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Tile TopK
    Transpose Unsqueeze Where
"""


@pytest.fixture(scope='module')
def options(enhancer):
    return ExportOptions(enhancer.resolution, temporal_filter=True)


@pytest.fixture(scope='module')
def graph(weights, options):
    return export_onnx_graph(weights, options)


@pytest.fixture(scope='module')
def run_graph(graph):
    session = onnxruntime.InferenceSession(graph)
    nan_state = np.full(session.get_inputs()[2].shape, np.nan, np.float32)
    return lambda frame, elapsed_s=0, state=nan_state: session.run(
        ['enhanced', 'next_memory'],
        {'frame': frame, 'elapsed_s': np.float32([elapsed_s]), 'memory': state},
    )


@pytest.mark.parametrize('size', [(320, 180), (1, 1), (1, 90), (131, 257)])
def test_dynamic_graph_matches_enhancer_at_any_size(run_graph, enhancer, image, size):
    frame = cv2.resize(image, size)
    enhanced, _ = run_graph(frame)
    assert (enhanced.shape, enhanced.dtype) == (frame.shape, np.uint8)
    assert np.mean(compute_absolute_difference(enhanced, enhancer.enhance(frame)) <= 1) > 0.999


def test_graph_state_matches_stream_and_resets_on_time_jump(run_graph, enhancer, image):
    stream = enhancer.stream()
    (_, state) = run_graph(image)
    stream.enhance(image, 0)
    for index in range(1, 8):
        frame = apply_gain(image, 1 - 0.02 * index)
        enhanced, state = run_graph(frame, 1 / 30, state)
        assert compute_absolute_difference(enhanced, stream.enhance(frame, index / 30)).mean() < 0.5
    unfiltered, _ = run_graph(frame)
    assert compute_absolute_difference(enhanced, unfiltered).mean() > 1
    for elapsed_s in 0, -1, 1.5, np.nan:
        assert np.array_equal(run_graph(frame, elapsed_s, state)[0], unfiltered)


def test_graph_uses_only_tensorrt_operators(graph):
    model = onnx.load_from_string(graph)
    onnx.checker.check_model(model, full_check=True)
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    values = *inferred.input, *inferred.value_info, *inferred.output
    types = {value.name: value.type.tensor_type for value in values}
    nodes = inferred.node
    assert {node.op_type for node in nodes} <= set(TENSORRT_OPERATORS.split())
    uint8_names = {
        name
        for name, tensor_type in types.items()
        if tensor_type.elem_type == onnx.TensorProto.UINT8
    }
    assert uint8_names == {'frame', 'enhanced'}
    assert {node.op_type for node in nodes if uint8_names & {*node.input, *node.output}} == {'Cast'}
    sampled = [types[node.input[0]] for node in nodes if node.op_type == 'GridSample']
    assert [len(tensor_type.shape.dim) for tensor_type in sampled] == [4]


@pytest.mark.parametrize('lut_size', [2, 17, 65])
def test_2d_lut_sampling_matches_3d_sampling(lut_size):
    rng = torch.Generator().manual_seed(0)
    lut = torch.rand(1, 3, lut_size, lut_size, lut_size, generator=rng)
    coordinates = (torch.rand(1, 3, 40, 50, generator=rng) * 3 - 1.5).clamp(-1, 1)
    assert (sample_lut_2d(lut, coordinates) - sample_lut(lut, coordinates)).abs().max() < 1e-3


def test_verification_rejects_a_mismatched_graph(graph, enhancer, options):
    with pytest.raises(InputError, match='differs from Enhancer by'):
        verify_onnx_graph(graph, enhancer, replace(options, bgr=True))

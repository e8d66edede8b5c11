from collections import Counter

import numpy as np
import onnx
import torch
import torch.nn.functional as F

from cmnet_ros.engine.cpu.backend import create_onnx_session
from cmnet_ros.engine.cpu.graph_rewrites import rewrite_slow_operators
from cmnet_ros.engine.tracing import convert_to_onnx
from cmnet_ros.model.color_mapping import ModulatedLayer
from cmnet_ros.model.noise import compute_luma


class SlowOperators(torch.nn.Module):
    """One match of each rule, then a batch and a channel count that the rules must not match."""

    def __init__(self):
        super().__init__()
        self.layer = ModulatedLayer(3, 5, 4)
        self.mask = torch.nn.Conv2d(3, 1, 3, padding=1)

    def forward(self, images, vectors):
        return (
            self.layer(images[:1].flatten(2), vectors[:1]),
            compute_luma(images),
            images.mean(1, keepdim=True),
            F.interpolate(images, (19, 4), mode='bilinear'),
            images**4 + (images + 1) ** -2,
            self.mask(images),
            self.layer(images.flatten(2), vectors),
            torch.cat([images, -images / 2], 1).mean(1, keepdim=True),
        )


def count_operators(model):
    return Counter(node.op_type for node in model.graph.node)


def test_rules_match_the_exported_model_code_and_keep_its_results():
    torch.manual_seed(0)
    module = SlowOperators().eval().requires_grad_(False)
    inputs = {'images': torch.rand(2, 3, 6, 7), 'vectors': torch.rand(2, 4)}
    exported = convert_to_onnx(module, list(inputs.values()))
    rewritten = rewrite_slow_operators(exported)

    removed = count_operators(exported) - count_operators(rewritten)
    assert (removed['Slice'], removed['ReduceMean'], removed['Resize']) == (3, 1, 1)
    assert removed['Pow'] == 2
    assert count_operators(rewritten)['Conv'] == 3
    onnx.checker.check_model(rewritten, full_check=True)
    session = create_onnx_session(rewritten.SerializeToString(), threads=1)
    outputs = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    for actual, expected in zip(outputs, module(**inputs), strict=True):
        np.testing.assert_allclose(actual, expected.numpy(), atol=1e-6, strict=True)

"""A frame's transfers and synchronizations, traced on the meta device, which forbids reads."""

from contextlib import nullcontext
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cmnet_ros import Enhancer
from cmnet_ros.engine.pytorch.backend import TorchBackend
from cmnet_ros.engine.pytorch.cuda import CudaDevice, Device, disable_tf32


class TransferLog(TorchDispatchMode):
    """Records the transfers between the host and the device."""

    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        devices = {leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor)}
        devices |= {leaf for leaf in leaves if isinstance(leaf, torch.device)}
        download = operation is torch.ops.aten.copy_.default and args[0].is_cpu
        if len(devices) > 1:
            names = [argument.name for argument in operation._schema.arguments]
            queued = dict(zip(names, args, strict=False), **kwargs or {}).get('non_blocking')
            self.events.append(('download' if download else 'upload') if queued else str(operation))
        return args[0].zero_() if download else operation(*args, **kwargs or {})


class NoConstants(TorchFunctionMode):
    """Rejects tensors made from lists: these are uploads that the meta device does not show."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        assert function not in (torch.tensor, torch.Tensor.new_tensor)
        if function is torch.Tensor.__getitem__:
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            assert not any(isinstance(index, list | tuple) for index in indices)
        return function(*args, **kwargs or {})


def test_frame_queues_its_transfers_and_synchronizes_once(monkeypatch):
    log = TransferLog()
    monkeypatch.setattr(Device, 'use_full_precision', lambda _: nullcontext())
    monkeypatch.setattr(Device, 'synchronize', lambda _: log.events.append('synchronize'))
    monkeypatch.setattr(
        Enhancer, '_create_backend', lambda self, _: TorchBackend(self._weights, 'meta', 64)
    )
    stream = Enhancer(strength=0.5).stream()
    frame = np.zeros((9, 7, 3), np.uint8)
    with log, NoConstants(), torch.inference_mode():
        stream.enhance(frame, 0, bgr=True)
        assert log.events == ['upload', 'download', 'download', 'synchronize']
        log.events.clear()
        stream.hold = True
        stream.enhance(frame, 0)
        assert log.events == ['upload'] * 8 + ['download', 'download', 'synchronize']


@pytest.mark.parametrize('precision', ['highest', 'high'])
def test_tf32_is_disabled_and_then_restored(precision, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision('highest'))
    torch.set_float32_matmul_precision(precision)
    with disable_tf32():
        if torch.__version__ >= '2.9':
            assert torch.backends.cudnn.conv.fp32_precision == 'ieee'
            assert torch.backends.cuda.matmul.fp32_precision == 'ieee'
        else:
            assert not torch.backends.cudnn.allow_tf32
            assert not torch.backends.cuda.matmul.allow_tf32
        assert torch.conv2d(torch.ones(1, 1, 2, 2), torch.ones(1, 1, 2, 2)) == 4
    assert torch.backends.cudnn.allow_tf32
    assert torch.get_float32_matmul_precision() == precision


@pytest.mark.parametrize('inference_modes', [(True, False), (False, True)])
@pytest.mark.parametrize('has_inference_graph', [False, True])
def test_capture_works_in_any_inference_mode_before_pytorch_2_11(
    monkeypatch, inference_modes, has_inference_graph
):
    """The first graph allocates the generator's seed tensor, and every capture writes to it."""
    with torch.inference_mode():
        seeds = [torch.zeros(1)] if has_inference_graph else []

    class FakeGraph:
        def register_generator_state(self, _):
            if not seeds:
                seeds.append(torch.zeros(1))

        def capture_begin(self, **_):
            self.register_generator_state(None)
            seeds[0].fill_(0)

        def capture_end(self):
            pass

    with monkeypatch.context() as patch:
        patch.setattr(torch, '__version__', type(torch.__version__)('2.5.0'))
        patch.setattr(torch, 'cuda', MagicMock(CUDAGraph=FakeGraph))
        patch.setattr('cmnet_ros.engine.pytorch.cuda._get_stream_pool', MagicMock())
        for mode in inference_modes:
            with torch.inference_mode(mode):
                CudaDevice('cpu').capture_graph(tuple)
    assert seeds[0].is_inference() == has_inference_graph

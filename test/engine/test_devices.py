"""Device selection and CPU fallback, with a fake GPU backend that runs on the CPU."""

import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from engine.support import compute_absolute_difference

from cmnet_ros import Enhancer
from cmnet_ros.engine import devices
from cmnet_ros.engine.pytorch.backend import TorchBackend
from cmnet_ros.errors import InputError

OUT_OF_MEMORY = torch.cuda.OutOfMemoryError('CUDA out of memory')
LOST_GPU = RuntimeError('CUDA error: unspecified launch failure\nDebugging details')


@pytest.fixture
def gpu(monkeypatch):
    """The backend class that `Enhancer` instantiates for a CUDA device."""

    class FakeGpuBackend(TorchBackend):
        def __new__(cls, weights, device, *options):
            return (
                super().__new__(cls) if device != 'cpu' else TorchBackend(weights, device, *options)
            )

        def __init__(self, weights, _device, *options):
            super().__init__(weights, 'cpu', *options)

    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    monkeypatch.setattr('cmnet_ros.engine.pytorch.backend.TorchBackend', FakeGpuBackend)
    return FakeGpuBackend


def make_failing_stage(error, before=lambda: None):
    def raise_error(*_):
        before()
        raise error

    return raise_error


@pytest.mark.parametrize(
    ('stage_name', 'error'),
    [('load_frame', OUT_OF_MEMORY), ('predict_correction', LOST_GPU), ('copy_to_host', LOST_GPU)],
)
def test_gpu_error_falls_back_to_cpu_for_the_same_frame(
    gpu, enhancer, dive_frames, stage_name, error
):
    stream = Enhancer(device='cuda').stream()
    stream.enhance(dive_frames[0], 0.0)
    assert stream.enhancer.device_warning is None
    setattr(gpu, stage_name, make_failing_stage(error))
    frame = dive_frames[1].copy()
    stream.enhance(frame, 0.1, out=frame)
    assert np.array_equal(frame, enhancer.enhance(dive_frames[1]))
    assert str(error).splitlines()[0] in stream.enhancer.device_warning
    assert 'Debugging' not in stream.enhancer.device_warning


def test_held_mapping_survives_gpu_failure(gpu, dive_frames):
    stream = Enhancer().stream()
    stream.hold = True
    stream.enhance(dive_frames[0], 0.0)
    before = stream.enhance(dive_frames[0] // 2, 0.1)
    gpu.load_frame = make_failing_stage(LOST_GPU)
    assert compute_absolute_difference(stream.enhance(dive_frames[0] // 2, 0.2), before).max() <= 2


def test_concurrent_gpu_errors_cause_one_fallback(gpu, enhancer, image, caplog):
    shared = Enhancer()
    gpu.load_frame = make_failing_stage(LOST_GPU, before=threading.Barrier(3, timeout=60).wait)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(shared.enhance, [image] * 3))
    assert np.array_equal(results, [enhancer.enhance(image)] * 3)
    assert caplog.text.count('running on the CPU') == 1


def test_warm_up_failure_falls_back_for_auto_and_raises_for_cuda(gpu):
    gpu.render_frame = make_failing_stage(OUT_OF_MEMORY)
    assert 'out of memory' in Enhancer(device='auto').device_warning
    with pytest.raises(InputError, match=r'device cuda: .*out of memory'):
        Enhancer(device='cuda')


@pytest.mark.parametrize('gain', [0.97, 0, math.nan])
def test_gpu_that_disagrees_with_the_cpu_is_not_used(gpu, enhancer, image, gain):
    def predict_scaled_correction(*arguments):
        correction, state = TorchBackend.predict_correction(*arguments)
        return correction._replace(maps=correction.maps * gain), state

    gpu.predict_correction = predict_scaled_correction
    automatic = Enhancer(device='auto')
    assert "the GPU's result differs from the CPU's by" in automatic.device_warning
    assert np.array_equal(automatic.enhance(image), enhancer.enhance(image))
    with pytest.raises(InputError, match=r'device cuda: .*self-test'):
        Enhancer(device='cuda')


@pytest.mark.parametrize(('build', 'hint'), [(None, 'install a CUDA build'), ('12.4', 'smi')])
def test_cuda_without_gpu_raises_with_a_hint(monkeypatch, build, hint):
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
    monkeypatch.setattr(torch.version, 'cuda', build)
    with pytest.raises(InputError, match=f'device cuda: .*{hint}.*set the device to auto'):
        Enhancer(device='cuda')


def test_gpu_without_pytorch_uses_the_cpu_and_names_the_install_command(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, 'torch', None)
    monkeypatch.setattr(devices, 'has_nvidia_hardware', lambda: True)
    assert Enhancer(device='auto').device == 'cpu'
    assert 'install the `cuda` extra, or run `pip install torch' in caplog.text
    with pytest.raises(InputError, match=r'device cuda: .*`cuda` extra'):
        Enhancer(device='cuda')


@pytest.mark.parametrize('has_hardware', [False, True])
def test_auto_warns_only_if_gpu_hardware_is_unused(monkeypatch, has_hardware):
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
    monkeypatch.setattr(devices, 'has_nvidia_hardware', lambda: has_hardware)
    automatic = Enhancer(resolution=0)
    assert automatic.device == 'cpu'
    assert bool(automatic.device_warning) == has_hardware

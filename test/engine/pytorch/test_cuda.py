"""The CUDA backend. Tests with the `device` fixture also run its code on the CPU."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from engine.support import compute_absolute_difference

from cmnet_ros import Enhancer
from cmnet_ros.engine.pytorch.backend import TorchBackend
from cmnet_ros.errors import EnhancementError, InputError
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.factory import load_weights, save_weights
from cmnet_ros.model.presets import PRESETS

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='PyTorch finds no CUDA GPU')

FATAL_ERROR_SCRIPT = """
import numpy, torch
from cmnet_ros import Enhancer

image = numpy.random.default_rng(0).integers(256, size=(90, 160, 3), dtype='uint8')
expected = Enhancer(device='cpu').enhance(image)
stream = Enhancer(device='cuda').stream()
stream.enhance(image, 0)
backend = stream.enhancer.run_with_cpu_fallback(lambda backend: backend)

def read_out_of_bounds(frame, *rest, render=backend.render_frame):
    render(frame, *rest)
    frame.planes[torch.full((1,), 9, device='cuda')]

backend.render_frame = read_out_of_bounds
del backend, read_out_of_bounds
assert (stream.enhance(image, 0, out=image) == expected).all()
print(stream.enhancer.device_warning)
"""


class TorchEnhancer(Enhancer):
    def _create_backend(self, device):
        return TorchBackend(self._weights, device, self.resolution, threads=3)


@pytest.fixture(scope='module', params=['cpu', pytest.param('cuda', marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(scope='module')
def gpu(device):
    with torch.inference_mode():  # Users may create it in this mode and call it outside.
        enhancer = TorchEnhancer(device=device)
    yield enhancer
    assert enhancer.device_warning is None


def enhance_video(enhancer, frames, hold=False, **options):
    stream = enhancer.stream()
    stream.hold = hold
    return [stream.enhance(frame, index / 30, **options) for index, frame in enumerate(frames)]


def sample_tetrahedrally(lut, grid, **_):
    """Replace `grid_sample` on a LUT: walk from the cell's origin in order of falling fraction."""
    size = lut.shape[-1]
    position = (grid[0].nan_to_num().clamp(-1, 1) + 1) / 2 * (size - 1)
    cell = position.floor().clamp(max=size - 2)
    fractions, axes = (position - cell).sort(descending=True)
    strides = size ** torch.arange(3, device=lut.device)
    origin = (cell.long() * strides).sum(-1, keepdim=True)
    vertices = lut[0].flatten(1)[:, torch.cat([origin, strides[axes]], -1).cumsum(-1)]
    return (vertices[..., 0] + (vertices.diff() * fractions).sum(-1))[None]


@pytest.fixture
def same_interpolation(monkeypatch):
    """Interpolate the LUT as the CPU kernel does, so that only rounding separates the backends."""
    monkeypatch.setattr(F, 'grid_sample', sample_tetrahedrally)


def assert_within_one_level(results, expected):
    results, expected = np.asarray(results), np.asarray(expected)
    assert (results.shape, results.dtype) == (expected.shape, expected.dtype)
    levels = compute_absolute_difference(results, expected) / (np.iinfo(expected.dtype).max // 255)
    assert levels.max() <= 1


def test_interpolations_differ_only_by_the_mixed_differences_of_a_cell(gpu, device, image):
    """Tetrahedral interpolation replaces each product of fractions by their minimum.

    On [0, 1], min(x, y) - xy is at most 1/4, and min(x, y, z) - xyz at most 2 / 27**0.5.
    """
    stream = gpu.stream()
    stream.enhance(image, 0)
    lut = torch.tensor(stream.mapping.table, device=device)
    bound = 2 / 27**0.5 * lut.diff(dim=2).diff(dim=3).diff(dim=4).abs()
    for first, second, third in (2, 3, 4), (3, 4, 2), (4, 2, 3):
        mixed = lut.diff(dim=first).diff(dim=second)
        bound += mixed.narrow(third, 0, lut.shape[-1] - 1).abs() / 4
    points = torch.rand(20_000, 3, generator=torch.Generator().manual_seed(0)).to(device)
    x, y, z = (points * (lut.shape[-1] - 1)).long().T
    grid = points[None, None, None] * 2 - 1
    difference = F.grid_sample(lut, grid, align_corners=True) - sample_tetrahedrally(lut, grid)
    assert (difference.abs().view(3, -1) <= bound[0, :, z, y, x] + 1e-6).all()
    assert difference.abs().mean() < 0.1 / 255


@pytest.mark.filterwarnings('error::UserWarning')
@pytest.mark.parametrize('hold', [False, True])
@pytest.mark.parametrize(('dtype', 'bgr'), [(np.uint8, False), (np.uint16, True)])
@pytest.mark.usefixtures('same_interpolation')
def test_stream_matches_cpu(gpu, enhancer, dive_frames, dtype, bgr, hold):
    frames = np.array(dive_frames[:12:3], dtype) * (np.iinfo(dtype).max // 255)
    frames = frames[..., ::-1] if bgr else frames
    frames.flags.writeable = False
    assert_within_one_level(
        *(enhance_video(engine, frames, hold, bgr=bgr) for engine in (gpu, enhancer))
    )


@pytest.mark.parametrize('size', [(1, 1), (64, 64), (301, 1), (1201, 601)])
@pytest.mark.parametrize('channels', [slice(None), 1], ids=['color', 'mono'])
@pytest.mark.usefixtures('same_interpolation')
def test_any_image_size_matches_cpu(gpu, enhancer, image, size, channels):
    pixels = cv2.resize(image, size)[..., channels]
    assert_within_one_level(gpu.enhance(pixels), enhancer.enhance(pixels))


@pytest.mark.usefixtures('same_interpolation')
def test_full_resolution_matches_cpu(device, dive_frames):
    frames = [frame[:70, :90] for frame in dive_frames[:2]]
    pair = TorchEnhancer(device=device, resolution=0), Enhancer(device='cpu', resolution=0)
    assert_within_one_level(*(enhance_video(engine, frames) for engine in pair))
    assert pair[0].device_warning is None


def test_strength_blends_the_input_and_the_full_result(gpu, image, monkeypatch):
    full = gpu.enhance(image)
    monkeypatch.setattr(gpu, 'strength', 0)
    assert np.array_equal(gpu.enhance(image), image)
    monkeypatch.setattr(gpu, 'strength', 0.25)
    assert compute_absolute_difference(gpu.enhance(image), 0.75 * image + 0.25 * full).max() < 0.7


@pytest.mark.parametrize(('dtype', 'channels'), [(np.uint8, slice(None)), (np.uint16, 1)])
def test_tensor_stays_on_its_device_and_matches_array(
    gpu, enhancer, device, image, dtype, channels
):
    pixels = image[..., channels].astype(dtype) * (np.iinfo(dtype).max // 255)
    for engine in gpu, enhancer:
        for tensor_device in {'cpu', device}:
            strided = torch.tensor(pixels.swapaxes(0, 1).copy(), device=tensor_device).swapaxes(
                0, 1
            )
            result = engine.enhance(strided)
            assert (result.device, result.is_inference()) == (strided.device, False)
            assert np.array_equal(result.cpu().numpy(), engine.enhance(pixels))


def test_tensor_is_enhanced_in_place(gpu, enhancer, device, image):
    for engine in gpu, enhancer:
        with torch.inference_mode():
            tensor = torch.tensor(image, device=device)
        assert engine.enhance(tensor, out=tensor) is tensor
        assert np.array_equal(tensor.cpu().numpy(), engine.enhance(image))


def test_concurrent_streams_match_sequential_streams(gpu, device, dive_frames):
    def enhance_camera(start):
        frames = [frame[: 40 + start] for frame in dive_frames[start : start + 3]]
        if start % 2:
            return enhance_video(gpu, frames)
        with torch.cuda.stream(torch.cuda.Stream()) if device == 'cuda' else nullcontext():
            tensors = enhance_video(gpu, [torch.tensor(frame, device=device) for frame in frames])
            return [tensor.cpu().numpy() for tensor in tensors]

    starts = range(0, 30, 5)
    with ThreadPoolExecutor(len(starts)) as pool:
        concurrent_results = list(pool.map(enhance_camera, starts))
    assert all(map(np.array_equal, concurrent_results, map(enhance_camera, starts)))


def test_autocast_does_not_affect_the_result(gpu, device, image):
    with torch.autocast(device):
        result = TorchEnhancer(device=device).enhance(image)
    assert np.array_equal(result, gpu.enhance(image))


def test_overflow_raises_and_leaves_out_unchanged(device, image, tmp_path):
    model = load_weights()
    for weight in model.acm.base.parameters():
        weight.fill_(1e30)
    save_weights(model, tmp_path / 'overflow.safetensors')
    broken = TorchEnhancer(tmp_path / 'overflow.safetensors', device)
    for frame in image.copy(), torch.tensor(image, device=device):
        with pytest.raises(EnhancementError, match='NaN or infinity'):
            broken.enhance(frame, out=frame)
        assert np.array_equal(torch.as_tensor(frame).cpu().numpy(), image)
    assert broken.device_warning is None


@needs_gpu
class TestOnGpu:
    def test_auto_selects_cuda(self):
        assert Enhancer().device == 'cuda'

    def test_missing_device_index_is_rejected(self):
        with pytest.raises(InputError, match=r'device.*cuda:\d.*auto'):
            Enhancer(device=f'cuda:{torch.cuda.device_count()}')

    @pytest.mark.usefixtures('same_interpolation')
    def test_paper_preset_matches_cpu(self, image, tmp_path):
        torch.manual_seed(0)
        network = CMNet(PRESETS['paper']).requires_grad_(False)
        network.acm.base.last.mix.bias.fill_(0.5)
        for stage in network.le, network.gg:
            stage.head.weight.normal_(0, 0.01)
        save_weights(network, path := tmp_path / 'paper.safetensors')
        pair = Enhancer(path, 'cuda'), Enhancer(path, 'cpu')
        assert_within_one_level(*(engine.enhance(image) for engine in pair))
        assert pair[0].device_warning is None

    def test_frame_synchronizes_once(self, image):
        stream = Enhancer(device='cuda').stream()
        frames = [image, torch.tensor(image, device='cuda')]
        try:
            torch.cuda.set_sync_debug_mode('warn')
            with pytest.warns(UserWarning, match='called a synchronizing') as records:  # noqa: PT031
                for stream.hold in False, True:
                    for frame in frames:
                        stream.enhance(frame, 0, bgr=True)
        finally:
            torch.cuda.set_sync_debug_mode('default')
        assert sum('called a synchronizing' in str(record.message) for record in records) == 4

    def test_input_is_read_after_pending_writes_on_the_current_stream(self, image):
        enhancer = Enhancer(device='cuda')
        source = torch.tensor(image, device='cuda')
        expected = enhancer.enhance(image)
        frame = torch.zeros_like(source)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)
            result = enhancer.enhance(frame.copy_(source)).cpu()
        assert np.array_equal(result.numpy(), expected)

    def test_creating_enhancers_does_not_disturb_a_running_one(self, image):
        running = Enhancer(device='cuda')
        expected = running.enhance(image)
        with ThreadPoolExecutor(1) as pool:
            for _ in range(3):
                future = pool.submit(lambda: Enhancer(device='cuda').enhance(image))
                while not future.done():
                    assert np.array_equal(running.enhance(image), expected)
                assert compute_absolute_difference(future.result(), expected).max() <= 1
        assert running.device_warning is None

    def test_memory_is_bounded_by_the_largest_frame(self, image):
        def measure_reserved_bytes(heights):
            stream = Enhancer(device='cuda').stream()
            for height in heights:
                stream.enhance(cv2.resize(image, (1920, height)), 0)
            return torch.cuda.memory_reserved()

        heights = range(100, 2001, 50)
        assert measure_reserved_bytes([*heights, *heights]) < 1.5 * measure_reserved_bytes(
            heights[-1:]
        )

    def test_out_of_memory_falls_back_to_cpu(self, enhancer, image):
        gpu_enhancer = Enhancer(device='cuda')
        large = np.tile(image, (12, 12, 1))
        torch.cuda.set_per_process_memory_fraction(1e-6)
        try:
            result = gpu_enhancer.enhance(large)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert gpu_enhancer.device == 'cpu'
        assert np.array_equal(result, enhancer.enhance(large))

    def test_fatal_cuda_error_falls_back_to_cpu_with_the_frame_intact(self):
        output = subprocess.check_output([sys.executable, '-c', FATAL_ERROR_SCRIPT], text=True)
        assert 'running on the CPU' in output

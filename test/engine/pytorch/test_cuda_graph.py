"""Whole-frame graphs. On the CPU, a fake compiler returns its function uncompiled."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from engine.support import compute_absolute_difference
from torch.utils._python_dispatch import TorchDispatchMode

from cmnet_ros import Enhancer
from cmnet_ros.engine.pytorch import frame_compiler, frame_graph
from cmnet_ros.engine.pytorch.backend import TorchBackend
from cmnet_ros.engine.pytorch.frame_step import FrameFormat, FrameInputs, enhance_frame
from cmnet_ros.engine.pytorch.fusible_operators import FusibleOperators
from cmnet_ros.engine.temporal_filter import TemporalFilterStep

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='PyTorch finds no CUDA GPU')
COMPILE_TIMEOUT_S = 600


class FakeCompilation:
    def __init__(self, *_):
        pass

    def is_finished(self):
        return True

    def load_function(self):
        return enhance_frame


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*args, **kwargs or {})


class TorchEnhancer(Enhancer):
    def _create_backend(self, device):
        self.backend = TorchBackend(self._weights, device, self.resolution, self.threads)
        return self.backend


@pytest.fixture(autouse=True)
def _short_threshold(monkeypatch):
    monkeypatch.setattr(frame_graph, 'MIN_FRAME_COUNT', 10)


@pytest.fixture
def fake_compiler(monkeypatch):
    monkeypatch.setattr(frame_graph, 'is_compiler_available', lambda _: True)
    monkeypatch.setattr(frame_graph, 'Compilation', FakeCompilation)


@pytest.fixture(params=['cpu', pytest.param('cuda', marks=needs_gpu)])
def device(request):
    if request.param == 'cpu':
        request.getfixturevalue('fake_compiler')
    return request.param


@pytest.fixture
def replays(monkeypatch):
    """One entry for each frame that a graph has served."""
    calls = []
    run = frame_graph.FrameGraph.enhance_frame
    monkeypatch.setattr(
        frame_graph.FrameGraph, 'enhance_frame', lambda *args: calls.append(1) or run(*args)
    )
    return calls


def enhance_video(enhancer, frames, bgr=False, stereo=False):
    stream = enhancer.stream()
    if stereo:
        return [stream.enhance_pair((frame, frame), 0, bgr=(bgr, bgr))[0] for frame in frames]
    return [stream.enhance(frame, 0, bgr=bgr) for frame in frames]


def wait_for_graph(enhancer, frame, **options):
    deadline_s = time.monotonic() + COMPILE_TIMEOUT_S
    while enhancer.backend.graphs.is_pending:
        assert time.monotonic() < deadline_s
        enhance_video(enhancer, [frame] * 2, **options)
        time.sleep(0.01)


@pytest.mark.parametrize(
    ('dtype', 'channels', 'options'),
    [
        (np.uint8, slice(None), {}),
        (np.uint16, slice(None), {'bgr': True, 'stereo': True}),
        (np.uint8, 1, {}),
    ],
    ids=['rgb8', 'bgr16-stereo', 'mono8'],
)
def test_graph_matches_eager_path_at_any_strength_and_clarity(
    device, replays, dive_frames, dtype, channels, options
):
    level = np.iinfo(dtype).max // 255
    frames = [frame[:45, :81, channels].astype(dtype) * level for frame in dive_frames[:12:3]]
    enhancer = TorchEnhancer(device=device)
    expected = {}
    for enhancer.strength, enhancer.clarity in (1, 1), (1, 2), (0.4, 2):
        expected[enhancer.strength, enhancer.clarity] = enhance_video(enhancer, frames, **options)
    assert not replays
    wait_for_graph(enhancer, frames[0], **options)
    replays.clear()
    for (enhancer.strength, enhancer.clarity), eager in expected.items():
        difference = (
            compute_absolute_difference(np.array(enhance_video(enhancer, frames, **options)), eager)
            / level
        )
        assert difference.max() <= 1
        assert difference.mean() < 0.05
    assert len(replays) == len(expected) * (len(frames) - 1)


def test_threads_share_a_graph_for_arrays_and_tensors(device, replays, dive_frames):
    enhancer = TorchEnhancer(device=device)
    videos = [
        [frame[:45, :81] for frame in dive_frames[start : start + 4]] for start in range(0, 40, 10)
    ]
    wait_for_graph(enhancer, videos[0][0])
    expected = [enhance_video(enhancer, frames) for frames in videos]

    def enhance_camera(index):
        if index % 2:
            return enhance_video(enhancer, videos[index])
        tensors = [torch.tensor(frame, device=device) for frame in videos[index]]
        return [tensor.cpu().numpy() for tensor in enhance_video(enhancer, tensors)]

    replays.clear()
    with ThreadPoolExecutor(len(videos)) as pool:
        assert np.array_equal(list(pool.map(enhance_camera, range(len(videos)))), expected)
    assert len(replays) == 12


@pytest.mark.usefixtures('fake_compiler')
class TestEagerPathKeepsRunning:
    @pytest.fixture
    def frames(self, image):
        return [image[:20, :30]] * 16

    def test_still_images_start_no_compiler(self, frames, monkeypatch):
        monkeypatch.setattr(frame_graph, 'Compilation', None)
        enhancer = TorchEnhancer(device='cpu')
        for frame in frames:
            enhancer.enhance(frame)
        assert enhancer.backend.graphs.is_enabled
        enhance_video(enhancer, frames)
        assert not enhancer.backend.graphs.is_enabled

    def test_frames_do_not_wait_for_loading(self, frames, replays, monkeypatch):
        release = threading.Event()

        def load_function(_):
            assert release.wait(COMPILE_TIMEOUT_S)
            return enhance_frame

        monkeypatch.setattr(FakeCompilation, 'load_function', load_function)
        enhancer = TorchEnhancer(device='cpu')
        enhance_video(enhancer, frames)
        assert not replays
        release.set()
        wait_for_graph(enhancer, frames[0])
        assert replays

    @pytest.mark.parametrize(
        ('function', 'cause'),
        [
            (lambda *_: 1 / 0, 'division by zero'),
            (lambda _step, _format, inputs: (inputs.pixels // 2,), 'self-test'),
        ],
    )
    def test_broken_function_is_never_used(self, frames, monkeypatch, caplog, function, cause):
        monkeypatch.setattr(FakeCompilation, 'load_function', lambda _: function)
        enhancer = TorchEnhancer(device='cpu')
        expected = enhance_video(enhancer, frames[:3])
        wait_for_graph(enhancer, frames[0])
        assert np.array_equal(enhance_video(enhancer, frames[:3]), expected)
        assert caplog.text.count('using the eager GPU path') == 1
        assert cause in caplog.text


def test_decompositions_replace_every_library_kernel_and_keep_the_result(model, image):
    step = TemporalFilterStep(model).eval()
    frame_format = FrameFormat(image.shape, torch.uint8, 64, bgr=False, local_maps=True)
    inputs = FrameInputs.from_format(step, frame_format, torch.device('cpu'))
    inputs.pixels.copy_(torch.tensor(image))
    inputs.pixels[:60] = 255  # Ties for the top-k selection.
    inputs.elapsed_s.fill_(1e6)
    library_operators = {'convolution', 'mm', 'addmm', 'bmm', 'topk', 'grid_sampler_3d'}
    with OperatorLog() as plain:
        expected = enhance_frame(step, frame_format, inputs)
    with FusibleOperators(), OperatorLog() as decomposed:
        actual = enhance_frame(step, frame_format, inputs)
    assert {'convolution', 'addmm', 'topk'} <= plain.names
    assert library_operators & decomposed.names == set()
    torch.testing.assert_close(actual[0], expected[0], atol=1, rtol=0)
    torch.testing.assert_close(actual[1:], expected[1:])


def test_compiler_needs_triton(monkeypatch):
    gpu = torch.device('cuda')
    monkeypatch.setattr(torch.compiler, 'load_compiled_function', object(), raising=False)
    monkeypatch.setattr(frame_compiler, 'find_spec', lambda _: object())
    assert frame_compiler.is_compiler_available(gpu)
    monkeypatch.setattr(frame_compiler, 'find_spec', lambda _: None)
    assert not frame_compiler.is_compiler_available(gpu)


def test_compiler_failure_is_reported_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr('tempfile.tempdir', str(tmp_path))
    compilation = frame_compiler.Compilation(None, None, torch.device('cpu'), threads=1)
    with pytest.raises(RuntimeError, match='exited with code 1: AttributeError'):
        compilation.load_function()
    del compilation
    assert not list(tmp_path.glob('cmnet-compile-*'))

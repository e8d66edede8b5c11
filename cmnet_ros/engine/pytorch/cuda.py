"""The CUDA-specific calls: streams, pinned memory, graph capture and TF32."""

import gc
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from queue import LifoQueue
from typing import Any

import torch
from torch import Tensor

# One frame in each stage: host copy, upload, computation and download.
_STREAM_COUNT = 4
# PyTorch keeps a separate pool for this priority, so no detector or capture shares these streams.
_HIGH_PRIORITY = -1
# The precision flags are global, and a process can capture only one graph at a time.
_GLOBAL_STATE_LOCK = threading.RLock()
# JetPack 6's PyTorch raises if one thread replays a graph while another captures one.
_GRAPH_LOCK = threading.Lock()
_BUFFER_OFFSET_BYTES = 256

Outputs = tuple[Tensor, ...]


class Device:
    """A synchronous device with the interface of `CudaDevice`, so the same code runs on a CPU."""

    def __init__(self, name: str) -> None:
        self.torch_device = torch.empty(0, device=name).device
        self._exclusive_lock = threading.Lock()
        self._thread_state = threading.local()

    @contextmanager
    def select_stream(self, use_current_stream: bool) -> Iterator[None]:
        """Run the block on the caller's current CUDA stream, or else on one from the pool.

        The block must call `synchronize` after its last transfer, because its host buffers are
        released when it ends.
        """
        self._thread_state.buffers = []
        try:
            yield
        except BaseException:
            with suppress(RuntimeError):
                self.synchronize()
            raise
        finally:
            del self._thread_state.buffers

    @contextmanager
    def run_exclusively(self) -> Iterator[None]:
        """Order the block's work after that of the previous such block, on any stream."""
        with self._exclusive_lock:
            yield

    def synchronize(self) -> None:
        """Wait until the selected stream is idle."""

    def allocate_host_buffer(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Allocate memory for asynchronous copies, valid until the `select_stream` block ends."""
        size_bytes = _BUFFER_OFFSET_BYTES + math.prod(shape) * dtype.itemsize
        is_pinned = self.torch_device.type == 'cuda'
        block = torch.empty(size_bytes, dtype=torch.uint8, device='cpu', pin_memory=is_pinned)
        # After a fatal CUDA error, PyTorch aborts the process when it frees a pinned block that it
        # tracks. It cannot track this offset view, so the view is kept alive here instead.
        untracked = torch.from_numpy(block.numpy()[_BUFFER_OFFSET_BYTES:])
        self._thread_state.buffers.append(untracked)
        return untracked.view(dtype).view(shape)

    def download_tensor(self, tensor: Tensor) -> Tensor:
        """Queue a copy into a host buffer, which is complete after `synchronize`."""
        buffer = self.allocate_host_buffer(tensor.shape, tensor.dtype)
        return buffer.copy_(tensor, non_blocking=True)

    def empty_cache(self) -> None:
        """Release the allocator's cached device memory."""

    @contextmanager
    def use_full_precision(self) -> Iterator[None]:
        """Compute in float32. A caller's autocast would overflow attention and quantize the LUT."""
        with torch.autocast(self.torch_device.type, enabled=False):
            yield

    def capture_graph(self, compute: Callable[[], Outputs]) -> tuple[Callable[[], object], Outputs]:
        """Return a function that repeats `compute` on the same tensors, and its output tensors."""
        outputs = compute()
        return lambda: list(map(Tensor.copy_, outputs, compute())), outputs


class CudaDevice(Device):
    """A GPU, on which work is only queued until `synchronize`."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._stream_pool = _get_stream_pool(self.torch_device)
        self._exclusive_event = torch.cuda.Event()  # type: ignore[no-untyped-call]

    @contextmanager
    def select_stream(self, use_current_stream: bool) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.cuda.device(self.torch_device))
            # A caller's autocast would sample the thumbnail in another precision.
            stack.enter_context(torch.autocast('cuda', enabled=False))
            if not use_current_stream:
                stream = self._stream_pool.get()
                stack.callback(self._stream_pool.put, stream)
                stack.enter_context(torch.cuda.stream(stream))
            stack.enter_context(super().select_stream(use_current_stream))
            yield

    @contextmanager
    def run_exclusively(self) -> Iterator[None]:
        with super().run_exclusively():
            self._exclusive_event.wait()
            yield
            self._exclusive_event.record()

    def synchronize(self) -> None:
        torch.cuda.current_stream(self.torch_device).synchronize()

    def empty_cache(self) -> None:
        with _GLOBAL_STATE_LOCK:
            torch.cuda.empty_cache()

    @contextmanager
    def use_full_precision(self) -> Iterator[None]:
        with super().use_full_precision(), disable_tf32():
            yield

    def capture_graph(self, compute: Callable[[], Outputs]) -> tuple[Callable[[], object], Outputs]:
        with _GLOBAL_STATE_LOCK, torch.cuda.device(self.torch_device):
            compute()  # cuDNN and cuBLAS cannot initialize inside a capture.
            self.synchronize()  # Another stream may be the first to replay the graph.
            # Graphs that were captured on one stream share its cuBLAS workspace, and the first to
            # be destroyed frees it. On an unused stream, the workspace belongs to this graph.
            capture_stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            graph = torch.cuda.CUDAGraph()
            # Not `torch.cuda.graph`, which stalls live video to empty the allocator's cache.
            with _GRAPH_LOCK, _pause_garbage_collector(), torch.cuda.stream(capture_stream):
                _begin_capture(graph)
                try:
                    outputs = compute()
                finally:
                    graph.capture_end()

        def replay_graph() -> None:
            with _GRAPH_LOCK:
                graph.replay()

        return replay_graph, outputs


def open_device(name: str) -> Device:
    return CudaDevice(name) if name.startswith('cuda') else Device(name)


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Disable TF32, the default for convolutions, which can change a pixel by over one level."""
    backends: Any = torch.backends
    tf32: object
    float32: object
    if hasattr(backends.cudnn, 'conv'):  # PyTorch 2.9 and later; JetPack 6 has the older flags.
        convolution_flags = backends.cudnn.conv
        flag = 'fp32_precision'
        tf32, float32 = 'tf32', 'ieee'
    else:
        convolution_flags = backends.cudnn
        flag = 'allow_tf32'
        tf32, float32 = True, False
    with _GLOBAL_STATE_LOCK, ExitStack() as stack:
        for flags in convolution_flags, backends.cuda.matmul:
            if getattr(flags, flag) == tf32:
                setattr(flags, flag, float32)
                stack.callback(setattr, flags, flag, tf32)
        yield


def _begin_capture(graph: torch.cuda.CUDAGraph) -> None:
    """Begin a capture, whichever inference mode the process's other graphs use.

    All captures write to the seed tensors of the default generator. Before PyTorch 2.11, the first
    graph allocates them in the caller's mode, and only inference mode can write to both kinds.
    """
    if torch.__version__ < '2.11':
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        with torch.inference_mode(False):
            graph.register_generator_state(generator)
    with torch.inference_mode():
        # This error mode lets other threads transfer and compute during the capture.
        graph.capture_begin(capture_error_mode='thread_local')


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Keep the collector from destroying an old graph, which would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _get_stream_pool(device: torch.device) -> LifoQueue[torch.cuda.Stream]:
    """Return the process's streams, in LIFO order because PyTorch caches memory per stream."""
    pool: LifoQueue[torch.cuda.Stream] = LifoQueue()
    for _ in range(_STREAM_COUNT):
        pool.put(torch.cuda.Stream(device, _HIGH_PRIORITY))  # type: ignore[no-untyped-call]
    return pool

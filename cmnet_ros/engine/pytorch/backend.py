"""The CUDA backend. It queues all of a frame's work, and synchronizes once at the end."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.backend import Backend, FrameSettings, require_finite
from cmnet_ros.engine.frames import ArrayOrTensor, as_array, copy_to_output, is_tensor
from cmnet_ros.engine.options import FULL_RESOLUTION
from cmnet_ros.engine.pytorch.cuda import open_device
from cmnet_ros.engine.pytorch.frame_graph import FrameGraphCache
from cmnet_ros.engine.pytorch.frame_step import (
    DeviceFrame,
    FrameFormat,
    measure_unit_noise,
    render_frame,
    reverse_channels,
    sample_thumbnail,
)
from cmnet_ros.engine.pytorch.step import GraphStep, TorchStep, pack_tensors, unpack_tensors
from cmnet_ros.model.correction import Array, Correction
from cmnet_ros.model.weights_file import Weights

# One core copies more slowly than the bus; a smaller chunk is done before a thread wakes up.
_MAX_COPY_THREADS = 4
_MIN_CHUNK_BYTES = 1_000_000


class TorchBackend(Backend[DeviceFrame]):
    """A thread-safe backend that transfers one thread's frame while it computes another's."""

    def __init__(self, weights: Weights, device: str, resolution: int, threads: int = 1) -> None:
        self._accelerator = open_device(device)
        is_eager = resolution == FULL_RESOLUTION  # A graph needs a fixed thumbnail size.
        step = TorchStep(weights, device) if is_eager else GraphStep(weights, device, resolution)
        super().__init__(device, resolution, step)
        self.graphs = None if is_eager else FrameGraphCache(step.module, self._accelerator, threads)
        self._copy_thread_count = min(threads, _MAX_COPY_THREADS)
        self._copy_pool = ThreadPoolExecutor(self._copy_thread_count, 'cmnet-copy')
        self._max_pixel_count = 0

    @contextmanager
    def stage_frame(
        self, image: ArrayOrTensor, out: ArrayOrTensor
    ) -> Iterator[tuple[DeviceFrame, Tensor]]:
        """Write `out` last, so that the CPU can redo an in-place frame after a GPU error."""
        if (pixel_count := image.shape[0] * image.shape[1]) > self._max_pixel_count:
            self._max_pixel_count = pixel_count
            self._accelerator.empty_cache()  # The cached blocks are too small to reuse.
        if (
            is_tensor(image)
            and is_tensor(out)
            and image.device.type == self._accelerator.torch_device.type
        ):
            with torch.inference_mode(), self._accelerator.select_stream(use_current_stream=True):
                target = torch.empty_like(out, device=self._accelerator.torch_device)
                yield DeviceFrame(image.to(self._accelerator.torch_device)), target
                out.copy_(target)
        else:
            out_array = as_array(out)
            with torch.inference_mode(), self._accelerator.select_stream(use_current_stream=False):
                target = self._allocate_buffer_like(out_array)
                yield self.load_frame(as_array(image)), target
                self._copy_array(out_array, target.numpy())
            copy_to_output(out, out_array)

    def enhance_frame(
        self, frame: DeviceFrame, target: Array, settings: FrameSettings
    ) -> tuple[Correction, Sequence[Array]]:
        """Replay the frame as one graph once that is ready, and until then run stage by stage."""
        pixels = frame.pixels
        if settings.state and self.graphs and isinstance(self._step, GraphStep):
            frame_format = FrameFormat(
                tuple(pixels.shape),
                pixels.dtype,
                self.resolution,
                settings.bgr,
                settings.local_maps,
            )
            if graph := self.graphs.get_graph(frame_format, pixels):
                state, packed = graph.enhance_frame(pixels, target, settings.state[0], settings)
                mapping = self._wait_for_correction(packed, self._step.mapping_shapes)
                return require_finite(mapping), [state]
        return super().enhance_frame(frame, target, settings)

    def load_frame(self, pixels: Pixels) -> DeviceFrame:
        return DeviceFrame(self._upload_array(pixels))

    def make_thumbnail(self, frame: DeviceFrame) -> Tensor:
        return sample_thumbnail(frame.planes, frame.max_value, self.resolution)

    def measure_noise(self, frame: DeviceFrame) -> Tensor:
        return measure_unit_noise(frame.planes, frame.max_value)

    def reverse_channels(self, array: Tensor) -> Tensor:
        return reverse_channels(array)

    def apply_correction(
        self, frame: DeviceFrame, correction: Correction, strength: float, bgr: bool, target: Array
    ) -> Correction:
        """Render before the finiteness check, because the check synchronizes."""
        if not is_tensor(correction.table):
            correction = Correction(
                *(self._upload_array(part.astype(np.float32)) for part in correction)
            )
        self.render_frame(frame, self.match_channel_order(correction, bgr), strength, target)
        return require_finite(self.copy_to_host(correction.average_local_maps()))

    def copy_to_host(self, correction: Correction) -> Correction:
        shapes = [part.shape for part in correction]
        return self._wait_for_correction(
            self._accelerator.download_tensor(pack_tensors(correction)), shapes
        )

    def render_frame(
        self, frame: DeviceFrame, correction: Correction, strength: float, out: Tensor
    ) -> None:
        out.copy_(render_frame(frame.pixels, frame.planes, correction, strength), non_blocking=True)

    def _wait_for_correction(self, packed: Tensor, shapes: Sequence[Sequence[int]]) -> Correction:
        """Wait for the download into `packed`, and return a copy, as pinned memory is scarce."""
        values = np.empty(packed.shape, np.float32)
        parts = [part.numpy() for part in unpack_tensors(torch.from_numpy(values), shapes)]
        downloaded = packed.numpy()
        self._accelerator.synchronize()  # Last, so that the host's work overlaps the device's.
        values[:] = downloaded
        return Correction(*parts)

    def _upload_array(self, array: Array) -> Tensor:
        buffer = self._allocate_buffer_like(array)
        self._copy_array(buffer.numpy(), array)
        return buffer.to(self._accelerator.torch_device, non_blocking=True)

    def _allocate_buffer_like(self, array: Array) -> Tensor:
        return self._accelerator.allocate_host_buffer(array.shape, getattr(torch, array.dtype.name))

    def _copy_array(self, target: Array, source: Array) -> None:
        """Copy in parallel. PyTorch's own threads would spin between frames."""
        chunk_count = min(self._copy_thread_count, source.nbytes // _MIN_CHUNK_BYTES) or 1
        first_chunk, *other_chunks = zip(
            np.array_split(target, chunk_count), np.array_split(source, chunk_count), strict=True
        )
        futures = [self._copy_pool.submit(np.copyto, *chunk) for chunk in other_chunks]
        np.copyto(*first_chunk)
        for future in futures:
            future.result()

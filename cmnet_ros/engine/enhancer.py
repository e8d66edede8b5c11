"""`Enhancer`, the entry point of the library."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from typing import TypeVar

import numpy as np

from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine import devices, options
from cmnet_ros.engine.backend import AnyBackend, FrameSettings
from cmnet_ros.engine.cpu.backend import CpuBackend
from cmnet_ros.engine.frames import ImageT
from cmnet_ros.engine.pytorch.self_test import check_agreement, make_test_frame
from cmnet_ros.engine.stream import Stream
from cmnet_ros.errors import EnhancementError, InputError
from cmnet_ros.model.weights_file import read_weights

_Result = TypeVar('_Result')
_LOG = logging.getLogger(__name__)
# Large enough to start the render threads.
_WARM_UP_SHAPE = 480, 640, 3
_FULL_RESOLUTION_WARM_UP_SHAPE = 64, 64, 3


class Enhancer:
    """Restores the color of underwater images. Thread-safe.

    Args:
        weights: The path of a file from `cmnet train`, or None for the bundled weights.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        resolution: The size of the network input in pixels, in [64, 512]; 0 for the full frame;
            None for the size stored in the weights file.
        strength: The blend factor in [0, 1], from the input to the fully enhanced image.
        threads: The number of CPU threads; None or 0 for one per available core, up to 8.
        clarity: The local contrast in [0, 2]: 0 for none, 1 as trained, 2 for the most.

    Raises:
        InputError: An argument is invalid, or the requested CUDA device is unavailable.
        WeightsError: The weights file is unreadable or invalid.
    """

    def __init__(
        self,
        weights: str | PathLike[str] | None = None,
        device: str = 'auto',
        resolution: int | None = None,
        strength: float = 1.0,
        threads: int | None = None,
        clarity: float = 1.0,
    ) -> None:
        options.check_device(device)
        self.strength = strength
        self.clarity = clarity
        self.threads = options.resolve_thread_count(threads)
        self._weights = read_weights(weights)
        resolution = self._weights.preset.resolution if resolution is None else resolution
        options.check_resolution(resolution)
        self.resolution = int(resolution)
        self.device_warning: str | None = None
        """The reason for falling back from the GPU to the CPU, if that happened."""
        self._fallback_lock = threading.Lock()
        self._backend = self._create_backend(str(device).lower())

    @property
    def device(self) -> str:
        """The device that will process the next frame."""
        return self._backend.device

    @property
    def strength(self) -> float:
        return self._strength

    @strength.setter
    def strength(self, value: float) -> None:
        options.check_strength(value)
        self._strength = float(value)

    @property
    def clarity(self) -> float:
        return self._clarity

    @clarity.setter
    def clarity(self, value: float) -> None:
        options.check_clarity(value)
        self._clarity = float(value)

    def enhance(self, image: ImageT, *, bgr: bool = False, out: ImageT | None = None) -> ImageT:
        """Enhance a single image, without temporal filtering.

        Args:
            image: An (H, W, 3) color or (H, W) mono array or tensor of uint8 or uint16.
            bgr: Whether the channel order is BGR instead of RGB.
            out: A contiguous output buffer like `image`; may be `image` itself.

        Returns:
            `out`, or a new image with the type, shape, dtype and device of `image`.

        Raises:
            InputError: `image` or `out` is invalid.
            EnhancementError: The network output is not finite.
        """
        return self.stream().enhance(image, 0.0, bgr=bgr, out=out)

    def stream(self) -> Stream:
        """Return a new `Stream`, which enhances one camera's video without flicker."""
        return Stream(self)

    def compile_kernels(self) -> None:
        """Compile and cache the kernels for 16-bit and YUV frames, ahead of their first frame."""
        image, out = (
            Yuv420Image([np.zeros((size, size), np.uint8) for size in (2, 1, 1)], 2, np.eye(4))
            for _ in range(2)
        )
        with suppress(EnhancementError):  # The first real frame reports invalid weights.
            self.enhance(np.zeros((2, 2, 3), np.uint16))
            self.stream().enhance_yuv(image, 0.0, out)

    def run_with_cpu_fallback(self, operation: Callable[[AnyBackend], _Result]) -> _Result:
        """Run `operation` on the backend. On a GPU error, switch to the CPU and run it again."""
        backend = self._backend
        try:
            return operation(backend)
        except RuntimeError as error:
            if isinstance(error, EnhancementError) or isinstance(backend, CpuBackend):
                raise
            with self._fallback_lock:
                if self._backend is backend:
                    self._backend = self._create_cpu_backend(_describe_cuda_error(error))
        return operation(self._backend)

    def _create_backend(self, device: str) -> AnyBackend:
        if device == 'cpu' or (device == 'auto' and not devices.may_have_gpu()):
            return self._create_cpu_backend()
        reason = devices.get_cuda_unavailable_reason()
        has_gpu = reason is None or devices.has_nvidia_hardware()
        if reason is None:
            try:
                return self._create_gpu_backend('cuda' if device == 'auto' else device)
            except RuntimeError as error:
                reason = _describe_cuda_error(error)
        if device != 'auto':
            raise InputError(f'device {device}: {reason}, or set the device to auto')
        return self._create_cpu_backend(reason if has_gpu else None)

    def _create_gpu_backend(self, device: str) -> AnyBackend:
        """Create a backend on `device`; raise RuntimeError if its output differs from the CPU's."""
        from cmnet_ros.engine.pytorch.backend import TorchBackend

        backend = _warm_up(TorchBackend(self._weights, device, self.resolution, self.threads))
        # The reference runs the same PyTorch code, so it needs no JIT and differs only in device.
        reference = TorchBackend(self._weights, 'cpu', self.resolution)
        pixels = make_test_frame()
        actual, expected = (
            _enhance_single_frame(candidate, pixels) for candidate in (backend, reference)
        )
        check_agreement(actual, expected, "the GPU's result", "the CPU's")
        return backend

    def _create_cpu_backend(self, fallback_reason: str | None = None) -> AnyBackend:
        if fallback_reason:
            self.device_warning = f'running on the CPU, not the GPU: {fallback_reason}'
            _LOG.warning(self.device_warning)
        return _warm_up(CpuBackend(self._weights, self.resolution, self.threads))


def _warm_up(backend: AnyBackend) -> AnyBackend:
    """Trigger JIT compilation and CUDA initialization before the first frame.

    The CPU kernels of each further pixel format take seconds to compile, so they wait for its first
    frame, or for `compile_kernels`.
    """
    is_full_resolution = backend.resolution == options.FULL_RESOLUTION
    for dtype in [np.uint8] if isinstance(backend, CpuBackend) else [np.uint8, np.uint16]:
        shape = _FULL_RESOLUTION_WARM_UP_SHAPE if is_full_resolution else _WARM_UP_SHAPE
        _enhance_single_frame(backend, np.zeros(shape, dtype))
    return backend


def _enhance_single_frame(backend: AnyBackend, pixels: Pixels) -> Pixels:
    """Return black if the network output is not finite; the first real frame reports that."""
    enhanced = np.zeros_like(pixels)
    with suppress(EnhancementError), backend.stage_frame(pixels, enhanced) as (frame, target):
        backend.enhance_frame(frame, target, FrameSettings(strength=1.0, bgr=True))
    return enhanced


def _describe_cuda_error(error: Exception) -> str:
    first_line = str(error).partition('\n')[0]
    return f'CUDA failed ({first_line})'

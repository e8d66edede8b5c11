"""The CPU backend, and its ONNX Runtime session."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.common.extras import require_extra
from cmnet_ros.engine.backend import Backend, InferenceStep, NetworkInputs
from cmnet_ros.engine.cpu.frame_rows import view_rows
from cmnet_ros.engine.cpu.graph_templates import (
    FRAME_INPUT_NAMES,
    MAP_DIMENSION,
    THUMBNAIL_DIMENSION,
    find_template,
)
from cmnet_ros.engine.cpu.render_kernel import render_row_pairs
from cmnet_ros.engine.cpu.render_parameters import RenderParameters
from cmnet_ros.engine.cpu.resize_kernel import downsample_rows, measure_quads
from cmnet_ros.engine.cpu.thread_pool import RowRange, RowThreadPool
from cmnet_ros.engine.frames import ArrayOrTensor, as_array, copy_to_output
from cmnet_ros.engine.options import FULL_RESOLUTION
from cmnet_ros.model.correction import Array, Correction
from cmnet_ros.model.noise import NOISE_GRID_SIZE, NOISE_SHAPE, locate_quads
from cmnet_ros.model.presets import get_sampling_grid_size
from cmnet_ros.model.weights_file import Weights

# ONNX Runtime's Linux builds send telemetry unless this is set before the import.
os.environ.setdefault('ORT_DISABLE_TELEMETRY', '1')
import onnxruntime

CpuFrame = Pixels | Yuv420Image

# ONNX Runtime also raises every error that it logs.
_LOG_SEVERITY_FATAL = 4

_MIN_MULTITHREADED_RESOLUTION = 96
# The cost of a pixel in a row that the thumbnail samples, relative to a rendered pixel.
_SAMPLED_PIXEL_COST = 0.5
_CONVERTED_PIXEL_COST = 0.1
# `cv2.cvtColor` converts up to this many pixels on the calling thread.
_MAX_SERIAL_OPENCV_PIXELS = 1 << 16


def create_onnx_session(
    graph: bytes | Path, threads: int, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    """Create a CPU session whose threads sleep between frames."""
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _LOG_SEVERITY_FATAL
    options.add_session_config_entry('session.force_spinning_stop', '1')
    return onnxruntime.InferenceSession(graph, options, providers=['CPUExecutionProvider'])


class OnnxStep:
    """An `InferenceStep` for one resolution, instantiated from a graph template."""

    def __init__(self, template: Path, weights: Weights, resolution: int, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        # With sizes and parameters constant, ONNX Runtime folds and fuses as in a static graph.
        map_size = weights.preset.get_map_size(resolution)
        options.add_free_dimension_override_by_name(THUMBNAIL_DIMENSION, resolution)
        options.add_free_dimension_override_by_name(MAP_DIMENSION, map_size)
        # A template has no quantized operators, and searching for them slows the start.
        options.add_session_config_entry('session.disable_quant_qdq', '1')
        # The session may reference these buffers without copying them.
        self._parameters = [
            onnxruntime.OrtValue.ortvalue_from_numpy(array.astype(np.float32))
            for array in weights.arrays.values()
        ]
        options.add_external_initializers(list(weights.arrays), self._parameters)
        # The graph is optimized without the GIL, while the first frame loads the Numba kernels.
        executor = ThreadPoolExecutor(1, 'cmnet-session')
        self._session = executor.submit(
            self._create_session, template.read_bytes(), threads, options
        )
        executor.shutdown(wait=False)

    def _create_session(
        self, graph: bytes, threads: int, options: onnxruntime.SessionOptions
    ) -> onnxruntime.InferenceSession:
        """Keep `_parameters` alive through `self`, even if Ctrl-C has discarded this step."""
        return create_onnx_session(graph, threads, options)

    def __call__(
        self, inputs: NetworkInputs, elapsed_s: float, state: Sequence[Array] | None
    ) -> Sequence[Array]:
        scalars = np.array(inputs.clarity, np.float32), np.array(elapsed_s, np.float32)
        session = self._session.result()
        entries = session.get_inputs()
        state = state or [
            np.zeros(entry.shape, np.float32) for entry in entries[len(FRAME_INPUT_NAMES) :]
        ]
        values = inputs.thumbnail, inputs.noise, *scalars, *state
        outputs: list[Array] = session.run(
            None, {entry.name: value for entry, value in zip(entries, values, strict=True)}
        )
        return outputs


class CpuBackend(Backend[CpuFrame]):
    """Runs the network in ONNX Runtime and renders with the fused Numba kernel."""

    def __init__(self, weights: Weights, resolution: int, threads: int) -> None:
        super().__init__('cpu', resolution, _create_step(weights, resolution, threads))
        self._thread_pool = RowThreadPool(threads)

    @contextmanager
    def stage_frame(
        self, image: ArrayOrTensor, out: ArrayOrTensor
    ) -> Iterator[tuple[Pixels, Pixels]]:
        pixels = as_array(image)
        output_pixels = as_array(out)
        if pixels.ndim == 2:
            rgb = np.empty((*pixels.shape, 3), pixels.dtype)
            self._convert_color(pixels, cv2.COLOR_GRAY2RGB, rgb)
            rgb_output = np.empty_like(rgb)
            yield self.load_frame(rgb), rgb_output
            self._convert_color(rgb_output, cv2.COLOR_RGB2GRAY, output_pixels)
        else:
            in_place = np.may_share_memory(pixels, output_pixels)
            yield (
                self.load_frame(pixels.copy() if in_place else np.ascontiguousarray(pixels)),
                output_pixels,
            )
        copy_to_output(out, output_pixels)

    @contextmanager
    def stage_yuv_frame(
        self, image: Yuv420Image, out: Yuv420Image
    ) -> Iterator[tuple[CpuFrame, CpuFrame]]:
        yield image, out

    def _convert_color(self, pixels: Pixels, conversion_code: int, out: Pixels) -> None:
        """Run `cv2.cvtColor` on this backend's threads, because OpenCV's pool is process-wide."""
        height, width = pixels.shape[:2]
        block_row_count = max(_MAX_SERIAL_OPENCV_PIXELS // width, 1)

        def convert_rows(rows: RowRange) -> None:
            for start in range(*rows, block_row_count):
                block = slice(start, min(start + block_row_count, rows[1]))
                cv2.cvtColor(pixels[block], conversion_code, out[block])

        self._thread_pool.run_over_rows(
            convert_rows, height, math.ceil(width * _CONVERTED_PIXEL_COST)
        )

    def load_frame(self, pixels: Pixels) -> Pixels:
        return pixels

    def make_thumbnail(self, frame: CpuFrame) -> Floats:
        size = self.resolution
        (height, width) = frame.shape[:2]
        if size == FULL_RESOLUTION:
            pixels = as_array(frame)
            scale = np.float32(1 / np.iinfo(pixels.dtype).max)
            return np.multiply(pixels.transpose(2, 0, 1)[None], scale, dtype=np.float32, order='C')
        thumbnail = np.empty((1, 3, size, size), np.float32)
        samples_per_axis = 1 if height == width == size else get_sampling_grid_size(size) // size
        kernel = partial(downsample_rows, view_rows(frame), thumbnail[0], samples_per_axis)
        self._thread_pool.run_over_rows(
            kernel, size, math.ceil(samples_per_axis * width * _SAMPLED_PIXEL_COST)
        )
        return thumbnail

    def measure_noise(self, frame: CpuFrame) -> Floats:
        noise = np.empty(NOISE_SHAPE, np.float32)
        rows, columns = map(_locate_noise_quads, frame.shape[:2])
        measure_quads(view_rows(frame), rows, columns, noise[0, 0])
        return noise

    def reverse_channels(self, array: Floats) -> Floats:
        return np.asarray(array)[:, ::-1].copy()

    def copy_to_host(self, correction: Correction) -> Correction:
        return Correction(*map(np.asarray, correction))

    def render_frame(
        self, frame: CpuFrame, correction: Correction, strength: float, out: CpuFrame
    ) -> None:
        source = view_rows(frame)
        parameters = RenderParameters.from_correction(correction, strength, source.samples.dtype)
        kernel = partial(render_row_pairs, source, view_rows(out, writeable=True), parameters)
        height, width = frame.shape[:2]
        self._thread_pool.run_over_rows(kernel, math.ceil(height / 2), 2 * width)


@lru_cache
def _locate_noise_quads(size: int) -> NDArray[np.intp]:
    return np.asarray(locate_quads(np.arange(2 * NOISE_GRID_SIZE), size))


def _create_step(weights: Weights, resolution: int, threads: int) -> InferenceStep:
    if resolution == FULL_RESOLUTION:  # A session has a fixed input size, and frames do not.
        feature = f'resolution {FULL_RESOLUTION}'
    else:
        threads = threads if resolution >= _MIN_MULTITHREADED_RESOLUTION else 1
        if template := find_template(weights, resolution):
            return OnnxStep(template, weights, resolution, threads)
        feature = f"{weights.file} (not the bundled weights' architecture)"
    require_extra(feature, 'training', 'torch')
    from cmnet_ros.engine.pytorch.cpu_step import CpuTorchStep

    return CpuTorchStep(weights, threads)

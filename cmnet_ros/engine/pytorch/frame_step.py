"""The stages of a frame as pure tensor functions, shared by the eager and the compiled path."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cmnet_ros.engine.options import FULL_RESOLUTION
from cmnet_ros.engine.pytorch.planar_render import render_planes
from cmnet_ros.engine.pytorch.step import pack_tensors, unpack_tensors
from cmnet_ros.engine.temporal_filter import TemporalFilterStep
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.layers import measure_noise, resize_to_thumbnail
from cmnet_ros.model.render import render_frames

# float16 represents 8-bit samples exactly, and halves the eager path's memory traffic.
_EXACT_FLOAT_DTYPES = {torch.uint8: torch.float16, torch.uint16: torch.float32}
_LUMA_WEIGHTS = 0.299, 0.587, 0.114


class FrameFormat(NamedTuple):
    """The constants of one compiled `enhance_frame`."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    resolution: int
    bgr: bool
    local_maps: bool


class FrameInputs(NamedTuple):
    """The tensors that `enhance_frame` reads."""

    pixels: Tensor
    strength: Tensor
    clarity: Tensor
    elapsed_s: Tensor
    state: Tensor
    """The temporal filter's state, packed."""

    @classmethod
    def from_format(
        cls, step: TemporalFilterStep, frame_format: FrameFormat, device: torch.device
    ) -> 'FrameInputs':
        """Allocate a black frame with default settings and the initial filter state."""
        thumbnail = torch.zeros(1, 3, *(frame_format.resolution,) * 2, device=device)
        return cls(
            pixels=torch.zeros(frame_format.shape, dtype=frame_format.dtype, device=device),
            strength=thumbnail.new_ones(()),
            clarity=thumbnail.new_ones(()),
            elapsed_s=thumbnail.new_zeros(()),
            state=pack_tensors(step.create_initial_state(thumbnail)),
        )


class DeviceFrame:
    """Integer pixels (H, W, 3) or (H, W) on the device."""

    def __init__(self, pixels: Tensor) -> None:
        self.pixels = pixels
        self.max_value = torch.iinfo(pixels.dtype).max

    @cached_property
    def planes(self) -> Tensor:
        """The same values as floats (1, 3, H, W). Lazy, since a compiled graph reads `pixels`."""
        return convert_to_planes(self.pixels)


def convert_to_planes(pixels: Tensor) -> Tensor:
    channels = pixels.permute(2, 0, 1) if pixels.ndim == 3 else pixels.expand(3, -1, -1)
    dtype = _EXACT_FLOAT_DTYPES[pixels.dtype]
    return channels.to(dtype, memory_format=torch.contiguous_format)[None]


def sample_thumbnail(planes: Tensor, max_value: int, resolution: int) -> Tensor:
    """Return the network's input (1, 3, h, w), in [0, 1]."""
    resized = planes if resolution == FULL_RESOLUTION else resize_to_thumbnail(planes, resolution)
    return resized.float() / max_value


def measure_unit_noise(planes: Tensor, max_value: int) -> Tensor:
    """Return the network's noise input, in [0, 1]."""
    return measure_noise(planes).float() / max_value


def reverse_channels(tensor: Tensor) -> Tensor:
    return tensor.flip(1)


def render_frame(pixels: Tensor, planes: Tensor, correction: Correction, strength: float) -> Tensor:
    """Apply `correction` to `planes`, and return the result in the shape and dtype of `pixels`."""
    max_value = torch.iinfo(pixels.dtype).max
    rendered = render_frames(planes.float() / max_value, correction, strength)[0]
    result = _convert_to_gray(*rendered) if pixels.ndim == 2 else rendered.permute(1, 2, 0)
    return _quantize_samples(result, pixels.dtype)


def _render_frame_by_planes(
    pixels: Tensor, planes: Tensor, correction: Correction, strength: Tensor
) -> Tensor:
    """As `render_frame`, in the form that compiles to one kernel."""
    scale = 1 / torch.iinfo(pixels.dtype).max
    inputs = [plane.float() * scale for plane in planes.chunk(3, 1)]
    correction = Correction(*map(_store_in_memory, correction))
    rendered = [plane[0, 0] for plane in render_planes(inputs, correction, strength)]
    if pixels.ndim == 2:
        return _quantize_samples(_convert_to_gray(*rendered), pixels.dtype)
    channels = [_store_in_memory(_quantize_samples(plane, pixels.dtype)) for plane in rendered]
    return torch.stack(channels, 2)


def _store_in_memory(tensor: Tensor) -> Tensor:
    """Keep Inductor from recomputing `tensor` for each pixel that reads it."""
    stored = tensor.clone(memory_format=torch.contiguous_format)
    return stored.as_strided(stored.shape, stored.stride())


def _convert_to_gray(red: Tensor, green: Tensor, blue: Tensor) -> Tensor:
    return red * _LUMA_WEIGHTS[0] + green * _LUMA_WEIGHTS[1] + blue * _LUMA_WEIGHTS[2]


def _quantize_samples(values: Tensor, dtype: torch.dtype) -> Tensor:
    levels = (values * torch.iinfo(dtype).max).round()
    return levels.to(dtype, memory_format=torch.contiguous_format)


def enhance_frame(
    step: TemporalFilterStep, frame_format: FrameFormat, inputs: FrameInputs
) -> tuple[Tensor, ...]:
    """Run thumbnail, network and render.

    Returns:
        The enhanced pixels, the next filter state, and the correction without local maps. The
        last two are packed.
    """
    planes = convert_to_planes(inputs.pixels)
    max_value = torch.iinfo(frame_format.dtype).max
    thumbnail = sample_thumbnail(planes, max_value, frame_format.resolution)
    if frame_format.bgr:
        thumbnail = reverse_channels(thumbnail)
    state = unpack_tensors(
        inputs.state, [part.shape for part in step.create_initial_state(thumbnail)]
    )
    noise = measure_unit_noise(planes, max_value)
    outputs = step(thumbnail, noise, inputs.clarity, inputs.elapsed_s, *state)
    field_count = len(Correction._fields)
    correction = Correction(*outputs[:field_count])
    mapping = correction.average_local_maps()
    applied = correction if frame_format.local_maps else mapping
    if frame_format.bgr:
        applied = applied.to_bgr(reverse_channels)
    enhanced = _render_frame_by_planes(inputs.pixels, planes, applied, inputs.strength)
    return enhanced, pack_tensors(outputs[field_count:]), pack_tensors(mapping)

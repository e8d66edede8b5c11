"""The per-frame stages that every backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.frames import ArrayOrTensor
from cmnet_ros.errors import EnhancementError
from cmnet_ros.model.correction import Array, Correction

Frame = TypeVar('Frame')

RESET_ELAPSED_S = 1e6
"""An `elapsed_s` large enough to reset the temporal filter."""


class NetworkInputs(NamedTuple):
    """What the network receives of one frame."""

    thumbnail: Array
    """(1, 3, h, w), RGB in [0, 1]."""
    noise: Array
    """`NOISE_SHAPE`, in [0, 1]."""
    clarity: float = 1.0


class InferenceStep(Protocol):
    """Runs `TemporalFilterStep`, and returns the fields of a `Correction`, then the next state.

    A `state` of None stands for the initial state.
    """

    def __call__(
        self, inputs: NetworkInputs, elapsed_s: float, state: Sequence[Array] | None, /
    ) -> Sequence[Array]: ...


class FrameSettings(NamedTuple):
    """The per-frame arguments of `Backend.enhance_frame`."""

    strength: float
    bgr: bool
    clarity: float = 1.0
    local_maps: bool = True
    state: Sequence[Array] | None = None
    """The temporal filter's state after the previous frame; None resets the filter."""
    elapsed_s: float = RESET_ELAPSED_S


class Backend(ABC, Generic[Frame]):
    """Base class of the backends.

    Call `enhance_frame`, or `apply_correction` for a fixed correction, inside `stage_frame`.
    `make_thumbnail` and `render_frame` use the frame's own channel order.
    """

    def __init__(self, device: str, resolution: int, step: InferenceStep) -> None:
        self.device = device
        self.resolution = resolution
        self._step = step

    @abstractmethod
    def stage_frame(
        self, image: ArrayOrTensor, out: ArrayOrTensor
    ) -> AbstractContextManager[tuple[Frame, Array]]:
        """Provide the loaded frame and a render target, whose content is in `out` on exit."""

    @contextmanager
    def stage_yuv_frame(
        self, image: Yuv420Image, out: Yuv420Image
    ) -> Iterator[tuple[Frame, Array]]:
        """As `stage_frame`. By default, the frame is converted to RGB and back."""
        rgb = image.to_rgb()
        with self.stage_frame(rgb, rgb) as staged:
            yield staged
        out.copy_from_rgb(rgb)

    def enhance_frame(
        self, frame: Frame, target: Array, settings: FrameSettings
    ) -> tuple[Correction, Sequence[Array]]:
        """Run all stages; return the result of `apply_correction` and the next filter state."""
        inputs = self.make_network_inputs(frame, settings.bgr, settings.clarity)
        correction, state = self.predict_correction(inputs, settings.state, settings.elapsed_s)
        if not settings.local_maps:
            correction = correction.average_local_maps()
        return self.apply_correction(
            frame, correction, settings.strength, settings.bgr, target
        ), state

    @abstractmethod
    def load_frame(self, pixels: Pixels) -> Frame:
        """Transfer contiguous (H, W, 3) pixels to the device."""

    @abstractmethod
    def make_thumbnail(self, frame: Frame) -> Array:
        """Return the network input, (1, 3, h, w) in [0, 1]."""

    @abstractmethod
    def measure_noise(self, frame: Frame) -> Array:
        """Return the result of `sample_noise`, in [0, 1]."""

    @abstractmethod
    def reverse_channels(self, array: Array) -> Array:
        """Swap RGB and BGR along axis 1; NumPy and PyTorch have no fast operation in common."""

    def make_network_inputs(
        self, frame: Frame, bgr: bool = False, clarity: float = 1.0
    ) -> NetworkInputs:
        thumbnail = self.make_thumbnail(frame)
        rgb_thumbnail = self.reverse_channels(thumbnail) if bgr else thumbnail
        return NetworkInputs(rgb_thumbnail, self.measure_noise(frame), clarity)

    def predict_correction(
        self,
        inputs: NetworkInputs,
        state: Sequence[Array] | None = None,
        elapsed_s: float = RESET_ELAPSED_S,
    ) -> tuple[Correction, Sequence[Array]]:
        """Run the network and the temporal filter; return the correction and the next state."""
        outputs = self._step(inputs, elapsed_s, state)
        field_count = len(Correction._fields)
        return Correction(*outputs[:field_count]), outputs[field_count:]

    def apply_correction(
        self, frame: Frame, correction: Correction, strength: float, bgr: bool, target: Array
    ) -> Correction:
        """Render a finite RGB correction; return it on the host with its local maps averaged."""
        mapping = require_finite(self.copy_to_host(correction.average_local_maps()))
        self.render_frame(frame, self.match_channel_order(correction, bgr), strength, target)
        return mapping

    def match_channel_order(self, correction: Correction, bgr: bool) -> Correction:
        return correction.to_bgr(self.reverse_channels) if bgr else correction

    @abstractmethod
    def copy_to_host(self, correction: Correction) -> Correction:
        """Return the correction as NumPy arrays, which any backend can render."""

    @abstractmethod
    def render_frame(
        self, frame: Frame, correction: Correction, strength: float, out: Array
    ) -> None:
        """Write the corrected frame into `out`."""


AnyBackend = Backend[Any]


def require_finite(mapping: Correction) -> Correction:
    if not mapping.is_finite():
        raise EnhancementError(
            'the network output contains NaN or infinity; try the bundled weights'
        )
    return mapping

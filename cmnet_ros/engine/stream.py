"""`Stream`, which enhances consecutive video frames with a temporally filtered correction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.engine.backend import RESET_ELAPSED_S, AnyBackend, FrameSettings
from cmnet_ros.engine.frames import (
    ArrayOrTensor,
    ImageT,
    allocate_like,
    as_array,
    check_frame,
    check_yuv_frame,
)
from cmnet_ros.engine.hold_trigger import HoldAction, HoldTrigger
from cmnet_ros.errors import EnhancementError, InputError
from cmnet_ros.model.correction import Array, Correction

if TYPE_CHECKING:
    from cmnet_ros.engine.enhancer import Enhancer

_Image = TypeVar('_Image', bound='ArrayOrTensor | Yuv420Image')

MAX_FRAME_INTERVAL_S = 1.0
"""A longer interval between two frames resets the temporal filter."""


@dataclass(frozen=True)
class _StreamState:
    backend: AnyBackend
    shape: tuple[int, ...]
    stamp_s: float
    filter_state: Sequence[Array]
    mapping: Correction
    """Local maps averaged; in host memory, so `hold` survives a GPU failure."""


class Stream:
    """The temporal filter state of one camera, created by `Enhancer.stream`. Not thread-safe."""

    def __init__(self, enhancer: 'Enhancer') -> None:
        self.enhancer = enhancer
        """May be replaced between frames, which resets the filter and keeps a held mapping."""
        self.fixed_mapping: Correction | None = None
        """Overrides the stream's own mapping, so that several streams can share one."""
        self._state: _StreamState | None = None
        self._held_mapping: Correction | None = None
        self._hold_trigger: HoldTrigger | None = None
        self._trigger_stamp_s = math.nan

    @property
    def hold(self) -> bool:
        """If true, the color mapping is frozen, and each input color has one output color.

        Switching it on keeps the mapping in use. If there is none yet, the stream enhances as usual
        until usable underwater frames arrive, and keeps their mapping.
        """
        return self.has_held_mapping or self.is_hold_waiting

    @hold.setter
    def hold(self, value: bool) -> None:
        if not value:
            self._held_mapping = self._hold_trigger = None
        elif not self.hold:
            if self._state:
                self._hold_current_mapping()
            else:
                self._hold_trigger = HoldTrigger()

    @property
    def has_held_mapping(self) -> bool:
        """Whether `hold` applies a mapping, which is provisional while `is_hold_waiting`."""
        return self._held_mapping is not None

    @property
    def is_hold_waiting(self) -> bool:
        """Whether `hold` is on, and the mapping to keep has not been chosen yet."""
        return self._hold_trigger is not None

    @property
    def mapping(self) -> Correction | None:
        """The color mapping in use, as NumPy arrays; None until there is one."""
        current_mapping = self._state.mapping if self._state else None
        return self.fixed_mapping or self._held_mapping or current_mapping

    def enhance(
        self,
        image: ImageT,
        stamp: float,
        *,
        bgr: bool = False,
        out: ImageT | None = None,
    ) -> ImageT:
        """Enhance the next frame of the video.

        Args:
            image: An (H, W, 3) color or (H, W) mono array or tensor of uint8 or uint16.
            stamp: The capture time in seconds. A repeated or NaN value counts as 1/30 s after the
                previous frame. A step backward, or forward by over 1 s, resets the filter.
            bgr: Whether the channel order is BGR instead of RGB.
            out: A contiguous output buffer like `image`; may be `image` itself.

        Returns:
            `out`, or a new image with the type, shape, dtype and device of `image`.

        Raises:
            InputError: `image`, `stamp` or `out` is invalid.
            EnhancementError: The network output is not finite.
        """
        _check_arguments(image, stamp, out)
        return self._enhance_and_update_hold(image, float(stamp), bgr, out, local_maps=True)

    def enhance_yuv(self, image: Yuv420Image, stamp: float, out: Yuv420Image) -> None:
        """Enhance the next frame into `out`, on the CPU without an intermediate RGB image.

        Args:
            image: The decoded frame.
            stamp: The capture time in seconds, as for `enhance`.
            out: Another image of the same size, with any color matrix.

        Raises:
            InputError: `stamp` or `out` is invalid.
            EnhancementError: The network output is not finite.
        """
        check_yuv_frame(image, out)
        _check_stamp(stamp)
        self._enhance_and_update_hold(image, float(stamp), False, out, local_maps=True)

    def enhance_pair(
        self,
        images: tuple[ImageT, ImageT],
        stamp: float,
        *,
        bgr: tuple[bool, bool] = (False, False),
        out: tuple[ImageT | None, ImageT | None] = (None, None),
    ) -> tuple[ImageT, ImageT]:
        """Enhance a stereo pair with the left image's color mapping and no local maps.

        Args:
            images: The left and the right image, each as for `enhance`.
            stamp: The capture time in seconds, as for `enhance`.
            bgr: The channel order of each image.
            out: An output buffer or None for each image.

        Returns:
            The enhanced left and right image.

        Raises:
            InputError: `images`, `stamp` or `out` is invalid.
            EnhancementError: The network output is not finite.
        """
        if len(images) != 2:
            raise InputError(f'images must be a (left, right) pair, got {len(images)} images')
        for image, target in zip(images, out, strict=True):
            _check_arguments(image, stamp, target)
        return (
            self._enhance_and_update_hold(
                images[0], float(stamp), bgr[0], out[0], local_maps=False
            ),
            self._enhance(
                images[1], float(stamp), bgr[1], out[1], local_maps=False, reuse_mapping=True
            ),
        )

    def _enhance_and_update_hold(
        self, image: _Image, stamp_s: float, bgr: bool, out: _Image | None, local_maps: bool
    ) -> _Image:
        if self._hold_trigger is None or self.fixed_mapping:
            return self._enhance(image, stamp_s, bgr, out, local_maps)
        elapsed_s = _compute_elapsed_s(self._trigger_stamp_s, stamp_s)
        self._trigger_stamp_s = stamp_s
        action = self._hold_trigger.update(
            _view_as_rgb(image, bgr),
            elapsed_s if 0 < elapsed_s < math.inf else 1 / DEFAULT_FRAME_RATE_HZ,
        )
        if action is HoldAction.ADAPT:
            self._held_mapping = None
            return self._enhance(image, stamp_s, bgr, out, local_maps)
        self._state = None  # The filter lags, so its state still depends on the unusable frames.
        result = self._enhance(image, stamp_s, bgr, out, local_maps=False)
        self._hold_current_mapping()
        if action is HoldAction.COMMIT:
            self._hold_trigger = None
        return result

    def _hold_current_mapping(self) -> None:
        if self._state:
            self._held_mapping = self._state.mapping
        self._state = None  # It references the backend, which may be replaced during the hold.

    def _enhance(
        self,
        image: _Image,
        stamp_s: float,
        bgr: bool,
        out: _Image | None,
        local_maps: bool,
        reuse_mapping: bool = False,
    ) -> _Image:
        result: _Image = allocate_like(image) if out is None else out
        shape = tuple(image.shape[:2])
        bgr = bgr and len(image.shape) == 3
        fixed_mapping = self.mapping if reuse_mapping else self.fixed_mapping or self._held_mapping

        def process_frame(backend: AnyBackend) -> _StreamState | None:
            stage: Any = (
                backend.stage_yuv_frame if isinstance(image, Yuv420Image) else backend.stage_frame
            )
            with stage(image, result) as (frame, target):
                if fixed_mapping:
                    backend.apply_correction(
                        frame, fixed_mapping, self.enhancer.strength, bgr, target
                    )
                    return None
                state, elapsed_s = self._get_filter_state(backend, shape, stamp_s)
                settings = FrameSettings(
                    self.enhancer.strength, bgr, self.enhancer.clarity, local_maps, state, elapsed_s
                )
                mapping, filter_state = backend.enhance_frame(frame, target, settings)
            return _StreamState(backend, shape, stamp_s, filter_state, mapping)

        try:
            self._state = self.enhancer.run_with_cpu_fallback(process_frame) or self._state
        except EnhancementError:
            self._state = None
            raise
        return result

    def _get_filter_state(
        self, backend: AnyBackend, shape: tuple[int, ...], stamp_s: float
    ) -> tuple[Sequence[Array] | None, float]:
        """Return the filter state for this frame, and the time since the previous frame."""
        previous = self._state
        if previous is not None and (previous.backend, previous.shape) == (backend, shape):
            elapsed_s = _compute_elapsed_s(previous.stamp_s, stamp_s)
            if 0 < elapsed_s <= MAX_FRAME_INTERVAL_S:
                return previous.filter_state, elapsed_s
        return None, RESET_ELAPSED_S


def _view_as_rgb(image: 'ArrayOrTensor | Yuv420Image', bgr: bool) -> Pixels | Yuv420Image:
    if isinstance(image, Yuv420Image):
        return image
    pixels = as_array(image)
    return pixels[..., ::-1] if bgr and pixels.ndim == 3 else pixels


def _compute_elapsed_s(previous_stamp_s: float, stamp_s: float) -> float:
    elapsed_s = stamp_s - previous_stamp_s
    return 1 / DEFAULT_FRAME_RATE_HZ if elapsed_s == 0 or math.isnan(elapsed_s) else elapsed_s


def _check_arguments(image: ArrayOrTensor, stamp: object, out: object) -> None:
    check_frame(image, out)
    _check_stamp(stamp)


def _check_stamp(stamp: object) -> None:
    if not isinstance(stamp, Real):
        raise InputError(f'stamp must be a number of seconds, got {stamp!r}; pass 0 if unknown')

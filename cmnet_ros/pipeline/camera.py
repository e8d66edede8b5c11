"""Enhance the decoded frames of one camera or one stereo pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import cv2
import numpy as np

from cmnet_ros.color.cast import ColorCast, measure_cast
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.engine.stream import Stream
from cmnet_ros.media.bit_depth import BitDepthDetector
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.model.correction import Correction
from cmnet_ros.settings.definitions import Settings

if TYPE_CHECKING:  # PyAV is slow to import, and image files do not need it.
    from cmnet_ros.media.video.yuv import ColorTags
    from cmnet_ros.media.video.yuv_frame import AnyImage, YuvFrame


@dataclass(frozen=True)
class EnhancementResult:
    """One frame before and after enhancement."""

    source: 'AnyImage'
    output: 'AnyImage'
    """8-bit, unless the caller passed a 16-bit output buffer."""
    error: Exception | None = None
    """The exception that caused the frame to pass through unenhanced."""

    @cached_property
    def before(self) -> ImageBuffer:
        """`source`, converted on first access if it is in YUV."""
        return self.source.to_image()

    @cached_property
    def after(self) -> ImageBuffer:
        """`output`, converted on first access if it is in YUV."""
        return self.output.to_image()

    @cached_property
    def casts(self) -> tuple[ColorCast, ColorCast]:
        """The color casts of `source` and `output`, measured on first access."""
        return _measure_image_cast(self.source), _measure_image_cast(self.output)


def create_enhancer(settings: Settings) -> Enhancer:
    """Create an Enhancer, and limit OpenCV's process-wide thread pool to its thread count."""
    enhancer = Enhancer(
        settings.weights,
        settings.device,
        settings.resolution,
        settings.strength,
        settings.threads,
        settings.clarity,
    )
    # setNumThreads reconfigures the pool, which a worker may be using during a weights reload.
    if cv2.getNumThreads() != enhancer.threads:
        cv2.setNumThreads(enhancer.threads)
    return enhancer


class CameraPipeline:
    """Owns one camera's or stereo pair's Stream.

    Args:
        fixed_correction: Replaces the prediction.
        yuv_output_tags: The color description of an enhanced `YuvFrame`; None for that of sRGB.
    """

    def __init__(
        self, fixed_correction: Correction | None = None, yuv_output_tags: 'ColorTags | None' = None
    ) -> None:
        self._yuv_output_tags = yuv_output_tags
        self._fixed_correction = fixed_correction
        self._stream: Stream | None = None
        self.bit_depth_detector = BitDepthDetector()

    def reset_stream(self) -> None:
        """Discard the temporal filter state and any held mapping."""
        self._stream = None

    @property
    def has_held_mapping(self) -> bool:
        return self._stream is not None and self._stream.has_held_mapping

    @property
    def is_hold_waiting(self) -> bool:
        """Whether `hold`, if it is on, has yet to choose the mapping that it keeps."""
        return self._stream is None or self._stream.is_hold_waiting

    def enhance(
        self,
        enhancer: Enhancer,
        sources: Sequence['AnyImage'],
        stamp_s: float,
        settings: Settings,
        output_buffers: Sequence[Pixels] = (),
    ) -> list[EnhancementResult]:
        """Enhance one image or a stereo pair. On failure, return the input with the error.

        Each of `output_buffers` is uint8 or has its input's dtype. By default they are allocated,
        and a single `YuvFrame` gives a `YuvFrame`.
        """
        stream = self._update_stream(enhancer, settings)
        first, *others = sources
        if not (isinstance(first, ImageBuffer) or others or output_buffers):
            return [self._enhance_yuv_frame(stream, first, stamp_s, settings)]
        images = [source.to_image() for source in sources]
        buffers = output_buffers or [np.empty(image.pixels.shape, np.uint8) for image in images]
        results: Sequence[Pixels] = [image.pixels for image in images]
        enhancement_error = None
        if settings.enabled:
            try:
                results = _run_stream(stream, images, stamp_s, buffers)
            except Exception as error:  # noqa: BLE001  The pilot must not lose the video.
                enhancement_error = error
        for result, buffer in zip(results, buffers, strict=True):
            if result is not buffer:
                ImageBuffer(result).copy_to(buffer)
        return [
            EnhancementResult(image, ImageBuffer(buffer, image.bgr), enhancement_error)
            for image, buffer in zip(images, buffers, strict=True)
        ]

    def _update_stream(self, enhancer: Enhancer, settings: Settings) -> Stream:
        # While frames pass through, only a held mapping stays valid.
        if self._stream is None or not (settings.enabled or settings.hold):
            self._stream = enhancer.stream()
            self._stream.fixed_mapping = self._fixed_correction
        self._stream.enhancer = enhancer
        self._stream.hold = settings.hold
        return self._stream

    def _enhance_yuv_frame(
        self, stream: Stream, source: 'YuvFrame', stamp_s: float, settings: Settings
    ) -> EnhancementResult:
        output = source.allocate_like(self._yuv_output_tags)
        enhancement_error = None
        if settings.enabled:
            try:
                stream.enhance_yuv(source.planes, stamp_s, output.planes)
                return EnhancementResult(source, output)
            except Exception as error:  # noqa: BLE001  The pilot must not lose the video.
                enhancement_error = error
        # Converted, because a change of the tags would restart the encoder.
        output.planes.copy_from_rgb(source.planes.to_rgb())
        return EnhancementResult(source, output, enhancement_error)


def _measure_image_cast(image: 'AnyImage') -> ColorCast:
    return measure_cast(image.rgb if isinstance(image, ImageBuffer) else image.planes)


def _run_stream(
    stream: Stream, images: Sequence[ImageBuffer], stamp_s: float, buffers: Sequence[Pixels]
) -> Sequence[Pixels]:
    # 16-bit input is enhanced at full precision in a new array, and quantized to 8 bits afterwards.
    out = [
        buffer if image.pixels.dtype == buffer.dtype else None
        for image, buffer in zip(images, buffers, strict=True)
    ]
    if len(images) == 1:
        return [stream.enhance(images[0].pixels, stamp_s, bgr=images[0].bgr, out=out[0])]
    left, right = images
    return stream.enhance_pair(
        (left.pixels, right.pixels), stamp_s, bgr=(left.bgr, right.bgr), out=(out[0], out[1])
    )

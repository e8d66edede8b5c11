"""Decode Image and CompressedImage messages, or any object with their fields."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.memory_errors import raise_if_out_of_memory
from cmnet_ros.errors import InputError
from cmnet_ros.media.bit_depth import FULL_BIT_DEPTH, BitDepthDetector, scale_to_full_range
from cmnet_ros.media.image import ByteArray, ImageBuffer, Size
from cmnet_ros.media.messages.compressed import CompressedFrame
from cmnet_ros.media.messages.encodings import Encoding, look_up_encoding

# Drivers may round the buffer size up to a whole memory page.
_PAGE_BYTES = 4096


class _Plane(NamedTuple):
    """The location of one image plane in `Image.data`. `start` and `step` are in bytes."""

    shape: tuple[int, int, int]
    sample_bytes: int
    start: int
    step: int

    @property
    def end(self) -> int:
        """The offset after the last sample, excluding the optional padding of the last row."""
        rows, columns, channels = self.shape
        return self.start + (rows - 1) * self.step + columns * channels * self.sample_bytes

    def get_samples(self, data: ByteArray, big_endian: bool) -> Pixels:
        """Return a view of `data`, or a copy if the samples are byte-swapped or misaligned."""
        channels = self.shape[2]
        native_dtype = np.dtype(f'u{self.sample_bytes}')
        stored_dtype = native_dtype.newbyteorder('>' if big_endian else '<')
        strides = self.step, channels * self.sample_bytes, self.sample_bytes
        view: Pixels = np.ndarray(self.shape, stored_dtype, data, self.start, strides)
        samples: Pixels = np.require(view[..., 0] if channels == 1 else view, native_dtype, 'A')
        return samples


@dataclass(frozen=True)
class RawFrame:
    """An Image whose data length is validated against its size, step and encoding."""

    size: Size
    data: ByteArray
    encoding: Encoding
    planes: list[_Plane]
    big_endian: bool

    @classmethod
    def from_message(cls, message: Any, data: ByteArray) -> 'RawFrame':
        encoding = look_up_encoding(message.encoding)
        size = Size(int(message.width), int(message.height)).require_valid()
        planes = _locate_planes(encoding, size, int(message.step), len(data))
        if planes is None:
            raise InputError(
                f'{len(data)} bytes of data with step {message.step} do not match a {size} image '
                f'with encoding {message.encoding!r:.60}; check the camera driver'
            )
        return cls(size, data, encoding, planes, bool(message.is_bigendian))

    @property
    def declared_bit_depth(self) -> int | None:
        return self.encoding.bit_depth

    def read_planes(self) -> list[Pixels]:
        return [plane.get_samples(self.data, self.big_endian) for plane in self.planes]

    def convert_planes(self, planes: list[Pixels]) -> ImageBuffer:
        pixels = self.encoding.convert(*planes)
        return ImageBuffer(pixels, bgr=pixels.ndim == 3 and not self.encoding.outputs_rgb)


def _locate_planes(
    encoding: Encoding, size: Size, step: int, data_bytes: int
) -> list[_Plane] | None:
    """Return the plane layout, or None if it is ambiguous: a wrong step would shear the image."""
    unpadded = _compute_plane_layout(
        encoding, size, size.width * encoding.channels * encoding.bits // 8
    )
    is_planar = len(unpadded) > 1
    is_step_too_small = step < unpadded[0].step
    # Some drivers set `step` to 0, give it in pixels, or include the chroma plane in it.
    if data_bytes == unpadded[-1].end and (is_step_too_small or is_planar):
        return unpadded
    planes = _compute_plane_layout(encoding, size, step)
    trailing_bytes = data_bytes - planes[-1].end
    # More excess than page rounding explains could be padding between the planes.
    is_ambiguous = is_planar and trailing_bytes >= _PAGE_BYTES + planes[-1].step
    if is_step_too_small or trailing_bytes < 0 or is_ambiguous:
        return None
    return planes


def _compute_plane_layout(encoding: Encoding, size: Size, step: int) -> list[_Plane]:
    first_plane = _Plane((size.height, size.width, encoding.channels), encoding.bits // 8, 0, step)
    if not (subsampling := encoding.chroma_subsampling):
        return [first_plane]
    columns, rows = ((extent + subsampling - 1) // subsampling for extent in size)
    chroma_step = max(2 * step // subsampling, 2 * columns)
    return [first_plane, _Plane((rows, columns, 2), 1, size.height * step, chroma_step)]


class DecodedMessage(ABC):
    """Takes the place of an image message whose pixels are already decoded."""

    display_time_ns: int

    @property
    @abstractmethod
    def size(self) -> Size: ...

    @property
    @abstractmethod
    def bit_depth(self) -> int: ...

    @abstractmethod
    def to_image(self) -> ImageBuffer: ...


def get_stamp_ns(message: Any) -> int:
    """Return `message.header.stamp` in nanoseconds."""
    return int(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)


def get_display_time_ns(message: Any) -> int:
    """Return the stamp, corrected for video whose B-frames were stamped in decoding order."""
    return message.display_time_ns if isinstance(message, DecodedMessage) else get_stamp_ns(message)


def read_image_size(message: Any) -> Size:
    """Validate an image message and return its size, without decoding the pixels."""
    return (message if isinstance(message, DecodedMessage) else _parse_message(message)).size


def decode_image_message(
    message: Any, bit_depth: int | BitDepthDetector = FULL_BIT_DEPTH
) -> ImageBuffer:
    """Decode to RGB for an `rgb8` Image, to mono for mono encodings, and otherwise to BGR.

    16-bit samples are scaled to the full range from `bit_depth`, which is a number of bits or the
    stream's detector. The result may be a view of `message.data`, so treat it as read-only.
    """
    if isinstance(bit_depth, int) and not 8 <= bit_depth <= 16:
        raise InputError(f'bit_depth must be in [8, 16], got {bit_depth}')
    if isinstance(message, DecodedMessage):
        with _translate_conversion_errors(message.size):
            return message.to_image()
    frame = _parse_message(message)
    with _translate_conversion_errors(frame.size):
        planes = frame.read_planes()
        if planes[0].itemsize == 2:
            if isinstance(bit_depth, BitDepthDetector):
                bit_depth = bit_depth.update(_drop_alpha(planes[0]), frame.declared_bit_depth)
            planes = [scale_to_full_range(planes[0], bit_depth)]
        return frame.convert_planes(planes)


def measure_bit_depth(message: Any, detector: BitDepthDetector) -> int:
    """Update `detector` without converting the frame, and return the frame's bit depth."""
    frame = _parse_message(message)
    with _translate_conversion_errors(frame.size):
        samples = frame.read_planes()[0]
        if samples.itemsize == 1:
            return 8
        return detector.update(_drop_alpha(samples), frame.declared_bit_depth)


def _drop_alpha(samples: Pixels) -> Pixels:
    return np.atleast_3d(samples)[..., :3]


@contextmanager
def _translate_conversion_errors(size: Size) -> Iterator[None]:
    try:
        yield
    except cv2.error as error:
        raise_if_out_of_memory(error)
        raise InputError(
            f"a {size} frame cannot be converted ({error}); lower the camera's resolution"
        ) from error


def _parse_message(message: Any) -> RawFrame | CompressedFrame:
    is_raw = hasattr(message, 'encoding')
    if not (is_raw or hasattr(message, 'format')):
        raise InputError(
            f'{type(message).__name__} is not an image message; '
            'choose an Image or CompressedImage topic'
        )
    data = np.asarray(memoryview(message.data)).ravel().view(np.uint8)
    if is_raw:
        return RawFrame.from_message(message, data)
    return CompressedFrame.from_message_fields(message.format, data)

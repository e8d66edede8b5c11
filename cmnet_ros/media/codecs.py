"""Decode JPEG, PNG and TIFF data, and encode JPEG.

`cv2.imdecode` is avoided: it prints a warning for each nonconforming frame, and pads a truncated
JPEG with gray instead of failing.
"""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from PIL import JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.memory_errors import raise_if_out_of_memory
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import MAX_PIXELS, ByteArray, ImageBuffer, Size

# libjpeg warnings for the complete but nonconforming frames that some USB cameras send.
_BENIGN_WARNINGS = re.compile('extraneous bytes|unknown JFIF revision|Invalid SOS parameters')
_START_OF_SCAN = b'\xff\xda'
_END_OF_IMAGE = b'\xff\xd9'
_MAX_JPEG_DIMENSION = 65500
_TIFF_HEADER_BYTES = 8
_TIFF_UNSIGNED_INTEGER = 1


class Codec(NamedTuple):
    """A compressed image format. Call its functions inside `translate_decode_errors`."""

    name: str
    signatures: tuple[bytes, ...]
    read_size: Callable[[ByteArray], Size]
    """Parse only the header."""
    read_pixels: Callable[[ByteArray, str], Pixels]
    """Decode to mono, or to color in the given order, 'rgb' or 'bgr'. Alpha is dropped."""


@contextmanager
def translate_decode_errors(format_name: str, hint: str) -> Iterator[None]:
    """Raise a decoder's exception as an InputError that ends with `hint`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The decoding libraries share no exception type.
        raise_if_out_of_memory(error)
        raise InputError(
            f'the {format_name} data is corrupt or truncated ({error}); {hint}'
        ) from error


def encode_jpeg(image: ImageBuffer, quality: int, subsampling: str = '420') -> bytes:
    """Encode `image` as an 8-bit JPEG with chroma `subsampling` '420', '422' or '444'."""
    if max(image.size) > _MAX_JPEG_DIMENSION:
        raise InputError(
            f'a {image.size} image is too large for JPEG (at most {_MAX_JPEG_DIMENSION} pixels '
            'per side); reduce the output size, or write PNG or TIFF'
        )
    pixels = np.atleast_3d(np.ascontiguousarray(image.to_uint8().pixels))
    if image.is_mono:
        return bytes(simplejpeg.encode_jpeg(pixels, quality, 'GRAY', 'Gray'))
    channel_order = 'BGR' if image.bgr else 'RGB'
    return bytes(simplejpeg.encode_jpeg(pixels, quality, channel_order, subsampling))


def _read_jpeg_size(data: ByteArray) -> Size:
    height, width, _, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    return Size(width, height)


def _decode_jpeg(data: ByteArray, channel_order: str) -> Pixels:
    height, width, color_space, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    is_mono = color_space == 'Gray'
    try:
        pixels = simplejpeg.decode_jpeg(data, 'gray' if is_mono else channel_order, strict=True)
    except ValueError as error:
        # libjpeg reports only its first warning, so a benign one can mask a truncated scan.
        jpeg = data.tobytes()
        is_truncated = jpeg.rfind(_END_OF_IMAGE) < jpeg.rfind(_START_OF_SCAN)
        if is_truncated or not _BENIGN_WARNINGS.search(str(error)):
            raise
        # Pillow is slower, but continues after a warning.
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(jpeg))
        raw_mode = 'L' if is_mono else channel_order.upper()
        pixels = np.frombuffer(image.tobytes('raw', raw_mode), np.uint8)
    return np.reshape(pixels, (height, width) if is_mono else (height, width, 3))


def _read_png_size(data: ByteArray) -> Size:
    return Size(*PngImagePlugin.PngImageFile(io.BytesIO(data.data)).size)


def _read_tiff_size(data: ByteArray) -> Size:
    # TiffImageFile would apply the orientation tag and Pillow's pixel limit, so parse the IFD.
    file = io.BytesIO(data.data)
    tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(_TIFF_HEADER_BYTES))
    file.seek(tags.next)
    tags.load(file)
    if set(tags.get(TiffImagePlugin.SAMPLEFORMAT, ())) - {_TIFF_UNSIGNED_INTEGER}:
        raise InputError(
            'TIFF samples must be unsigned integers, got signed or floating-point samples; '
            'choose a color topic'
        )
    return Size(int(tags[TiffImagePlugin.IMAGEWIDTH]), int(tags[TiffImagePlugin.IMAGELENGTH]))


def _decode_with_ffmpeg(
    codec_name: str, error_detection: str, data: ByteArray, channel_order: str
) -> Pixels:
    """Decode with FFmpeg, because Pillow reduces 16-bit color to 8 bits."""
    import av  # Slow to import, and not needed for JPEG.

    decoder = cast(av.VideoCodecContext, av.CodecContext.create(codec_name, 'r'))
    decoder.thread_count = 1
    decoder.options = {'err_detect': error_detection, 'max_pixels': str(2 * MAX_PIXELS)}
    (frame,) = decoder.decode(av.Packet(data.tobytes()))
    is_16_bit = frame.format.components[0].bits > 8
    if len(frame.format.components) < 3 and not frame.format.has_palette:
        return frame.to_ndarray(format='gray16le' if is_16_bit else 'gray')
    return frame.to_ndarray(format=channel_order + ('48le' if is_16_bit else '24'))


JPEG = Codec('JPEG', (b'\xff\xd8',), _read_jpeg_size, _decode_jpeg)
PNG = Codec(
    'PNG', (b'\x89PNG',), _read_png_size, partial(_decode_with_ffmpeg, 'png', 'crccheck+explode')
)
# With error detection enabled, FFmpeg rejects every TIFF that has an unknown tag.
TIFF = Codec(
    'TIFF', (b'II*\0', b'MM\0*'), _read_tiff_size, partial(_decode_with_ffmpeg, 'tiff', '0')
)

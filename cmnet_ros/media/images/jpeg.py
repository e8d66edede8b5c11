"""Read and write JPEG files, copying metadata segments around the re-encoded pixels.

The segments are parsed here because Pillow drops most of them when it saves, and its parser
applies a process-wide pixel limit that is lower than `MAX_PIXELS`.
"""

import io
import re
import struct
from collections.abc import Iterator
from functools import cache
from itertools import starmap
from typing import BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile

from cmnet_ros.errors import InputError
from cmnet_ros.media.codecs import JPEG, encode_jpeg
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.images.exif import EXIF_PREFIX, Dpi, Exif
from cmnet_ros.media.images.image_file import (
    ImageFile,
    ImageMetadata,
    StorageOptions,
    check_image_size,
    cmyk_to_rgb,
)
from cmnet_ros.media.images.jpeg_trailer import read_trailer

_Segments: TypeAlias = list[tuple[int, bytes]]
"""(marker, payload) pairs in file order."""

_DQT = 0xDB
_APP0, _APP1, _APP2 = range(0xE0, 0xE3)
_COMMENT = 0xFE
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKER_WITH_LENGTH = re.compile(rb'\xff[^\0\1\xd0-\xd9\xff]')
_END_OF_IMAGE = b'\xff\xd9'
_JFIF_PREFIX = b'JFIF\0'
_XMP_PREFIX = b'http://ns.adobe.com/xap/1.0/\0'
_ICC_PREFIX = b'ICC_PROFILE\0'
_MPF_PREFIX = b'MPF\0'
_REGENERATED_PREFIXES = _JFIF_PREFIX, EXIF_PREFIX, _XMP_PREFIX, _ICC_PREFIX, _MPF_PREFIX
# Thumbnails and Adobe's color transform describe the source pixels.
_STALE_PREFIXES = b'JFXX\0', b'Adobe\0'
_MAX_PAYLOAD_BYTES = 65533
_JFIF_UNITS_PER_INCH = {1: 1, 2: 2.54}
# Below this quality, re-encoding adds visibly to the compression artifacts of the source.
_MIN_QUALITY = 90
_SUBSAMPLING_BY_FACTORS = {b'\x22\x11\x11': '420', b'\x21\x11\x11': '422'}


def read_jpeg(file: BinaryIO) -> ImageFile:
    data = file.read()
    segments, offsets = _parse_segments(data)
    # The marker cannot occur inside a scan. Without it, the decoder reports the truncation.
    end_marker_offset = data.find(_END_OF_IMAGE, offsets[-1])
    primary_bytes = end_marker_offset + 2 if end_marker_offset >= 0 else len(data)
    encoded = np.frombuffer(data, np.uint8, primary_bytes)
    check_image_size(JPEG.read_size(encoded))
    pixels = JPEG.read_pixels(encoded, 'rgb')
    components = _get_components(segments)
    # Each ICC chunk starts with its sequence number and the chunk count.
    icc_chunks = sorted(_get_payloads(segments, _ICC_PREFIX))
    icc = b''.join(chunk[2:] for chunk in icc_chunks if len(icc_chunks) in chunk[1:2])
    if len(components[::3]) == 4:
        pixels = cmyk_to_rgb(np.asarray(JpegImageFile(io.BytesIO(data))), icc)
        icc = b''
    exif = Exif(b''.join(_get_payloads(segments, EXIF_PREFIX)))
    copied_segments = tuple(
        (marker, payload)
        for marker, payload in segments
        if marker == _COMMENT
        or (marker >= _APP0 and not payload.startswith(_REGENERATED_PREFIXES + _STALE_PREFIXES))
    )
    xmp = next(_get_payloads(segments, _XMP_PREFIX), b'')
    mpf_index, mpf_offset = _find_mpf_index(segments, offsets)
    trailer, omitted = read_trailer(
        data[primary_bytes:], mpf_index, mpf_offset - primary_bytes, xmp
    )
    dpi = _read_jfif_dpi(segments) or exif.dpi
    metadata = ImageMetadata(exif, xmp, icc, dpi, copied_segments, jpeg_trailer=trailer)
    subsampling = _SUBSAMPLING_BY_FACTORS.get(components[1::3], '444')
    options = StorageOptions(_select_quality(segments), subsampling)
    return ImageFile(ImageBuffer(pixels), None, metadata, options, omitted)


def write_jpeg(image_file: ImageFile, file: BinaryIO) -> None:
    options = image_file.storage_options
    encoded = encode_jpeg(image_file.image, options.jpeg_quality, options.jpeg_subsampling)
    header = encoded[:2] + b''.join(starmap(_pack_segment, _build_segments(image_file.metadata)))
    # Skip the start marker and the encoder's JFIF segment, which are in the header.
    body = memoryview(encoded)[4 + int.from_bytes(encoded[4:6], 'big') :]
    trailer = image_file.metadata.jpeg_trailer
    if trailer.entries:
        index_offset = len(header) + len(_pack_segment(_APP2, _MPF_PREFIX))
        header += _pack_segment(
            _APP2, _MPF_PREFIX + trailer.build_mpf_index(index_offset, len(body))
        )
    file.writelines([header, body, trailer.data])


def _pack_segment(marker: int, payload: bytes) -> bytes:
    return struct.pack('>BBH', 0xFF, marker, len(payload) + 2) + payload


def _parse_segments(data: bytes) -> tuple[_Segments, list[int]]:
    """Return the segments before the first scan, skipping any padding between them.

    The second list has the offset of each payload, and then the offset of the end of the last.
    """
    segments = []
    offsets = []
    offset = 0
    while (match := _MARKER_WITH_LENGTH.search(data, offset)) and match[0] != b'\xff\xda':
        start = match.end()
        offset = start + int.from_bytes(data[start : start + 2], 'big')
        segments.append((match[0][1], data[start + 2 : offset]))
        offsets.append(start + 2)
    return segments, [*offsets, offset]


def _find_mpf_index(segments: _Segments, offsets: list[int]) -> tuple[bytes, int]:
    """Return the Multi-Picture Format index, which may be empty, and its offset in the file."""
    for (marker, payload), offset in zip(segments, offsets, strict=False):
        if marker == _APP2 and payload.startswith(_MPF_PREFIX):
            return payload.removeprefix(_MPF_PREFIX), offset + len(_MPF_PREFIX)
    return b'', 0


def _get_payloads(segments: _Segments, prefix: bytes) -> Iterator[bytes]:
    """Yield the payloads of the APPn segments that start with `prefix`, without it."""
    for marker, payload in segments:
        if _APP0 <= marker < _COMMENT and payload.startswith(prefix):
            yield payload[len(prefix) :]


def _get_components(segments: _Segments) -> bytes:
    """Return three bytes per channel: its ID, sampling factors and quantization table index."""
    return next(payload[6:] for marker, payload in segments if marker in _START_OF_FRAME)


def _read_jfif_dpi(segments: _Segments) -> Dpi | None:
    header = next(_get_payloads(segments, _JFIF_PREFIX), b'').ljust(7, b'\0')
    unit, x_density, y_density = struct.unpack_from('>2xB2H', header)
    scale = _JFIF_UNITS_PER_INCH.get(unit)
    return (scale * x_density, scale * y_density) if scale else None


def _select_quality(segments: _Segments) -> int:
    """Return the lowest quality whose quantization steps are all at most the source's."""
    steps = _read_quantization_steps(segments)[:3]
    for quality in range(_MIN_QUALITY, 100):
        if (_compute_standard_steps(quality)[: len(steps)] <= steps).all():
            return quality
    return 100


def _read_quantization_steps(segments: _Segments) -> NDArray[np.int_]:
    """Return the 64 quantization steps of each channel."""
    stream = io.BytesIO(b''.join(payload for marker, payload in segments if marker == _DQT))
    tables = {}
    while header := stream.read(1):
        precision, index = divmod(header[0], 16)
        dtype = np.dtype('>u2' if precision else 'u1')
        tables[index] = np.frombuffer(stream.read(64 * dtype.itemsize), dtype)
    return np.array([tables[index] for index in _get_components(segments)[2::3]], int)


@cache
def _compute_standard_steps(quality: int) -> NDArray[np.int_]:
    jpeg = encode_jpeg(ImageBuffer(np.zeros((1, 1, 3), np.uint8)), quality)
    return _read_quantization_steps(_parse_segments(jpeg)[0])


def _build_segments(metadata: ImageMetadata) -> Iterator[tuple[int, bytes]]:
    density = np.clip(np.round(metadata.dpi or (1, 1)), 1, 0xFFFF).astype(int)
    yield _APP0, _JFIF_PREFIX + struct.pack('>3B2H2x', 1, 1, bool(metadata.dpi), *density)
    for chunk in _split_payload(metadata.exif.data, len(EXIF_PREFIX)):
        yield _APP1, EXIF_PREFIX + chunk
    if len(_XMP_PREFIX + metadata.xmp) > _MAX_PAYLOAD_BYTES:
        raise InputError(
            f'{len(metadata.xmp):,} bytes of XMP exceed the 64 KiB limit of JPEG; write PNG or TIFF'
        )
    if metadata.xmp:
        yield _APP1, _XMP_PREFIX + metadata.xmp
    icc_chunks = _split_payload(metadata.icc, len(_ICC_PREFIX) + 2)
    if len(icc_chunks) > 0xFF:
        raise InputError('the ICC profile exceeds the 16 MB limit of JPEG; write PNG or TIFF')
    for sequence_number, chunk in enumerate(icc_chunks, 1):
        yield _APP2, _ICC_PREFIX + bytes([sequence_number, len(icc_chunks)]) + chunk
    yield from metadata.jpeg_segments


def _split_payload(data: bytes, header_bytes: int) -> list[bytes]:
    chunk_bytes = _MAX_PAYLOAD_BYTES - header_bytes
    return [data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes)]

"""Read and write PNG files, copying metadata chunks around the re-encoded pixels.

Pillow reduces 16-bit color to 8 bits, and imagecodecs drops metadata.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import imagecodecs
import numpy as np

from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size
from cmnet_ros.media.images import color_profiles
from cmnet_ros.media.images.exif import EXIF_PREFIX, Exif
from cmnet_ros.media.images.image_file import (
    PNG_COLOR_CHUNKS,
    PNG_TEXT_CHUNKS,
    ImageFile,
    ImageMetadata,
    check_image_size,
)
from cmnet_ros.media.video.color_conversion import SRGB_CHROMATICITIES

_SIGNATURE_BYTES = 8
_HEADER_BYTES = 33  # The signature and the IHDR chunk.
_XMP_KEYWORD = b'XML:com.adobe.xmp\0'
# ImageMagick and Exiv2 store EXIF as hexadecimal text under these keywords.
_LEGACY_EXIF_KEYWORDS = b'Raw profile type exif\0', b'Raw profile type APP1\0'
# PNG marks these chunks as unsafe to copy, but color correction does not invalidate them.
_PRESERVED_CHUNKS = *PNG_COLOR_CHUNKS, b'tIME'
_PIXEL_CHUNKS = b'IHDR', b'PLTE', b'tRNS', b'IDAT', b'IEND'
_FIXED_POINT_ONE = 100_000
# Writers describe sRGB by a gamma of 2.2, and FFmpeg 4 describes BT.709 and BT.601 by 1.961.
_SDR_GAMMAS = 2.2, 1.961
# This includes BT.601's primaries, which are not converted in video either.
_SRGB_CHROMATICITY_TOLERANCE = 0.015
_INCHES_PER_M = 1 / 0.0254
_MAX_DECOMPRESSED_BYTES = 64 << 20


def read_png(file: BinaryIO) -> ImageFile:
    check_image_size(Size(*struct.unpack('>16x2I', file.read(24))))
    file.seek(0)
    data = file.read()
    chunks = list(_iterate_chunks(memoryview(data)))
    if any(name == b'fdAT' for name, _ in chunks):
        raise InputError(
            'the PNG is an animation; save its frames as separate images or as a video'
        )
    metadata = _parse_metadata(
        [(name, bytes(chunk[8:-4])) for name, chunk in chunks if name not in _PIXEL_CHUNKS]
    )
    # Strip the metadata, or libpng prints warnings about nonconforming profiles and text.
    pixel_chunks = (chunk for name, chunk in chunks if name in _PIXEL_CHUNKS)
    samples = imagecodecs.png_decode(b''.join([data[:_SIGNATURE_BYTES], *pixel_chunks]))
    return ImageFile.from_samples(samples, metadata)


def write_png(image_file: ImageFile, file: BinaryIO) -> None:
    # Photographs have few repeated sequences, so a full LZ77 search is slow and gains little.
    encoded = imagecodecs.png_encode(
        np.ascontiguousarray(image_file.to_samples()),
        level=1,
        strategy=zlib.Z_RLE,
        filter=imagecodecs.PNG.FILTER.SUB,
    )
    file.write(encoded[:_HEADER_BYTES])
    for name, data in _build_metadata_chunks(image_file.metadata):
        file.write(
            struct.pack(f'>I4s{len(data)}sI', len(data), name, data, zlib.crc32(name + data))
        )
    file.write(memoryview(encoded)[_HEADER_BYTES:])


def _iterate_chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's name and its bytes, including the length, name and CRC fields."""
    offset = _SIGNATURE_BYTES
    name = b''
    while name != b'IEND':
        if offset + 12 > len(data):
            raise ValueError('the IEND chunk is missing')
        length, name = struct.unpack_from('>I4s', data, offset)
        yield name, data[offset : offset + length + 12]
        offset += length + 12


def _parse_metadata(chunks: list[tuple[bytes, bytes]]) -> ImageMetadata:
    payloads: dict[bytes, bytes] = {}
    copied_chunks = []
    for name, data in chunks:
        if name in (b'eXIf', b'iCCP', b'pHYs'):
            payloads[name] = data
        elif name in PNG_TEXT_CHUNKS and data.startswith(_XMP_KEYWORD):
            payloads[_XMP_KEYWORD] = payloads.get(_XMP_KEYWORD) or _decode_text(name, data)
        elif (
            name in PNG_TEXT_CHUNKS
            and data.startswith(_LEGACY_EXIF_KEYWORDS)
            and b'eXIf' not in payloads
        ):
            payloads[b'eXIf'] = bytes.fromhex(_decode_text(name, data).split(b'\n', 3)[3].decode())
        elif name[3:].islower() or name in _PRESERVED_CHUNKS:  # Lowercase means safe to copy.
            copied_chunks.append((name, data))
    exif = Exif(payloads.get(b'eXIf', b'').removeprefix(EXIF_PREFIX))
    icc = _decode_text(b'zTXt', payloads[b'iCCP']) if b'iCCP' in payloads else b''
    x_per_m, y_per_m, is_metric = struct.unpack('>2IB', payloads.get(b'pHYs', bytes(9)))
    dpi = (x_per_m / _INCHES_PER_M, y_per_m / _INCHES_PER_M) if is_metric else exif.dpi
    cicp = dict(copied_chunks).get(b'cICP', b'')
    return ImageMetadata(
        exif,
        payloads.get(_XMP_KEYWORD, b''),
        icc,
        dpi,
        png_chunks=tuple(copied_chunks),
        implied_icc=_build_implied_profile(dict(copied_chunks)),
        cicp=(cicp[0], cicp[1]) if len(cicp) == 4 else None,
        is_narrow_range=cicp[3:] == b'\0',
    )


def _build_implied_profile(chunks: dict[bytes, bytes]) -> bytes:
    """Build the profile that the sRGB chunk describes, or else cHRM and gAMA."""
    if chunks.keys().isdisjoint(PNG_COLOR_CHUNKS):
        return b''
    if b'sRGB' in chunks:
        return color_profiles.build_srgb_profile()
    chromaticities = SRGB_CHROMATICITIES
    if len(chrm := chunks.get(b'cHRM', b'')) == 32:
        chromaticities = tuple(value / _FIXED_POINT_ONE for value in struct.unpack('>8I', chrm))
    exponent = int.from_bytes(chunks.get(b'gAMA', b'')[:4], 'big') / _FIXED_POINT_ONE
    chromaticity_error = np.abs(np.subtract(chromaticities, SRGB_CHROMATICITIES))
    has_sdr_gamma = not exponent or any(abs(exponent - 1 / gamma) < 0.01 for gamma in _SDR_GAMMAS)
    if has_sdr_gamma and chromaticity_error.max() < _SRGB_CHROMATICITY_TOLERANCE:
        return color_profiles.build_srgb_profile()
    with suppress(imagecodecs.CmsError, ValueError):  # Like viewers, ignore invalid values.
        return color_profiles.build_profile(chromaticities, 1 / exponent if exponent else None)
    return b''


def _decode_text(name: bytes, data: bytes) -> bytes:
    """Return the decompressed content that follows the keyword of a text chunk."""
    text = data.partition(b'\0')[2]
    if name == b'tEXt':
        return text
    if name == b'zTXt':
        text = text[1:]
    else:
        is_compressed = text[0]
        text = text[2:].split(b'\0', 2)[2]
        if not is_compressed:
            return text
    decompressor = zlib.decompressobj()
    text = decompressor.decompress(text, _MAX_DECOMPRESSED_BYTES)
    if not decompressor.eof:
        raise ValueError('compressed metadata is incomplete or exceeds 64 MiB')
    return text


def _build_metadata_chunks(metadata: ImageMetadata) -> Iterator[tuple[bytes, bytes]]:
    if metadata.icc:
        yield b'iCCP', b'ICC profile\0\0' + zlib.compress(metadata.icc)
    if metadata.dpi:
        pixels_per_m = (min(round(dpi * _INCHES_PER_M), 2**31 - 1) for dpi in metadata.dpi)
        yield b'pHYs', struct.pack('>2IB', *pixels_per_m, 1)
    if metadata.exif.data:
        yield b'eXIf', metadata.exif.data
    if metadata.xmp:
        yield b'iTXt', _XMP_KEYWORD + bytes(4) + metadata.xmp
    yield from metadata.png_chunks

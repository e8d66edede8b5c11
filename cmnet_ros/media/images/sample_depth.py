"""Determine the bit depth of a 16-bit PNG or TIFF file from its header and its samples."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL.PngImagePlugin import ChunkStream

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.media.bit_depth import FULL_BIT_DEPTH, BitDepthDetector
from cmnet_ros.media.codecs import PNG
from cmnet_ros.media.images.image_file import ImageFile

_PNG_SIGNATURE_BYTES = 8
_PNG_CRC_BYTES = 4
_PNG_HEADER_BYTES = 13
_PNG_LINEAR_GAMMA = (100_000).to_bytes(4, 'big')
_BIT_DEPTH_BY_MAX_VALUE = {2**bit_depth - 1: bit_depth for bit_depth in range(9, 17)}


class SampleHeader(NamedTuple):
    """The header of a file that stores 16 bits per sample."""

    declared_bit_depth: int | None
    is_from_sbit: bool = False

    def measure_bit_depth(self, image_file: ImageFile) -> int:
        """Return the bit depth of this file on its own."""
        samples = get_valid_samples(image_file)
        return BitDepthDetector().update(samples, self.resolve_bit_depth(samples))

    def resolve_bit_depth(self, samples: Pixels) -> int | None:
        """Return the bit depth that the header implies for `samples`, or None if it has none."""
        if not (self.is_from_sbit and self.declared_bit_depth):
            return self.declared_bit_depth
        # PNG requires samples to be scaled up from sBIT, but some camera tools omit that. In a dark
        # image, scaling leaves the added low bits at zero, except for the last, which is rounded.
        added_bits = (1 << (FULL_BIT_DEPTH - self.declared_bit_depth)) - 1
        used_bits = int(np.bitwise_or.reduce(samples, axis=None))
        is_unscaled = (
            used_bits.bit_length() <= self.declared_bit_depth and used_bits & added_bits > 1
        )
        return self.declared_bit_depth if is_unscaled else FULL_BIT_DEPTH


def get_valid_samples(image_file: ImageFile) -> Pixels:
    """Return the color samples without transparent and nodata pixels, which are often 65535."""
    samples = image_file.fill_masked_pixels().pixels
    no_data = image_file.metadata.exif.no_data
    return samples if no_data is None else np.where(samples == no_data, np.uint16(0), samples)


def read_sample_header(path: Path) -> SampleHeader | None:
    """Return None for any other file, whose reader gives full-range samples or reports an error."""
    with suppress(Exception), path.open('rb') as file:  # The parsers share no exception type.
        signature = file.read(_PNG_SIGNATURE_BYTES)
        if signature.startswith(PNG.signatures):
            return _read_png_header(file)
        if signature.startswith((b'II', b'MM')):
            return _read_tiff_header(file)
    return None


def _read_png_header(file: BinaryIO) -> SampleHeader | None:
    stream = ChunkStream(file)
    chunks = {}
    while (chunk := stream.read())[0] != b'IDAT':
        name, offset, length = chunk
        chunks[name] = file.read(min(length, _PNG_HEADER_BYTES))
        file.seek(offset + length + _PNG_CRC_BYTES)
    bit_depth, color_type = chunks[b'IHDR'][8:10]
    if bit_depth != FULL_BIT_DEPTH:
        return None
    color_channel_count = 3 if color_type & 2 else 1
    significant_bits = max(chunks.get(b'sBIT', b'')[:color_channel_count], default=0)
    if 0 < significant_bits <= FULL_BIT_DEPTH:
        return SampleHeader(significant_bits, is_from_sbit=True)
    # A color profile defines the meaning of a sample relative to the full range.
    has_profile = b'iCCP' in chunks or b'cICP' in chunks or chunks.get(b'gAMA') == _PNG_LINEAR_GAMMA
    return SampleHeader(FULL_BIT_DEPTH if has_profile else None)


def _read_tiff_header(file: BinaryIO) -> SampleHeader | None:
    import tifffile  # Slow to import.

    file.seek(0)
    with tifffile.TiffFile(file, name='image.tif') as tiff:
        page = tiff.pages.first
        if page.bitspersample != FULL_BIT_DEPTH or page.dtype != np.uint16:
            return None
        for name in 'MaxSampleValue', 'SMaxSampleValue':
            # Any other value is the maximum of this image, rather than that of the sensor.
            if bit_depth := _BIT_DEPTH_BY_MAX_VALUE.get(np.max(page.tags.valueof(name, 0))):
                return SampleHeader(bit_depth)
        return SampleHeader(FULL_BIT_DEPTH if 'InterColorProfile' in page.tags else None)

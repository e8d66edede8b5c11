"""Select an image file format: by signature for reading, and by suffix for writing."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError, make_read_error
from cmnet_ros.media.bit_depth import FULL_BIT_DEPTH, BitDepthDetector, scale_to_full_range
from cmnet_ros.media.codecs import JPEG, PNG, TIFF, translate_decode_errors
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.images.heif import read_heif, write_heif
from cmnet_ros.media.images.image_file import ImageFile, ImageMetadata, check_image_size
from cmnet_ros.media.images.jpeg import read_jpeg, write_jpeg
from cmnet_ros.media.images.png import read_png, write_png
from cmnet_ros.media.images.sample_depth import get_valid_samples, read_sample_header

_JPEG_SUFFIXES = '.jpg', '.jpeg', '.jpe', '.jfif', '.mpo'
_TIFF_SUFFIXES = '.tif', '.tiff'
HEIF_SUFFIXES = '.heic', '.heif', '.hif'
_TIFF_SIGNATURES = *TIFF.signatures, b'II+\0', b'MM\0+'  # The last two are BigTIFF.
# Scraped datasets often contain these formats under a .jpg name.
_PILLOW_FORMATS = 'BMP', 'WEBP', 'JPEG', 'PNG', 'TIFF', 'GIF', 'PPM', 'JPEG2000', 'AVIF'


class ImageFormat(NamedTuple):
    """An image file format, with its reader and writer."""

    name: str
    signatures: tuple[bytes, ...]
    suffixes: tuple[str, ...]
    read: Callable[[BinaryIO], ImageFile]
    write: Callable[[ImageFile, BinaryIO], None]
    has_alpha: bool = True
    has_trailer: bool = False
    signature_offset: int = 0


# tifffile is slow to import, so only a TIFF file loads it.
def _read_tiff(file: BinaryIO) -> ImageFile:
    from cmnet_ros.media.images.tiff import read_tiff

    return read_tiff(file)


def _write_tiff(image_file: ImageFile, file: BinaryIO) -> None:
    from cmnet_ros.media.images.tiff import write_tiff

    write_tiff(image_file, file)


IMAGE_FORMATS = (
    ImageFormat(
        'JPEG',
        JPEG.signatures,
        _JPEG_SUFFIXES,
        read_jpeg,
        write_jpeg,
        has_alpha=False,
        has_trailer=True,
    ),
    ImageFormat('PNG', PNG.signatures, ('.png',), read_png, write_png),
    ImageFormat('TIFF', _TIFF_SIGNATURES, _TIFF_SUFFIXES, _read_tiff, _write_tiff),
    ImageFormat('HEIF', (b'ftyp',), HEIF_SUFFIXES, read_heif, write_heif, signature_offset=4),
)


def get_image_format(path: Path) -> ImageFormat:
    """Return the format that the suffix of `path` selects."""
    for image_format in IMAGE_FORMATS:
        if path.suffix.lower() in image_format.suffixes:
            return image_format
    raise InputError(
        f'{path}: unsupported image suffix {path.suffix!r}; use .jpg, .png, .tif or .heic'
    )


def read_image_file(path: Path) -> ImageFile:
    """Read a JPEG, PNG, TIFF or HEIF file with its metadata, whatever its suffix."""
    try:
        with path.open('rb') as file:
            image_format = _detect_format(file)
            with translate_decode_errors(image_format.name, 'copy the file again'):
                return image_format.read(file)
    except OSError as error:
        raise make_read_error(path, error) from error
    except InputError as error:
        raise InputError(f'{path}: {error}') from error


def detect_image_bit_depths(paths: Iterable[Path]) -> tuple[int | None, set[int]]:
    """Return the bit depth that fits all 16-bit files that declare none, and all those in use."""
    detector = BitDepthDetector()
    declared_bit_depths = set()
    for path in paths:
        if not (header := read_sample_header(path)):
            continue
        if header.declared_bit_depth:
            declared_bit_depths.add(header.declared_bit_depth)
        elif detector.bit_depth != FULL_BIT_DEPTH:
            with suppress(InputError, MemoryError):  # The file's own reader reports the error.
                detector.update(get_valid_samples(read_image_file(path)))
    return detector.bit_depth, {*detector.bit_depths, *declared_bit_depths}


def make_rgb8_reader(paths: Iterable[Path], use_profile: bool = True) -> Callable[[Path], Pixels]:
    """Return `read_rgb8` with one bit depth for all of `paths`, so that dark images stay dark."""
    shared_bit_depth, _ = detect_image_bit_depths(paths)
    return partial(read_rgb8, use_profile=use_profile, shared_bit_depth=shared_bit_depth)


def read_rgb8(
    path: Path, *, use_profile: bool = True, shared_bit_depth: int | None = None
) -> Pixels:
    """Read a dataset image as (H, W, 3) uint8 sRGB, with its EXIF orientation applied.

    The result is never written back, so this also accepts files that `read_image_file` cannot
    preserve: BMP, WebP, the first frame of a multi-frame file, and files with corrupt metadata.
    Without `use_profile`, the samples keep the color space and the scale of the file.
    `shared_bit_depth` replaces the detection for a 16-bit file that declares no bit depth.
    """
    try:
        image_file = read_image_file(path)
    except InputError:
        with suppress(Exception):  # The first error describes the problem better than Pillow's.
            return _read_first_frame(path, use_profile)
        raise
    image = image_file.orient_image(image_file.image)
    if use_profile and image.pixels.itemsize == 2 and (header := read_sample_header(path)):
        bit_depth = None if header.declared_bit_depth else shared_bit_depth
        bit_depth = bit_depth or header.measure_bit_depth(image_file)
        image = ImageBuffer(scale_to_full_range(image.pixels, bit_depth))
    if use_profile and image_file.metadata.srgb_converter:
        image = image_file.convert_to_srgb(image).to_uint8()
    pixels = image.pixels
    if pixels.dtype == np.uint16:
        # Checkpoints store a digest of these pixels, so match cv2.imread: it rounds 16-bit color
        # TIFF, and truncates everything else.
        is_color_tiff = path.suffix.lower() in _TIFF_SUFFIXES and not image.is_mono
        pixels = image.to_uint8().pixels if is_color_tiff else (pixels >> 8).astype(np.uint8)
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def _detect_format(file: BinaryIO) -> ImageFormat:
    signature = file.read(8)
    file.seek(0)
    if not signature:
        raise InputError('the file is empty; copy it again')
    for image_format in IMAGE_FORMATS:
        if signature.startswith(image_format.signatures, image_format.signature_offset):
            return image_format
    raise InputError(
        'the file is truncated or not a JPEG, PNG, TIFF or HEIF image; copy or convert it'
    )


def _read_first_frame(path: Path, use_profile: bool) -> Pixels:
    with Image.open(path, formats=_PILLOW_FORMATS) as image:
        check_image_size(Size(*image.size))
        if image.mode.startswith(('I', 'F')):
            raise ValueError(f'Pillow would clip mode {image.mode} to 8 bits instead of scaling it')
        pixels = np.array(ImageOps.exif_transpose(image).convert('RGB'))
        profile = image.info.get('icc_profile') if use_profile else None
    image_file = ImageFile.from_samples(pixels, ImageMetadata(icc=profile or b''))
    return image_file.convert_to_srgb(image_file.image).to_uint8().pixels

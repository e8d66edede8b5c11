"""Read and write TIFF files. Descriptive tags, including GeoTIFF's, are preserved as EXIF."""

import io
import zlib
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import tifffile
from PIL.ExifTags import Base as Tag
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size
from cmnet_ros.media.images import ifd
from cmnet_ros.media.images.exif import Exif
from cmnet_ros.media.images.ifd import LONG, SHORT, Ifd, TagValue
from cmnet_ros.media.images.image_file import (
    ImageFile,
    ImageMetadata,
    StorageOptions,
    check_image_size,
    cmyk_to_rgb,
    unpremultiply_alpha,
)

_XMP_TAG = 700
_ICC_TAG = 34675
_PHOTOSHOP_LAYERS_TAG = 37724
# Tags that describe the layout of the source pixels, or that are stored outside the EXIF block.
_LAYOUT_TAGS = frozenset(
    {*range(254, 267), 273, *range(277, 282), 284, *range(288, 294), 297, 317}
    | {*range(320, 337), *range(338, 348), *range(512, 522), *range(529, 533)}
    | {32997, 32998, 50674, _PHOTOSHOP_LAYERS_TAG, _XMP_TAG, _ICC_TAG}
)
_COLOR_CHANNEL_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_STRIP_BYTES = 1 << 18
_HORIZONTAL_PREDICTOR = 2
_RESOLUTION_UNIT_INCH = 2


def read_tiff(file: BinaryIO) -> ImageFile:
    root = ifd.read_ifd(file)
    file_size = file.seek(0, io.SEEK_END)
    if not root.is_complete or root.next_ifd_offset >= file_size:
        raise ValueError('a tag extends past the end of the file')
    file.seek(0)
    with tifffile.TiffFile(file, name='image.tif') as tiff:
        page, mask = _select_pages(tiff)
        colors, alpha = _split_color_and_alpha(page, _read_samples(page, file_size))
        if mask is not None:
            is_valid = (_read_samples(mask, file_size)[..., 0] > 0).astype(colors.dtype)
            alpha = is_valid * (np.iinfo(colors.dtype).max if alpha is None else alpha)
    icc, xmp = (
        root.values[tag].data if tag in root.values else b'' for tag in (_ICC_TAG, _XMP_TAG)
    )
    if colors.shape[2] == 4:
        colors = cmyk_to_rgb(colors, icc)
        icc = b''
    # tifffile writes the array shape into ImageDescription, where it would become stale.
    excluded_tags = _LAYOUT_TAGS | ({Tag.ImageDescription} if page.is_shaped else set())
    exif = Exif.from_ifd(replace(root, values=_exclude_tags(root, excluded_tags)))
    omissions = {
        "Photoshop's layers": _PHOTOSHOP_LAYERS_TAG in root.values,
        'corrupt EXIF tags': not all(child.is_complete for child in root.children.values()),
    }
    return replace(
        ImageFile.from_samples(colors, ImageMetadata(exif, xmp, icc, exif.dpi)),
        alpha=alpha,
        storage_options=StorageOptions(
            tiff_compressed=page.compression != COMPRESSION.NONE,
            alpha_is_opacity=EXTRASAMPLE.UNSPECIFIED not in page.extrasamples,
        ),
        omitted_content=tuple(name for name, is_omitted in omissions.items() if is_omitted),
    )


def write_tiff(image_file: ImageFile, file: BinaryIO) -> None:
    """Append pixels and tags to the EXIF block, itself a TIFF, so that its offsets stay valid."""
    metadata = image_file.metadata
    root = replace(
        metadata.exif.root_ifd, values=_exclude_tags(metadata.exif.root_ifd, _LAYOUT_TAGS)
    )
    file.write(metadata.exif.data.ljust(ifd.HEADER_BYTES, b'\0'))
    numbers = _write_strips(image_file, root.byte_order, file)
    if metadata.dpi and metadata.dpi != metadata.exif.dpi:
        x_resolution, y_resolution = (min(round(dpi * 100), 2**32 - 1) for dpi in metadata.dpi)
        numbers[Tag.XResolution] = ifd.RATIONAL, [x_resolution, 100]
        numbers[Tag.YResolution] = ifd.RATIONAL, [y_resolution, 100]
        numbers[Tag.ResolutionUnit] = SHORT, [_RESOLUTION_UNIT_INCH]
    root.values |= {tag: root.encode_value(*value) for tag, value in numbers.items()}
    blocks = {
        _XMP_TAG: TagValue(ifd.BYTE, metadata.xmp),
        _ICC_TAG: TagValue(ifd.UNDEFINED, metadata.icc),
    }
    root.values |= {tag: value for tag, value in blocks.items() if value.data}
    ifd.append_ifd(file, root, in_place=True)


def _exclude_tags(directory: Ifd, excluded_tags: frozenset[int]) -> dict[int, TagValue]:
    return {tag: value for tag, value in directory.values.items() if tag not in excluded_tags}


def _select_pages(tiff: tifffile.TiffFile) -> tuple[TiffPage, TiffPage | None]:
    """Return the image page and its mask page, ignoring reduced-resolution overviews."""
    pages = (page.aspage() for page in tiff.pages)
    first_page = next(pages)
    mask = None
    has_multiple_images = first_page.imagedepth > 1 or bool(
        first_page.is_reduced and first_page.subifds
    )
    for page in pages:
        if page.is_mask and page.shape[:2] == (first_page.imagelength, first_page.imagewidth):
            mask = page
        elif has_multiple_images := has_multiple_images or not page.is_reduced:
            break
    if has_multiple_images:
        raise InputError('the TIFF contains multiple images; save each page as a separate file')
    return first_page, mask


def _read_samples(page: TiffPage, file_size: int) -> Pixels:
    """Return the unscaled samples of `page`, with shape (H, W, C)."""
    check_image_size(Size(page.imagewidth, page.imagelength))
    if page.dtype is None or page.dtype.kind not in 'ub' or page.dtype.itemsize > 2:
        raise InputError(
            f'TIFF samples must be unsigned integers of at most 16 bits, got {page.dtype}; '
            'export it as uint8 or uint16'
        )
    if not page.is_mask and page.samplesperpixel - _get_color_channel_count(page) not in (0, 1):
        raise InputError(f'the TIFF has {page.samplesperpixel} bands; export it as RGB or gray')
    byte_ranges = zip(page.dataoffsets, page.databytecounts, strict=True)
    if max(map(sum, byte_ranges)) > file_size:
        raise ValueError('the pixel data extends past the end of the file')
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)


def _get_color_channel_count(page: TiffPage) -> int:
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if page.photometric == PHOTOMETRIC.YCBCR and is_jpeg:  # The JPEG decoder outputs RGB.
        return 3
    if page.photometric not in _COLOR_CHANNEL_COUNTS:
        name = getattr(page.photometric, 'name', page.photometric)
        raise InputError(f'unsupported TIFF color space {name}; export it as RGB or gray')
    return _COLOR_CHANNEL_COUNTS[PHOTOMETRIC(page.photometric)]


def _split_color_and_alpha(page: TiffPage, samples: Pixels) -> tuple[Pixels, Pixels | None]:
    """Return gray, RGB or CMYK (H, W, C) and straight alpha, as full-range uint8 or uint16."""
    channel_count = _get_color_channel_count(page)
    bits = page.bitspersample
    dtype = np.uint16 if bits > 8 else np.uint8
    max_value = np.iinfo(dtype).max
    stored: Pixels = samples.astype(dtype, copy=False)
    full_range = stored
    if bits not in (8, 16):
        full_range = np.linspace(0.5, max_value + 0.5, 2**bits, dtype=dtype)[stored]
    colors: Pixels = full_range[..., :channel_count]
    alpha = (
        np.ascontiguousarray(full_range[..., channel_count])
        if full_range.shape[2] > channel_count
        else None
    )
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = np.transpose(page.tags[Tag.ColorMap].value) >> (0 if bits > 8 else 8)
        colors = palette.astype(dtype)[stored[..., 0]]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colors = np.invert(colors)
    if alpha is not None and EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        colors = unpremultiply_alpha(colors, alpha)
    return colors, alpha


def _write_strips(
    image_file: ImageFile, byte_order: str, file: BinaryIO
) -> dict[int, tuple[int, list[int]]]:
    """Write the pixels as strips, and return their layout as {tag: (field type, numbers)}."""
    samples = np.atleast_3d(image_file.to_samples())
    is_compressed = image_file.storage_options.tiff_compressed
    height, width, channel_count = samples.shape
    rows_per_strip = max(_STRIP_BYTES // samples[0].nbytes, 1)
    offsets = []
    byte_counts = []
    for row in range(0, height, rows_per_strip):
        strip = samples[row : row + rows_per_strip]
        if is_compressed:
            strip = np.diff(strip, axis=1, prepend=samples.dtype.type(0))
        data = strip.astype(f'{byte_order}u{samples.itemsize}', copy=False).tobytes()
        offsets.append(file.tell())
        byte_counts.append(file.write(zlib.compress(data, 1) if is_compressed else data))
    is_opacity = image_file.storage_options.alpha_is_opacity
    extra_sample_type = EXTRASAMPLE.UNASSALPHA if is_opacity else EXTRASAMPLE.UNSPECIFIED
    short_tags: dict[int, list[int]] = {
        Tag.BitsPerSample: [8 * samples.itemsize] * channel_count,
        Tag.Compression: [COMPRESSION.ADOBE_DEFLATE if is_compressed else COMPRESSION.NONE],
        Tag.PhotometricInterpretation: [
            PHOTOMETRIC.MINISBLACK if image_file.image.is_mono else PHOTOMETRIC.RGB
        ],
        Tag.SamplesPerPixel: [channel_count],
        Tag.PlanarConfiguration: [tifffile.PLANARCONFIG.CONTIG],
        Tag.Predictor: [_HORIZONTAL_PREDICTOR] * is_compressed,
        Tag.ExtraSamples: [extra_sample_type] * (image_file.alpha is not None),
    }
    long_tags: dict[int, list[int]] = {
        Tag.ImageWidth: [width],
        Tag.ImageLength: [height],
        Tag.RowsPerStrip: [rows_per_strip],
        Tag.StripOffsets: offsets,
        Tag.StripByteCounts: byte_counts,
    }
    return {
        tag: (value_type, numbers)
        for value_type, group in ((SHORT, short_tags), (LONG, long_tags))
        for tag, numbers in group.items()
        if numbers
    }

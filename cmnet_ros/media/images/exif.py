"""EXIF blocks, edited in place because maker notes contain absolute offsets into the block."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL.ExifTags import Base as Tag

from cmnet_ros.media.image import Size
from cmnet_ros.media.images import ifd
from cmnet_ros.media.images.ifd import Ifd
from cmnet_ros.media.video.color_conversion import SRGB_CHROMATICITIES

Dpi = tuple[float, float]
_TagEdit = tuple[Ifd, int, list[float]]

EXIF_PREFIX = b'Exif\0\0'
"""Precedes the block in JPEG files and in some PNG files."""

# GeoTIFF and GDAL tags.
_PIXEL_SCALE = 33550
_TIE_POINTS = 33922
_TRANSFORMATION = 34264
_GEO_KEYS = 34735
_NO_DATA = 42113
_PIXEL_IS_POINT = 1025, 0, 1, 2  # The GeoKey entry GTRasterTypeGeoKey = RasterPixelIsPoint.
_UNITS_PER_INCH: dict[float, float] = {2: 1.0, 3: 2.54}
_COLOR_SPACE_SRGB = 1
_COLOR_SPACE_ADOBE_RGB = 2  # Not in the standard, but some cameras write it.
_MAX_RATIONAL_TERM = 2**31 - 1
# Preserving a larger offset could grow the block beyond one JPEG segment.
_MAX_MAKER_NOTE_OFFSET = 16384


@dataclass(frozen=True)
class Exif:
    """Camera tags, or the descriptive tags of a TIFF. Corrupt tags are copied unchanged."""

    data: bytes = b''

    @classmethod
    def from_ifd(cls, root: Ifd) -> 'Exif':
        """Serialize `root`, preserving the offset of its maker note where possible."""
        block = io.BytesIO()
        root = _clear_offsets(root)
        maker_note = root.get_child(ifd.EXIF_IFD_TAG).values.get(Tag.MakerNote)
        if maker_note and maker_note.offset:
            block.write(bytes(maker_note.offset) + maker_note.data)
        ifd.append_ifd(block, root, in_place=True)
        return cls(block.getvalue() if root.values or root.children else b'')

    @cached_property
    def root_ifd(self) -> Ifd:
        return ifd.read_ifd(io.BytesIO(self.data))

    @property
    def orientation(self) -> float:
        return next(iter(self.root_ifd.get_numbers(Tag.Orientation)), 1)

    @property
    def dpi(self) -> Dpi | None:
        units_per_inch = _UNITS_PER_INCH.get(
            (self.root_ifd.get_numbers(Tag.ResolutionUnit) or [2])[0]
        )
        terms = self.root_ifd.get_numbers(Tag.XResolution)
        terms += self.root_ifd.get_numbers(Tag.YResolution)
        if not units_per_inch or len(terms) != 4 or not all(0 < term < 2**32 for term in terms):
            return None
        return units_per_inch * terms[0] / terms[1], units_per_inch * terms[2] / terms[3]

    @property
    def no_data(self) -> float | None:
        """The GDAL nodata value, which marks pixels outside the mapped area."""
        try:
            return float(self.root_ifd.values[_NO_DATA].data.rstrip(b'\0'))
        except (KeyError, ValueError):
            return None

    @property
    def is_adobe_rgb(self) -> bool:
        """Whether the tags declare Adobe RGB, as cameras do instead of embedding a profile."""
        exif_ifd = self.root_ifd.get_child(ifd.EXIF_IFD_TAG)
        color_space = exif_ifd.get_numbers(Tag.ColorSpace)
        index = exif_ifd.get_child(ifd.INTEROPERABILITY_IFD_TAG).get_numbers(Tag.InteropIndex)
        is_dcf_option_file = index[:3] == [*b'R03'] and color_space != [_COLOR_SPACE_SRGB]
        return is_dcf_option_file or color_space == [_COLOR_SPACE_ADOBE_RGB]

    def remove_thumbnail(self) -> 'Exif':
        """Unlink and zero the thumbnail, which would still show the unenhanced image."""
        if not self.root_ifd.next_ifd_offset:
            return self
        block = bytearray(self.data)
        pointer_offset = self.root_ifd.next_pointer_offset
        block[pointer_offset : pointer_offset + 4] = bytes(4)
        thumbnail = ifd.read_ifd(io.BytesIO(self.data), self.root_ifd.next_ifd_offset)
        byte_range = thumbnail.get_numbers(Tag.JpegIFOffset)
        byte_range += thumbnail.get_numbers(Tag.JpegIFByteCount)
        if len(byte_range) == 2 and all(isinstance(number, int) for number in byte_range):
            jpeg_slice = slice(int(byte_range[0]), int(sum(byte_range)))
            if block[jpeg_slice].startswith(b'\xff\xd8'):
                block[jpeg_slice] = bytes(len(block[jpeg_slice]))
        return Exif(bytes(block))

    def rescale_tags(self, old_size: Size, new_size: Size) -> 'Exif':
        """Update the dimensions, focal plane resolution and georeferencing after a resize."""
        if new_size == old_size:
            return self
        return self._overwrite_tags(_compute_rescaled_tags(self.root_ifd, old_size, new_size))

    def reset_orientation(self, size: Size) -> 'Exif':
        """Update the tags for pixels that were rotated upright, and now have `size`."""
        exif_ifd = self.root_ifd.get_child(ifd.EXIF_IFD_TAG)
        edits: list[_TagEdit] = [(self.root_ifd, Tag.Orientation, [1])]
        for axis in 0, 1:
            edits.append((self.root_ifd, Tag.ImageWidth + axis, [size[axis]]))
            edits.append((exif_ifd, Tag.ExifImageWidth + axis, [size[axis]]))
        return self._overwrite_tags(edits)

    def declare_srgb(self) -> 'Exif':
        """Set the tags that describe the color space to the values of sRGB."""
        exif_ifd = self.root_ifd.get_child(ifd.EXIF_IFD_TAG)
        terms: list[float] = [
            term for value in SRGB_CHROMATICITIES for term in (round(value * 10000), 10000)
        ]
        edits: list[_TagEdit] = [
            (self.root_ifd, Tag.WhitePoint, terms[:4]),
            (self.root_ifd, Tag.PrimaryChromaticities, terms[4:]),
            (exif_ifd, Tag.ColorSpace, [_COLOR_SPACE_SRGB]),
            (exif_ifd, Tag.Gamma, [22, 10]),
            (exif_ifd.get_child(ifd.INTEROPERABILITY_IFD_TAG), Tag.InteropIndex, [*b'R98\0']),
        ]
        return self._overwrite_tags(edits)

    def _overwrite_tags(self, edits: Iterable[_TagEdit]) -> 'Exif':
        """Overwrite each tag that exists and has the same number of values."""
        block = bytearray(self.data)
        for directory, tag, numbers in edits:
            if (value := directory.values.get(tag)) and value.offset:
                data = directory.encode_value(value.type, numbers).data
                if len(data) == len(value.data):
                    block[value.offset : value.offset + len(data)] = data
        return Exif(bytes(block))


def _clear_offsets(directory: Ifd) -> Ifd:
    """Copy `directory`, clearing every offset except that of a maker note near the start."""
    values = {
        tag: value._replace(offset=None)
        if tag != Tag.MakerNote or (value.offset or 0) > _MAX_MAKER_NOTE_OFFSET
        else value
        for tag, value in directory.values.items()
    }
    children = {tag: _clear_offsets(child) for tag, child in directory.children.items()}
    return replace(directory, values=values, children=children)


def _compute_rescaled_tags(root: Ifd, old_size: Size, new_size: Size) -> Iterator[_TagEdit]:
    exif_ifd = root.get_child(ifd.EXIF_IFD_TAG)
    scale = np.divide(new_size, old_size)
    for axis in 0, 1:
        yield root, Tag.ImageWidth + axis, [new_size[axis]]
        yield exif_ifd, Tag.ExifImageWidth + axis, [new_size[axis]]
        # Photogrammetry software derives the focal length in pixels from this tag.
        tag = Tag.FocalPlaneXResolution + axis
        rational = exif_ifd.get_numbers(tag)
        if len(rational) == 2 and min(rational) > 0:
            terms = np.multiply(rational, (scale[axis], 1))
            yield exif_ifd, tag, list(terms / terms.max() * _MAX_RATIONAL_TERM)

    geo_keys = root.get_numbers(_GEO_KEYS)
    is_pixel_center = _PIXEL_IS_POINT in zip(*[iter(geo_keys)] * 4, strict=False)
    pixel_transform = np.diag([*scale, 1, 1])
    pixel_transform[:2, 3] = (scale - 1) / 2 * is_pixel_center
    if len(pixel_scale := root.get_numbers(_PIXEL_SCALE)) == 3:
        yield root, _PIXEL_SCALE, list(np.divide(pixel_scale, [*scale, 1]))
    if (points := root.get_numbers(_TIE_POINTS)) and len(points) % 6 == 0:
        tie_points = np.reshape(points, (-1, 6)).astype(float)
        tie_points[:, :2] = tie_points[:, :2] * scale + pixel_transform[:2, 3]
        yield root, _TIE_POINTS, list(tie_points.flat)
    if len(matrix := root.get_numbers(_TRANSFORMATION)) == 16:
        transformation = np.reshape(matrix, (4, 4)) @ np.linalg.inv(pixel_transform)
        yield root, _TRANSFORMATION, list(transformation.flat)

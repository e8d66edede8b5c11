"""The data after a JPEG's primary image: gain maps, depth maps, motion clips and vendor data.

XMP and vendors locate this data by its length or from the end of the file, so it can be copied.
Only the Multi-Picture Format (MPF) index depends on the size of the primary image.
"""

import io
import re
import struct
from dataclasses import dataclass
from typing import NamedTuple

from cmnet_ros.media.images import ifd
from cmnet_ros.media.images.ifd import Ifd, TagValue

_VERSION_TAG = 0xB000
_IMAGE_COUNT_TAG = 0xB001
_ENTRIES_TAG = 0xB002
_ENTRY_LAYOUT = '3I4x'
_ENTRY_BYTES = 16
_TABLE_OFFSET = 50  # The TIFF header and an IFD with three tags.
_PRIMARY_ATTRIBUTES = 0x030000
_THUMBNAIL_CLASS = 1
_GAIN_MAP_CLASS = 5
_GAIN_MAP = re.compile(rb'hdr-gain-map|HDRGainMap|hdrgainmap|iso:ts:21496|["\'>]GainMap["\'<]')
_MOTION_CLIP = re.compile(rb'MotionPhoto|MicroVideo')
# Most phones give these images the MPF type "undefined", and identify them in XMP.
_AUXILIARY_IMAGE = re.compile(_GAIN_MAP.pattern + rb'|ns\.apple\.com/(pixeldatainfo|depthData)')
_CONTAINER_NAMESPACE = re.compile(rb'ns\.google\.com/photos/(dd/)?1\.0/container')


class MpfEntry(NamedTuple):
    """An image in the MPF index."""

    attributes: int
    size_bytes: int
    offset: int


@dataclass(frozen=True)
class JpegTrailer:
    """The bytes after the primary image. The offsets of `entries` are relative to `data`."""

    data: bytes = b''
    entries: tuple[MpfEntry, ...] = ()

    def describe_content(self, xmp: bytes) -> list[str]:
        """Name the content for a warning, given the XMP of the primary image."""
        patterns = {'the HDR gain map': _GAIN_MAP, 'the motion clip': _MOTION_CLIP}
        names = [name for name, pattern in patterns.items() if pattern.search(xmp + self.data)]
        return names or ['the data appended to the JPEG']

    def build_mpf_index(self, index_offset: int, body_bytes: int) -> bytes:
        """Build the index that starts at `index_offset`, and is `body_bytes` before the trailer."""
        trailer_offset = _TABLE_OFFSET + _ENTRY_BYTES * (len(self.entries) + 1) + body_bytes
        entries = [MpfEntry(_PRIMARY_ATTRIBUTES, index_offset + trailer_offset, 0)]
        entries += [entry._replace(offset=entry.offset + trailer_offset) for entry in self.entries]
        # Some readers require the IFD to follow the header, so `ifd.append_ifd` does not fit.
        table = b''.join(struct.pack(f'>{_ENTRY_LAYOUT}', *entry) for entry in entries)
        tags = struct.pack('>2HI4s', _VERSION_TAG, ifd.UNDEFINED, 4, b'0100')
        tags += struct.pack('>2H2I', _IMAGE_COUNT_TAG, ifd.LONG, 1, len(entries))
        tags += struct.pack('>2H2I', _ENTRIES_TAG, ifd.UNDEFINED, len(table), _TABLE_OFFSET)
        return b'MM\0*' + struct.pack('>IH', ifd.HEADER_BYTES, 3) + tags + bytes(4) + table


def read_trailer(
    data: bytes, mpf_index: bytes, index_offset: int, xmp: bytes
) -> tuple[JpegTrailer, tuple[str, ...]]:
    """Return the part of `data` that stays valid after enhancement, and name what is omitted.

    Previews and other views would show the original colors. `index_offset` is the position of
    `mpf_index` relative to `data`, so it is negative.
    """
    has_container = bool(_CONTAINER_NAMESPACE.search(xmp))
    kept_data = bytearray()
    kept_entries = []
    omitted: tuple[str, ...] = ()
    position = 0
    for entry in _parse_entries(ifd.read_ifd(io.BytesIO(mpf_index))):
        start = entry.offset + index_offset
        image_class = entry.attributes >> 16 & 0xFF
        is_present = position <= start <= len(data) - entry.size_bytes
        image = data[start : start + entry.size_bytes] if is_present else b''
        if is_present:
            kept_data += data[position:start]
            position = start + entry.size_bytes
        is_listed_in_xmp = has_container and not image_class
        if image and (
            image_class == _GAIN_MAP_CLASS or is_listed_in_xmp or _AUXILIARY_IMAGE.search(image)
        ):
            kept_entries.append(entry._replace(offset=len(kept_data)))
            kept_data += image
        elif image_class != _THUMBNAIL_CLASS:
            omitted = ('the additional images of this MPO',)
    kept_data += data[position:]
    is_padding = not kept_data.strip(b'\0\xff')
    return JpegTrailer(b'' if is_padding else bytes(kept_data), tuple(kept_entries)), omitted


def _parse_entries(index: Ifd) -> list[MpfEntry]:
    """Return the entries after the primary image's, in file order."""
    table = index.values.get(_ENTRIES_TAG, TagValue(ifd.UNDEFINED, b'')).data
    table = table[_ENTRY_BYTES : len(table) - len(table) % _ENTRY_BYTES]
    entries = map(MpfEntry._make, struct.iter_unpack(index.byte_order + _ENTRY_LAYOUT, table))
    return sorted(entries, key=lambda entry: entry.offset)

"""Matroska and WebM features that PyAV does not expose. Elements are EBML (RFC 8794)."""

import mmap
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SEGMENT_ID = 0x18538067
_TRACKS_ID = 0x1654AE6B
_TRACK_ENTRY_ID = 0xAE
_NAME_ID = 0x536E
_VIDEO_ID = 0xE0
_CRC_ID = 0xBF
_VOID_ID = 0xEC
_SIZE_BYTES = 8
TITLE_PADDING = ' ' * 256
"""Appended to the first track's title to reserve the space that `append_video_element` fills."""


class _Element(NamedTuple):
    id: int
    start: int
    payload_start: int
    end: int
    """Equal to `payload_start` if the size is unknown, so that the children are read next."""


def is_matroska_truncated(path: Path) -> bool:
    """Return whether the file ends inside an element.

    Live muxers, such as a browser's, leave the sizes of the segment and its clusters unknown.
    """
    with path.open('rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for element in _read_elements(content, 0, len(content)):
            if element.end > len(content):
                return True
            if element.id == _SEGMENT_ID and element.end > element.payload_start:
                break
    return False


def pack_element(element_id: int, payload: bytes) -> bytes:
    """Pack an element with the shortest size field that is not all ones."""
    size_bytes = -(-(len(payload) + 1).bit_length() // 7)
    size = (1 << 7 * size_bytes | len(payload)).to_bytes(size_bytes, 'big')
    return element_id.to_bytes(4, 'big').lstrip(b'\0') + size + payload


def append_video_element(path: Path, packed_element: bytes) -> None:
    """Add a child to the first track's `Video` element, in place of `TITLE_PADDING`."""
    with path.open('r+b') as file, mmap.mmap(file.fileno(), 0) as content:
        segment = _find_element(content, _Element(0, 0, 0, len(content)), _SEGMENT_ID)
        tracks = _find_element(content, segment, _TRACKS_ID)
        track = _find_element(content, tracks, _TRACK_ENTRY_ID)
        packed = b''
        for child in _read_elements(content, track.payload_start, track.end):
            payload = content[child.payload_start : child.end]
            if child.id == _VIDEO_ID:
                packed += pack_element(_VIDEO_ID, payload + packed_element)
            elif child.id != _NAME_ID:
                packed += content[child.start : child.end]
            elif title := payload[: -len(TITLE_PADDING)]:
                packed += pack_element(_NAME_ID, title)
        void_bytes = track.end - track.payload_start - len(packed) - 1 - _SIZE_BYTES
        void = struct.pack('!BQ', _VOID_ID, 1 << 7 * _SIZE_BYTES | void_bytes) + bytes(void_bytes)
        content[track.payload_start : track.end] = packed + void
        crc = _find_element(content, tracks, _CRC_ID)
        struct.pack_into(
            '<I', content, crc.payload_start, zlib.crc32(content[crc.end : tracks.end])
        )


def _find_element(content: mmap.mmap, parent: _Element, element_id: int) -> _Element:
    children = _read_elements(content, parent.payload_start, parent.end)
    return next(child for child in children if child.id == element_id)


def _read_elements(content: mmap.mmap, offset: int, end: int) -> Iterator[_Element]:
    while offset < end:
        element_id, id_bytes = _read_varint(content, offset)
        size, size_bytes = _read_varint(content, offset + id_bytes)
        size_mask = (1 << 7 * size_bytes) - 1
        size &= size_mask
        payload_start = offset + id_bytes + size_bytes
        element_end = payload_start if size == size_mask else payload_start + size
        yield _Element(element_id, offset, payload_start, element_end)
        offset = element_end


def _read_varint(content: mmap.mmap, offset: int) -> tuple[int, int]:
    """Return the value, including its length marker, and the length in bytes."""
    byte_count = 9 - int.from_bytes(content[offset : offset + 1], 'big').bit_length()
    return int.from_bytes(content[offset : offset + byte_count], 'big'), byte_count

"""Split and pack the boxes of an MP4 or MOV file (ISO 14496-12), which PyAV does not expose."""

import struct
from collections.abc import Callable, Iterable, Iterator
from io import SEEK_END, BytesIO
from typing import BinaryIO, NamedTuple

_HEADER = struct.Struct('!I4s')
HEADER_BYTES = _HEADER.size
# The fields that precede the children of these boxes.
_PREFIX_BYTES = {b'stsd': 8, b'keys': 8, b'avc1': 78}


class Box(NamedTuple):
    """A box whose children are parsed on demand, so that unknown content stays byte for byte."""

    type: bytes
    payload: bytes = b''

    def pack(self) -> bytes:
        return _HEADER.pack(HEADER_BYTES + len(self.payload), self.type) + self.payload

    def get_children(self) -> list['Box']:
        return split_boxes(self.payload[self._get_prefix_bytes() :])

    def find_box(self, *path: bytes) -> 'Box':
        """Return the first descendant at `path`, or an empty box if there is none."""
        box = self
        for box_type in path:
            matches = (child for child in box.get_children() if child.type == box_type)
            box = next(matches, Box(box_type))
        return box

    def replace_children(self, children: Iterable['Box']) -> 'Box':
        return Box(self.type, self.payload[: self._get_prefix_bytes()] + pack_boxes(children))

    def edit_box(self, path: tuple[bytes, ...], edit: Callable[['Box'], 'Box']) -> 'Box':
        """Return a copy in which `edit` has been applied to each descendant at `path`."""
        if not path:
            return edit(self)
        return self.replace_children(
            child.edit_box(path[1:], edit) if child.type == path[0] else child
            for child in self.get_children()
        )

    def _get_prefix_bytes(self) -> int:
        if self.type == b'meta':
            # ISO's `meta` has a version field, and QuickTime's has none.
            return 0 if self.payload[4:8] == b'hdlr' else 4
        return _PREFIX_BYTES.get(self.type, 0)


def scan_boxes(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each box's type and payload size with `file` at its payload, up to an invalid box."""
    end = file.seek(0, SEEK_END)
    offset = 0
    while offset + HEADER_BYTES <= end:
        file.seek(offset)
        size, box_type = _HEADER.unpack(file.read(HEADER_BYTES))
        if size == 1:
            size = int.from_bytes(file.read(8), 'big')
        offset += size or end - offset
        if not file.tell() <= offset <= end:
            return
        yield box_type, offset - file.tell()


def split_boxes(data: bytes) -> list[Box]:
    file = BytesIO(data)
    return [Box(box_type, file.read(size)) for box_type, size in scan_boxes(file)]


def pack_boxes(boxes: Iterable[Box]) -> bytes:
    return b''.join(box.pack() for box in boxes)

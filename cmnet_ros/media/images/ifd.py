"""Read and write image file directories (IFDs), the tag tables of TIFF and EXIF.

Values are kept as raw bytes. Pillow changes the types of the tags that it rewrites, tifffile
writes no EXIF, and both relocate maker notes.
"""

import io
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np

BYTE = 1
SHORT = 3
LONG = 4
RATIONAL = 5
UNDEFINED = 7
DOUBLE = 12
EXIF_IFD_TAG = 34665
GPS_IFD_TAG = 34853
INTEROPERABILITY_IFD_TAG = 40965
HEADER_BYTES = 8

# TIFF field type: (NumPy dtype, numbers per value).
_TYPE_LAYOUTS = {
    **dict.fromkeys((BYTE, 2, UNDEFINED, 129), ('u1', 1)),
    SHORT: ('u2', 1),
    LONG: ('u4', 1),
    RATIONAL: ('u4', 2),
    6: ('i1', 1),
    8: ('i2', 1),
    9: ('i4', 1),
    10: ('i4', 2),
    11: ('f4', 1),
    DOUBLE: ('f8', 1),
    13: ('u4', 1),
    16: ('u8', 1),
    17: ('i8', 1),
    18: ('u8', 1),
}
_CHILD_TAGS = {None: (EXIF_IFD_TAG, GPS_IFD_TAG), EXIF_IFD_TAG: (INTEROPERABILITY_IFD_TAG,)}
_BYTE_ORDERS = {b'II': '<', b'MM': '>'}
_TIFF_VERSION = 42
_BIG_TIFF_VERSION = 43
_INLINE_BYTES = 4


class TagValue(NamedTuple):
    """The field type and raw bytes of one tag."""

    type: int
    data: bytes
    offset: int | None = None
    """The offset of `data` in the source file."""


@dataclass
class Ifd:
    """An IFD: its values and child IFDs, keyed by tag."""

    byte_order: str = '<'
    values: dict[int, TagValue] = field(default_factory=dict)
    children: dict[int, 'Ifd'] = field(default_factory=dict)
    next_ifd_offset: int = 0
    """The offset of the next IFD, or 0 if there is none."""
    next_pointer_offset: int = 0
    """The offset at which `next_ifd_offset` is stored."""
    is_complete: bool = True
    """False if an entry was skipped because it extends outside the file."""

    def get_numbers(self, tag: int) -> list[float]:
        """Return the numbers of `tag`: two per rational, and none if the tag is missing."""
        if (value := self.values.get(tag)) is None:
            return []
        dtype = self.byte_order + _TYPE_LAYOUTS[value.type][0]
        return list(np.frombuffer(value.data, dtype).tolist())

    def encode_value(self, value_type: int, numbers: Sequence[float]) -> TagValue:
        dtype = self.byte_order + _TYPE_LAYOUTS[value_type][0]
        return TagValue(value_type, np.array(numbers).astype(dtype).tobytes())

    def get_child(self, tag: int) -> 'Ifd':
        return self.children.get(tag, Ifd(self.byte_order))


class _IfdReader:
    def __init__(self, file: BinaryIO, byte_order: str, is_big_tiff: bool) -> None:
        self._file = file
        self._byte_order = byte_order
        self._count_format = 'Q' if is_big_tiff else 'H'
        self._offset_format = 'Q' if is_big_tiff else 'I'
        self._file_size = file.seek(0, io.SEEK_END)
        # Values may overlap, so a small file could exhaust memory without this limit.
        self._remaining_read_bytes = 4 * self._file_size

    def read_directory(self, offset: int, tag: int | None = None) -> Ifd:
        directory = Ifd(self._byte_order)
        try:
            (count,) = self._unpack(self._count_format, offset)
            offset += struct.calcsize(self._count_format)
            entry_bytes = struct.calcsize(f'<HH2{self._offset_format}')
            for entry_offset in range(offset, offset + count * entry_bytes, entry_bytes):
                self._read_entry(directory, entry_offset)
            (directory.next_ifd_offset,) = self._unpack(
                self._offset_format, offset + count * entry_bytes
            )
            directory.next_pointer_offset = offset + count * entry_bytes
        except EOFError:
            directory.is_complete = False
        for child in _CHILD_TAGS.get(tag, ()):
            if child_offsets := directory.get_numbers(child):
                child_offset = int(np.nan_to_num(child_offsets[0]))
                directory.children[child] = self.read_directory(child_offset, child)
                del directory.values[child]
        return directory

    def _read_entry(self, directory: Ifd, entry_offset: int) -> None:
        tag, value_type, count, offset = self._unpack(f'HH2{self._offset_format}', entry_offset)
        if value_type in _TYPE_LAYOUTS:
            length = count * _get_value_size(value_type)
            inline_bytes = struct.calcsize(self._offset_format)
            offset = offset if length > inline_bytes else entry_offset + 4 + inline_bytes
            try:
                directory.values[tag] = TagValue(
                    value_type, self._read_bytes(offset, length), offset
                )
            except EOFError:
                directory.is_complete = False

    def _unpack(self, layout: str, offset: int) -> tuple[int, ...]:
        layout = self._byte_order + layout
        return struct.unpack(layout, self._read_bytes(offset, struct.calcsize(layout)))

    def _read_bytes(self, offset: int, length: int) -> bytes:
        if (
            not HEADER_BYTES <= offset <= self._file_size - length
            or length > self._remaining_read_bytes
        ):
            raise EOFError
        self._remaining_read_bytes -= length
        self._file.seek(offset)
        return self._file.read(length)


def read_ifd(file: BinaryIO, offset: int | None = None) -> Ifd:
    """Read the first IFD, or the one at `offset`, skipping unreadable entries."""
    file.seek(0)
    header = file.read(16).ljust(16, b'\0')
    if (byte_order := _BYTE_ORDERS.get(header[:2])) is None:
        return Ifd(is_complete=False)
    version, first_offset, big_tiff_offset = struct.unpack(f'{byte_order}xxHIQ', header)
    if offset is None:
        offset = big_tiff_offset if version == _BIG_TIFF_VERSION else first_offset
    return _IfdReader(file, byte_order, version == _BIG_TIFF_VERSION).read_directory(offset)


def append_ifd(file: BinaryIO, directory: Ifd, in_place: bool = False) -> None:
    """Append `directory` to `file`, and point the TIFF header at it.

    With `in_place`, values that have an offset are already in `file` and are not written again.
    """
    if file.seek(0, io.SEEK_END) < HEADER_BYTES:
        file.write(bytes(HEADER_BYTES))
    offset = _append_tree(file, directory, in_place)
    byte_order_mark = b'II' if directory.byte_order == '<' else b'MM'
    file.seek(0)
    file.write(byte_order_mark + struct.pack(f'{directory.byte_order}HI', _TIFF_VERSION, offset))


def _append_tree(file: BinaryIO, directory: Ifd, in_place: bool) -> int:
    byte_order = directory.byte_order
    values = dict(directory.values)
    for tag, child in directory.children.items():
        if child.values:
            values[tag] = directory.encode_value(LONG, [_append_tree(file, child, in_place)])
    entries = []
    for tag, (value_type, data, offset) in sorted(values.items()):
        count = len(data) // _get_value_size(value_type)
        if len(data) > _INLINE_BYTES:
            offset = offset if in_place and offset else _append_aligned(file, data)
            data = struct.pack(f'{byte_order}I', offset)
        entries.append(struct.pack(f'{byte_order}HHI4s', tag, value_type, count, data))
    return _append_aligned(
        file, struct.pack(f'{byte_order}H', len(entries)) + b''.join(entries) + bytes(4)
    )


def _append_aligned(file: BinaryIO, data: bytes) -> int:
    """Write `data` at an even offset, as TIFF requires, and return that offset."""
    file.write(bytes(file.tell() % 2))
    offset = file.tell()
    file.write(data)
    return offset


def _get_value_size(value_type: int) -> int:
    dtype, count = _TYPE_LAYOUTS[value_type]
    return np.dtype(dtype).itemsize * count

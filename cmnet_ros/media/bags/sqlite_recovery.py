"""Recover rows from a truncated SQLite database, following sqlite.org/fileformat.html.

Interior B-tree pages are written after their leaves, so truncation can make every row unreachable
through SQL although the leaf pages are intact.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from cmnet_ros.media.bags.records import PARSE_ERRORS, BoundedReader

Row = tuple[Any, ...]
"""The row ID, followed by the remaining columns."""

_TABLE_LEAF_PAGE_TYPE = b'\x0d'
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANT_VALUES = {0: None, 8: 0, 9: 1}


class SqlitePageReader:
    """Scans the pages of a database file, except page 1, which holds the schema."""

    def __init__(self, stream: BinaryIO) -> None:
        self._file = file = BoundedReader(stream)
        file_size = file.remaining_bytes
        page_size, reserved_bytes, declared_page_count = file.read_struct('>16xH2xB7xI')
        self._page_size = 65536 if page_size == 1 else page_size
        if self._page_size < 512:
            raise ValueError(f'page size must be at least 512, got {page_size}')
        self._usable_size = self._page_size - reserved_bytes
        self._page_count = file_size // self._page_size
        self.is_truncated = self._page_count < declared_page_count or bool(
            file_size % self._page_size
        )

    def find_leaf_pages(self) -> Iterator[int]:
        for page_number in range(2, self._page_count + 1):
            self._file.seek((page_number - 1) * self._page_size)
            if self._file.read_exact(1) == _TABLE_LEAF_PAGE_TYPE:
                yield page_number

    def read_rows(self, page_number: int) -> Iterator[Row]:
        """Yield the intact rows of a leaf page."""
        page = self._read_page(page_number)
        with suppress(*PARSE_ERRORS):
            (cell_count,) = page.read_struct('>3xH3x')
            for offset in page.read_struct(f'>{cell_count}H'):
                with suppress(*PARSE_ERRORS):
                    page.seek(offset)
                    length = _read_varint(page)
                    row_id = _read_varint(page)
                    record = BoundedReader.from_bytes(self._read_payload(page, length))
                    # An INTEGER PRIMARY KEY column is stored as NULL; its value is the row ID.
                    yield row_id, *_read_columns(record)[1:]

    def _read_page(self, page_number: int) -> BoundedReader:
        if not 1 < page_number <= self._page_count:
            raise EOFError
        self._file.seek((page_number - 1) * self._page_size)
        return BoundedReader.from_bytes(self._file.read_exact(self._usable_size))

    def _read_payload(self, cell: BoundedReader, length: int) -> bytes:
        """Read a cell's payload, following its chain of overflow pages."""
        max_local = self._usable_size - 35
        min_local = (self._usable_size - 12) * 32 // 255 - 23
        if length <= max_local:
            return cell.read_exact(length)
        if length > self._page_count * self._page_size:
            raise EOFError
        local_size = min_local + (length - min_local) % (self._usable_size - 4)
        payload = bytearray(cell.read_exact(local_size if local_size <= max_local else min_local))
        (overflow_page,) = cell.read_struct('>I')
        while len(payload) < length:
            page = self._read_page(overflow_page)
            (overflow_page,) = page.read_struct('>I')
            payload += page.read_at_most(length - len(payload))
        return bytes(payload)


def _read_varint(reader: BoundedReader) -> int:
    value = 0
    for _ in range(8):
        (byte,) = reader.read_exact(1)
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value
    return value << 8 | reader.read_exact(1)[0]


def _read_columns(record: BoundedReader) -> list[Any]:
    body_bytes = record.remaining_bytes - _read_varint(record)
    serial_types = []
    while record.remaining_bytes > body_bytes:
        serial_types.append(_read_varint(record))
    return [_read_column(record, serial_type) for serial_type in serial_types]


def _read_column(record: BoundedReader, serial_type: int) -> Any:
    if serial_type in _CONSTANT_VALUES:
        return _CONSTANT_VALUES[serial_type]
    if serial_type < 12:
        return int.from_bytes(record.read_exact(_INTEGER_BYTES[serial_type]), 'big', signed=True)
    data = record.read_exact((serial_type - 12) // 2)
    return data.decode() if serial_type % 2 else data

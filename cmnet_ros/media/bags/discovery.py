"""Find the files of a bag, their storage format and their order."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Protocol

from cmnet_ros.common.atomic_write import check_accessible
from cmnet_ros.errors import InputError, make_read_error
from cmnet_ros.media.bags import metadata, storage_mcap, storage_ros1, storage_sqlite
from cmnet_ros.media.bags.metadata import BagMetadata
from cmnet_ros.media.bags.records import ZSTD_SUFFIX, BagSummary, Record

_SUFFIX_PATTERN = r'(?P<suffix>\.bag|\.mcap|\.db3)(?:\.active|\.zstd)?'
_FILE_NAME_PATTERNS = tuple(
    re.compile(pattern + _SUFFIX_PATTERN, re.IGNORECASE | re.DOTALL)
    for pattern in (
        # Since Lyrical. The timestamp is local time and can jump back, so only the index sorts.
        r'(?P<index>\d+)_(?P<stem>.*)_(?P<timestamp>\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d)',
        r'(?P<stem>.*?)(_(?P<index>\d+))?',
    )
)
_AUXILIARY_SUFFIXES = '.yaml', '.yml', '.json', '.csv', '.txt', '.md', '.log', '.ini', 'thumbs.db'
SQLITE_SIDECAR_SUFFIXES = '-wal', '-shm', '-journal'
_IGNORED_SUFFIXES = *_AUXILIARY_SUFFIXES, *SQLITE_SIDECAR_SUFFIXES


class StorageWriter(Protocol):
    """Writes records to one storage file."""

    def write(self, record: Record) -> None:
        """Write a record, declaring its topic on first use. Ignore unsupported record types."""

    def write_metadata(self, metadata: str) -> None:
        """Embed rosbag2's metadata."""


@dataclass(frozen=True)
class Storage:
    """A storage format and its read and write functions."""

    identifier: str
    suffix: str
    magic: bytes
    read_summary: Callable[[Path], BagSummary]
    read_records: Callable[[Path], Iterator[Record]]
    create_writer: Callable[[Path, str], AbstractContextManager[StorageWriter]]


STORAGES = tuple(
    Storage(
        identifier,
        suffix,
        module.MAGIC,
        module.read_summary,
        module.read_records,
        module.create_writer,
    )
    for identifier, suffix, module in (
        ('ros1', '.bag', storage_ros1),
        ('mcap', '.mcap', storage_mcap),
        ('sqlite3', '.db3', storage_sqlite),
    )
)
ROS1_STORAGE = STORAGES[0]


@dataclass(frozen=True)
class BagFile:
    """A storage file, with the fields parsed from its name."""

    path: Path
    storage: Storage
    stem: str
    split_index: int | None
    """The index of the file in a split bag."""
    is_zstd: bool
    timestamp: str = ''
    """The creation time in the file name, which rosbag2 adds since Lyrical."""

    @classmethod
    def from_path(cls, path: Path) -> 'BagFile | None':
        matches = (pattern.fullmatch(path.name) for pattern in _FILE_NAME_PATTERNS)
        if not (match := next(filter(None, matches), None)):
            return None
        storage = next(
            candidate for candidate in STORAGES if candidate.suffix == match['suffix'].lower()
        )
        split_index = int(match['index']) if match['index'] else None
        is_zstd = path.suffix.lower() == ZSTD_SUFFIX
        timestamp = match.groupdict().get('timestamp', '')
        return cls(path, storage, match['stem'], split_index, is_zstd, timestamp)


@dataclass(frozen=True)
class BagLayout:
    """A bag's files in recording order, its metadata, and any inconsistencies between them."""

    files: tuple[BagFile, ...]
    metadata: BagMetadata = BagMetadata()  # noqa: RUF009 - frozen
    missing_file_warnings: tuple[str, ...] = ()
    unrelated_files: tuple[str, ...] = ()
    """Other names in the bag's directory, except text files and SQLite sidecar files."""
    unlisted_names: tuple[str, ...] = ()
    """The names of the splits that stale metadata omits."""


def is_bag(path: Path) -> bool:
    """Return whether `path` is a single bag file or ROS 2 bag directory, with or without metadata.

    Raise OSError if it is inaccessible.
    """
    check_accessible(path)
    if not path.is_dir():
        return BagFile.from_path(path) is not None
    if metadata.read_metadata(path):
        return True
    files = _list_ros2_files(path)
    if len({(file.stem, file.storage) for file in files}) != 1 or _find_duplicates(files):
        return False
    # Split indexes start at 0, so dive_1.mcap and dive_2.mcap alone are separate recordings.
    is_one_recording = len(files) == 1 or any(
        file.split_index == 0 or file.stem == path.name or file.timestamp for file in files
    )
    return is_one_recording and not _list_unrelated_files(path, files)


def discover_bag_layout(path: Path) -> BagLayout:
    """List the files of the bag at `path`. Raise InputError if it is inaccessible or not a bag."""
    try:
        check_accessible(path)
        if path.is_dir():
            return _discover_directory_layout(path)
    except OSError as error:
        raise make_read_error(error.filename or path, error) from error
    if not path.exists():
        raise InputError(f'{path}: does not exist; check the path')
    if file := BagFile.from_path(path):
        return BagLayout((file,))
    raise InputError(
        f'{path}: is not a bag; expected a .bag, .mcap or .db3 file, or a ROS 2 bag directory'
    )


def _discover_directory_layout(directory: Path) -> BagLayout:
    bag_metadata = metadata.read_metadata(directory)
    listed_names = bag_metadata.files if bag_metadata else ()
    listed = [file for name in listed_names if (file := BagFile.from_path(directory / name))]
    listed_stems = list(dict.fromkeys(file.stem for file in listed))
    listed_formats = {(file.stem, file.storage) for file in listed}
    listed_timestamps = {(file.stem, file.split_index): file.timestamp for file in listed}
    # An interrupted compression leaves both files. The uncompressed one is complete and wins.
    uncompressed_last = sorted(_list_ros2_files(directory), key=lambda file: not file.is_zstd)
    found = {_get_split_key(file): file for file in uncompressed_last}
    # A file with a listed index and a different timestamp belongs to another recording.
    matching = [
        file
        for file in found.values()
        if (file.stem, file.storage) in listed_formats
        and listed_timestamps.get((file.stem, file.split_index), file.timestamp) == file.timestamp
    ]
    files = sorted(
        matching or found.values(),
        key=lambda file: (
            listed_stems.index(file.stem) if matching else 0,
            file.stem,
            file.split_index or 0,
        ),
    )
    _check_single_recording(directory, files)
    warnings = [
        f'{file.path.name} is missing'
        for file in listed
        if matching and _get_split_key(file) not in found
    ]
    if not bag_metadata:
        warnings.append(f'{metadata.METADATA_FILE_NAME} is missing or unreadable')
    unlisted_files = [
        file for file in matching if (file.stem, file.split_index) not in listed_timestamps
    ]
    is_indexed = all(file.split_index is not None for file in listed)
    if not bag_metadata or (unlisted_files and is_indexed):
        warnings += _describe_index_gaps([*listed, *files], start_index=_get_start_index(listed))
    return BagLayout(
        tuple(files),
        bag_metadata or BagMetadata(),
        tuple(warnings),
        _list_unrelated_files(directory, files),
        tuple(sorted(file.path.name for file in unlisted_files)),
    )


def _check_single_recording(directory: Path, files: list[BagFile]) -> None:
    if len({file.storage for file in files}) != 1:
        cause = 'mixes .mcap and .db3 files' if files else 'contains no .mcap or .db3 file'
        raise InputError(f'{directory}: {cause}; expected the directory of one complete bag')
    if duplicates := _find_duplicates(files):
        raise InputError(
            f'{directory}: {" and ".join(duplicates[:2])} have the same split index, expected one '
            'recording; move each recording to a directory of its own'
        )


def _get_start_index(listed: Iterable[BagFile]) -> int:
    """Return the first listed index, which is above 0 if the recorder deleted old splits."""
    return min((file.split_index or 0 for file in listed), default=0)


def _describe_index_gaps(files: Iterable[BagFile], start_index: int) -> list[str]:
    indexes = {file.split_index for file in files if file.split_index is not None}
    return [
        f'the split before index {index} is missing'
        for previous_index, index in pairwise(sorted({start_index - 1, *indexes}))
        if index > previous_index + 1
    ]


def _find_duplicates(files: Iterable[BagFile]) -> list[str]:
    """Return the names of the files that differ from another only in their timestamp."""
    splits = {_get_split_key(file): file for file in files}.values()
    counts = Counter((file.stem, file.split_index) for file in splits)
    return [file.path.name for file in splits if counts[file.stem, file.split_index] > 1]


def _list_unrelated_files(directory: Path, files: list[BagFile]) -> tuple[str, ...]:
    bag_names = {file.path.name.removesuffix(ZSTD_SUFFIX) for file in files}
    names = (
        path.name
        for path in _list_visible_paths(directory)
        if not path.name.lower().endswith(_IGNORED_SUFFIXES)
    )
    return tuple(name for name in names if name.removesuffix(ZSTD_SUFFIX) not in bag_names)


def _get_split_key(file: BagFile) -> tuple[str, int | None, str, str]:
    return file.stem, file.split_index, file.timestamp, file.storage.suffix


def _list_visible_paths(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith('.'))


def _list_ros2_files(directory: Path) -> list[BagFile]:
    candidates = map(BagFile.from_path, _list_visible_paths(directory))
    files = [file for file in candidates if file and file.storage is not ROS1_STORAGE]
    for file in files:
        check_accessible(file.path)
    return [file for file in files if file.path.is_file()]

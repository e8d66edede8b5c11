"""List and match the image files of a dataset."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from cmnet_ros.common.paths import walk_directory
from cmnet_ros.errors import InputError, make_read_error
from cmnet_ros.media.images.formats import HEIF_SUFFIXES, IMAGE_FORMATS

_SUFFIXES = {'.bmp', '.webp'}.union(*(image_format.suffixes for image_format in IMAGE_FORMATS))

_Name = TypeVar('_Name')
_Content = TypeVar('_Content')


def list_image_names(directory: Path, legacy_decoding: bool = False) -> list[str]:
    """List images recursively, as sorted relative paths. Hidden files are skipped.

    With `legacy_decoding`, HEIF files are skipped too, as release 0.2.0 did.
    """
    if not os.path.isdir(directory):  # noqa: PTH112  Path.is_dir raises for a long name.
        return []
    tree = walk_directory(directory)
    if tree.errors:
        raise InputError('\n'.join(tree.errors))
    suffixes = _SUFFIXES.difference(HEIF_SUFFIXES if legacy_decoding else ())
    paths = (path for path in tree.files if path.suffix.lower() in suffixes)
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def read_file_list(list_path: Path) -> list[str]:
    """Read one file name per line, normalized and without duplicates."""
    try:
        lines = list_path.read_text(encoding='utf-8-sig').splitlines()
    except OSError as error:
        raise make_read_error(list_path, error) from error
    except UnicodeError as error:
        raise InputError(f'{list_path}: not UTF-8 text; save the list as UTF-8') from error
    names = [name for line in lines if (name := line.strip()) and not name.startswith('#')]
    if not names:
        raise InputError(f'{list_path}: the list is empty; put one file name on each line')
    return list(dict.fromkeys(_normalize_relative_path(list_path, name) for name in names))


def _normalize_relative_path(list_path: Path, name: str) -> str:
    path = PureWindowsPath(name)  # Accepts both / and \ as separators.
    # A path outside the directory would resolve to the same file for raw and reference.
    if path.anchor or '..' in path.parts or '\0' in name:
        raise InputError(
            f'{list_path}: expected a path inside the dataset, such as 12.jpg, got {name!r}'
        )
    return path.as_posix()


def get_stem(name: str) -> str:
    """Return the path without its suffix, in Unicode NFC because macOS stores names in NFD."""
    return posixpath.splitext(unicodedata.normalize('NFC', name))[0]


class StemIndex:
    """Look up a directory's images by stem, which is how raw and reference images are paired."""

    def __init__(self, directory: Path, names: list[str]) -> None:
        self.directory = directory
        self.names = names
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_stem[get_stem(name)].append(name)

    def has_match(self, name: str) -> bool:
        return get_stem(name) in self._by_stem

    def find_match(self, name: str) -> Path | None:
        """Find the image with this exact name, or else the only one with the same stem."""
        candidates = self._by_stem.get(get_stem(name), [])
        if name in candidates:
            return self.directory / name
        if len(candidates) > 1:
            raise InputError(
                f'{self.directory}: {name} matches {" and ".join(candidates)}; keep only one'
            )
        return self.directory / candidates[0] if candidates else None


def read_all_or_raise(read: Callable[[_Name], _Content], names: list[_Name]) -> list[_Content]:
    """Read every item, or raise one InputError with a line for each failure."""
    contents = []
    errors = []
    for name in names:
        try:
            contents.append(read(name))
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError('\n'.join(errors))
    return contents

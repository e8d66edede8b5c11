"""Identify the content of an input file or bag directory."""

import hashlib
from pathlib import Path

from cmnet_ros.errors import InputError

_CHUNK_BYTES = 1 << 20


def get_file_status(path: Path) -> list[int]:
    """Return the size, modification time and status change time, or [] if `path` is unreadable."""
    try:
        statuses = [file.stat() for file in _list_files(path)]
    except (OSError, InputError):
        return []
    return [
        sum(status.st_size for status in statuses),
        max((status.st_mtime_ns for status in statuses), default=0),
        # Unlike the modification time, `cp -p` and `exiftool -P` cannot preserve this one.
        max((status.st_ctime_ns for status in statuses), default=0),
    ]


def compute_digest(path: Path) -> str:
    """Return the SHA-256 digest of the content, or '' if `path` is unreadable."""
    digest = hashlib.sha256()
    try:
        for file in _list_files(path):
            with file.open('rb') as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    digest.update(chunk)
    except (OSError, InputError):
        return ''
    return digest.hexdigest()


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    from cmnet_ros.media.bags.discovery import discover_bag_layout

    return [file.path for file in discover_bag_layout(path).files]

"""Atomic writes of files and directories, and validation of output paths."""

import errno
import hashlib
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cmnet_ros.errors import InputError

_DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT
_NOT_FOUND_ERRNOS = errno.ENOENT, errno.ENOTDIR, errno.ELOOP


class DiskFullError(InputError):
    """Raised when the disk is full. It aborts a batch, since later files would fail too."""


def make_write_error(target: Path, error: OSError) -> InputError:
    """Convert an OSError from writing `target` to an InputError."""
    if error.errno in _DISK_FULL_ERRNOS:
        return DiskFullError(
            f'{target}: the disk is full; free disk space and run the command again'
        )
    cause = error.strerror or error
    return InputError(f'{target}: cannot be written ({cause}); choose another path')


@contextmanager
def translate_write_errors(target: Path) -> Iterator[None]:
    """Raise an OSError from the block as an InputError that names `target`."""
    try:
        yield
    except OSError as error:
        raise make_write_error(target, error) from error


def check_not_exists(path: Path, overwrite: bool, path_description: str = 'name') -> None:
    """Raise InputError if `path` exists, even as a broken symlink, unless `overwrite` is set."""
    if os.path.lexists(path) and not overwrite:
        raise InputError(f'{path}: exists; choose another {path_description}, or pass --overwrite')


def check_accessible(path: Path) -> None:
    """Raise OSError if `path` cannot be examined; a missing path or a broken link passes.

    From Python 3.14, `Path.exists`, `is_dir` and `is_file` return False for every error.
    """
    try:
        path.stat()
    except OSError as error:
        if error.errno not in _NOT_FOUND_ERRNOS:
            raise


def get_file_ids(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """Return the (device, inode) pair of each path that exists, following symlinks."""
    file_ids = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            file_ids.add((status.st_dev, status.st_ino))
    return file_ids


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with create_staging_directory(path) as staging_directory:
        staged_path = staging_directory / path.name
        yield staged_path
        # Flush before the rename, or a power loss could leave `path` with incomplete contents.
        for written_path in (*staged_path.rglob('*'), staged_path):
            _flush_to_disk(written_path)
        if staged_path.is_dir() and os.path.lexists(path):
            _replace_directory(staged_path, path)
        else:
            staged_path.replace(path)
        _flush_to_disk(path.parent)


@contextmanager
def create_staging_directory(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling directory of `path`, and remove it when the block exits."""
    staging_directory = Path(
        tempfile.mkdtemp(prefix=f'{_get_staging_prefix(path)}.', dir=path.parent)
    )
    try:
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def remove_staging_directories(paths: Iterable[Path]) -> None:
    """Remove the staging directories that killed processes left for `paths`, and no others."""
    prefixes_by_directory: dict[Path, set[str]] = defaultdict(set)
    for path in paths:
        prefixes_by_directory[path.parent].add(_get_staging_prefix(path))
    for directory, prefixes in prefixes_by_directory.items():
        for staging_directory in directory.glob('.partial-*'):
            if staging_directory.stem in prefixes:
                shutil.rmtree(staging_directory, ignore_errors=True)


def _get_staging_prefix(path: Path) -> str:
    # Hash the name, since it may already have the file system's maximum length.
    return f'.partial-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}'


def _replace_directory(staged_path: Path, path: Path) -> None:
    """Move the old directory away first, since rename cannot replace a non-empty one."""
    backup_path = Path(tempfile.mkdtemp(dir=staged_path.parent), path.name)
    try:
        path.rename(backup_path)
        staged_path.rename(path)
    finally:
        if not os.path.lexists(path):
            backup_path.rename(path)


def _flush_to_disk(path: Path) -> None:
    if path.is_dir():
        # Windows and some network file systems cannot fsync a directory.
        with suppress(OSError):
            _fsync_path(path, os.O_RDONLY)
    else:
        _fsync_path(path, os.O_RDWR)


def _fsync_path(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class InputPaths:
    """Protects inputs from being overwritten. Compares inodes, so symlinks are detected too."""

    def __init__(self, paths: Iterable[Path]) -> None:
        paths = list(paths)
        self._input_ids = get_file_ids(paths)
        self._ancestor_ids = get_file_ids(
            {ancestor for path in paths for ancestor in _resolve_path(path).parents}
        )

    def check_output_path(self, target: Path) -> None:
        """Raise InputError if `target` is an input, contains one or is inside one."""
        resolved = _resolve_path(target)
        # If `target` is a symlink, the link itself is replaced, so its own ancestors count too.
        parent = _resolve_path(target.parent)
        ancestors = {*resolved.parents, parent, *parent.parents}
        for relation, paths, protected_ids in (
            ('is', [resolved], self._input_ids),
            ('contains', [resolved], self._ancestor_ids),
            ('lies inside', ancestors, self._input_ids),
        ):
            if not protected_ids.isdisjoint(get_file_ids(paths)):
                raise InputError(
                    f'{target}: {relation} the input, which is never changed; '
                    'choose an output path outside the input'
                )


def check_output_file(
    target: Path, input_paths: InputPaths, overwrite: bool, path_description: str = 'name'
) -> None:
    """Raise InputError if `target` is not writable, or if writing it would destroy user data.

    The hint in the message reads "choose another `path_description`".
    """
    with translate_write_errors(target):
        input_paths.check_output_path(target)
        if target.exists() and not target.is_file():
            raise InputError(f'{target}: is not a plain file; choose another {path_description}')
        check_not_exists(target, overwrite, path_description)
        existing_ancestor = next(filter(Path.exists, target.absolute().parents))
        with tempfile.TemporaryDirectory(prefix='.partial-', dir=existing_ancestor) as directory:
            Path(directory, target.name).touch()


@contextmanager
def cleanup_outputs(targets: Sequence[Path]) -> Iterator[None]:
    """Remove stale staging directories around the block, and new empty directories after it."""
    directories = {directory for target in targets for directory in target.parents}
    new_directories = [directory for directory in directories if not directory.exists()]
    remove_staging_directories(targets)
    try:
        yield
    finally:
        remove_staging_directories(targets)
        for directory in sorted(new_directories, reverse=True):
            with suppress(OSError):
                directory.rmdir()


def _resolve_path(path: Path) -> Path:
    # Before Python 3.13 (Humble, Jazzy), `Path.resolve` raises for a symlink loop.
    return Path(os.path.realpath(path))

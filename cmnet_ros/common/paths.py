"""Path expansion, display of file names, and directory traversal."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from cmnet_ros.common.atomic_write import check_accessible
from cmnet_ros.errors import make_read_error

# Metadata entries of operating systems and file servers, which are treated as hidden.
_SYSTEM_NAMES = {'__MACOSX', '$RECYCLE.BIN', 'System Volume Information', 'lost+found', '@eaDir'}


@dataclass
class DirectoryTree:
    """The recursive contents of a directory, sorted by name."""

    files: list[Path] = field(default_factory=list)
    directories: list[Path] = field(default_factory=list)
    skipped_paths: list[Path] = field(default_factory=list)
    """Hidden entries, and symlinks that would make a directory be visited twice."""
    errors: list[str] = field(default_factory=list)
    """An error message for each entry that could not be examined."""


def walk_directory(root: Path, is_leaf: Callable[[Path], bool] = lambda _: False) -> DirectoryTree:
    """List `root` recursively, following symlinks and visiting each directory once.

    A directory for which `is_leaf` is true is listed as a file.
    """
    tree = DirectoryTree()
    resolved_root = root.resolve()
    visited = set()

    def is_external_link(link: Path) -> bool:
        resolved = link.resolve()
        is_ancestor = resolved_root.is_relative_to(
            resolved
        ) or link.parent.resolve().is_relative_to(resolved)
        return not is_ancestor and not resolved.is_relative_to(resolved_root)

    def visit_entry(path: Path) -> None:
        if not is_hidden(path):
            check_accessible(path)
        if is_hidden(path) or (path.is_symlink() and path.is_dir() and not is_external_link(path)):
            tree.skipped_paths.append(path)
        elif path.is_dir() and not is_leaf(path):
            visit_directory(path)
        else:
            tree.files.append(path)

    def visit_directory(directory: Path) -> None:
        if (resolved := directory.resolve()) in visited:
            tree.skipped_paths.append(directory)
            return
        visited.add(resolved)
        tree.directories.append(directory)
        for path in sorted(directory.iterdir()):
            try:
                visit_entry(path)
            except OSError as error:
                tree.errors.append(str(make_read_error(path, error)))

    try:
        visit_directory(root)
    except OSError as error:
        raise make_read_error(root, error) from error
    return tree


def is_hidden(path: Path) -> bool:
    return path.name.startswith('.') or path.name in _SYSTEM_NAMES


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`, which the shell does not do in `--output=~/x`."""
    # `Path.expanduser` raises for an unknown user, as in a file named `~draft`.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a file name cannot inject terminal commands."""
    return ''.join(
        char if char.isprintable() or char == '\n' else ascii(char)[1:-1] for char in text
    )

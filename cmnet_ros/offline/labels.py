"""Find the label files of a YOLO, COCO or VOC dataset, and copy them to the output."""

import mmap
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from PIL import Image

from cmnet_ros.common.atomic_write import atomic_write
from cmnet_ros.common.paths import is_hidden
from cmnet_ros.offline.images import IMAGE_SUFFIXES
from cmnet_ros.offline.inputs import DirectoryContents, InputType
from cmnet_ros.offline.tasks import Task

# Index files list the paths from which training code loads the images.
_INDEX_SUFFIXES = {'.txt', '.yaml', '.yml', '.data'}
_TEXT_SUFFIXES = {*_INDEX_SUFFIXES, '.xml', '.json', '.jsonl', '.csv', '.names', '.pbtxt'}
_IMAGE_SUFFIX = re.compile(rf'({"|".join(map(re.escape, IMAGE_SUFFIXES))})\b'.encode(), re.I)
_PATH_START = rb'(?<![\w/.-])'
_PATH_COMPONENT_END = rb"""(?=[/\\'",\]]|\s*(?:#|$))"""
_NEXT_COMPONENT = re.compile(rb"""/([^/'",\]#\r\n]*)""")
_PATH_KEY = re.compile(rb"""(?:\xef\xbb\xbf)?\s*(?:path|train|val|test)\s*:\s*['"]?""")


def find_text_labels(contents: DirectoryContents) -> list[Path]:
    """Return all text files of a dataset, including class lists and splits.

    The directory is a dataset if it has data files, a text file has the stem of an image, or a
    text file mentions an image file.
    """
    stems = {source.path.stem for source in contents.inputs if source.input_type is InputType.IMAGE}
    text_files = [
        path
        for path in contents.skipped_paths
        if path.suffix.lower() in _TEXT_SUFFIXES and path.is_file() and not is_hidden(path)
    ]
    has_labels = contents.data_files or any(path.stem in stems for path in text_files)
    return (
        text_files if stems and (has_labels or any(map(_mentions_image_file, text_files))) else []
    )


def has_resized_outputs(tasks: Sequence[Task]) -> bool:
    """Return whether an existing image output differs in size from its input."""
    finished = (task for task in tasks if task.output_type is InputType.IMAGE and task.is_done())
    sizes = ({read_image_size(task.source.path), read_image_size(task.target)} for task in finished)
    return any(len(pair - {None}) > 1 for pair in sizes)


def read_image_size(path: Path) -> tuple[int, int] | None:
    """Return the (width, height) in the file's header, or None if it is unreadable."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        return image.size
    from pillow_heif import open_heif

    with suppress(Exception):  # The errors of pillow-heif share no base class.
        return cast(tuple[int, int], open_heif(path).size)
    return None


def copy_label(label: Path, target: Path, root: Path, output_directory: Path) -> None:
    """Copy `label`. In an index file, redirect the paths into `root` to `output_directory`."""
    with label.open('rb') as source, atomic_write(target) as path, path.open('wb') as output:
        if label.suffix.lower() not in _INDEX_SUFFIXES:
            shutil.copyfileobj(source, output)
            return
        pattern = _compile_root_pattern(root)
        new_root = os.fsencode(output_directory.resolve())

        def redirect_path(match: re.Match[bytes]) -> bytes:
            return new_root if _refers_to_root(match, root, label.parent) else match[0]

        output.writelines(pattern.sub(redirect_path, line) for line in source)


def _compile_root_pattern(root: Path) -> re.Pattern[bytes]:
    """Match the absolute path of `root`, or its last components after any `./` and `../`.

    A relative path starts at the training program's directory, which is unknown.
    """
    roots = root.absolute(), root.resolve()
    tails = {Path(*path.parts[index:]) for path in roots for index in range(1, len(path.parts))}
    absolute, relative = (
        b'|'.join(re.escape(os.fsencode(path)) for path in paths) for paths in (roots, tails)
    )
    return re.compile(
        rb'%s(?:%s|(?P<relative>(?:\.\.?/)*(?:%s)))%s'
        % (_PATH_START, absolute, relative, _PATH_COMPONENT_END)
    )


def _refers_to_root(match: re.Match[bytes], root: Path, label_directory: Path) -> bool:
    """Distinguish a path to `root` from a class or a subdirectory that has the same name."""
    if not match['relative']:
        return True
    for base_directory in root, label_directory:
        path = base_directory / os.fsdecode(match[0])
        if path.is_dir() and root.resolve() in path.resolve().parents:
            return False
    if entry := _NEXT_COMPONENT.match(match.string, match.end()):
        name = os.fsdecode(entry[1]).strip()
        # Annotations may follow the path after a space.
        return any(os.path.lexists(root / text) for text in (name, *name.split()[:1]))
    return b'/' in match[0] or bool(_PATH_KEY.fullmatch(match.string, 0, match.start()))


def _mentions_image_file(path: Path) -> bool:
    # Memory-mapped, because COCO files can be gigabytes long. An empty file raises ValueError.
    with (
        suppress(OSError, ValueError),
        path.open('rb') as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        return bool(_IMAGE_SUFFIX.search(text))
    return False

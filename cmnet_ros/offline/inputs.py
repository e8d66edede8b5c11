"""Detect the type of an input path, scan directories, and check which options apply."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import filterfalse
from pathlib import Path

from cmnet_ros.common.atomic_write import check_accessible
from cmnet_ros.common.paths import is_hidden, walk_directory
from cmnet_ros.common.progress import FileErrorMessage, Progress, SubProgress
from cmnet_ros.errors import InputError, make_read_error
from cmnet_ros.media.video.suffixes import VIDEO_SUFFIXES
from cmnet_ros.offline.data_files import describe_data_files, find_data_files
from cmnet_ros.offline.images import IMAGE_SUFFIXES


class InputType(Enum):
    """What an input or output path contains."""

    IMAGE = 'image'
    VIDEO = 'video'
    BAG = 'bag'
    DIRECTORY = 'directory'


Conversion = tuple[InputType, InputType]
"""The type of an input and the type of its output."""

_IMAGE, _VIDEO, _BAG, _DIRECTORY = ((input_type, input_type) for input_type in InputType)
_BAG_TO_VIDEO = InputType.BAG, InputType.VIDEO

# Each row is an option, the conversions that it affects, and their description.
# An option with two rows must satisfy both.
_OPTION_SCOPES: list[tuple[str, set[Conversion], str]] = [
    ('--topic', {_BAG, _BAG_TO_VIDEO}, 'bags'),
    ('--stereo', {_BAG}, 'bags that are written as bags'),
    ('--detector-weights', {_BAG}, 'bags that are written as bags; otherwise use --weights'),
    ('--hold', {_VIDEO, _BAG, _BAG_TO_VIDEO}, 'videos and bags; for images, use --consistent'),
    ('--bit-depth', {_IMAGE, _BAG, _BAG_TO_VIDEO}, 'images and bags'),
    ('--quality', {_BAG}, "a bag's JPEG topics; an image file keeps its own quality"),
    ('--video-bitrate-kbps', {_BAG}, "a bag's video topics; a video file has a constant quality"),
    ('--compare', {_IMAGE, _VIDEO, _BAG_TO_VIDEO}, 'images and videos; for a bag, use -o OUT.mp4'),
    ('--consistent', {_DIRECTORY}, 'a directory of images; for videos and bags, use --hold'),
    ('--consistent', {_IMAGE}, 'a directory of images; for videos and bags, use --hold'),
    ('--scheduler', {_DIRECTORY}, 'a directory'),
]
_TYPE_BY_SUFFIX = {
    **dict.fromkeys(IMAGE_SUFFIXES, InputType.IMAGE),
    **dict.fromkeys(VIDEO_SUFFIXES, InputType.VIDEO),
}
_MAX_SKIPPED_CATEGORIES = 6


@dataclass(frozen=True)
class Input:
    """An image file, a video or a bag."""

    path: Path
    input_type: InputType
    size_bytes: int
    """At least 1, because it is the input's weight in the progress bar."""


@dataclass
class DirectoryContents:
    """The result of a recursive directory scan, sorted by path."""

    inputs: list[Input] = field(default_factory=list)
    directories: list[Path] = field(default_factory=list)
    skipped_paths: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One message for each path that could not be read."""
    data_files: list[Path] = field(default_factory=list)
    """Depth, segmentation, ground-truth and mask files, which are not among `inputs`."""

    def report_skipped(self, progress: Progress) -> None:
        """Warn about the skipped paths, counted by category, data files and unreadable paths."""
        for line in describe_data_files(self.data_files, [item.path for item in self.inputs]):
            progress.warn(line)
        if self.skipped_paths:
            counts = Counter(map(_categorize_skipped_path, self.skipped_paths))
            largest = counts.most_common(_MAX_SKIPPED_CATEGORIES)
            summary = ', '.join(f'{count} {category}' for category, count in largest)
            ellipsis = ', ...' if len(counts) > _MAX_SKIPPED_CATEGORIES else ''
            progress.warn(f'skipped: {summary}{ellipsis}')
        for message in self.errors:
            progress.warn(FileErrorMessage(message))


def detect_input_type(path: Path) -> InputType:
    """Return the type of `path`, or raise InputError if it is unreadable or unsupported."""
    try:
        path.stat()
        input_type = _classify_path(path)
    except OSError as error:
        raise make_read_error(path, error) from error
    if input_type is None:
        raise InputError(
            f'{path}: is not an image, a video or a bag; expected a bag, a directory, '
            f'or a file with one of the suffixes {" ".join(sorted(_TYPE_BY_SUFFIX))}'
        )
    return input_type


def make_input(path: Path, input_type: InputType) -> Input:
    files = filter(Path.is_file, path.iterdir()) if path.is_dir() else [path]
    return Input(path, input_type, max(1, sum(file.stat().st_size for file in files)))


def scan_source(source: Path, options: Collection[str]) -> DirectoryContents:
    """List a directory or a single input that is only read, and check that `options` apply."""
    input_type = detect_input_type(source)
    contents = (
        scan_directory(source)
        if input_type is InputType.DIRECTORY
        else DirectoryContents([make_input(source, input_type)])
    )
    conversions = {(item.input_type, item.input_type) for item in contents.inputs}
    check_options_apply(options, source, conversions)
    return contents


def scan_directory(root: Path) -> DirectoryContents:
    """Find the images, videos and bags below `root`. Raise InputError if there are none."""
    tree = walk_directory(root, is_leaf=_is_bag)
    contents = DirectoryContents([], tree.directories, tree.skipped_paths, tree.errors)
    contents.data_files = find_data_files(root, list(filter(os.path.isfile, tree.files)))
    data_files = set(contents.data_files)
    for path in filterfalse(data_files.__contains__, tree.files):
        try:
            if input_type := _classify_path(path):
                contents.inputs.append(make_input(path, input_type))
            else:
                contents.skipped_paths.append(path)
        except OSError as error:
            contents.errors.append(str(make_read_error(path, error)))
    if not contents.inputs and not data_files:
        empty_message = f'{root}: contains no images, videos or bags; choose another directory'
        raise InputError(next(iter(contents.errors), empty_message))
    return contents


def split_progress(inputs: Sequence[Input], progress: Progress) -> Iterator[SubProgress]:
    """Divide `progress` into consecutive intervals, in proportion to the sizes of `inputs`."""
    total_bytes = sum(source.size_bytes for source in inputs)
    start_bytes = 0
    for source in inputs:
        yield SubProgress(progress, start_bytes / total_bytes, source.size_bytes / total_bytes)
        start_bytes += source.size_bytes


def check_options_apply(
    options: Collection[str], source: Path, conversions: set[Conversion]
) -> None:
    """Raise InputError if one of `options` would affect none of `conversions`."""
    for option, scope, description in _OPTION_SCOPES:
        if option in options and scope.isdisjoint(conversions):
            raise InputError(f'{option}: does not apply to {source}; it is for {description}')


def _classify_path(path: Path) -> InputType | None:
    if path.exists() and not (path.is_file() or path.is_dir()):
        return None  # Opening a named pipe would block.
    if not path.is_dir() and (input_type := _TYPE_BY_SUFFIX.get(path.suffix.lower())):
        check_accessible(path)
        return input_type
    if _is_bag(path):
        return InputType.BAG
    return InputType.DIRECTORY if path.is_dir() else None


def _is_bag(path: Path) -> bool:
    from cmnet_ros.media.bags.discovery import is_bag

    return is_bag(path)


def _categorize_skipped_path(path: Path) -> str:
    if is_hidden(path):
        return 'hidden'
    return 'duplicate directory' if path.is_dir() else path.suffix.lower() or 'without a suffix'

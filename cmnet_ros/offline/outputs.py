"""Choose output paths, and check that writing to them destroys no other data."""

import os
import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from cmnet_ros.common.atomic_write import InputPaths
from cmnet_ros.common.paths import expand_user_path
from cmnet_ros.errors import InputError
from cmnet_ros.media.video.suffixes import OUTPUT_FORMAT_NAMES
from cmnet_ros.offline.inputs import Input, InputType
from cmnet_ros.offline.tasks import Task, is_bag_directory

_DEFAULT_VIDEO_SUFFIX = '.mp4'
_UNFINISHED_ROS1_BAG_SUFFIX = '.active'
_MACOS_METADATA_PREFIXES = '._', '.DS_Store'


def collect_input_paths(inputs: Iterable[Input], other_paths: Iterable[Path] = ()) -> InputPaths:
    """Collect the paths that no output may replace: each input, its files, and `other_paths`."""
    paths = list(other_paths)
    for source in inputs:
        paths += [source.path, *(source.path.iterdir() if source.path.is_dir() else ())]
    return InputPaths(paths)


def create_file_task(source: Input, output_argument: str) -> Task:
    """Create the task for one input. As with `cp`, the output goes into a directory if given one.

    A bag directory given as the output of a bag is the output itself. `output_argument` is a
    string because Path drops the trailing slash that marks a new directory.
    """
    target = expand_user_path(output_argument)
    if target.is_dir():
        is_parent = not (source.input_type is InputType.BAG and is_bag_directory(target))
    else:
        is_parent = output_argument.endswith(('/', os.sep)) and not source.path.is_dir()
    if is_parent:
        # `abspath` normalizes `..` without following links, unlike `Path.resolve`.
        target /= _get_output_name(source, Path(os.path.abspath(source.path))).name  # noqa: PTH100
    return Task(source, target)


def create_directory_tasks(
    root: Path, inputs: Sequence[Input], output_directory: Path
) -> list[Task]:
    """Mirror the paths below `root`. If two outputs collide, one repeats its suffix."""
    normalize = _fold_case if _is_case_insensitive(output_directory) else str
    input_names = {source: source.path.relative_to(root) for source in inputs}
    output_names = {source: _get_output_name(source, input_names[source]) for source in inputs}
    used_names = {normalize(parent) for name in input_names.values() for parent in name.parents}
    targets = {}
    # Inputs whose name is unchanged go first, so that they win any collision.
    for source in sorted(inputs, key=lambda source: output_names[source] != input_names[source]):
        name = output_names[source]
        while normalize(name) in used_names:
            name = name.with_name(name.name + (name.suffix or '_'))
        used_names.add(normalize(name))
        targets[source] = output_directory / name
    return [Task(source, targets[source]) for source in inputs]


def check_replaceable(task: Task) -> None:
    """Raise InputError unless the target is absent, a regular file, or a bag and nothing else."""
    target = task.target
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f'{target}: is a device or a pipe; choose a regular file')
    if not target.is_dir():
        return
    if task.output_type is not InputType.BAG or not is_bag_directory(target):
        raise InputError(f'{target}: is a directory, which is never replaced; move or rename it')
    from cmnet_ros.media.bags.discovery import SQLITE_SIDECAR_SUFFIXES, discover_bag_layout
    from cmnet_ros.media.bags.metadata import METADATA_FILE_NAME

    bag_file_names = {METADATA_FILE_NAME} | {
        file.path.name + suffix
        for file in discover_bag_layout(target).files
        for suffix in ('', *SQLITE_SIDECAR_SUFFIXES)
    }
    for path in target.iterdir():
        if path.name not in bag_file_names and not path.name.startswith(_MACOS_METADATA_PREFIXES):
            raise InputError(
                f'{target}: contains {path.name}, which is not part of the bag; move it elsewhere'
            )


def _get_output_name(source: Input, name: Path) -> Path:
    """Append the output format's suffix to `name` if it differs from the input's.

    x.avi becomes x.avi.mp4. As x.mp4, it would make a rerun skip an x.mp4 that is added later.
    """
    if source.path.is_file() and name.suffix == _UNFINISHED_ROS1_BAG_SUFFIX:
        return name.with_name(name.name + Path(name.stem).suffix)
    if source.input_type is InputType.VIDEO and name.suffix.lower() not in OUTPUT_FORMAT_NAMES:
        return name.with_name(name.name + _DEFAULT_VIDEO_SUFFIX)
    return name


def _is_case_insensitive(directory: Path) -> bool:
    """Test whether the file system ignores case, as on memory cards, macOS and Windows."""
    ancestor = next(filter(Path.exists, (directory, *directory.absolute().parents)))
    with tempfile.NamedTemporaryFile(prefix='.partial-', dir=ancestor) as probe:
        return (ancestor / Path(probe.name).name.upper()).exists()


def _fold_case(name: Path) -> str:
    return unicodedata.normalize('NFC', str(name)).casefold()

"""Read the frames of a bag, video, image or directory, each labeled with its camera name."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cmnet_ros.common.progress import FileErrorMessage, Progress
from cmnet_ros.errors import InputError, make_read_error
from cmnet_ros.offline.bags import read_bag_frames
from cmnet_ros.offline.bit_depths import detect_directory_bit_depth
from cmnet_ros.offline.images import read_image_frames
from cmnet_ros.offline.inputs import (
    Input,
    InputType,
    detect_input_type,
    scan_directory,
    split_progress,
)
from cmnet_ros.offline.job import Job, LazyFrame
from cmnet_ros.offline.videos import read_video_frames

_FRAME_READERS = {
    InputType.IMAGE: read_image_frames,
    InputType.VIDEO: read_video_frames,
    InputType.BAG: read_bag_frames,
}
# DCF directory names such as 101GOPRO. A camera starts a new one when the previous one is full.
_DCF_DIRECTORY = re.compile(r'[1-9]\d\d(?=\d*[A-Z_])[0-9A-Z_]{5}')
_MAX_IMAGE_GROUPS = 12


def read_input_frames(source: Path, job: Job, progress: Progress) -> Iterator[LazyFrame]:
    """Yield the frames of `source`. In a directory, an unreadable file only causes a warning."""
    if (input_type := detect_input_type(source)) is not InputType.DIRECTORY:
        yield from _FRAME_READERS[input_type](source, job, progress)
        return
    contents = scan_directory(source)
    contents.report_skipped(progress)
    images = [entry for entry in contents.inputs if entry.input_type is InputType.IMAGE]
    job = detect_directory_bit_depth(source, [image.path for image in images], job, progress)
    groups = _group_directories({image.path.relative_to(source).parent for image in images})
    input_progresses = split_progress(contents.inputs, progress)
    for entry, input_progress in zip(contents.inputs, input_progresses, strict=True):
        try:
            for frame in _FRAME_READERS[entry.input_type](entry.path, job, input_progress):
                yield _qualify_frame_names(source, entry, frame, groups)
        except InputError as error:
            progress.warn(FileErrorMessage(error))
        except OSError as error:
            progress.warn(FileErrorMessage(make_read_error(entry.path, error)))
        input_progress.update(1.0)


def _group_directories(directories: set[Path]) -> dict[Path, Path]:
    """Map each directory to its report section, merging into parents if there are too many."""
    components = {
        directory: [part for part in directory.parts if not _DCF_DIRECTORY.fullmatch(part)]
        for directory in directories
    }
    for depth in range(max(map(len, components.values()), default=0), 0, -1):
        groups = {directory: Path(*components[directory][:depth]) for directory in directories}
        if 1 < len(set(groups.values())) <= _MAX_IMAGE_GROUPS:
            return groups
    return dict.fromkeys(directories, Path())


def _qualify_frame_names(
    root: Path, entry: Input, frame: LazyFrame, groups: dict[Path, Path]
) -> LazyFrame:
    """Add the path relative to `root`, because file names and topic names are not unique."""
    name = entry.path.relative_to(root).as_posix()
    if entry.input_type is InputType.IMAGE:
        group = root.resolve().name / groups[Path(name).parent]
        return replace(frame, camera=group.as_posix(), name=name)
    camera = f'{name}: {frame.camera}' if entry.input_type is InputType.BAG else name
    return replace(frame, camera=camera)

"""Select the files of a directory that are copied instead of enhanced, and copy them."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from cmnet_ros.common.atomic_write import atomic_write
from cmnet_ros.offline.inputs import DirectoryContents, InputType
from cmnet_ros.offline.labels import copy_label, find_text_labels
from cmnet_ros.offline.sidecars import find_sidecars
from cmnet_ros.offline.tasks import Task


class CopyType(Enum):
    """Why a file is copied."""

    TEXT_LABEL = 'text label'
    DATA = 'data'
    SIDECAR = 'sidecar'


@dataclass(frozen=True)
class FileCopy:
    """A file and the path of its copy."""

    source: Path
    target: Path
    copy_type: CopyType

    @property
    def is_label(self) -> bool:
        """Whether the file refers to pixel coordinates, so that resizing invalidates it."""
        return self.copy_type is not CopyType.SIDECAR

    @property
    def is_verbatim(self) -> bool:
        return self.copy_type is not CopyType.TEXT_LABEL

    def run(self, root: Path, output_directory: Path) -> None:
        if self.is_verbatim:
            copy_file(self.source, self.target)
        else:
            copy_label(self.source, self.target, root, output_directory)


def copy_file(source: Path, target: Path) -> None:
    with atomic_write(target) as staging_path:
        shutil.copyfile(source, staging_path)


def create_copies(
    root: Path, contents: DirectoryContents, tasks: Sequence[Task], output_directory: Path
) -> list[FileCopy]:
    """Return the copies of the labels, data files and video sidecars in `contents`."""
    video_targets = {
        task.source.path: task.target for task in tasks if task.output_type is InputType.VIDEO
    }
    sidecars = find_sidecars(contents.skipped_paths, video_targets, root, output_directory)
    copies = {
        target: FileCopy(source, target, CopyType.SIDECAR) for target, source in sidecars.items()
    }
    for copy_type, paths in (
        (CopyType.DATA, contents.data_files),
        (CopyType.TEXT_LABEL, find_text_labels(contents)),
    ):
        for path in paths:
            target = output_directory / path.relative_to(root)
            copies.setdefault(target, FileCopy(path, target, copy_type))
    return list(copies.values())

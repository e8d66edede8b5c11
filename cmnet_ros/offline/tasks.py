"""The unit of offline work: one input and its output path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cmnet_ros.common.atomic_write import DiskFullError, make_write_error
from cmnet_ros.common.memory_errors import describe_error, is_out_of_memory
from cmnet_ros.common.progress import Progress, WarningCollector
from cmnet_ros.errors import EnhancementError, InputError, make_read_error
from cmnet_ros.media.video.suffixes import VIDEO_SUFFIXES
from cmnet_ros.model.correction import Correction
from cmnet_ros.offline.fingerprints import compute_digest
from cmnet_ros.offline.images import enhance_image_file
from cmnet_ros.offline.inputs import Input, InputType
from cmnet_ros.offline.job import Job


@dataclass(frozen=True)
class Task:
    """An input and its output path. The caller checks that `target` may be replaced."""

    source: Input
    target: Path

    @property
    def output_type(self) -> InputType:
        input_type = self.source.input_type
        has_video_suffix = self.target.suffix.lower() in VIDEO_SUFFIXES
        return InputType.VIDEO if input_type is InputType.BAG and has_video_suffix else input_type

    def is_done(self) -> bool:
        """Return whether the output exists. Writes are atomic, so it is then complete."""
        return self.target.is_file() or (
            self.output_type is InputType.BAG and is_bag_directory(self.target)
        )

    def run(self, job: Job, progress: Progress, correction: Correction | None = None) -> None:
        """Write the output. `correction` is a shared correction, and affects only image files."""
        source = self.source.path
        try:
            if self.source.input_type is InputType.IMAGE:
                enhance_image_file(source, self.target, job, progress, correction)
            elif self.source.input_type is InputType.VIDEO:
                from cmnet_ros.offline.videos import enhance_video

                enhance_video(source, self.target, job, progress)
            else:
                from cmnet_ros.offline.bags import convert_bag_to_video, enhance_bag

                convert = enhance_bag if self.output_type is InputType.BAG else convert_bag_to_video
                convert(source, self.target, job, progress)
        except EnhancementError as error:
            raise InputError(f'{source}: {error}') from error
        except OSError as error:
            if error.filename == str(source):
                raise make_read_error(source, error) from error
            raise make_write_error(self.target, error) from error

    def try_run(
        self, job: Job, progress: Progress, correction: Correction | None = None
    ) -> str | None:
        """Run the task, and return an error message if it fails. A full disk still raises."""
        try:
            self.run(job, progress, correction)
        except DiskFullError:
            raise
        except Exception as error:  # noqa: BLE001
            if is_out_of_memory(error):
                return f'{self.target} was not written: {describe_error(error)}'
            if isinstance(error, InputError):
                starts_with_path = str(error).startswith((str(self.source.path), str(self.target)))
                return str(error) if starts_with_path else f'{self.source.path}: {error}'
            # A decoder may raise anything for a corrupt file, and the batch must continue.
            return f'{self.source.path}: failed with {error!r}'
        return None

    def run_and_collect_result(self, job: Job, correction: Correction | None) -> 'TaskResult':
        """Run the task without a progress display, as on a worker thread."""
        collector = WarningCollector()
        result = self.run_with_digest(job, collector, correction)
        return replace(result, warnings=collector.warnings)

    def run_with_digest(
        self, job: Job, progress: Progress, correction: Correction | None = None
    ) -> 'TaskResult':
        """Hash the input and then run the task, so that a change during the run is detectable."""
        digest = compute_digest(self.source.path)
        return TaskResult(self, self.try_run(job, progress, correction), input_digest=digest)


@dataclass(frozen=True)
class TaskResult:
    """A finished task, its error message if it failed, and its warnings."""

    task: Task
    error: str | None
    warnings: Sequence[str] = ()
    input_digest: str = ''


def is_bag_directory(path: Path) -> bool:
    """Return whether `path` is a directory with bag metadata.

    This is stricter than `is_bag`, so that a directory which merely contains a storage file is
    never replaced as an earlier output.
    """
    from cmnet_ros.media.bags.metadata import read_metadata

    return path.is_dir() and read_metadata(path) is not None

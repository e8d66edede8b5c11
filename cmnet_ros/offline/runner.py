"""Run the enhancement of every input in a directory."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from cmnet_ros.common.atomic_write import (
    cleanup_outputs,
    create_staging_directory,
    make_write_error,
    translate_write_errors,
)
from cmnet_ros.common.progress import Progress
from cmnet_ros.errors import InputError, make_read_error
from cmnet_ros.media.video.suffixes import VIDEO_SUFFIXES
from cmnet_ros.model.correction import Correction
from cmnet_ros.offline.bit_depths import detect_directory_bit_depth
from cmnet_ros.offline.copies import FileCopy, create_copies
from cmnet_ros.offline.fingerprints import compute_digest
from cmnet_ros.offline.inputs import DirectoryContents, InputType, split_progress
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.journal import JOURNAL_FILE_NAME, Journal
from cmnet_ros.offline.labels import has_resized_outputs
from cmnet_ros.offline.local_execution import TaskResults, run_tasks_locally
from cmnet_ros.offline.outputs import check_replaceable, collect_input_paths, create_directory_tasks
from cmnet_ros.offline.shared_correction import SHARED_CORRECTION_FILE_NAME, open_shared_correction
from cmnet_ros.offline.staleness import COPY_SETTINGS, StalenessChecker
from cmnet_ros.offline.tasks import Task


@dataclass(frozen=True)
class DirectoryJob:
    """The paths and options for enhancing one directory."""

    source: Path
    output: Path
    overwrite: bool = False
    consistent: bool = False
    """Apply one shared correction to all image files."""
    scheduler: str | None = None
    """The address of a Dask scheduler, or None to run on this machine."""


@dataclass
class BatchCounts:
    """The number of inputs with each outcome, and of label and sidecar files copied."""

    enhanced: int = 0
    skipped: int = 0
    failed: int = 0
    stale: int = 0
    labels: int = 0
    sidecars: int = 0

    def __str__(self) -> str:
        optional_counts = (
            (self.skipped, 'already done (--overwrite regenerates them)'),
            (self.labels, 'label files copied'),
            (self.sidecars, 'sidecar files copied'),
            (self.stale, 'stale (delete them and rerun, or pass --overwrite)'),
            (self.failed, 'failed'),
        )
        parts = (f'{count} {description}' for count, description in optional_counts if count)
        return ', '.join([f'{self.enhanced} enhanced', *parts])


def enhance_directory(
    batch: DirectoryJob, contents: DirectoryContents, job: Job, progress: Progress
) -> BatchCounts:
    """Enhance `contents`, the scan of `batch.source`. A failed input is reported and counted."""
    with translate_write_errors(batch.output):
        tasks, copies = _create_checked_outputs(batch, contents)
        copied_paths = {copy.source for copy in copies}
        skipped_paths = [path for path in contents.skipped_paths if path not in copied_paths]
        replace(contents, skipped_paths=skipped_paths).report_skipped(progress)
        copies = _exclude_invalid_labels(batch, job, tasks, copies, progress)
        counts = BatchCounts(failed=len(contents.errors))
        image_paths = [task.source.path for task in tasks if task.output_type is InputType.IMAGE]
        job = detect_directory_bit_depth(batch.source, image_paths, job, progress)
        journal = Journal(batch.output)
        correction_path = batch.output / SHARED_CORRECTION_FILE_NAME
        checker = StalenessChecker(journal, job, correction_path, batch.consistent)
        pending = _select_pending_tasks(tasks, batch.overwrite, checker, counts, progress)
        pending_copies = _select_pending_copies(copies, batch.overwrite, checker, counts, progress)
        targets = [
            correction_path,
            *(copy.target for copy in copies),
            *(task.target for task in tasks),
        ]
        with cleanup_outputs(targets), closing(journal):
            journal.record_pending(
                [(task.source.path, task.target, checker.get_settings(task)) for task in pending]
                + [(copy.source, copy.target, COPY_SETTINGS) for copy in pending_copies]
            )
            if pending:
                with _open_correction(batch, tasks, pending, job) as correction:
                    results = (
                        run_tasks_locally(pending, job, correction, progress)
                        if batch.scheduler is None
                        else _run_on_cluster(batch.scheduler, batch, pending, job, correction)
                    )
                    _report_results(results, pending, journal, counts, progress)
            _run_copies(batch, pending_copies, journal, counts, progress)
    return counts


def _create_checked_outputs(
    batch: DirectoryJob, contents: DirectoryContents
) -> tuple[list[Task], list[FileCopy]]:
    """Create the tasks and copies, and raise InputError if any output would overlap an input."""
    collect_input_paths(contents.inputs, contents.directories).check_output_path(batch.output)
    has_video_suffix = batch.output.suffix.lower() in VIDEO_SUFFIXES
    if (os.path.lexists(batch.output) or has_video_suffix) and not batch.output.is_dir():
        raise InputError(
            f'{batch.output}: is not a directory, but the input is; pass a directory as --output'
        )
    tasks = create_directory_tasks(batch.source, contents.inputs, batch.output)
    copies = create_copies(batch.source, contents, tasks, batch.output)
    other_paths = [*contents.directories, *(copy.source for copy in copies)]
    input_paths = collect_input_paths(contents.inputs, other_paths)
    input_paths.check_output_path(batch.output / JOURNAL_FILE_NAME)
    for target in (*(task.target for task in tasks), *(copy.target for copy in copies)):
        input_paths.check_output_path(target)
    return tasks, copies


def _exclude_invalid_labels(
    batch: DirectoryJob, job: Job, tasks: Sequence[Task], copies: list[FileCopy], progress: Progress
) -> list[FileCopy]:
    """Exclude the labels if resized images would invalidate their coordinates."""
    labels = [copy for copy in copies if copy.is_label]
    new_labels = {label for label in labels if not label.target.exists()}
    resized_images = 'images written with --output-width or --compare'
    resizes = job.compare or job.settings.output_width
    if resizes and len(new_labels) < len(labels):
        raise InputError(
            f'{batch.output}: its labels would not match {resized_images}; choose another directory'
        )
    if not new_labels or not (resizes or (not batch.overwrite and has_resized_outputs(tasks))):
        return copies
    progress.warn(
        f'skipped {len(new_labels)} label files, because their coordinates do not match '
        f'{resized_images}; to copy them, rerun with --overwrite and without those options'
    )
    return [copy for copy in copies if copy not in new_labels]


def _select_pending_tasks(
    tasks: Sequence[Task],
    overwrite: bool,
    checker: StalenessChecker,
    counts: BatchCounts,
    progress: Progress,
) -> list[Task]:
    """Select the tasks to run, and add the others to `counts`."""
    pending = []
    for task in tasks:
        if overwrite or not task.is_done():
            try:
                check_replaceable(task)
                pending.append(task)
            except InputError as error:
                counts.failed += 1
                progress.warn(str(error))
        elif reason := checker.check_task(task):
            counts.stale += 1
            progress.warn(f'{task.target}: is stale: {reason}')
        else:
            counts.skipped += 1
    if checker.unrecorded_count:
        progress.warn(
            f'{checker.unrecorded_count} existing outputs have no record in {JOURNAL_FILE_NAME}, '
            'so their settings are unknown'
        )
    return pending


def _select_pending_copies(
    copies: Sequence[FileCopy],
    overwrite: bool,
    checker: StalenessChecker,
    counts: BatchCounts,
    progress: Progress,
) -> list[FileCopy]:
    pending = []
    for copy in copies:
        if overwrite or not copy.target.exists():
            pending.append(copy)
        elif reason := checker.check_copy(copy.source, copy.target, is_verbatim=copy.is_verbatim):
            counts.stale += 1
            progress.warn(f'{copy.target}: is stale: {reason}')
    return pending


def _open_correction(
    batch: DirectoryJob, tasks: Sequence[Task], pending: Sequence[Task], job: Job
) -> AbstractContextManager[Correction | None]:
    if not any(task.output_type is InputType.IMAGE for task in pending):
        return nullcontext()
    image_tasks = [task for task in tasks if task.output_type is InputType.IMAGE]
    path = batch.output / SHARED_CORRECTION_FILE_NAME
    return open_shared_correction(
        path, image_tasks, job, consistent=batch.consistent, overwrite=batch.overwrite
    )


def _run_on_cluster(
    address: str,
    batch: DirectoryJob,
    tasks: Sequence[Task],
    job: Job,
    correction: Correction | None,
) -> TaskResults:
    from cmnet_ros.offline.cluster import SharedPaths, run_tasks_on_cluster

    batch.output.mkdir(parents=True, exist_ok=True)
    with create_staging_directory(batch.output / SHARED_CORRECTION_FILE_NAME) as marker:
        paths = SharedPaths(batch.source.absolute(), marker.absolute())
        yield from run_tasks_on_cluster(address, paths, tasks, job, correction)


def _report_results(
    results: TaskResults,
    tasks: Sequence[Task],
    journal: Journal,
    counts: BatchCounts,
    progress: Progress,
) -> None:
    """Consume `results`, and update `journal`, `counts` and `progress` as each task finishes."""
    intervals = split_progress([task.source for task in tasks], progress)
    weights = {task: interval.weight for task, interval in zip(tasks, intervals, strict=True)}
    done_fraction = 0.0
    with closing(results):
        for result in results:
            for warning in result.warnings:
                progress.warn(warning)
            if result.error:
                counts.failed += 1
                progress.warn(result.error)
            else:
                counts.enhanced += 1
                journal.record_completed(result.task.target, result.input_digest)
            done_fraction += weights[result.task]
            progress.update(done_fraction)


def _run_copies(
    batch: DirectoryJob,
    copies: Sequence[FileCopy],
    journal: Journal,
    counts: BatchCounts,
    progress: Progress,
) -> None:
    for copy in copies:
        digest = compute_digest(copy.source)
        try:
            copy.run(batch.source, batch.output)
        except OSError as error:
            if error.filename != str(copy.source) or error.filename2:
                raise make_write_error(copy.target, error) from error
            counts.failed += 1
            progress.warn(str(make_read_error(copy.source, error)))
        else:
            journal.record_completed(copy.target, digest)
            counts.labels += copy.is_label
            counts.sidecars += not copy.is_label

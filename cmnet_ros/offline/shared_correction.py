"""Store the correction of `--consistent` in the output directory, so that a rerun reuses it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cmnet_ros.common.atomic_write import atomic_write
from cmnet_ros.errors import InputError
from cmnet_ros.model.correction import Correction
from cmnet_ros.offline.images import compute_shared_correction
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.tasks import Task

SHARED_CORRECTION_FILE_NAME = '.cmnet-survey.safetensors'
# A shared correction has no detail and no denoising.
_STORED_FIELDS = 'black', 'white', 'table', 'maps'
_OVERWRITE_HINT = 'pass --overwrite to regenerate the outputs'


@contextmanager
def open_shared_correction(
    path: Path, image_tasks: Sequence[Task], job: Job, *, consistent: bool, overwrite: bool
) -> Iterator[Correction | None]:
    """Yield the correction for `image_tasks`, or None if `consistent` is false.

    The file at `path` exists only while every image output was written with its correction.
    When outputs are being overwritten, it is therefore written after the block has finished.
    """
    has_outputs = any(task.is_done() for task in image_tasks)
    if has_outputs and not overwrite:
        if consistent != path.exists():
            quantifier = 'not all' if consistent else 'all'
            action = 'omit' if consistent else 'pass'
            raise InputError(
                f'{path.parent}: existing images were {quantifier} written with one --consistent '
                f'correction; {action} --consistent, or {_OVERWRITE_HINT}'
            )
        yield _read_correction(path, job) if consistent else None
        return
    source_paths = [task.source.path for task in image_tasks]
    correction = compute_shared_correction(source_paths, job) if consistent else None
    path.unlink(missing_ok=True)
    if correction and not has_outputs:
        _write_correction(path, correction, job)
    yield correction
    if correction and has_outputs:
        _write_correction(path, correction, job)


def find_correction_mismatch(path: Path, job: Job, consistent: bool) -> str | None:
    """Return how the existing images differ from this run, judging by the file at `path`."""
    if not path.exists():
        return (
            'not all images were written with one --consistent correction' if consistent else None
        )
    if not consistent:
        return 'it was written with --consistent'
    with suppress(SafetensorError), safe_open(path, 'np') as file:
        if (metadata := file.metadata()) != _build_metadata(job):
            return f'--strength was {metadata["strength"]} and is now {job.settings.strength}'
    return None


def _build_metadata(job: Job) -> dict[str, str]:
    """Record `strength`, the only setting that changes the colors once the correction is fixed."""
    return {'strength': str(job.settings.strength)}


def _write_correction(path: Path, correction: Correction, job: Job) -> None:
    arrays = {name: getattr(correction, name).copy() for name in _STORED_FIELDS}
    with atomic_write(path) as staging_path:
        staging_path.write_bytes(save(arrays, _build_metadata(job)))


def _read_correction(path: Path, job: Job) -> Correction:
    try:
        with safe_open(path, 'np') as file:
            correction = Correction.from_color_mapping(*map(file.get_tensor, _STORED_FIELDS))
            metadata = file.metadata()
    except SafetensorError as error:
        raise InputError(f'{path}: the stored correction is corrupt; {_OVERWRITE_HINT}') from error
    if metadata != _build_metadata(job):
        stored_option = f'--strength {metadata["strength"]}'
        raise InputError(
            f'{path.parent}: existing images were written with {stored_option}, but --strength is '
            f'{job.settings.strength}; pass {stored_option}, or {_OVERWRITE_HINT}'
        )
    return correction

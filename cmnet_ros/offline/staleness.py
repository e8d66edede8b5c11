"""Decide whether an existing output still corresponds to its input and the current settings."""

import filecmp
import re
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from cmnet_ros.common.arrays import Floats
from cmnet_ros.common.progress import WarningCollector
from cmnet_ros.errors import InputError
from cmnet_ros.media.bit_depth import FULL_BIT_DEPTH
from cmnet_ros.media.image import Size
from cmnet_ros.media.images.sample_depth import read_sample_header
from cmnet_ros.model.weights_file import Weights, read_weights
from cmnet_ros.offline.fingerprints import get_file_status
from cmnet_ros.offline.images import read_image_frames
from cmnet_ros.offline.inputs import InputType
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.journal import Journal, OutputSettings
from cmnet_ros.offline.labels import read_image_size
from cmnet_ros.offline.shared_correction import find_correction_mismatch
from cmnet_ros.offline.tasks import Task
from cmnet_ros.offline.videos import read_video_frames
from cmnet_ros.settings.schema import AUTO

COPY_SETTINGS: OutputSettings = {'is_copy': True}

_INPUT_CHANGED = 'its input has changed'
# Exclusions, so that a new setting is recorded by default. Each entry is a prefix.
_IGNORED_SETTINGS = (
    *('device', 'threads', 'autostart', 'enabled', 'compressed__width', 'compressed__max_rate'),
    *('diagnostics__', 'video__output', 'video__width', 'web__'),
)
_BAG_SETTINGS = 'topics', 'stereo', 'compressed__quality', 'detector__', 'video__bitrate_kbps'
_IGNORED_SETTINGS_BY_TYPE = {
    InputType.IMAGE: (*_BAG_SETTINGS, 'hold'),
    InputType.VIDEO: (*_BAG_SETTINGS, 'bit_depth', 'consistent'),
    InputType.BAG: ('compare', 'consistent'),
}
_OPTION_NAMES = {'topics': 'topic', 'compressed__quality': 'quality'}
_THUMBNAIL_SIZE = 64, 64
_DETAIL_SIGMA_PIXELS = 2.0
_MIN_DETAIL_LEVELS = 0.5
_MIN_DETAIL_CORRELATION = 0.5


class StalenessChecker:
    """Compares existing outputs with the journal. Each check returns a reason, or None."""

    def __init__(self, journal: Journal, job: Job, correction_path: Path, consistent: bool) -> None:
        self._journal = journal
        self._job = job
        self._correction_path = correction_path
        self._consistent = consistent
        self.unrecorded_count = 0
        """The number of outputs without a record in which no difference was found."""

    def get_settings(self, task: Task) -> OutputSettings:
        """Return the settings that affect the output of `task`."""
        return self._settings_by_type[task.source.input_type]

    def check_task(self, task: Task) -> str | None:
        is_image = task.output_type is InputType.IMAGE
        mismatch = self._correction_mismatch if is_image else None
        record = self._journal.get_record(task.target)
        if record is None:
            reason = mismatch or self._compare_image_size(task) or self._compare_content(task)
            self.unrecorded_count += reason is None
            return reason
        if record.settings == COPY_SETTINGS:
            return 'it is a copy of its input, which is no longer classified as data'
        if reason := self._compare_settings(task, record.settings) or mismatch:
            return reason
        has_changed = self._journal.has_input_changed(task.source.path, task.target)
        if has_changed is None:
            return self._compare_content(task)
        return _INPUT_CHANGED if has_changed else None

    def check_copy(self, source: Path, target: Path, *, is_verbatim: bool) -> str | None:
        """Check a copied file. A copy that is not verbatim can be checked only by its record."""
        record = self._journal.get_record(target)
        if record and record.settings == COPY_SETTINGS:
            has_changed = self._journal.has_input_changed(source, target)
            if has_changed is not None:
                return _INPUT_CHANGED if has_changed else None
        if is_verbatim and not filecmp.cmp(source, target, shallow=False):
            return 'it is not an exact copy of its input'
        return None

    @cached_property
    def _settings_by_type(self) -> dict[InputType, OutputSettings]:
        job = self._job
        weights = read_weights(job.settings.weights)
        detector_weights = job.settings.detector__weights
        resolution = job.settings.resolution
        values = asdict(job.settings) | {
            'is_copy': False,
            'bit_depth': job.settings.bit_depth or AUTO,
            'weights': _format_checksum(weights),
            'detector__weights': (
                _format_checksum(read_weights(detector_weights)) if detector_weights else 'none'
            ),
            'resolution': weights.preset.resolution if resolution is None else resolution,
            # The order of a stereo pair selects the left camera.
            'topics': list(job.topics) if job.settings.stereo else sorted(job.topics),
            'compare': job.compare,
            'consistent': self._consistent,
        }
        settings_by_type = {
            input_type: {
                name: value
                for name, value in values.items()
                if not name.startswith((*_IGNORED_SETTINGS, *ignored))
            }
            for input_type, ignored in _IGNORED_SETTINGS_BY_TYPE.items()
        }
        if job.directory_bit_depth:
            settings_by_type[InputType.IMAGE]['bit_depth'] = f'{AUTO} ({job.directory_bit_depth})'
        return {**settings_by_type}

    @cached_property
    def _correction_mismatch(self) -> str | None:
        return find_correction_mismatch(self._correction_path, self._job, self._consistent)

    def _compare_settings(self, task: Task, recorded: OutputSettings) -> str | None:
        current = self.get_settings(task)
        # A setting that is missing from the record was introduced by a later release.
        names = [name for name, value in current.items() if recorded.get(name, value) != value]
        if 'bit_depth' in names and _is_same_scaling(
            task, recorded['bit_depth'], current['bit_depth']
        ):
            names.remove('bit_depth')
        differences = (
            f'--{re.sub("_+", "-", _OPTION_NAMES.get(name, name))} was {recorded[name]} '
            f'and is now {current[name]}'
            for name in names
        )
        return ', '.join(differences) or None

    def _compare_image_size(self, task: Task) -> str | None:
        if task.output_type is not InputType.IMAGE:
            return None
        input_size = read_image_size(task.source.path)
        output_size = read_image_size(task.target)
        if input_size is None or output_size is None:
            return None
        expected = Size(*input_size).scale_to_max_width(self._job.settings.output_width)
        if self._job.compare:
            return 'it was written without --compare' if output_size == expected else None
        if output_size == expected:
            return None
        return f'its size is {Size(*output_size)}, but the input and settings give {expected}'

    def _compare_content(self, task: Task) -> str | None:
        """Compare the first frames if the input is newer. Enhancement preserves their structure."""
        is_newer = get_file_status(task.source.path)[2:] > get_file_status(task.target)[1:2]
        if not is_newer or task.output_type is InputType.BAG or self._job.compare:
            return None
        with suppress(InputError, OSError, StopIteration):
            before = self._read_detail(task.source.path, task.output_type, self._job)
            # An output uses the full range, whatever the bit depth of its input.
            settings = replace(self._job.settings, bit_depth=FULL_BIT_DEPTH)
            after = self._read_detail(
                task.target, task.output_type, replace(self._job, settings=settings)
            )
            has_detail = min(before.std(), after.std()) > _MIN_DETAIL_LEVELS
            if has_detail and np.corrcoef(before, after)[0, 1] < _MIN_DETAIL_CORRELATION:
                return _INPUT_CHANGED
        return None

    def _read_detail(self, path: Path, input_type: InputType, job: Job) -> Floats:
        """Return the flattened, high-pass filtered gray thumbnail of the first frame."""
        read_frames = read_image_frames if input_type is InputType.IMAGE else read_video_frames
        frames = read_frames(path, job, WarningCollector())
        pixels = next(frames).load().to_uint8().pixels
        thumbnail = cv2.resize(pixels, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        gray = np.atleast_3d(thumbnail).mean(axis=2, dtype=np.float32)
        detail: Floats = gray - cv2.GaussianBlur(gray, (0, 0), _DETAIL_SIGMA_PIXELS)
        return detail.ravel()


def _is_same_scaling(task: Task, *bit_depths: object) -> bool:
    """Return whether `bit_depths`, such as 12 and `auto (12)`, give an image the same samples."""
    if task.output_type is not InputType.IMAGE:
        return False
    if (header := read_sample_header(task.source.path)) is None:
        return True

    def resolve_bit_depth(bit_depth: object) -> object:
        if not (match := re.fullmatch(rf'{AUTO} \((\d+)\)', str(bit_depth))):
            return bit_depth
        # The meaning of sBIT depends on the samples, but not on the directory.
        return AUTO if header.is_from_sbit else header.declared_bit_depth or int(match[1])

    return len(set(map(resolve_bit_depth, bit_depths))) == 1


def _format_checksum(weights: Weights) -> str:
    return f'sha256:{weights.checksum[:16]}'

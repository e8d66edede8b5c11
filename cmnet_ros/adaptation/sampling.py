"""Draw a bounded random sample from the images, videos and bags of a training set."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cmnet_ros.adaptation.look_range import measure_image_look
from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.common.progress import Progress, SubProgress
from cmnet_ros.errors import InputError, make_read_error
from cmnet_ros.offline.bit_depths import detect_directory_bit_depth
from cmnet_ros.offline.inputs import Input, InputType
from cmnet_ros.offline.job import Job, LazyFrame
from cmnet_ros.report.samples import resize_to_fit
from cmnet_ros.report.sources import read_input_frames

MIN_SAMPLE_COUNT = 20
MAX_SAMPLE_COUNT = 500
TIMEOUT_S = 240.0

_PREVIEW_SIZE_PX = 320


@dataclass(frozen=True)
class TrainingSample:
    """A usable training image."""

    look: Floats
    preview: Pixels
    """A small copy in 8-bit BGR or mono."""


def sample_training_set(
    source: Path, inputs: Sequence[Input], job: Job, progress: Progress
) -> list[TrainingSample]:
    """Sample the `inputs` of `source` with equal weights. Unreadable ones cause a warning.

    Raise InputError if fewer than `MIN_SAMPLE_COUNT` images are usable.
    """
    rng = random.Random(0)
    selected = rng.sample(inputs, min(len(inputs), MAX_SAMPLE_COUNT))
    if len(inputs) > 1:
        image_paths = [entry.path for entry in selected if entry.input_type is InputType.IMAGE]
        job = detect_directory_bit_depth(source, image_paths, job, progress)
    deadline_s = time.monotonic() + TIMEOUT_S
    samples: list[TrainingSample] = []
    for index, entry in enumerate(selected):
        if index and time.monotonic() > deadline_s:
            progress.warn(f'{source}: only {index} files were read, to keep the time limit')
            break
        reservoir = _Reservoir(MAX_SAMPLE_COUNT // len(selected), rng)
        # Each remaining video or bag gets an equal share of the time, and all images share one.
        is_image = [other.input_type is InputType.IMAGE for other in selected[index:]]
        timeout_s = (deadline_s - time.monotonic()) / (is_image.count(False) + any(is_image))
        input_progress = SubProgress(progress, index / len(selected), 1 / len(selected))
        try:
            _read_input(entry, job, reservoir, timeout_s, input_progress)
        except (InputError, OSError) as error:
            message = error if isinstance(error, InputError) else make_read_error(entry.path, error)
            if entry.path == source:
                raise InputError(str(message)) from error
            progress.warn(str(message))
        samples += reservoir.samples
    if len(samples) < MIN_SAMPLE_COUNT:
        raise InputError(
            f'{source}: expected at least {MIN_SAMPLE_COUNT} usable images, got {len(samples)} '
            "(blank and unreadable images do not count); pass the detector's whole training set"
        )
    return samples


class _Reservoir:
    """A uniform sample of a stream of unknown length, which decodes only the frames it selects."""

    def __init__(self, capacity: int, rng: random.Random) -> None:
        self.samples: list[TrainingSample] = []
        self._capacity = capacity
        self._rng = rng
        self._frame_count = 0

    def add_frame(self, frame: LazyFrame) -> None:
        self._frame_count += 1
        is_full = len(self.samples) == self._capacity
        index = self._rng.randrange(self._frame_count) if is_full else len(self.samples)
        if index >= self._capacity:
            return
        image = frame.load()
        if (look := measure_image_look(image.rgb)) is not None:
            preview = resize_to_fit(image, _PREVIEW_SIZE_PX).to_uint8().to_bgr().copy()
            self.samples[index : index + 1] = [TrainingSample(look, preview)]


def _read_input(
    entry: Input, job: Job, reservoir: _Reservoir, timeout_s: float, progress: Progress
) -> None:
    deadline_s = time.monotonic() + timeout_s
    errors = []
    for frame in read_input_frames(entry.path, job, progress):
        try:
            reservoir.add_frame(frame)
        except InputError as error:
            errors.append(error)
        if frame.time_s is not None and time.monotonic() > deadline_s:
            progress.warn(
                f'{entry.path}: only its first {frame.time_s:.0f} s were read, to keep the time '
                'limit; to cover all of it, pass frames that you extracted'
            )
            break
    if errors and not reservoir.samples:
        raise errors[0]
    if errors:
        progress.warn(f'{entry.path}: skipped {len(errors)} unreadable frames ({errors[0]})')

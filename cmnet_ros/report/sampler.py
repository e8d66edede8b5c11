"""Measure a bounded number of each camera's frames, in a single pass over a dive."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import cv2
import numpy as np

from cmnet_ros.color.chromaticity import sample_chromaticities
from cmnet_ros.common.arrays import Floats
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.common.progress import FileErrorMessage, Progress
from cmnet_ros.errors import EnhancementError, InputError
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.offline.job import Job, LazyFrame
from cmnet_ros.pipeline.camera import CameraPipeline, EnhancementResult
from cmnet_ros.report.samples import (
    THUMBNAIL_SIZE_PX,
    WORKING_SIZE_PX,
    BucketSampler,
    Sample,
    SamplingLimits,
    encode_resized_jpeg,
    resize_to_fit,
)

# Downscaling to this size averages out sensor noise, which would count as sharpness.
_SHARPNESS_SIZE_PX = 240
_DESCRIPTOR_SIZE = 16, 9
# Two descriptors show the same view below this mean absolute difference, in 8-bit levels.
_DUPLICATE_THRESHOLD = 8.0

_MIN_SAMPLE_PERIOD_S = 0.5
_MAX_FRAME_WARNINGS = 10

ChromaticityPoints = tuple[Floats, Floats]
"""CIE xy coordinates and their RGB colors, from `sample_chromaticities`."""


@dataclass(frozen=True)
class SliderCandidate:
    """A frame that may be shown in a before/after slider."""

    sample: Sample
    score: float
    descriptor: Floats
    """A tiny thumbnail, used to detect duplicate views."""
    before_jpeg: bytes
    after_jpeg: bytes

    @classmethod
    def from_frame(
        cls, sample: Sample, score: float, result: EnhancementResult
    ) -> 'SliderCandidate':
        rgb = result.before.to_uint8().rgb
        descriptor = np.atleast_3d(cv2.resize(rgb, _DESCRIPTOR_SIZE, interpolation=cv2.INTER_AREA))
        before_jpeg = encode_resized_jpeg(result.before, WORKING_SIZE_PX)
        after_jpeg = encode_resized_jpeg(result.after, WORKING_SIZE_PX)
        return cls(sample, score, descriptor.astype(np.float32), before_jpeg, after_jpeg)

    def is_duplicate_of(self, other: 'SliderCandidate') -> bool:
        return float(np.abs(self.descriptor - other.descriptor).mean()) < _DUPLICATE_THRESHOLD


def compute_frame_score(sample: Sample, before: ImageBuffer) -> float:
    """Score a frame as sqrt(mean absolute Laplacian) times its well-exposed fraction."""
    small = resize_to_fit(before, _SHARPNESS_SIZE_PX).to_uint8().pixels
    sharpness = float(np.abs(cv2.Laplacian(small, cv2.CV_32F)).mean())
    return math.sqrt(sharpness) * (1 - sample.before.dark_share - sample.before.blown_share)


def select_slider_frames(
    candidates: Sequence[SliderCandidate], count: int
) -> list[SliderCandidate]:
    """Select the best non-duplicate candidate from each of `count` equal parts of the dive."""
    selected: list[SliderCandidate] = []
    for start, end in pairwise(len(candidates) * part // count for part in range(count + 1)):
        distinct = [
            candidate
            for candidate in candidates[start:end]
            if not any(map(candidate.is_duplicate_of, selected))
        ]
        if distinct:
            selected.append(max(distinct, key=lambda candidate: candidate.score))
    return selected


class CameraSampler:
    """The samples of one camera, bucketed by monotonic seconds or, for image files, by index."""

    def __init__(self, first_frame: LazyFrame, limits: SamplingLimits) -> None:
        self.name = first_frame.camera
        self.is_image_set = first_frame.time_s is None
        self.frame_count = 0
        self.invalid_frame_count = 0
        self.is_mono = True
        self.first_time_s = first_frame.time_s or 0.0
        self.last_time_s = self.first_time_s
        self._position = 0.0
        bucket_width = 1.0 if self.is_image_set else _MIN_SAMPLE_PERIOD_S
        self.samples = BucketSampler[Sample](bucket_width, limits.max_samples)
        self.candidates = BucketSampler[SliderCandidate](bucket_width, limits.max_candidates)
        self.point_clouds = BucketSampler[tuple[ChromaticityPoints, ChromaticityPoints]](
            bucket_width, limits.max_point_clouds
        )

    def set_limits(self, limits: SamplingLimits) -> None:
        self.samples.set_capacity(limits.max_samples)
        self.candidates.set_capacity(limits.max_candidates)
        self.point_clouds.set_capacity(limits.max_point_clouds)

    def add_frame(self, lazy_frame: LazyFrame, job: Job) -> None:
        """Count a frame, and measure it if its bucket has no sample yet."""
        self._advance_position(lazy_frame)
        if self.samples.would_accept(self._position):
            image = resize_to_fit(lazy_frame.load(), WORKING_SIZE_PX)
            # Use a new pipeline, because samples are too far apart for temporal filtering.
            [result] = job.enhance(CameraPipeline(), [image])
            self._record_result(lazy_frame, result)

    def _advance_position(self, lazy_frame: LazyFrame) -> None:
        if lazy_frame.time_s is None:
            self._position = self.frame_count
        elif self.frame_count:
            elapsed_s = lazy_frame.time_s - self.last_time_s
            self.last_time_s = lazy_frame.time_s
            self._position += elapsed_s if elapsed_s > 0 else 1 / DEFAULT_FRAME_RATE_HZ
        self.frame_count += 1

    def _record_result(self, lazy_frame: LazyFrame, result: EnhancementResult) -> None:
        thumbnail = encode_resized_jpeg(result.before, THUMBNAIL_SIZE_PX)
        sample = Sample(
            self.frame_count, lazy_frame.time_s, lazy_frame.name, *result.casts, thumbnail
        )
        self.samples.add_item(self._position, sample)
        self.is_mono &= result.before.is_mono
        if sample.is_blank:
            return
        if self.point_clouds.would_accept(self._position):
            point_clouds = (
                sample_chromaticities(result.before.rgb),
                sample_chromaticities(result.after.rgb),
            )
            self.point_clouds.add_item(self._position, point_clouds)
        score = compute_frame_score(sample, result.before)
        if self.candidates.would_accept(self._position, score):
            candidate = SliderCandidate.from_frame(sample, score, result)
            self.candidates.add_item(self._position, candidate, score)


@dataclass
class WarningRecorder:
    """A Progress wrapper that records warnings for the HTML page."""

    delegate: Progress
    warnings: list[str] = field(default_factory=list)

    def update(self, fraction: float) -> None:
        self.delegate.update(fraction)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self.delegate.warn(message)

    @property
    def error_count(self) -> int:
        return sum(isinstance(message, FileErrorMessage) for message in self.warnings)


def sample_cameras(
    frames: Iterable[LazyFrame], job: Job, progress: Progress
) -> list[CameraSampler]:
    """Return a sampler for each camera with a valid frame. Invalid frames cause a warning."""
    job.load_enhancer()  # Fail once on invalid weights, instead of once per frame.
    samplers: dict[tuple[str, bool], CameraSampler] = {}
    limits = SamplingLimits.from_camera_count(1)
    for lazy_frame in frames:
        if (key := (lazy_frame.camera, lazy_frame.time_s is None)) not in samplers:
            samplers[key] = CameraSampler(lazy_frame, limits)
            if limits != (limits := SamplingLimits.from_camera_count(len(samplers))):
                for sampler in samplers.values():
                    sampler.set_limits(limits)
        sampler = samplers[key]
        try:
            sampler.add_frame(lazy_frame, job)
        except (InputError, EnhancementError) as error:
            sampler.invalid_frame_count += 1
            if sampler.is_image_set:
                message = error if lazy_frame.name in str(error) else f'{lazy_frame.name}: {error}'
                progress.warn(FileErrorMessage(message))
            elif sampler.invalid_frame_count <= _MAX_FRAME_WARNINGS:
                location = f'frame {sampler.frame_count} at {lazy_frame.time_s:.1f} s'
                progress.warn(f'{sampler.name}, {location}: {error}')
    for sampler in samplers.values():
        if not sampler.is_image_set and sampler.invalid_frame_count > _MAX_FRAME_WARNINGS:
            progress.warn(
                f'{sampler.name}: {sampler.invalid_frame_count:,} invalid frames in total'
            )
    return [sampler for sampler in samplers.values() if sampler.samples.items]

"""Per-frame samples, their time series, and the limits that bound the report's size."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from cmnet_ros.color.cast import ColorCast, is_blank
from cmnet_ros.media.codecs import JPEG, encode_jpeg
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.settings.definitions import Settings

WORKING_SIZE_PX = 960
"""The maximum width and height at which frames are enhanced."""
THUMBNAIL_SIZE_PX = 192

_JPEG_QUALITY = 80
# A larger step is a clock jump, such as the first NTP sync of a vehicle without a real-time clock.
_MAX_TIME_STEP_S = 24 * 3600.0
_GAP_STEP_RATIO = 5

_Item = TypeVar('_Item')


@dataclass(frozen=True)
class Sample:
    """The measurements of one frame."""

    frame_number: int
    """The 1-based index among all frames of the camera."""
    time_s: float | None
    name: str
    """The relative path of an image file; empty for video and bag frames."""
    before: ColorCast
    after: ColorCast
    thumbnail: bytes
    """A JPEG of the input frame."""

    @property
    def is_dark(self) -> bool:
        return self.before.dark_share > Settings.diagnostics__dark_share

    @property
    def is_overexposed(self) -> bool:
        return self.before.blown_share > Settings.diagnostics__blown_share

    @property
    def is_blank(self) -> bool:
        return is_blank(self.before)


def resize_to_fit(image: ImageBuffer, max_size_px: int) -> ImageBuffer:
    """Downscale so that neither dimension exceeds `max_size_px`."""
    return image.resize_to_max_width(max(1, max_size_px * image.size.width // max(image.size)))


def encode_resized_jpeg(image: ImageBuffer, max_size_px: int) -> bytes:
    return encode_jpeg(resize_to_fit(image, max_size_px), _JPEG_QUALITY)


def resize_jpeg_to_fit(jpeg: bytes, max_size_px: int) -> bytes:
    data = np.frombuffer(jpeg, np.uint8)
    if max(JPEG.read_size(data)) <= max_size_px:
        return jpeg
    return encode_resized_jpeg(ImageBuffer(JPEG.read_pixels(data, 'rgb')), max_size_px)


@dataclass(frozen=True)
class SamplingLimits:
    """Per-camera limits that bound memory use and page size, whatever the number of cameras."""

    max_samples: int
    max_candidates: int
    """Frames kept at working size, from which the slider frames are selected."""
    max_point_clouds: int
    """Frames whose pixels are plotted in the chromaticity diagrams."""
    max_sliders: int
    slider_size_px: int
    max_segments: int

    @classmethod
    def from_camera_count(cls, camera_count: int) -> 'SamplingLimits':
        def divide_budget(total: int, minimum: int, maximum: int) -> int:
            return max(minimum, min(total // camera_count, maximum))

        return cls(
            max_samples=divide_budget(8000, 32, 4000),
            max_candidates=divide_budget(144, 2, 36),
            max_point_clouds=divide_budget(320, 4, 32),
            max_sliders=divide_budget(24, 1, 6),
            slider_size_px=divide_budget(
                8 * WORKING_SIZE_PX, WORKING_SIZE_PX // 3, WORKING_SIZE_PX
            ),
            max_segments=divide_budget(60, 2, 6),
        )


class BucketSampler(Generic[_Item]):
    """Select at most `capacity` evenly spaced items from a stream of unknown length.

    Each bucket keeps its highest-scoring item, or the first on a tie. The bucket width doubles
    whenever the number of buckets exceeds the capacity.
    """

    def __init__(self, bucket_width: float, capacity: int) -> None:
        self.bucket_width = bucket_width
        self._capacity = capacity
        self._buckets: dict[int, tuple[float, _Item]] = {}

    @property
    def items(self) -> list[_Item]:
        return [item for _, item in self._buckets.values()]

    def would_accept(self, position: float, score: float = 0.0) -> bool:
        """Check whether an item would be kept. `position` must be nonnegative and monotonic."""
        return self._is_better(int(position // self.bucket_width), score)

    def add_item(self, position: float, item: _Item, score: float = 0.0) -> None:
        self._keep_if_better(int(position // self.bucket_width), score, item)
        self.set_capacity(self._capacity)

    def set_capacity(self, capacity: int) -> None:
        self._capacity = capacity
        while len(self._buckets) > capacity:
            previous_buckets = self._buckets
            self._buckets = {}
            self.bucket_width *= 2
            for bucket_index, (score, item) in previous_buckets.items():
                self._keep_if_better(bucket_index // 2, score, item)

    def _is_better(self, bucket_index: int, score: float) -> bool:
        return bucket_index not in self._buckets or score > self._buckets[bucket_index][0]

    def _keep_if_better(self, bucket_index: int, score: float, item: _Item) -> None:
        if self._is_better(bucket_index, score):
            self._buckets[bucket_index] = score, item


class SampleSeries:
    """One or more samples of a camera, positioned by time if it is valid, else by frame number."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self.is_image_set = samples[0].time_s is None
        self.item_name = 'image' if self.is_image_set else 'frame'
        steps_s = np.diff([sample.time_s or 0.0 for sample in samples])
        self.has_valid_timestamps = not self.is_image_set and all(
            0 < step < _MAX_TIME_STEP_S for step in steps_s
        )

    def get_position(self, sample: Sample) -> float:
        return (sample.time_s or 0.0) if self.has_valid_timestamps else sample.frame_number

    def format_label(self, sample: Sample) -> str:
        """Return the time, file name or frame number that locates `sample` in the dive."""
        if self.has_valid_timestamps:
            return format_elapsed_time(self.get_position(sample))
        return sample.name or f'frame {sample.frame_number:,}'

    def split_at_gaps(self) -> list[Sequence[Sample]]:
        """Split the samples at each step larger than `_GAP_STEP_RATIO` times the median step."""
        steps = np.diff([self.get_position(sample) for sample in self.samples])
        max_step = _GAP_STEP_RATIO * np.median(steps) if steps.size else 0
        gap_indices = (np.flatnonzero(steps > max_step) + 1).tolist()
        bounds = [0, *gap_indices, len(self.samples)]
        return [self.samples[start:end] for start, end in pairwise(bounds)]


def format_elapsed_time(time_s: float) -> str:
    """Format as [H:]M:SS, followed by tenths of a second if they are nonzero."""
    minutes, tenths = divmod(round(abs(time_s) * 10), 600)
    hours, minutes = divmod(minutes, 60)
    start = f'{hours}:{minutes:02}' if hours else str(minutes)
    return f'{"-" if time_s < 0 else ""}{start}:{tenths / 10:04.1f}'.removesuffix('.0')

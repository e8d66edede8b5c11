"""Detect how many bits of 16-bit samples are significant, and scale them to the full range."""

import cv2
import numpy as np

from cmnet_ros.common.arrays import Pixels

FULL_BIT_DEPTH = 16
_SENSOR_BIT_DEPTHS = 10, 12, 14, FULL_BIT_DEPTH
# Up to this fraction of samples above a declared bit depth are defects, and are clipped.
_MAX_OUTLIER_FRACTION = 0.001


class BitDepthDetector:
    """The bit depth of one camera, stereo pair or directory. It never decreases."""

    def __init__(self) -> None:
        # Keyed by the declared bit depth, so that a change of pixel format takes effect.
        self._bit_depths: dict[int | None, int] = {}
        self.bit_depth: int | None = None
        """The result of the latest `update`."""
        self.increase_count = 0
        """How often a frame did not fit the bit depth of the frames before it."""

    def update(self, samples: Pixels, declared_bit_depth: int | None = None) -> int:
        """Measure the uint16 `samples` of one frame, and return the bit depth to use for it."""
        previous = self._bit_depths.get(declared_bit_depth, 0)
        bit_depth = previous
        if previous < FULL_BIT_DEPTH:
            bit_depth = max(previous, _measure_bit_depth(samples, declared_bit_depth))
        self.increase_count += 0 < previous < bit_depth
        self.bit_depth = self._bit_depths[declared_bit_depth] = bit_depth
        return bit_depth

    @property
    def bit_depths(self) -> list[int]:
        """The bit depths in use, in ascending order. Empty until the first `update`."""
        return sorted(set(self._bit_depths.values()))


def scale_to_full_range(samples: Pixels, bit_depth: int) -> Pixels:
    """Scale uint16 samples from `bit_depth` bits to 16 bits, clipping larger values."""
    if samples.itemsize == 1 or bit_depth == FULL_BIT_DEPTH:
        return samples
    return cv2.addWeighted(samples, 0xFFFF / (2**bit_depth - 1), samples, 0, 0)


def _measure_bit_depth(samples: Pixels, declared_bit_depth: int | None) -> int:
    if declared_bit_depth is None:
        # Every sample counts: a hot pixel cannot exceed its sensor's range, so it reveals it.
        bit_count = int(samples.max()).bit_length()
        return next(bit_depth for bit_depth in _SENSOR_BIT_DEPTHS if bit_depth >= bit_count)
    outlier_count = np.count_nonzero(samples > 2**declared_bit_depth - 1)
    # Some drivers shift the samples into the upper bits, but keep the sensor's format name.
    is_msb_aligned = outlier_count > _MAX_OUTLIER_FRACTION * samples.size
    return FULL_BIT_DEPTH if is_msb_aligned else declared_bit_depth

"""The options of a benchmark run, and its input frames."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.paths import expand_user_path
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size
from cmnet_ros.simulation.video import simulate_dive

FRAME_SIZES = {
    '480p': Size(640, 480),
    '720p': Size(1280, 720),
    'odd': Size(1447, 1083),
    '1080p': Size(1920, 1080),
    '4k': Size(3840, 2160),
}
_FRAME_COUNT = 8


@dataclass(frozen=True)
class BaselineModel:
    """An exported network to compare with. Files with the same name are variants of one model."""

    name: str
    file: Path

    @classmethod
    def from_argument(cls, argument: str) -> 'BaselineModel':
        """Parse NAME=FILE, or FILE, whose stem then becomes the name."""
        name, separator, file = argument.partition('=')
        if not separator or os.path.isfile(argument):  # noqa: PTH113  Path raises on long names.
            name = Path(argument).stem
            file = argument
        if not (name.strip() and file):
            raise InputError(f'--peer must have the form NAME=FILE, got {argument!r}')
        return cls(name.strip(), expand_user_path(file))


@dataclass(frozen=True)
class BenchmarkConfig:
    """The options of `cmnet bench`. Empty `sizes` or `encodings` select each suite's default."""

    seconds: float
    sizes: tuple[Size, ...] = ()
    video: Path | None = None
    encodings: tuple[str, ...] = ()
    config: Path | None = None
    """The node's parameter file."""
    soak_frames: int = 0
    peers: tuple[BaselineModel, ...] = ()

    @property
    def sizes_or_all(self) -> tuple[Size, ...]:
        return self.sizes or tuple(FRAME_SIZES.values())

    @property
    def sizes_or_1080p(self) -> tuple[Size, ...]:
        return self.sizes or (FRAME_SIZES['1080p'],)

    @cached_property
    def _source_frames(self) -> list[Pixels]:
        if self.video:
            from cmnet_ros.harness.clip import read_clip  # The CUDA suites run without PyAV.

            return [rgb for _, rgb in islice(read_clip(self.video, math.inf), _FRAME_COUNT)]
        return list(simulate_dive(_FRAME_COUNT, min(FRAME_SIZES['1080p'], max(self.sizes_or_all))))

    def generate_frames(self, size: Size, bits: int = 8) -> list[Pixels]:
        """Return distinct RGB frames of `size`; for 16 bits, the low byte is random."""
        frames = [_resize_without_smoothing(frame, size) for frame in self._source_frames]
        if bits == 8:
            return frames
        low_bytes = np.random.default_rng(0).integers(256, size=frames[0].shape, dtype=np.uint16)
        return [frame.astype(np.uint16) << 8 | low_bytes for frame in frames]


def _resize_without_smoothing(frame: Pixels, size: Size) -> Pixels:
    # Reflect and subsample, never interpolate: smooth frames raise the LUT's cache hit rate.
    bottom = max(size.height - frame.shape[0], 0)
    right = max(size.width - frame.shape[1], 0)
    padded = cv2.copyMakeBorder(frame, 0, bottom, 0, right, cv2.BORDER_REFLECT)
    return cv2.resize(padded, size, interpolation=cv2.INTER_NEAREST)

"""The interface through which the metrics call an enhancement method."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cmnet_ros.color.baselines import apply_auto_levels, apply_clahe, apply_gray_world_clahe
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.engine.enhancer import Enhancer

Enhance: TypeAlias = Callable[[Pixels], Pixels]
"""Enhances one 8-bit RGB image."""

EnhanceFrame: TypeAlias = Callable[[Pixels, float], Pixels]
"""Enhances the next frame of a video, given its time in seconds."""


@dataclass(frozen=True)
class Method:
    """An enhancement method, for single images and for video."""

    enhance: Enhance
    create_stream: Callable[[], EnhanceFrame]

    @classmethod
    def from_enhancer(cls, enhancer: Enhancer) -> 'Method':
        return cls(enhancer.enhance, lambda: enhancer.stream().enhance)

    @classmethod
    def from_function(cls, enhance: Enhance) -> 'Method':
        """Wrap a method that has no temporal filter."""
        return cls(enhance, lambda: lambda rgb, _stamp_s: enhance(rgb))

    def enhance_video(self, frames: Iterable[Pixels]) -> Iterator[Pixels]:
        """Enhance 30 Hz frames with a new stream."""
        stream = self.create_stream()
        return (stream(frame, index / DEFAULT_FRAME_RATE_HZ) for index, frame in enumerate(frames))


BASELINES = {
    'raw': Method.from_function(np.asarray),
    'levels': Method.from_function(apply_auto_levels),
    'clahe': Method.from_function(apply_clahe),
    'classic': Method.from_function(apply_gray_world_clahe),
}

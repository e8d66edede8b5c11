"""The options, the enhancer and the frame type that all offline input types share."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline.camera import CameraPipeline, EnhancementResult, create_enhancer
from cmnet_ros.pipeline.previews import draw_side_by_side
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import Branch

if TYPE_CHECKING:
    from cmnet_ros.media.video.yuv_frame import AnyImage

HOLD_NOT_ENGAGED_MESSAGE = (
    '--hold found no stable, well-exposed underwater frames, so the color mapping is not fixed'
)
# Not a field of Job, which is pickled for cluster workers.
_ENHANCER_LOCK = threading.Lock()


@dataclass(eq=False)
class Job:
    """The options of one offline run, and the enhancer that its threads share."""

    settings: Settings = field(default_factory=Settings)
    topics: tuple[str, ...] = ()
    """The camera topics to read from a bag. If empty, they are detected."""
    compare: bool = False
    """Write the input and the enhanced image side by side."""
    cached_enhancer: Enhancer | None = None
    """An enhancer to reuse. If None, one is created from `settings` on first use."""
    directory_bit_depth: int | None = None
    """The detected bit depth of a directory's 16-bit images that declare none."""

    @property
    def enhancer(self) -> Enhancer:
        return self.load_enhancer()

    def load_enhancer(self) -> Enhancer:
        """Return the pilot's enhancer. The first call creates every branch's. Thread-safe."""
        with _ENHANCER_LOCK:
            for job in map(self.get_branch_job, self.settings.branches):
                if job.cached_enhancer is None:
                    job.cached_enhancer = create_enhancer(job.settings)
        assert self.cached_enhancer is not None
        return self.cached_enhancer

    def get_branch_job(self, branch: Branch) -> 'Job':
        """Return the job that has the settings and the enhancer of `branch`."""
        return self if branch is Branch.PILOT else self._detector_job

    @cached_property
    def _detector_job(self) -> 'Job':
        return Job(self.settings.get_branch_settings(Branch.DETECTOR))

    def enhance(
        self,
        pipeline: CameraPipeline,
        images: Sequence['AnyImage'],
        stamp_s: float = 0.0,
        output_buffers: Sequence[Pixels] = (),
    ) -> list[EnhancementResult]:
        """Run `pipeline`, and raise on failure where the node would pass the input through."""
        results = pipeline.enhance(self.enhancer, images, stamp_s, self.settings, output_buffers)
        if results[0].error:
            raise results[0].error
        return results

    def compose_output_image(self, result: EnhancementResult) -> 'AnyImage':
        """Return the enhanced image, to the right of the input if `compare` is set."""
        return draw_side_by_side(result.before, result.after, 0) if self.compare else result.output


@dataclass(frozen=True)
class LazyFrame:
    """A frame of an image file, a video or a bag whose pixels are loaded on demand."""

    camera: str
    """The topic, the video's file name, or the name of the image file's directory."""
    time_s: float | None
    """The time since the start of the input, or None for an image file."""
    name: str
    """An image file's path relative to the input directory. Empty for other frames."""
    load: Callable[[], ImageBuffer]
    """Decode the frame in display orientation. May raise InputError."""

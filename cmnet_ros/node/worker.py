"""The worker thread of one camera or stereo pair, between its subscriptions and publishers."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from rclpy.node import Node
from sensor_msgs.msg import Image

from cmnet_ros.common.latest_item_queue import LatestItemQueue
from cmnet_ros.common.rate_limiter import RateLimiter
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.messages import decoding
from cmnet_ros.media.messages.video import get_yuv_frame
from cmnet_ros.media.video.yuv_frame import AnyImage
from cmnet_ros.node.camera_state import CameraState, ReceivedFrame
from cmnet_ros.node.conversions import allocate_pixels
from cmnet_ros.node.outputs import Output
from cmnet_ros.node.publishers import CameraPublishers
from cmnet_ros.pipeline.camera import CameraPipeline, EnhancementResult
from cmnet_ros.pipeline.stereo import StereoSynchronizer
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import Branch

Configuration = tuple[Mapping[Branch, Enhancer], Settings]
"""The enhancer of each enabled branch, and the node's settings."""

# The color cast for /diagnostics is measured at this rate, even if no output has a subscriber.
_CAST_SAMPLE_RATE_HZ = 1.0


@dataclass(frozen=True)
class _BranchJob:
    """One branch's work on one frame or stereo pair."""

    branch: Branch
    enhancer: Enhancer
    settings: Settings
    pending_outputs: list[list[Output]]
    """For each camera."""
    samples_cast: bool

    @property
    def needs_pixels(self) -> bool:
        return self.samples_cast or any(self.pending_outputs)


class CameraWorker(threading.Thread):
    """Processes the newest frame that the executor has enqueued, until `stop` is called."""

    def __init__(
        self,
        node: Node,
        publishers: Sequence[CameraPublishers],
        get_configuration: Callable[[], Configuration],
        put_timeout_s: float,
        engine_lock: threading.Lock,
        pipeline: CameraPipeline,
    ) -> None:
        super().__init__(name='cmnet-worker')
        self._logger = node.get_logger()
        self._get_configuration = get_configuration
        self._engine_lock = engine_lock
        self._queue = LatestItemQueue[list[ReceivedFrame]](put_timeout_s)
        self._synchronizer = StereoSynchronizer[ReceivedFrame]() if len(publishers) == 2 else None
        self._synchronizer_lock = threading.Lock()  # Each video decoder has its own thread.
        self._pipeline = pipeline
        self._detector_pipeline = CameraPipeline()
        self._cast_rate_limiter = RateLimiter()
        self.cameras = [
            CameraState(node, camera_publishers, partial(self._enqueue_frame, camera_index))
            for camera_index, camera_publishers in enumerate(publishers)
        ]
        for camera in self.cameras:
            camera.diagnostics.is_hold_waiting = pipeline.is_hold_waiting

    def run(self) -> None:
        for frames in self._queue:
            try:
                self._process_frames(frames, *self._get_configuration())
            except Exception as error:  # noqa: BLE001  The thread must survive for the next frame.
                for camera in self.cameras:
                    camera.diagnostics.record_error(error)

    def stop(self) -> None:
        self._queue.close()

    def _enqueue_frame(self, camera_index: int, frame: ReceivedFrame) -> None:
        frames: list[ReceivedFrame] | None = [frame]
        if synchronizer := self._synchronizer:
            stamp_ns = decoding.get_stamp_ns(frame.message)
            with self._synchronizer_lock:
                frames = synchronizer.add_frame(camera_index, stamp_ns, frame, frame.receive_time_s)
            for camera, count in zip(self.cameras, synchronizer.unpaired_counts, strict=True):
                camera.diagnostics.counts.unpaired = count
        # Blocking would let a backlog form in the deep queue of a compressed topic.
        if frames and self._queue.put(frames, block=isinstance(frame.message, Image)):
            for camera in self.cameras:
                camera.diagnostics.counts.dropped += 1

    def _process_frames(
        self, frames: list[ReceivedFrame], enhancers: Mapping[Branch, Enhancer], settings: Settings
    ) -> None:
        """Process one frame or stereo pair, skipping work that no subscriber or status needs."""
        jobs = [
            self._plan_job(branch, enhancer, settings.get_branch_settings(branch))
            for branch, enhancer in enhancers.items()
            if all(branch in camera.publishers.branches for camera in self.cameras)
        ]
        pixel_jobs = [job for job in jobs if job.needs_pixels]
        images: Sequence[AnyImage] | None = []
        if self._needs_only_video(pixel_jobs) and (yuv_frame := get_yuv_frame(frames[0].message)):
            images = [yuv_frame]
            self.cameras[0].diagnostics.bit_depth = 8
        elif pixel_jobs:
            images = self._decode_frames(frames, settings)
        if images is None:
            return

        # CameraInfo is published first, so that a synchronizer has it when the image arrives.
        for job in jobs:
            for camera, frame in zip(self.cameras, frames, strict=True):
                camera.publish_camera_info(job.branch, frame, job.settings.output_width)

        for job in pixel_jobs:
            results = self._run_job(job, frames, images)
            for camera, frame, result in zip(self.cameras, frames, results, strict=True):
                if job is pixel_jobs[0]:
                    latency_ms = (time.monotonic() - frame.receive_time_s) * 1000
                    camera.diagnostics.record_processed_frame(latency_ms, result.error)
                elif result.error:
                    camera.diagnostics.record_error(result.error)
                camera.diagnostics.is_hold_waiting = self._pipeline.is_hold_waiting
                if job.samples_cast:
                    camera.diagnostics.casts = result.casts
                    sizes = frame.size, result.output.size
                    self._log_size_change(camera, *sizes, job.enhancer.resolution)

    def _plan_job(self, branch: Branch, enhancer: Enhancer, settings: Settings) -> _BranchJob:
        pending_outputs = [
            camera.publishers.branches[branch].select_pending_outputs(settings)
            for camera in self.cameras
        ]
        samples_cast = branch is Branch.PILOT and self._cast_rate_limiter.try_acquire(
            time.monotonic(), _CAST_SAMPLE_RATE_HZ
        )
        return _BranchJob(branch, enhancer, settings, pending_outputs, samples_cast)

    def _needs_only_video(self, jobs: Sequence[_BranchJob]) -> bool:
        """Return whether no output of a single camera needs RGB pixels."""
        video_output = self.cameras[0].publishers.video
        return all(job.pending_outputs in ([[]], [[video_output]]) for job in jobs)

    def _run_job(
        self, job: _BranchJob, frames: list[ReceivedFrame], decoded_images: Sequence[AnyImage]
    ) -> list[EnhancementResult]:
        """Resize and enhance `decoded_images`, and publish the job's pending outputs."""
        settings = job.settings
        images = [image.resize_to_max_width(settings.output_width) for image in decoded_images]
        buffers = [
            allocate_pixels(camera.publishers.branches[job.branch].image.message, image)
            for camera, image in zip(self.cameras, images, strict=True)
            if isinstance(image, ImageBuffer)
        ]
        pipeline = self._pipeline if job.branch is Branch.PILOT else self._detector_pipeline
        stamp_s = decoding.get_display_time_ns(frames[0].message) / 1e9
        # One frame uses `threads` cores, so concurrent workers would exceed that limit.
        is_exclusive = settings.threads and job.enhancer.device == 'cpu'
        with self._engine_lock if is_exclusive else nullcontext():
            results = pipeline.enhance(job.enhancer, images, stamp_s, settings, buffers)
        for outputs, frame, result in zip(job.pending_outputs, frames, results, strict=True):
            for output in outputs:
                output.publish(result, frame.message.header, frame.receive_time_s, settings)
        return results

    def _decode_frames(
        self, frames: list[ReceivedFrame], settings: Settings
    ) -> list[ImageBuffer] | None:
        """Decode one frame or stereo pair. Return None if a frame is invalid."""
        detector = self._pipeline.bit_depth_detector
        increase_count = detector.increase_count
        images = []
        for camera, frame in zip(self.cameras, frames, strict=True):
            try:
                image = decoding.decode_image_message(frame.message, settings.bit_depth or detector)
            except InputError as error:
                camera.diagnostics.record_invalid_frame(error)
                return None
            if isinstance(frame.message, decoding.DecodedMessage):
                camera.diagnostics.bit_depth = frame.message.bit_depth
            elif image.pixels.itemsize == 1:
                camera.diagnostics.bit_depth = 8
            else:
                camera.diagnostics.bit_depth = settings.bit_depth or detector.bit_depth
            if detector.increase_count != increase_count:
                self._restart_stream(camera)
                # The left frame of a pair may have been scaled from the previous bit depth.
                return self._decode_frames(frames, settings)
            images.append(image)
        return images

    def _restart_stream(self, camera: CameraState) -> None:
        """Discard the mappings, which were predicted for samples of a lower bit depth."""
        if self._pipeline.has_held_mapping:
            self._logger.warning(
                f'{camera.publishers.topics.image}: the bit depth increased to '
                f'{camera.diagnostics.bit_depth}, so hold takes a new mapping; '
                'set bit_depth to prevent this'
            )
        self._pipeline.reset_stream()
        self._detector_pipeline.reset_stream()

    def _log_size_change(
        self, camera: CameraState, input_size: Size, output_size: Size, resolution: int
    ) -> None:
        network_size = Size(resolution, resolution) if resolution else output_size
        sizes = f'input {input_size}, network {network_size}, output {output_size}'
        if camera.diagnostics.bit_depth != 8:
            sizes += f', bit depth {camera.diagnostics.bit_depth}'
        if sizes != camera.logged_sizes:
            camera.logged_sizes = sizes
            self._logger.info(f'{camera.publishers.topics.image}: {sizes}')

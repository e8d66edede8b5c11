"""Read a bag in batches of records, and decode and enhance its camera frames."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from cmnet_ros.common.prefetch import prefetch_items
from cmnet_ros.common.progress import Progress
from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.reader import BagReader
from cmnet_ros.media.bags.records import CorruptionRecord, Message, Record
from cmnet_ros.media.image import Size
from cmnet_ros.media.messages import decoding
from cmnet_ros.media.messages.video import get_yuv_frame
from cmnet_ros.media.video.yuv_frame import AnyImage
from cmnet_ros.offline.bag_bit_depths import detect_camera_bit_depths
from cmnet_ros.offline.bag_images import CameraImageReader, RecordedImage
from cmnet_ros.offline.job import HOLD_NOT_ENGAGED_MESSAGE, Job
from cmnet_ros.pipeline.camera import CameraPipeline, EnhancementResult
from cmnet_ros.pipeline.stereo import StereoSynchronizer
from cmnet_ros.settings.topics import Branch

PREFETCH_DEPTH = 3
# Records move between threads in batches. One at a time, a 1 kHz topic would dominate the cost.
_MAX_BATCH_RECORDS = 1000
_MAX_BATCH_BYTES = 2**22

BranchResults = Mapping[Branch, EnhancementResult]


@dataclass(frozen=True)
class DecodedFrame:
    """An image message and its decoded pixels, resized to each branch's output width."""

    message: Message
    header: Any
    display_time_ns: int
    source_size: Size
    images: Mapping[Branch, AnyImage]

    @property
    def camera(self) -> str:
        return self.message.topic.name

    @property
    def stamp_ns(self) -> int:
        return decoding.get_stamp_ns(self)


@dataclass(frozen=True)
class RecordBatch:
    """Consecutive records of a bag, and the frames whose outputs are written after them."""

    records: list[Record] = field(default_factory=list)
    frame_groups: list[Sequence[DecodedFrame]] = field(default_factory=list)
    """Each group is a single frame or a stereo pair."""
    results: list[tuple[DecodedFrame, BranchResults]] = field(default_factory=list)


def read_records_with_progress(bag: BagReader, progress: Progress) -> Iterator[Record]:
    """Yield the intact records of `bag`, and report progress and corruption to `progress`."""
    total_count = bag.message_counts.total()
    update_interval = max(total_count // 1000, 1)
    read_count = 0
    for record in bag.read_records():
        if isinstance(record, CorruptionRecord):
            progress.warn(f'{bag.path}: {record.cause}')
            continue
        yield record
        if isinstance(record, Message) and (read_count := read_count + 1) % update_interval == 0:
            progress.update(read_count / max(total_count, read_count))


class BagFrameProcessor:
    """Reads and decodes frames on a background thread, and enhances them on the caller's."""

    def __init__(
        self, bag: BagReader, cameras: Sequence[str], job: Job, progress: Progress
    ) -> None:
        self._bag = bag
        self._cameras = cameras
        self._branch_jobs = {branch: job.get_branch_job(branch) for branch in job.settings.branches}
        self._pipelines: dict[tuple[Branch, tuple[str, ...]], CameraPipeline]
        self._pipelines = defaultdict(CameraPipeline)
        self._progress = progress
        self._stereo = _StereoGrouper(cameras) if job.settings.stereo else None
        self._bit_depths = detect_camera_bit_depths(bag, cameras, job, progress)
        self._image_reader = CameraImageReader()
        self._frame_counts: Counter[str] = Counter()
        self._error_counts: Counter[str] = Counter()
        self._first_errors: dict[str, str] = {}

    def process_batches(self) -> Iterator[RecordBatch]:
        """Yield batches with their `results`. Raise InputError if no frame could be decoded."""
        with closing(prefetch_items(self._read_batches(), PREFETCH_DEPTH)) as batches:
            for batch in batches:
                for group in batch.frame_groups:
                    batch.results.extend(zip(group, self._enhance_group(group), strict=True))
                yield batch
        self._report_errors()
        for (branch, topics), pipeline in self._pipelines.items():
            if self._branch_jobs[branch].settings.hold and not pipeline.has_held_mapping:
                self._progress.warn(f'{self._bag.path}: {topics[0]}: {HOLD_NOT_ENGAGED_MESSAGE}')

    def _enhance_group(self, group: Sequence[DecodedFrame]) -> Sequence[BranchResults]:
        """Enhance one frame or stereo pair in every branch."""
        group_results: list[dict[Branch, EnhancementResult]] = [{} for _ in group]
        for branch, job in self._branch_jobs.items():
            # An unpaired stereo frame must also get the pair's held mapping.
            is_shared = self._stereo and job.settings.hold
            cameras = self._cameras if is_shared else [frame.camera for frame in group]
            pipeline = self._pipelines[branch, tuple(cameras)]
            images = [frame.images[branch] for frame in group]
            results = job.enhance(pipeline, images, group[0].display_time_ns / 1e9)
            for frame_results, result in zip(group_results, results, strict=True):
                frame_results[branch] = result
        return group_results

    def _read_batches(self) -> Iterator[RecordBatch]:
        batch = RecordBatch()
        size_bytes = 0
        for record in read_records_with_progress(self._bag, self._progress):
            batch.records.append(record)
            if isinstance(record, Message):
                size_bytes += len(record.data)
                if record.topic.name in self._cameras:
                    self._add_frames(batch, self._image_reader.add_record(record))
            is_full = len(batch.records) >= _MAX_BATCH_RECORDS or size_bytes >= _MAX_BATCH_BYTES
            if batch.frame_groups or is_full:
                yield batch
                batch = RecordBatch()
                size_bytes = 0
        self._add_frames(batch, self._image_reader.flush_images())
        if self._stereo:
            batch.frame_groups.extend(self._stereo.flush_frames())
        yield batch

    def _add_frames(self, batch: RecordBatch, images: Sequence[RecordedImage]) -> None:
        for frame in filter(None, map(self._decode_frame, images)):
            batch.frame_groups.extend(self._stereo.add_frame(frame) if self._stereo else [[frame]])

    def _decode_frame(self, recorded: RecordedImage) -> DecodedFrame | None:
        message = recorded.record
        camera = message.topic.name
        self._frame_counts[camera] += 1
        try:
            image_message = recorded.read_message()
            # A detector's output is RGB, which would lose chroma detail by way of 4:2:0.
            yuv_frame = (
                None if Branch.DETECTOR in self._branch_jobs else get_yuv_frame(image_message)
            )
            image = yuv_frame or decoding.decode_image_message(
                image_message, self._bit_depths[camera]
            )
            resized = {
                branch: image.resize_to_max_width(job.settings.output_width)
                for branch, job in self._branch_jobs.items()
            }
        except InputError as error:
            self._error_counts[camera] += 1
            time_s = self._bag.get_elapsed_s(message)
            description = f'frame {self._frame_counts[camera]} at {time_s:.2f} s: {error}'
            self._first_errors.setdefault(camera, description)
            return None
        time_ns = decoding.get_display_time_ns(image_message)
        return DecodedFrame(message, image_message.header, time_ns, image.size, resized)

    def _report_errors(self) -> None:
        path = self._bag.path
        warnings = [
            f'{path}: {camera}: {self._error_counts[camera]:,} of {self._frame_counts[camera]:,} '
            f'frames could not be enhanced. The first is {description}'
            for camera, description in self._first_errors.items()
        ]
        warnings += (f'{path}: {text}' for text in self._image_reader.describe_skipped_frames())
        if self._error_counts == self._frame_counts:
            empty_message = f'{path}: contains no complete frame; check that it was fully copied'
            raise InputError('\n'.join(warnings) or empty_message)
        if self._stereo and self._stereo.unpaired_count:
            warnings.append(
                f'{path}: {self._stereo.unpaired_count:,} frames have no stereo frame with the '
                'same stamp, and were enhanced individually'
            )
        for warning in warnings:
            self._progress.warn(warning)


class _StereoGrouper:
    """Pairs frames as the node does, but returns unpaired frames instead of dropping them."""

    def __init__(self, cameras: Sequence[str]) -> None:
        self._cameras = cameras
        self._synchronizer: StereoSynchronizer[DecodedFrame] = StereoSynchronizer()
        # These mirror the synchronizer's queues, which only counts the frames that it drops.
        self._queues: tuple[deque[DecodedFrame], ...] = deque(), deque()
        self.unpaired_count = 0

    def add_frame(self, frame: DecodedFrame) -> list[Sequence[DecodedFrame]]:
        """Return the frames that can no longer be paired, then the pair that `frame` completes."""
        camera_index = self._cameras.index(frame.camera)
        receive_time_s = frame.message.time_ns / 1e9
        self._queues[camera_index].append(frame)
        old_counts = list(self._synchronizer.unpaired_counts)
        pair = self._synchronizer.add_frame(camera_index, frame.stamp_ns, frame, receive_time_s)
        new_counts = self._synchronizer.unpaired_counts
        groups: list[Sequence[DecodedFrame]] = []
        for queue, old_count, new_count in zip(self._queues, old_counts, new_counts, strict=True):
            groups += ([queue.popleft()] for _ in range(new_count - old_count))
        self.unpaired_count += len(groups)
        return [*groups, [queue.popleft() for queue in self._queues]] if pair else groups

    def flush_frames(self) -> list[Sequence[DecodedFrame]]:
        """Return the frames that are still unpaired at the end of the bag."""
        self.unpaired_count += sum(map(len, self._queues))
        return [[frame] for queue in self._queues for frame in queue]

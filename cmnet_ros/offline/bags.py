"""Enhance the cameras of a bag, into a copy of the bag or into a video."""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path

from cmnet_ros.common.atomic_write import atomic_write, create_staging_directory
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.common.prefetch import prefetch_items
from cmnet_ros.common.progress import Progress
from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.reader import BagReader, open_bag
from cmnet_ros.media.bags.records import Message, Record
from cmnet_ros.media.bags.writer import check_bag_output_path, write_bag
from cmnet_ros.media.bit_depth import BitDepthDetector
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.messages import decoding
from cmnet_ros.media.video.writer import VideoFormat, check_video_suffix, open_video_writer
from cmnet_ros.offline.bag_bit_depths import detect_camera_bit_depths
from cmnet_ros.offline.bag_frames import (
    PREFETCH_DEPTH,
    BagFrameProcessor,
    DecodedFrame,
    RecordBatch,
    read_records_with_progress,
)
from cmnet_ros.offline.bag_images import CameraImageReader, RecordedImage
from cmnet_ros.offline.bag_messages import CameraMessageBuilder, create_message_builders
from cmnet_ros.offline.job import Job, LazyFrame
from cmnet_ros.pipeline.camera_discovery import select_camera_topics
from cmnet_ros.settings.topics import Branch

_MAX_SAMPLED_FRAMES = 30
# If the stamp interval and the receive interval differ by more, the camera's clock has jumped.
_MAX_CLOCK_MISMATCH_NS = 10**9
# A longer interval is a clock change or a pause in recording. It becomes one frame period.
_MAX_FRAME_INTERVAL_NS = 600 * 10**9
_MIN_FRAME_RATE_HZ = 0.1
_MAX_FRAME_RATE_HZ = 240


def enhance_bag(source: Path, target: Path, job: Job, progress: Progress) -> None:
    """Copy a bag and add enhanced topics. Decode, enhance, encode and write in parallel."""
    with _open_bag_with_scratch(source, target) as bag:
        check_bag_output_path(bag, target)
        cameras = _select_cameras(bag, job, progress)
        if job.settings.stereo and len(cameras) != 2:
            raise InputError(
                f'{source}: --stereo needs 2 cameras, found {len(cameras)} '
                f'({", ".join(cameras)}); select the left and the right camera with --topic'
            )
        builders = create_message_builders(bag, cameras, job.settings)
        processor = BagFrameProcessor(bag, cameras, job, progress)
        batches = _append_enhanced_messages(processor.process_batches(), builders)
        with (
            atomic_write(target) as staging_path,
            closing(prefetch_items(batches, PREFETCH_DEPTH)) as encoded_batches,
        ):
            write_bag(staging_path, bag, chain.from_iterable(encoded_batches))
    progress.update(1.0)


def convert_bag_to_video(source: Path, target: Path, job: Job, progress: Progress) -> None:
    """Write one enhanced camera as a video, with the recorded frame timing."""
    check_video_suffix(target)
    job = replace(job, settings=replace(job.settings, stereo=False))
    with _open_bag_with_scratch(source, target) as bag:
        camera = _select_video_camera(bag, job, progress)
        rate_hz = _estimate_frame_rate_hz(bag, camera)
        batches = BagFrameProcessor(bag, [camera], job, progress).process_batches()

        def warn(message: str) -> None:
            progress.warn(f'{bag.path}: {camera} {message}')

        with (
            open_video_writer(target, VideoFormat(rate_hz), warn) as writer,
            closing(prefetch_items(batches, PREFETCH_DEPTH)) as enhanced_batches,
        ):
            time_s = Fraction(0)
            previous_frame = None
            for frame, results in chain.from_iterable(batch.results for batch in enhanced_batches):
                if previous_frame:
                    time_s += _compute_interval_s(previous_frame, frame) or 1 / rate_hz
                writer.write(time_s, job.compose_output_image(results[Branch.PILOT]))
                previous_frame = frame
    progress.update(1.0)


def read_bag_frames(source: Path, job: Job, progress: Progress) -> Iterator[LazyFrame]:
    """Yield the frames of the selected cameras, in recording order."""
    with open_bag(source) as bag:
        cameras = _select_cameras(bag, job, progress)
        bit_depths = detect_camera_bit_depths(bag, cameras, job, progress)
        reader = CameraImageReader()
        for image in reader.read_images(
            record
            for record in read_records_with_progress(bag, progress)
            if isinstance(record, Message) and record.topic.name in cameras
        ):
            camera = image.record.topic.name
            load = partial(_decode_image, image, bit_depths[camera])
            yield LazyFrame(camera, bag.get_elapsed_s(image.record), '', load)
        for warning in reader.describe_skipped_frames():
            progress.warn(f'{bag.path}: {warning}')
    progress.update(1.0)


@contextmanager
def _open_bag_with_scratch(source: Path, target: Path) -> Iterator[BagReader]:
    """Open `source`, decompressing it next to `target` because /tmp is often a RAM disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with create_staging_directory(target) as scratch, open_bag(source, scratch) as bag:
        yield bag


def _select_cameras(bag: BagReader, job: Job, progress: Progress) -> list[str]:
    """Return the camera topics to enhance, and warn about skipped files and topics."""
    if unrelated_files := bag.layout.unrelated_files:
        remainder = f' and {len(unrelated_files) - 1:,} more' if len(unrelated_files) > 1 else ''
        progress.warn(
            f'{bag.path}: skipped {unrelated_files[0]}{remainder}; '
            'move files that are not part of the bag out of its directory'
        )
    return select_camera_topics(bag, job.topics, lambda text: progress.warn(f'{bag.path}: {text}'))


def _decode_image(image: RecordedImage, bit_depth: int | BitDepthDetector) -> ImageBuffer:
    return decoding.decode_image_message(image.read_message(), bit_depth)


def _append_enhanced_messages(
    batches: Iterable[RecordBatch], builders: Mapping[str, CameraMessageBuilder]
) -> Iterator[list[Record]]:
    """Yield each batch's records, followed by the messages built from its enhanced frames."""
    with closing(prefetch_items(batches, PREFETCH_DEPTH)) as enhanced_batches:
        for batch in enhanced_batches:
            for record in batch.records:
                if isinstance(record, Message):
                    for builder in builders.values():
                        builder.update_camera_info(record)
            for frame, results in batch.results:
                batch.records.extend(builders[frame.camera].build_messages(frame, results))
            yield batch.records


def _select_video_camera(bag: BagReader, job: Job, progress: Progress) -> str:
    """Select one camera, preferring color cameras and then the highest frame count."""
    cameras = _select_cameras(bag, job, progress)
    if len(cameras) == 1:
        return cameras[0]
    if job.topics:
        raise InputError(
            f'{bag.path}: a video needs 1 camera, got {len(cameras)}; pass one --topic'
        )
    camera = max(cameras, key=lambda name: (_is_color_camera(bag, name), bag.message_counts[name]))
    other_cameras = ', '.join(name for name in cameras if name != camera)
    progress.warn(f'{bag.path}: the video shows {camera}; use --topic to select {other_cameras}')
    return camera


def _is_color_camera(bag: BagReader, camera: str) -> bool:
    images = CameraImageReader().read_images(bag.read_messages([camera]))
    for image in islice(images, _MAX_SAMPLED_FRAMES):
        with suppress(InputError):
            return not _decode_image(image, 16).is_mono
    return False


def _estimate_frame_rate_hz(bag: BagReader, camera: str) -> Fraction:
    """Estimate the rate, to 0.01 Hz, from the median receive interval of the first frames."""
    messages = islice(bag.read_messages([camera]), _MAX_SAMPLED_FRAMES)
    times_ns = (message.time_ns for message in messages)
    intervals_ns = [later - earlier for earlier, later in pairwise(times_ns) if later > earlier]
    if not intervals_ns:
        return Fraction(DEFAULT_FRAME_RATE_HZ)
    rate_hz = max(1e9 / statistics.median(intervals_ns), _MIN_FRAME_RATE_HZ)
    return Fraction(round(min(rate_hz, _MAX_FRAME_RATE_HZ) * 100), 100)


def _compute_interval_s(earlier: DecodedFrame, later: DecodedFrame) -> Fraction | None:
    """Return the time between two frames, or None if it is implausible.

    Header stamps have no transport jitter, so they are used unless they repeat or jump.
    """
    stamp_delta_ns = later.display_time_ns - earlier.display_time_ns
    receive_delta_ns = later.message.time_ns - earlier.message.time_ns
    clocks_agree = abs(stamp_delta_ns - receive_delta_ns) < _MAX_CLOCK_MISMATCH_NS
    interval_ns = stamp_delta_ns if stamp_delta_ns > 0 and clocks_agree else receive_delta_ns
    return Fraction(interval_ns, 10**9) if 0 < interval_ns <= _MAX_FRAME_INTERVAL_NS else None

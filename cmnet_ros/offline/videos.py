"""Enhance a video file, preserving its timing, audio and metadata."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import cv2

from cmnet_ros.common.prefetch import prefetch_items
from cmnet_ros.common.progress import Progress
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.pyav import to_fraction
from cmnet_ros.media.video.deinterlace import deinterlace_frames
from cmnet_ros.media.video.metadata import copy_metadata
from cmnet_ros.media.video.reader import VideoReader, open_video
from cmnet_ros.media.video.remux import TrackRemuxer
from cmnet_ros.media.video.writer import VideoFormat, check_video_suffix, open_video_writer
from cmnet_ros.media.video.yuv import ColorTags
from cmnet_ros.media.video.yuv_frame import AnyImage
from cmnet_ros.offline.job import HOLD_NOT_ENGAGED_MESSAGE, Job, LazyFrame
from cmnet_ros.pipeline.camera import CameraPipeline

_PREFETCH_DEPTH = 3

_TimedImage = tuple[Fraction, AnyImage]


def enhance_video(source: Path, target: Path, job: Job, progress: Progress) -> None:
    """Write the enhanced `source` to `target`. Decoding, enhancing and encoding run in parallel."""
    check_video_suffix(target)

    def warn(message: str) -> None:
        progress.warn(f'{source}: {message}')

    with open_video(source, progress.warn) as reader:
        time_base_s = to_fraction(reader.video_stream.time_base)
        video_format = VideoFormat(
            reader.rate_hz, reader.color_tags, reader.pixel_aspect, time_base_s
        )
        images = (
            (time_s, reader.get_image(frame).resize_to_max_width(job.settings.output_width))
            for time_s, frame in deinterlace_frames(reader.frames)
        )
        enhanced_images = _enhance_images(images, job, reader.color_tags, warn)
        with (
            open_video_writer(target, video_format, warn) as writer,
            closing(prefetch_items(enhanced_images, _PREFETCH_DEPTH)) as results,
        ):
            copy_metadata(reader, writer, warn, is_comparison=job.compare)
            remuxer = TrackRemuxer(reader, writer, warn)
            for time_s, image in results:
                writer.write(time_s, image)
                remuxer.mux_packets(reader.other_packets)
                progress.update(reader.progress_fraction)
            remuxer.mux_packets(reader.other_packets)
            remuxer.flush_tracks()
    progress.update(1.0)


def read_video_frames(source: Path, job: Job, progress: Progress) -> Iterator[LazyFrame]:
    """Yield every frame of a video, deferring its conversion to RGB."""
    with open_video(source, progress.warn) as reader:
        for time_s, frame in deinterlace_frames(reader.frames):
            reader.other_packets.clear()
            progress.update(reader.progress_fraction)
            load_image = partial(_convert_for_display, reader, frame)
            yield LazyFrame(source.name, float(time_s), '', load_image)
    progress.update(1.0)


def _enhance_images(
    images: Iterable[_TimedImage], job: Job, tags: ColorTags, warn: Callable[[str], None]
) -> Iterator[_TimedImage]:
    pipeline = CameraPipeline(yuv_output_tags=tags)
    with closing(prefetch_items(images, _PREFETCH_DEPTH)) as decoded:
        for time_s, image in decoded:
            [frame] = job.enhance(pipeline, [image], float(time_s))
            yield time_s, job.compose_output_image(frame)
    if job.settings.hold and not pipeline.has_held_mapping:
        warn(HOLD_NOT_ENGAGED_MESSAGE)


def _convert_for_display(reader: VideoReader, frame: av.VideoFrame) -> ImageBuffer:
    """Convert a frame to an image in display orientation with square pixels."""
    image = reader.convert_frame(frame)
    if reader.pixel_aspect == 1:
        return image
    width = max(1, round(image.size.width * reader.pixel_aspect))
    return ImageBuffer(cv2.resize(image.pixels, (width, image.size.height)))

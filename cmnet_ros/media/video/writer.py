"""Encode timestamped images as browser-compatible H.264."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import cv2
from av.container import OutputContainer

from cmnet_ros.common.atomic_write import atomic_write
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.video.matroska import TITLE_PADDING, append_video_element
from cmnet_ros.media.video.mp4_metadata import PADDING_KEY, Mp4Additions, finalize_mp4
from cmnet_ros.media.video.projection import SphericalMapping
from cmnet_ros.media.video.suffixes import OUTPUT_FORMAT_NAMES
from cmnet_ros.media.video.yuv import ColorTags, image_to_frame
from cmnet_ros.media.video.yuv_frame import AnyImage, YuvFrame

# faststart enables progressive playback; use_metadata_tags keeps nonstandard tags.
_MP4_OPTIONS = {'movflags': '+faststart+use_metadata_tags'}
# With B-frames, a variable-frame-rate MP4 declares too short a duration.
_X264_OPTIONS = {'preset': 'veryfast', 'crf': '16', 'bf': '0'}
_MAX_DIMENSION = 16_384
_TIMESCALES_HZ = range(10_000, 120_001)


@dataclass(frozen=True)
class VideoFormat:
    """The parameters of an output video. Its size is that of its first frame."""

    rate_hz: Fraction
    """The nominal frame rate. Each frame has its own timestamp."""
    color_tags: ColorTags = field(default_factory=ColorTags)
    pixel_aspect: Fraction = Fraction(1)
    time_base_s: Fraction | None = None
    """The input's time base, whose timestamps the output must represent exactly."""


class VideoWriter:
    """An H.264 encoder and its output container. Create it with `open_video_writer`."""

    def __init__(self, container: OutputContainer, video_format: VideoFormat) -> None:
        self.container = container
        self.is_matroska = container.format.name == 'matroska'
        self.mp4_additions = Mp4Additions()
        """The boxes to add to an MP4 or MOV output. Set them before the first `write`."""
        self.spherical_mapping: SphericalMapping | None = None
        """The projection of a Matroska output. Set it before the first `write`."""
        self._format = video_format
        self.size: Size | None = None
        self.has_letterboxed = False
        self._time_base_s = _select_time_base_s(video_format.time_base_s)
        self._last_pts = -1
        self.stream = container.add_stream('libx264', video_format.rate_hz, dict(_X264_OPTIONS))
        codec = self.stream.codec_context
        self.stream.time_base = codec.time_base = self._time_base_s
        codec.thread_type = 'FRAME'
        codec.sample_aspect_ratio = video_format.pixel_aspect
        video_format.color_tags.assign_to(codec)

    def write(self, time_s: Fraction, image: AnyImage) -> None:
        """Encode a frame, letterboxed to the first frame's size if it differs."""
        if self.size is None:
            if max(image.size) > _MAX_DIMENSION:
                raise InputError(
                    f'video width and height must be at most {_MAX_DIMENSION}, got {image.size}; '
                    'lower the output width'
                )
            self.size = image.size
            self._reserve_metadata_space()
        self.has_letterboxed |= image.size != self.size
        tags = self._format.color_tags
        # Primaries and transfer only label the samples, so a conversion would not change them.
        if (
            isinstance(image, YuvFrame)
            and image.size == self.size
            and (image.tags.matrix, image.tags.range) == (tags.matrix, tags.range)
        ):
            frame = tags.assign_to(image.frame)
        else:
            padded = pad_to_even_size(_letterbox_image(image.to_image(), self.size))
            frame = image_to_frame(padded, tags)
        if self._last_pts < 0:
            codec = self.stream.codec_context
            codec.width = frame.width
            codec.height = frame.height
        self._last_pts = max(round(time_s / self._time_base_s), self._last_pts + 1)
        frame.pts = self._last_pts
        frame.time_base = self._time_base_s
        self.encode_frame(frame)

    def encode_frame(self, frame: av.VideoFrame | None) -> None:
        """Encode and mux `frame`. None flushes the encoder."""
        for packet in self.stream.encode(frame):
            # Players drop the last frame if it has no duration.
            packet.duration = round(1 / self._format.rate_hz / self._time_base_s)
            self.container.mux(packet)

    def finalize_metadata(self, path: Path) -> None:
        """Write the metadata that the muxer does not support into the closed file at `path`."""
        if not self.is_matroska:
            finalize_mp4(path, self.mp4_additions)
        elif self.spherical_mapping:
            append_video_element(path, self.spherical_mapping.to_matroska_element())

    def _reserve_metadata_space(self) -> None:
        if self.is_matroska:
            if self.spherical_mapping:
                tags = self.stream.metadata
                tags['title'] = tags.get('title', '') + TITLE_PADDING
        elif size_bytes := self.mp4_additions.get_size_bytes():
            self.container.metadata[PADDING_KEY] = ' ' * size_bytes


def check_video_suffix(path: Path) -> None:
    if path.suffix.lower() not in OUTPUT_FORMAT_NAMES:
        raise InputError(
            f'{path}: unsupported video suffix {path.suffix!r}; '
            f'use one of {", ".join(OUTPUT_FORMAT_NAMES)}'
        )


@contextmanager
def open_video_writer(
    path: Path, video_format: VideoFormat, warn: Callable[[str], None] = lambda _: None
) -> Iterator[VideoWriter]:
    """Yield a writer whose output is moved to `path` atomically if the block succeeds.

    Messages to `warn` have no subject; the caller prefixes the name of the input.
    """
    check_video_suffix(path)
    format_name = OUTPUT_FORMAT_NAMES[path.suffix.lower()]
    options = {} if format_name == 'matroska' else dict(_MP4_OPTIONS)
    with atomic_write(path) as staging_path:
        with av.open(
            str(staging_path.absolute()), 'w', format_name, container_options=options
        ) as container:
            writer = VideoWriter(container, video_format)
            yield writer
            if writer.size is None:
                raise InputError(
                    f'{path}: there are no frames to write; choose an input that contains images'
                )
            writer.encode_frame(None)
        writer.finalize_metadata(staging_path)
        if writer.has_letterboxed:
            warn(f'changes size; frames are letterboxed to {writer.size}')


def _select_time_base_s(time_base_s: Fraction | None) -> Fraction:
    """Subdivide `time_base_s` to separate duplicate timestamps, yet fit hours in 31 bits."""
    if time_base_s is None or time_base_s.denominator >= _TIMESCALES_HZ.stop:
        return Fraction(1, _TIMESCALES_HZ[-1])
    timescale_hz = time_base_s.denominator
    return Fraction(1, timescale_hz * math.ceil(_TIMESCALES_HZ.start / timescale_hz))


def _letterbox_image(image: ImageBuffer, size: Size) -> ImageBuffer:
    """Scale `image` to fit `size` at its aspect ratio, and pad it with black."""
    if image.size == size:
        return image
    scale = min(size.width / image.size.width, size.height / image.size.height)
    width, height = (max(1, round(length * scale)) for length in image.size)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    scaled = cv2.resize(image.pixels, (width, height), interpolation=interpolation)
    top = (size.height - height) // 2
    left = (size.width - width) // 2
    borders = top, size.height - height - top, left, size.width - width - left
    return ImageBuffer(cv2.copyMakeBorder(scaled, *borders, cv2.BORDER_CONSTANT), image.bgr)


def pad_to_even_size(image: ImageBuffer) -> ImageBuffer:
    """Replicate the last row or column if needed, since `yuv420p` requires an even size."""
    right, bottom = (length % 2 for length in image.size)
    if not right and not bottom:
        return image
    padded = cv2.copyMakeBorder(image.pixels, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    return ImageBuffer(padded, image.bgr)

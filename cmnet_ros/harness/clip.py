"""Decoding of a short video clip into memory, and the encodings in which it is published."""

from collections.abc import Callable, Iterator
from itertools import chain, count
from pathlib import Path

import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.common.rate_limiter import RateLimiter
from cmnet_ros.errors import InputError
from cmnet_ros.media.codecs import encode_jpeg
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.video.encoder import H264Encoder
from cmnet_ros.media.video.frames import read_video
from cmnet_ros.settings.topics import COMPRESSED_SUFFIX

JPEG_ENCODING = 'jpeg'
H264_ENCODING = 'h264'
COMPRESSED_FORMATS = {JPEG_ENCODING: 'bgr8; jpeg compressed bgr8', H264_ENCODING: 'h264'}
"""The `format` of each encoding that is published as CompressedImage."""
# Four seconds of 1080p, or one of 4K.
_MAX_CLIP_BYTES = 750_000_000
_JPEG_QUALITY = 85
_H264_BITRATE_KBPS = 6000  # As a BlueROV2 sends 1080p30.


def read_clip(
    path: Path, duration_s: float, max_bytes: int = _MAX_CLIP_BYTES
) -> Iterator[tuple[float, Pixels]]:
    """Yield (elapsed seconds, RGB frame) at up to 30 Hz. The first frame ignores the limits."""
    if not path.is_file():
        raise InputError(f'{path}: no such file; pass the path of a video')
    frames = read_video(path)
    rate_limiter = RateLimiter()
    total_bytes = 0
    if (first := next(frames, None)) is None:
        raise InputError(f'{path}: contains no frames; choose another video')
    for time_s, rgb in chain([first], frames):
        elapsed_s = time_s - first[0]
        if total_bytes and (elapsed_s >= duration_s or total_bytes + rgb.nbytes > max_bytes):
            return
        if rate_limiter.try_acquire(elapsed_s, DEFAULT_FRAME_RATE_HZ):
            total_bytes += rgb.nbytes
            yield elapsed_s, np.ascontiguousarray(rgb)


def get_camera_topic(encoding: str) -> str:
    return 'camera/image_raw' + (COMPRESSED_SUFFIX if encoding in COMPRESSED_FORMATS else '')


def _encode_bayer_rggb(rgb: Pixels) -> Pixels:
    mosaic = rgb[..., 1].copy()
    mosaic[::2, ::2] = rgb[::2, ::2, 0]
    mosaic[1::2, 1::2] = rgb[1::2, 1::2, 2]
    return mosaic


def _encode_jpeg(rgb: Pixels) -> Pixels:
    return np.frombuffer(encode_jpeg(ImageBuffer(rgb), _JPEG_QUALITY), np.uint8)


ENCODERS: dict[str, Callable[[Pixels], Pixels]] = {
    'rgb8': np.asarray,
    'bayer_rggb8': _encode_bayer_rggb,
    JPEG_ENCODING: _encode_jpeg,
}
"""For each encoding of single frames, the conversion from RGB pixels to a message's `data`."""
ENCODINGS = *ENCODERS, H264_ENCODING


def create_frame_encoder(encoding: str) -> Callable[[Pixels], Pixels]:
    """Return the conversion to a message's `data`, for the consecutive frames of one clip."""
    if encoding != H264_ENCODING:
        return ENCODERS[encoding]
    encoder = H264Encoder(_H264_BITRATE_KBPS, use_hardware=False)
    times_s = (index / DEFAULT_FRAME_RATE_HZ for index in count())
    return lambda rgb: np.frombuffer(
        encoder.encode_frame(ImageBuffer(rgb), next(times_s)).data, np.uint8
    )

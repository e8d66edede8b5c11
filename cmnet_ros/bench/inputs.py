"""Temporary videos, bags and image directories that the benchmarks use as input."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.atomic_write import translate_write_errors
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.harness.clip import (
    COMPRESSED_FORMATS,
    ENCODERS,
    H264_ENCODING,
    JPEG_ENCODING,
    create_frame_encoder,
    get_camera_topic,
)
from cmnet_ros.media.video.frames import write_video


@contextmanager
def create_temporary_input(
    input_name: str, frames: list[Pixels], frame_count: int
) -> Iterator[Path]:
    """Write `frame_count` frames with `INPUT_WRITERS[input_name]` into a temporary directory."""
    name, write = INPUT_WRITERS[input_name]
    with tempfile.TemporaryDirectory(prefix='cmnet-bench-') as directory:
        path = Path(directory, name)
        with translate_write_errors(path.parent):
            # Play forward and backward, since wrapping around would be a scene cut.
            write(path, islice(cycle(frames + frames[::-1]), frame_count))
        yield path


def _write_video(path: Path, frames: Iterable[Pixels]) -> None:
    timed_frames = ((index / DEFAULT_FRAME_RATE_HZ, rgb) for index, rgb in enumerate(frames))
    write_video(path, timed_frames, DEFAULT_FRAME_RATE_HZ)


def _write_bag(encoding: str, path: Path, frames: Iterable[Pixels]) -> None:
    typestore = get_typestore(Stores.LATEST)
    is_compressed = encoding in COMPRESSED_FORMATS
    message_type = 'sensor_msgs/msg/CompressedImage' if is_compressed else 'sensor_msgs/msg/Image'
    encode_frame = create_frame_encoder(encoding)
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        connection = writer.add_connection(
            f'/{get_camera_topic(encoding)}', message_type, typestore=typestore
        )
        for index, rgb in enumerate(frames):
            time_ns = (index + 1) * 10**9 // DEFAULT_FRAME_RATE_HZ
            (height, width, _) = rgb.shape
            stamp = typestore.types['builtin_interfaces/msg/Time'](*divmod(time_ns, 10**9))
            header = typestore.types['std_msgs/msg/Header'](stamp, 'camera')
            fields = (encoding,) if is_compressed else (height, width, encoding, 0, 3 * width)
            message = typestore.types[message_type](header, *fields, encode_frame(rgb).ravel())
            writer.write(connection, time_ns, typestore.serialize_cdr(message, message_type))


def _write_images(path: Path, frames: Iterable[Pixels]) -> None:
    path.mkdir()
    for index, rgb in enumerate(frames):
        (path / f'{index}.jpg').write_bytes(ENCODERS[JPEG_ENCODING](rgb).tobytes())


INPUT_WRITERS: dict[str, tuple[str, Callable[[Path, Iterable[Pixels]], None]]] = {
    'video': ('dive.mp4', _write_video),
    'raw bag': ('bag', partial(_write_bag, 'rgb8')),
    'JPEG bag': ('bag', partial(_write_bag, JPEG_ENCODING)),
    'H.264 bag': ('bag', partial(_write_bag, H264_ENCODING)),
    'stills': ('stills', _write_images),
}
"""The file name and the writer for each input type."""

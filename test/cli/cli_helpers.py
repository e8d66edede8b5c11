"""Builders of small input files, and a runner for `cmnet enhance`."""

import sys

import av
import cv2
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from typer.testing import CliRunner

from cmnet_ros.cli.main import app
from cmnet_ros.offline.journal import JOURNAL_FILE_NAME

ENHANCE_COMMAND = sys.executable, '-m', 'cmnet_ros', 'enhance'


def run_enhance(*arguments):
    return CliRunner().invoke(app, ['enhance', *map(str, arguments)], catch_exceptions=False)


def make_underwater_pixels(seed=0, shape=(48, 64)):
    """Return BGR noise with a blue-green cast that varies with the seed."""
    rng = np.random.default_rng(seed)
    noise = rng.uniform(0.3, 1, (*shape, 3))
    water_color = rng.uniform((120, 120, 20), (220, 220, 80))
    return (noise * water_color).astype(np.uint8)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_test_image(path, pixels=None):
    pixels = make_underwater_pixels() if pixels is None else pixels
    return write_file(path, cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())


def write_test_video(path, frame_count=3, shape=(48, 64)):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), 'w') as container:
        stream = container.add_stream('mpeg4', 30, height=shape[0], width=shape[1])
        for seed in range(frame_count):
            frame = av.VideoFrame.from_ndarray(make_underwater_pixels(seed, shape), 'bgr24')
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def count_video_frames(path):
    with av.open(str(path)) as container:
        return sum(1 for _ in container.decode(video=0))


def write_test_bag(path, frame_count=3, storage=StoragePlugin.SQLITE3):
    store = get_typestore(Stores.ROS2_HUMBLE)
    message_type = 'sensor_msgs/msg/Image'
    types = store.types
    with Writer(path, version=8, storage_plugin=storage) as writer:
        connection = writer.add_connection('/camera/image_raw', message_type, typestore=store)
        for index in range(frame_count):
            stamp = types['builtin_interfaces/msg/Time'](1 + index, 0)
            header = types['std_msgs/msg/Header'](stamp, 'camera')
            image = types[message_type](
                header, 48, 64, 'bgr8', 0, 64 * 3, make_underwater_pixels(index).ravel()
            )
            writer.write(connection, stamp.sec * 10**9, store.serialize_cdr(image, message_type))
    return path


def list_relative_paths(directory):
    """List all paths below `directory`, including hidden ones, except the journal."""
    paths = (path for path in directory.rglob('*') if path.name != JOURNAL_FILE_NAME)
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def snapshot_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob('*')}

"""Write and read small test bags with rosbags, independently of the code under test."""

from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np
from message_packages import DEFINITIONS
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

IMAGE_TYPE = 'sensor_msgs/msg/Image'
COMPRESSED_IMAGE_TYPE = 'sensor_msgs/msg/CompressedImage'
CAMERA_INFO_TYPE = 'sensor_msgs/msg/CameraInfo'
COMPRESSED_VIDEO_TYPE = 'foxglove_msgs/msg/CompressedVideo'
FFMPEG_PACKET_TYPE = 'ffmpeg_image_transport_msgs/msg/FFMPEGPacket'
VIDEO_TYPES = COMPRESSED_VIDEO_TYPE, FFMPEG_PACKET_TYPE, COMPRESSED_IMAGE_TYPE
UNKNOWN_TYPE = 'sonar_msgs/msg/Ping'
CAMERA_TOPIC = '/camera/image_raw'
VIDEO_TOPIC = '/camera/video'
START_NS = 1_700_000_000 * 10**9
PERIOD_NS = 40_000_000
DELAY_NS = 3_000_000
STORAGE_FORMATS = 'mcap', 'sqlite3', 'ros1'
ROS1_TYPESTORE = get_typestore(Stores.ROS1_NOETIC)
ROS2_TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
_ROS1_DEFINITIONS = DEFINITIONS | {
    FFMPEG_PACKET_TYPE: (
        'Header header\nuint8[] data\nint32 img_width\nint32 img_height\nstring encoding'
    )
}
for _type_name, _definition in DEFINITIONS.items():
    ROS1_TYPESTORE.register(get_types_from_msg(_ROS1_DEFINITIONS[_type_name], _type_name))
    ROS2_TYPESTORE.register(get_types_from_msg(_definition, _type_name))
_DEFAULT_DURATION = QosTime(0, 0)
LATCHED_QOS = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.BEST_EFFORT,
    QosDurability.TRANSIENT_LOCAL,
    _DEFAULT_DURATION,
    _DEFAULT_DURATION,
    QosLiveliness.AUTOMATIC,
    _DEFAULT_DURATION,
    False,
)


def make_underwater_frame(index=0, seed=0):
    """Return a blue-green RGB image whose brightness depends on `index`."""
    blocks = np.random.default_rng(seed).integers((10, 90, 100), (50, 170, 180), (6, 8, 3))
    return (blocks.repeat(8, 0).repeat(8, 1) + index % 20).astype(np.uint8)


def get_frame_stamp_ns(index):
    return START_NS + index * PERIOD_NS


class BagBuilder:
    """Collects messages in recording order and writes them in one storage format."""

    def __init__(self, storage_format='mcap'):
        self.storage_format = storage_format
        self.entries = []
        self.typestore = ROS1_TYPESTORE if storage_format == 'ros1' else ROS2_TYPESTORE

    def add_serialized(self, topic, message_type, index, data):
        self.entries.append((topic, message_type, get_frame_stamp_ns(index) + DELAY_NS, data))
        return self

    def add_stamped(self, topic, message_type, index, stamp=None, **fields):
        types = self.typestore.types
        is_ros1 = self.storage_format == 'ros1'
        stamp = get_frame_stamp_ns(index) if stamp is None else stamp
        time = types['builtin_interfaces/msg/Time'](*divmod(stamp, 10**9))
        if message_type == COMPRESSED_VIDEO_TYPE:
            fields |= {'timestamp': time, 'frame_id': 'bow_optical'}
        else:
            fields['header'] = types['std_msgs/msg/Header'](*[index] * is_ros1, time, 'bow_optical')
        serialize = self.typestore.serialize_ros1 if is_ros1 else self.typestore.serialize_cdr
        return self.add_serialized(
            topic,
            message_type,
            index,
            bytes(serialize(types[message_type](**fields), message_type)),
        )

    def add_image(self, index, topic=CAMERA_TOPIC, pixels=None, encoding='rgb8', stamp=None):
        pixels = make_underwater_frame(index) if pixels is None else pixels
        shape = {'height': pixels.shape[0], 'width': pixels.shape[1], 'step': pixels[0].nbytes}
        fields = {'encoding': encoding, 'is_bigendian': 0, 'data': pixels.ravel().view(np.uint8)}
        return self.add_stamped(topic, IMAGE_TYPE, index, stamp, **shape, **fields)

    def add_jpeg(
        self,
        index,
        topic=f'{CAMERA_TOPIC}/compressed',
        format_name='jpeg',
        max_bytes=None,
        stamp=None,
    ):
        data = cv2.imencode('.jpg', make_underwater_frame(index)[..., ::-1])[1].ravel()[:max_bytes]
        return self.add_stamped(
            topic, COMPRESSED_IMAGE_TYPE, index, stamp, format=format_name, data=data
        )

    def add_video(
        self, packets, message_type=COMPRESSED_VIDEO_TYPE, codec='h264', topic=VIDEO_TOPIC
    ):
        """Add `packet_streams` packets, each stamped by its position in display order."""
        if message_type != FFMPEG_PACKET_TYPE:
            fields = {'format': codec.replace('hevc', 'h265')}
        elif self.storage_format == 'ros1':
            fields = {'encoding': f'{codec}_nvenc', 'img_width': 64, 'img_height': 48}
        else:
            fields = {'encoding': f'{codec};yuv420p;bgr8;bgr8', 'width': 64, 'height': 48}
            fields |= {'pts': 0, 'flags': 0, 'is_bigendian': False}
        for index, packet in enumerate(packets):
            stamp = get_frame_stamp_ns(packet.index)
            data = np.frombuffer(packet.data, np.uint8)
            self.add_stamped(topic, message_type, index, stamp, data=data, **fields)
        return self

    def add_camera_info(self, index, topic='/camera/camera_info', focal_px=100.0, stamp=None):
        k = np.array([[focal_px, 0, 31.5], [0, focal_px, 23.5], [0, 0, 1]])
        matrices = {'d': np.zeros(5), 'k': k, 'r': np.eye(3), 'p': np.c_[k, np.zeros(3)]}
        convert_case = str.upper if self.storage_format == 'ros1' else str
        roi = self.typestore.types['sensor_msgs/msg/RegionOfInterest'](0, 0, 0, 0, False)
        fields = {'height': 48, 'width': 64, 'binning_x': 0, 'binning_y': 0, 'roi': roi}
        fields |= {convert_case(name): matrix.ravel() for name, matrix in matrices.items()}
        return self.add_stamped(
            topic, CAMERA_INFO_TYPE, index, stamp, distortion_model='plumb_bob', **fields
        )

    def add_sonar_ping(self, index, size=40):
        """Add a latched message of a type that is not installed."""
        noise = np.random.default_rng(index).bytes(size)
        return self.add_serialized('/sonar', UNKNOWN_TYPE, index, b'\0\1\0\0' + noise)

    def add_default_messages(self, frame_count=4):
        for index in range(frame_count):
            self.add_image(index).add_camera_info(index).add_sonar_ping(index)
        return self

    def write_bag(self, directory, compression='', name='dive', empty_topics=('/leak',)):
        """Write the bag and return its path. `empty_topics` are declared without messages."""
        if self.storage_format == 'ros1':
            writer = rosbag1.Writer(directory / f'{name}.bag')
            writer.chunk_threshold = 20_000
            if compression:
                writer.set_compression(writer.CompressionFormat[compression.upper()])
            unknown_type_options = {'md5sum': 'f' * 32, 'callerid': '/pinger', 'latching': 1}
        else:
            plugin = rosbag2.StoragePlugin[self.storage_format.upper()]
            writer = rosbag2.Writer(directory / name, version=9, storage_plugin=plugin)
            mode = rosbag2.CompressionMode[compression.upper() or 'NONE']
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
            writer.set_custom_data('vessel', 'Tethys')
            unknown_type_options = {
                'rihs01': 'RIHS01_' + 'f' * 64,
                'offered_qos_profiles': [LATCHED_QOS],
            }
        message_types = {entry[0]: entry[1] for entry in self.entries} | dict.fromkeys(
            empty_topics, UNKNOWN_TYPE
        )
        with writer:
            connections = {
                topic: writer.add_connection(
                    topic, message_type, msgdef='uint8[] echo\n', **unknown_type_options
                )
                if message_type == UNKNOWN_TYPE
                else writer.add_connection(topic, message_type, typestore=self.typestore)
                for topic, message_type in message_types.items()
            }
            for topic, _, time_ns, data in self.entries:
                writer.write(connections[topic], time_ns, data)
        return writer.path


class BagContents(NamedTuple):
    topics: dict
    """Each topic's type, definition, hash, and QoS or latching."""
    raw_messages: dict
    """Each topic's times and data."""
    is_ros1: bool

    def get_messages(self, topic):
        deserialize = (
            ROS1_TYPESTORE.deserialize_ros1 if self.is_ros1 else ROS2_TYPESTORE.deserialize_cdr
        )
        return [deserialize(data, self.topics[topic][0]) for _, data in self.raw_messages[topic]]

    def get_images(self, topic='/camera/enhanced/image'):
        return [
            message.data.reshape(message.height, message.width, -1).squeeze()
            for message in self.get_messages(topic)
        ]

    def get_stamps_ns(self, topic):
        stamps = (
            message.header.stamp if hasattr(message, 'header') else message.timestamp
            for message in self.get_messages(topic)
        )
        return [stamp.sec * 10**9 + stamp.nanosec for stamp in stamps]


def read_bag_contents(path):
    is_ros1 = path.is_file() and '.bag' in path.suffixes
    raw_messages = defaultdict(list)
    with (rosbag1 if is_ros1 else rosbag2).Reader(path) as reader:
        for connection, time_ns, data in reader.messages():
            raw_messages[connection.topic].append((time_ns, bytes(data)))
        assert sum(map(len, raw_messages.values())) == reader.message_count
        topics = {
            connection.topic: (
                connection.msgtype,
                connection.msgdef,
                connection.digest,
                connection.ext,
            )
            for connection in reader.connections
        }
    return BagContents(topics, dict(raw_messages), is_ros1)


def get_storage_file(bag):
    return bag if bag.is_file() else next(path for path in bag.iterdir() if path.suffix != '.yaml')


def snapshot_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob('*')}

"""Write small ROS 2 bags with camera topics, and other topics that must not be replayed."""

import numpy as np
from media.bags.bag_builders import (
    CAMERA_INFO_TYPE,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    ROS2_TYPESTORE,
    START_NS,
    BagBuilder,
    make_underwater_frame,
)
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.rosbag2.metadata import parse_qos

DEPTH_TYPE = 'depth'
TWIST_TYPE = 'geometry_msgs/msg/Twist'
SERVICE_EVENT_TYPE = 'std_srvs/srv/SetBool_Event'
DEFAULT_TOPIC_TYPES = {
    '/bow/image_raw': IMAGE_TYPE,
    '/bow/camera_info': CAMERA_INFO_TYPE,
    '/bow/enhanced/image': IMAGE_TYPE,
    '/bow/enhanced/camera_info': CAMERA_INFO_TYPE,
    '/rov/stern/image_raw/compressed': COMPRESSED_IMAGE_TYPE,
    '/sonar/image': DEPTH_TYPE,
    '/sonar/camera_info': CAMERA_INFO_TYPE,
    '/cmd_vel': TWIST_TYPE,
    '/arm/_service_event': SERVICE_EVENT_TYPE,
}
STAMPS_NS = [START_NS + 7 + frame_index * 100_000_000 for frame_index in range(8)]
_INFINITE = '{sec: 9223372036, nsec: 854775807}'
_BEST_EFFORT_QOS = parse_qos(
    f'[{{history: 1, depth: 5, reliability: 2, durability: 2, deadline: {_INFINITE},'
    f' lifespan: {_INFINITE}, liveliness: 1, liveliness_lease_duration: {_INFINITE},'
    ' avoid_ros_namespace_conventions: false}]'
)


def write_replay_bag(
    path, topics=DEFAULT_TOPIC_TYPES, storage=StoragePlugin.MCAP, compression=None
):
    """Write a bag with one message per topic and stamp."""
    builder = BagBuilder()
    for frame_index, stamp_ns in enumerate(STAMPS_NS):
        for name, message_type in topics.items():
            _add_message(builder, name, message_type, frame_index, stamp_ns)
    # Unlike `BagBuilder.write_bag`, this writes version 8 for Humble and records best-effort QoS.
    writer = Writer(path, version=8, storage_plugin=storage)
    if compression:
        writer.set_compression(*compression)
    with writer:
        connections = {
            name: _add_connection(writer, name, message_type)
            for name, message_type in topics.items()
        }
        for index, (name, _, _, data) in enumerate(builder.entries):
            writer.write(connections[name], STAMPS_NS[index // len(topics)], data)
    return path


def _add_connection(writer, name, message_type):
    if message_type == SERVICE_EVENT_TYPE:
        return writer.add_connection(
            name, message_type, msgdef='bool data', rihs01=f'RIHS01_{0:064}'
        )
    message_type = IMAGE_TYPE if message_type == DEPTH_TYPE else message_type
    return writer.add_connection(
        name, message_type, typestore=ROS2_TYPESTORE, offered_qos_profiles=_BEST_EFFORT_QOS
    )


def _add_message(builder, name, message_type, frame_index, stamp_ns):
    # The color drifts, so that the temporal filter's state affects the output.
    pixels = (make_underwater_frame() + np.array([2, 1, -1]) * frame_index).astype(np.uint8)
    if message_type == IMAGE_TYPE:
        builder.add_image(frame_index, name, pixels, stamp=stamp_ns)
    elif message_type == DEPTH_TYPE:
        builder.add_image(frame_index, name, pixels[..., 0].astype(np.uint16), '16UC1', stamp_ns)
    elif message_type == COMPRESSED_IMAGE_TYPE:
        builder.add_jpeg(frame_index, name, stamp=stamp_ns)
    elif message_type == CAMERA_INFO_TYPE:
        builder.add_camera_info(frame_index, name, stamp=stamp_ns)
    else:
        builder.add_serialized(name, message_type, frame_index, b'\0\1\0\0' + bytes(48))

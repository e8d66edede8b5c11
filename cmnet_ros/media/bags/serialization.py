"""ROS 1 and CDR serialization of the message types that enhancement uses."""

from contextlib import suppress
from functools import cache
from typing import Any

import zstandard
from rosbags import typesys
from rosbags.serde import SerdeError
from rosbags.typesys.store import Typestore

from cmnet_ros.common.memory_errors import raise_if_out_of_memory
from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.records import Message, Topic

IMAGE_TYPE = 'sensor_msgs/msg/Image'
COMPRESSED_IMAGE_TYPE = 'sensor_msgs/msg/CompressedImage'
CAMERA_INFO_TYPE = 'sensor_msgs/msg/CameraInfo'
COMPRESSED_VIDEO_TYPE = 'foxglove_msgs/msg/CompressedVideo'
FFMPEG_PACKET_TYPE = 'ffmpeg_image_transport_msgs/msg/FFMPEGPacket'
BLUEOS_VIDEO_TYPE = 'foxglove.CompressedVideo'
"""Foxglove's own name for CompressedVideo, under which BlueOS records it."""
_HEADER_TYPE = 'std_msgs/msg/Header'
_VIDEO_DEFINITIONS = {
    COMPRESSED_VIDEO_TYPE: (
        'builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format'
    ),
    FFMPEG_PACKET_TYPE: (
        'std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\n'
        'uint8 flags\nbool is_bigendian\nuint8[] data'
    ),
}
# These types are identical in all distributions, and Humble's bags omit their definitions.
_TYPESTORES = {'ros1': typesys.Stores.ROS1_NOETIC, 'cdr': typesys.Stores.ROS2_HUMBLE}


@cache
def get_typestore(serialization: str) -> Typestore:
    """Return the shared store of known types for `serialization`, `ros1` or `cdr`."""
    typestore = typesys.get_typestore(_TYPESTORES[serialization])
    for name, definition in _VIDEO_DEFINITIONS.items():
        typestore.register(typesys.get_types_from_msg(definition, name))
    return typestore


@cache
def _get_topic_typestore(topic: Topic) -> Typestore:
    if (topic.serialization, topic.type) != ('ros1', FFMPEG_PACKET_TYPE):
        return get_typestore(topic.serialization)
    # ROS 1 has several versions of this type, with other fields than in ROS 2.
    typestore = typesys.get_typestore(_TYPESTORES['ros1'])
    typestore.register(typesys.get_types_from_msg(topic.definition.decode(), topic.type))
    return typestore


def is_camera_type(topic: Topic) -> bool:
    """Return whether `topic` has a supported image or video type."""
    types = IMAGE_TYPE, COMPRESSED_IMAGE_TYPE, BLUEOS_VIDEO_TYPE, *_VIDEO_DEFINITIONS
    return topic.type in types and topic.serialization in _TYPESTORES


def deserialize_message(message: Message) -> Any:
    """Deserialize `message`. Array fields may be views of its data."""
    topic = message.topic
    try:
        typestore = _get_topic_typestore(topic)
        if topic.serialization != 'ros1':
            type_name = COMPRESSED_VIDEO_TYPE if topic.type == BLUEOS_VIDEO_TYPE else topic.type
            return typestore.deserialize_cdr(message.payload, type_name)
        with suppress(SerdeError):
            return typestore.deserialize_ros1(message.payload, topic.type)
        # The RealSense SDK appends a float32 `depth_units` that its Image definition omits.
        return typestore.deserialize_ros1(message.payload[:-4], topic.type)
    except Exception as error:  # rosbags has no common exception type for invalid data.
        raise_if_out_of_memory(error)
        raise InputError(
            f'the message is not a valid {topic.type}; check the recorder and its disk'
        ) from error


def build_message(template_topic: Topic, message_type: str, **fields: Any) -> Any:
    """Instantiate `message_type` for the ROS version of `template_topic`."""
    if (template_topic.serialization, message_type) == ('ros1', _HEADER_TYPE):
        fields.setdefault('seq', 0)
    return get_typestore(template_topic.serialization).types[message_type](**fields)


def serialize_message(value: Any, topic: Topic, template_message: Message) -> Message:
    """Serialize `value` for `topic`, with the times and compression of `template_message`."""
    typestore = get_typestore(topic.serialization)
    serialize = (
        typestore.serialize_ros1 if topic.serialization == 'ros1' else typestore.serialize_cdr
    )
    data = bytes(serialize(value, topic.type))
    return template_message._replace(
        topic=topic, data=zstandard.compress(data) if template_message.is_compressed else data
    )

"""Declare added topics with type definitions that agree with those already in the bag.

Readers keep one definition per type name, and verify each topic's hash against it. Definitions of
a standard type can differ with the same wire format: after `rosbags-convert`, CameraInfo keeps the
field names of the other ROS version.
"""

import re
from collections.abc import Collection
from contextlib import suppress

from rosbags.interfaces.typing import Typesdict
from rosbags.typesys import TypesysError, get_types_from_idl, get_types_from_msg
from rosbags.typesys.store import Typestore

from cmnet_ros.media.bags.records import Topic
from cmnet_ros.media.bags.serialization import get_typestore

_INFINITE_DURATION = '{sec: 9223372036, nsec: 854775807}'
# The QoS that the node offers: keep last 3, reliable, volatile.
_OUTPUT_QOS = f"""\
- history: 1
  depth: 3
  reliability: 1
  durability: 2
  deadline: {_INFINITE_DURATION}
  lifespan: {_INFINITE_DURATION}
  liveliness: 1
  liveliness_lease_duration: {_INFINITE_DURATION}
  avoid_ros_namespace_conventions: false"""
_ROS1_METADATA = ('callerid', '/cmnet'), ('latching', '0')
_IDL_SEPARATOR = re.compile(r'^={80}\nIDL: .*\n', re.MULTILINE)


def create_topic(
    name: str, message_type: str, template_topic: Topic, recorded_topics: Collection[Topic]
) -> Topic:
    """Create a topic that is serialized like `template_topic`, one of `recorded_topics`."""
    serialization = template_topic.serialization
    topics = [
        topic
        for topic in recorded_topics
        if topic.serialization == serialization
        and (topic.definition or not template_topic.definition)
    ]
    if recorded := next((topic for topic in topics if topic.type == message_type), None):
        declaration = recorded.type_hash, recorded.definition_format, recorded.definition
    else:
        declaration = _generate_declaration(message_type, template_topic, topics)
    if serialization == 'ros1':
        return Topic(name, message_type, serialization, '', *declaration, _ROS1_METADATA)
    return Topic(name, message_type, serialization, _OUTPUT_QOS, *declaration)


def _generate_declaration(
    message_type: str, template_topic: Topic, recorded_topics: Collection[Topic]
) -> tuple[str, str, bytes]:
    """Return the hash, definition format and definition, preferring the bag's nested types.

    A ROS 2 hash or definition is empty if that of `template_topic` is.
    """
    standard_typestore = get_typestore(template_topic.serialization)
    dependencies: dict[str, tuple[str, str]] = {}
    standard_typestore.gendefhash(message_type, dependencies, ros_version=2)
    types = {name: standard_typestore.fielddefs[name] for name in (message_type, *dependencies)}
    for topic in {topic.type: topic for topic in recorded_topics}.values():
        recorded_types = _parse_definition(topic)
        if not types.keys().isdisjoint(recorded_types):
            types |= recorded_types
    typestore = Typestore()
    typestore.fielddefs.update(types)  # `register` would also compile a class for each type.
    if template_topic.serialization == 'ros1':
        definition, md5sum = typestore.generate_msgdef(message_type)
        return md5sum, 'ros1msg', definition.encode()
    type_hash = typestore.hash_rihs01(message_type) if template_topic.type_hash else ''
    if not template_topic.definition:
        return type_hash, template_topic.definition_format, b''
    return type_hash, 'ros2msg', typestore.generate_msgdef(message_type, ros_version=2)[0].encode()


def _parse_definition(topic: Topic) -> Typesdict:
    """Return the types that `topic` defines. An unparsable definition cannot conflict with ours."""
    text = topic.definition.decode(errors='replace')
    types: Typesdict = {}
    with suppress(TypesysError):
        if topic.definition_format == 'ros2idl':
            for idl in filter(None, _IDL_SEPARATOR.split(text)):
                types |= get_types_from_idl(idl)
        elif text:
            types = get_types_from_msg(text, topic.type)
    return types

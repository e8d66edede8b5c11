"""An enhanced bag must open in rosbags' AnyReader, which verifies every definition and hash."""

from dataclasses import replace

import pytest
from media.bags.bag_builders import CAMERA_TOPIC, STORAGE_FORMATS, BagBuilder
from offline.bag_helpers import run_bag_job
from rosbags.convert.commands import command as run_rosbags_convert
from rosbags.highlevel import AnyReader
from rosbags.typesys import get_types_from_msg
from rosbags.typesys.store import Typestore

from cmnet_ros.media.bags.records import Topic
from cmnet_ros.media.bags.type_definitions import create_topic

DIAGNOSTICS_TYPE = 'diagnostic_msgs/msg/DiagnosticArray'
STATUS_TYPE = 'diagnostic_msgs/msg/DiagnosticStatus'
CAST_TOPIC = '/camera/enhanced/color_cast'


def read_verified_bag(path):
    """Return each topic's definition and hash, and its last message."""
    with AnyReader([path]) as reader:
        declarations = {entry.topic: (entry.msgdef, entry.digest) for entry in reader.connections}
        return declarations, {
            connection.topic: reader.deserialize(data, connection.msgtype)
            for connection, _, data in reader.messages()
        }


@pytest.mark.parametrize(
    ('source_format', 'target_name', 'storage', 'matrix_name'),
    [
        ('ros1', 'converted', 'mcap', 'K'),
        ('ros1', 'converted', 'sqlite3', 'K'),
        ('mcap', 'converted.bag', 'sqlite3', 'k'),
    ],
)
def test_converted_bag_stays_readable(tmp_path, source_format, target_name, storage, matrix_name):
    builder = BagBuilder(source_format).add_image(0).add_camera_info(0, focal_px=80)
    converted = tmp_path / target_name
    source = builder.write_bag(tmp_path, empty_topics=())
    assert run_rosbags_convert([source], converted, dst_storage=storage) == 0

    declarations, messages = read_verified_bag(run_bag_job(converted))

    assert declarations['/camera/enhanced/camera_info'] == declarations['/camera/camera_info']
    assert declarations['/camera/enhanced/image'] == declarations[CAMERA_TOPIC]
    assert getattr(messages['/camera/enhanced/camera_info'], matrix_name)[0] == 80
    assert [status.name for status in messages[CAST_TOPIC].status] == ['before', 'after']


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS)
@pytest.mark.parametrize('recorded_type', [DIAGNOSTICS_TYPE, 'rov_msgs/msg/Health'])
def test_added_type_uses_recorded_dependencies(tmp_path, storage_format, recorded_type):
    builder = BagBuilder(storage_format)
    types = dict(builder.typestore.fielddefs)
    fields = 'uint8 level\nstring name\nstring message\nstring hardware_id\nKeyValue[] values'
    types |= get_types_from_msg(fields, STATUS_TYPE)  # The standard `level` is a `byte`.
    types[recorded_type] = types[DIAGNOSTICS_TYPE]
    builder.typestore = Typestore()
    builder.typestore.register(types)
    builder.add_image(0).add_stamped('/health', recorded_type, 0, status=[])

    declarations, messages = read_verified_bag(
        run_bag_job(builder.write_bag(tmp_path, empty_topics=()))
    )

    assert 'uint8 level' in declarations[CAST_TOPIC][0].data
    assert messages[CAST_TOPIC].status[0].hardware_id == CAMERA_TOPIC


def test_idl_dependency_is_used_and_invalid_definitions_are_ignored():
    idl = (
        f'{"=" * 80}\nIDL: diagnostic_msgs/msg/KeyValue\n'
        'module diagnostic_msgs { module msg { struct KeyValue { string k; string v; }; }; };'
    )
    camera = Topic('/image', 'sensor_msgs/msg/Image', 'cdr', '', '', 'ros2msg', b'uint8[] data')
    recorded_topics = [
        camera,
        replace(camera, type='a/msg/Pair', definition_format='ros2idl', definition=idl.encode()),
        replace(camera, type='a/msg/BadIdl', definition_format='ros2idl', definition=b'module {'),
        replace(camera, type='a/srv/Set_Event', definition=b'bool data\n---\nbool success'),
        replace(camera, type='foxglove.Log', definition=b'\xff\0['),
    ]
    topic = create_topic('/cast', DIAGNOSTICS_TYPE, camera, recorded_topics)
    assert topic.definition.endswith(b'KeyValue\nstring k\nstring v\n')

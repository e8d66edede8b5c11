"""An enhanced bag preserves the records, metadata and storage format of its input."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import yaml
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from media.bags.bag_builders import (
    CAMERA_TOPIC,
    IMAGE_TYPE,
    STORAGE_FORMATS,
    BagBuilder,
    get_storage_file,
    read_bag_contents,
    snapshot_directory,
)
from offline.bag_helpers import make_job, run_bag_job

from cmnet_ros.common.progress import WarningCollector
from cmnet_ros.engine.stream import Stream
from cmnet_ros.errors import EnhancementError, InputError
from cmnet_ros.offline.bags import enhance_bag


def read_bag_metadata(bag):
    return yaml.safe_load((bag / 'metadata.yaml').read_text())['rosbag2_bagfile_information']


def list_storage_files(bag):
    return sorted([*bag.glob('*.db3'), *bag.glob('*.mcap')])


def read_stored_messages(bag):
    """Read every message and its topic details with `sqlite3` or `mcap`, not with our reader."""
    rows = []
    for file in bag.glob('*.db3'):
        with closing(sqlite3.connect(f'{file.as_uri()}?immutable=1', uri=True)) as database:
            rows += database.execute(
                'SELECT name, timestamp, data, type, offered_qos_profiles '
                'FROM messages JOIN topics ON topics.id = topic_id'
            )
    for file in bag.glob('*.mcap'):
        with file.open('rb') as stream:
            for schema, channel, message in make_reader(stream, validate_crcs=True).iter_messages():
                metadata = [item for item in sorted(channel.metadata.items()) if item[1]]
                payload = message.log_time, message.data, message.publish_time
                rows.append((channel.topic, *payload, schema.name, schema.data, metadata))
    return sorted(rows)


def add_frames(bag, frame_count=3):
    """Add a camera topic to a bag that rosbag2 recorded, without changing its other records."""
    entries = BagBuilder().add_default_messages(frame_count).entries[::3]
    last_file = list_storage_files(bag)[-1]
    if last_file.suffix == '.db3':
        with closing(sqlite3.connect(last_file)) as database, database:
            columns = 'id, name, type, serialization_format, offered_qos_profiles'
            database.execute(
                f"INSERT INTO topics ({columns}) VALUES (99, ?, ?, 'cdr', '')",
                (CAMERA_TOPIC, IMAGE_TYPE),
            )
            rows = [entry[2:] for entry in entries]
            database.executemany('INSERT INTO messages VALUES (NULL, 99, ?, ?)', rows)
        return
    camera_file = get_storage_file(
        BagBuilder()
        .add_default_messages(frame_count)
        .write_bag(bag.parent, name='frames', empty_topics=())
    )
    camera_file.rename(bag / f'{last_file.stem.removesuffix("_4")}_5.mcap')


@pytest.mark.parametrize(
    ('storage_format', 'compression'),
    [
        *(
            (storage_format, mode)
            for storage_format in STORAGE_FORMATS[:2]
            for mode in ('', 'file', 'message')
        ),
        *(('ros1', mode) for mode in ('', 'bz2', 'lz4')),
    ],
)
def test_messages_topics_and_storage_format_are_preserved(tmp_path, storage_format, compression):
    source = BagBuilder(storage_format).add_default_messages().write_bag(tmp_path, compression)
    before = read_bag_contents(source)
    input_snapshot = snapshot_directory(tmp_path)
    target = run_bag_job(source, tmp_path / 'results' / source.name)
    after = read_bag_contents(target)
    assert before.raw_messages.items() <= after.raw_messages.items()
    assert {topic: after.topics[topic] for topic in before.topics} == before.topics
    assert len(after.raw_messages['/camera/enhanced/image']) == 4
    snapshot = snapshot_directory(tmp_path)
    assert {
        path: snapshot[path] for path in snapshot if 'results' not in path.parts
    } == input_snapshot
    assert list(target.parent.iterdir()) == [target]
    if storage_format == 'ros1':
        assert f'compression={compression or "none"}'.encode() in target.read_bytes()
    else:
        fields = read_bag_metadata(target)
        assert fields['storage_identifier'] == storage_format
        assert fields['compression_mode'] == compression.upper()
        assert fields['custom_data'] == {'vessel': 'Tethys'}


@pytest.mark.parametrize(
    'name',
    [
        *(
            f'{storage_format}_{name}'
            for storage_format in STORAGE_FORMATS[:2]
            for name in ('talker', 'wbag')
        ),
        'sqlite3_no_metadata',
        'mcap_service_events',
    ],
)
def test_rosbag2_messages_are_preserved_byte_for_byte(data_directory, tmp_path, name):
    source = tmp_path / name
    source.mkdir()
    for file in (data_directory / 'bags/ros2' / name).iterdir():
        shutil.copyfile(file, source / file.name)
    add_frames(source)
    expected_warnings = ['metadata.yaml'] if 'no_metadata' in name else []
    target = run_bag_job(source, expected_warnings=expected_warnings)
    assert [
        row for row in read_stored_messages(target) if '/enhanced/' not in row[0]
    ] == read_stored_messages(source)
    after = read_bag_contents(target)
    assert len(after.get_images()) == 3
    assert len(list_storage_files(target)) == len(list_storage_files(source))
    assert ('/events/write_split' in after.topics) == ('service' in name)


@pytest.mark.parametrize('definition_name', ['std_srvs/srv/SetBool', 'std_srvs/srv/SetBool_Event'])
def test_service_event_definition_is_preserved(tmp_path, definition_name):
    """Jazzy's recorder stores the definition under the service's type name."""
    source = BagBuilder('sqlite3').add_default_messages(1).write_bag(tmp_path)
    topic = '/arm/_service_event', 'std_srvs/srv/SetBool_Event', 'cdr', '', 'RIHS01_0'
    definition = definition_name, 'ros2msg', 'bool data\n---\nbool success', 'RIHS01_0'
    with closing(sqlite3.connect(list_storage_files(source)[0])) as database, database:
        database.execute('INSERT INTO topics VALUES (99, ?, ?, ?, ?, ?)', topic)
        database.execute('INSERT INTO message_definitions VALUES (99, ?, ?, ?, ?)', definition)
    with closing(sqlite3.connect(list_storage_files(run_bag_job(source))[0])) as database:
        rows = database.execute("SELECT * FROM message_definitions WHERE topic_type LIKE 'std_s%'")
        assert [row[1:] for row in rows] == [definition]


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS[:2])
def test_output_metadata_is_compatible_with_humble(tmp_path, storage_format):
    fields = read_bag_metadata(
        run_bag_job(BagBuilder(storage_format).add_default_messages(1).write_bag(tmp_path))
    )
    qos = {
        entry['topic_metadata']['name']: entry['topic_metadata']['offered_qos_profiles']
        for entry in fields['topics_with_message_count']
    }
    [latched], [enhanced] = map(yaml.safe_load, (qos['/sonar'], qos['/camera/enhanced/image']))
    assert fields['version'] == 8
    assert (latched['reliability'], latched['durability']) == (2, 1)
    assert (enhanced['reliability'], enhanced['durability']) == (1, 2)


def test_lz4_frame_flags_are_compatible_with_ros1(tmp_path):
    data = run_bag_job(
        BagBuilder('ros1').add_default_messages(1).write_bag(tmp_path, 'lz4')
    ).read_bytes()
    # Version 1, independent blocks, a content checksum and no size.
    assert data[data.index(b'\x04\x22\x4d\x18') + 4] == 0b01100100


@pytest.mark.parametrize('compression', [CompressionType.LZ4, CompressionType.ZSTD])
def test_mcap_file_keeps_publish_times_attachments_and_metadata(tmp_path, compression):
    [(topic, message_type, time_ns, data)] = BagBuilder().add_image(0).entries
    with (source := tmp_path / 'dive.mcap').open('wb') as stream:
        writer = Writer(stream, compression=compression)
        writer.start('ros2')
        camera = writer.register_channel(
            topic, 'cdr', writer.register_schema(message_type, '', b'')
        )
        writer.add_message(camera, time_ns, data, time_ns - 5, 77)
        log = writer.register_channel('log', 'json', 0, {'author': 'pilot'})
        writer.add_message(log, time_ns, b'{}', 3)
        writer.add_attachment(1, 2, 'plan.txt', 'text/plain', b'follow the pipe')
        writer.add_metadata('dive', {'depth': '30 m'})
        writer.finish()
    with run_bag_job(source).open('rb') as stream:
        reader = make_reader(stream, validate_crcs=True)
        messages_by_topic = {
            channel.topic: (channel, message) for _, channel, message in reader.iter_messages()
        }
        assert (messages_by_topic[topic][1].publish_time, messages_by_topic[topic][1].sequence) == (
            time_ns - 5,
            77,
        )
        assert (
            messages_by_topic['log'][0].metadata['author'],
            messages_by_topic['log'][1].data,
        ) == ('pilot', b'{}')
        assert [record.data for record in reader.iter_attachments()] == [b'follow the pipe']
        assert {'depth': '30 m'} in [record.metadata for record in reader.iter_metadata()]
        assert reader.get_summary().chunk_indexes[0].compression == compression.name.lower()


@pytest.mark.parametrize(('name', 'is_file'), [('out.db3', True), ('out', False)])
def test_output_suffix_selects_file_or_directory(tmp_path, name, is_file):
    target = run_bag_job(
        get_storage_file(BagBuilder('sqlite3').add_default_messages(1).write_bag(tmp_path)),
        tmp_path / name,
    )
    assert target.is_file() == is_file
    assert len(read_bag_contents(target).get_images()) == 1


@pytest.mark.parametrize(
    ('storage_format', 'name'), [('mcap', 'x.bag'), ('mcap', 'x.db3'), ('ros1', 'x')]
)
def test_output_suffix_of_another_format_is_rejected(tmp_path, storage_format, name):
    with pytest.raises(InputError, match="its input's format"):
        run_bag_job(
            BagBuilder(storage_format).add_default_messages(1).write_bag(tmp_path), tmp_path / name
        )


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS)
def test_truncated_bag_is_recovered_up_to_truncation(tmp_path, storage_format):
    source = BagBuilder(storage_format).add_default_messages(20).write_bag(tmp_path)
    file = get_storage_file(source)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    progress = WarningCollector()
    target = source.with_name(f'out{source.suffix}')
    enhance_bag(source, target, make_job(), progress)
    after = read_bag_contents(target)
    recovered_count = sum(
        len(messages) for topic, messages in after.raw_messages.items() if '/enhanced/' not in topic
    )
    assert 5 < len(after.raw_messages[CAMERA_TOPIC]) == len(after.get_images()) <= 10
    [warning] = progress.warnings
    assert f'is truncated: recovered {recovered_count} ' in warning


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS)
@pytest.mark.parametrize('error_type', [KeyboardInterrupt, EnhancementError])
def test_failure_keeps_old_output_and_removes_staging_files(
    tmp_path, monkeypatch, storage_format, error_type
):
    def raise_failure(*_, **__):
        raise error_type

    source = (
        BagBuilder(storage_format)
        .add_default_messages()
        .write_bag(tmp_path, 'file' if storage_format != 'ros1' else '')
    )
    target = run_bag_job(source)
    before = snapshot_directory(tmp_path)
    monkeypatch.setattr(Stream, 'enhance', raise_failure)
    with pytest.raises(error_type):
        run_bag_job(source, target)
    assert snapshot_directory(tmp_path) == before

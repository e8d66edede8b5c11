import shutil

import pytest
import yaml
from media.bags.bag_builders import (
    STORAGE_FORMATS,
    BagBuilder,
    get_storage_file,
    read_bag_contents,
    snapshot_directory,
)
from media.bags.bag_readers import get_recorded_messages, read_messages_and_warnings

from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.discovery import discover_bag_layout, is_bag


def write_split_bag(directory, storage_format, indexes):
    """Write a bag with one message per split and no metadata."""
    (bag := directory / 'dive').mkdir()
    for index in indexes:
        file = get_storage_file(
            BagBuilder(storage_format)
            .add_sonar_ping(index)
            .write_bag(directory, name=f'part{index}')
        )
        file.rename(bag / f'dive_{index}{file.suffix}')
    return bag


@pytest.mark.parametrize(
    ('name', 'count'),
    [
        *((f'ros2/{storage_format}_talker', 20) for storage_format in STORAGE_FORMATS[:2]),
        *((f'ros2/{storage_format}_wbag', 6074) for storage_format in STORAGE_FORMATS[:2]),
        ('ros2/sqlite3_no_metadata', 3177),
        ('ros2/mcap_service_events', 10),
        ('ros1/ctu_raw.bag', 4),
    ],
)
def test_bags_recorded_by_ros_are_read_completely(data_directory, name, count):
    messages, warning = read_messages_and_warnings(data_directory / 'bags' / name)
    assert is_bag(data_directory / 'bags' / name)
    assert len(messages) == count
    assert bool(warning) == ('no_metadata' in name)


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS[:2])
def test_splits_are_read_in_numeric_order_and_a_gap_is_reported(tmp_path, storage_format):
    indexes = [0, 1, 2, 9, 10, 11]
    messages, warning = read_messages_and_warnings(
        write_split_bag(tmp_path, storage_format, indexes)
    )
    assert messages == [
        get_recorded_messages(BagBuilder(storage_format).add_sonar_ping(index))[0]
        for index in indexes
    ]
    assert 'the split before index 9 is missing' in warning


def test_a_missing_listed_split_is_reported_with_the_message_count(data_directory, tmp_path):
    missing_file = data_directory / 'bags/ros2/sqlite3_wbag/wbag_2.db3'
    bag = shutil.copytree(
        missing_file.parent, tmp_path / 'dive', ignore=lambda *_: [missing_file.name]
    )
    remaining_count = 6074 - sum(map(len, read_bag_contents(missing_file).raw_messages.values()))
    messages, warning = read_messages_and_warnings(bag)
    assert len(messages) == remaining_count
    assert f'wbag_2.db3 is missing: recovered {remaining_count:,} of 6,074 messages' in warning


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS[:2])
@pytest.mark.parametrize('compression', ['', 'file', 'message'])
@pytest.mark.parametrize('metadata', [None, b'', b'\0' * 99, b'rosbag2_bagfile_information:\n  ve'])
def test_a_bag_is_readable_without_valid_metadata(tmp_path, storage_format, compression, metadata):
    builder = BagBuilder(storage_format).add_default_messages(2)
    bag = builder.write_bag(tmp_path, compression)
    (bag / 'metadata.yaml').unlink()
    if metadata is not None:
        (bag / 'metadata.yaml').write_bytes(metadata)
    (bag / f'._{get_storage_file(bag).name}').write_bytes(b'resource fork')
    messages, warning = read_messages_and_warnings(bag)
    assert is_bag(bag)
    assert messages == get_recorded_messages(builder)
    assert 'metadata.yaml is missing or unreadable: recovered 6 messages' in warning


def test_a_message_count_below_the_metadata_is_reported(tmp_path):
    bag = BagBuilder().add_default_messages(2).write_bag(tmp_path)
    fields = yaml.safe_load((bag / 'metadata.yaml').read_text())
    fields['rosbag2_bagfile_information']['message_count'] = 9
    (bag / 'metadata.yaml').write_text(yaml.safe_dump(fields))
    assert 'recovered 6 of 9 messages' in read_messages_and_warnings(bag)[1]


def test_an_uncompressed_file_replaces_its_partial_compressed_copy(tmp_path):
    builder = BagBuilder().add_default_messages(2)
    bag = builder.write_bag(tmp_path)
    (bag / 'dive.mcap.zstd').write_bytes(b'\x28\xb5\x2f\xfd')
    assert read_messages_and_warnings(bag) == (get_recorded_messages(builder), '')


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS)
def test_special_characters_in_paths_work_and_the_input_directory_is_unchanged(
    tmp_path, storage_format
):
    builder = BagBuilder(storage_format).add_default_messages(2)
    (directory := tmp_path / 'plongée #2? 100%').mkdir()
    file = get_storage_file(builder.write_bag(tmp_path))
    file = file.rename(directory / f'DIVE 1{file.suffix.upper()}')
    before = snapshot_directory(directory)
    assert read_messages_and_warnings(file) == (get_recorded_messages(builder), '')
    assert snapshot_directory(directory) == before


@pytest.mark.parametrize(
    ('names', 'expected'),
    [
        (['a_0.db3', 'a_1.db3', 'a_1.db3-wal', 'notes.txt'], True),
        (['a_0.mcap', 'a_1.mcap', 'depth.csv', 'rig.json'], True),
        (['a.mcap.zstd'], True),
        (['a_1.mcap', 'a_2.mcap'], False),
        (['a_0.mcap', 'b_0.mcap'], False),
        (['a.mcap', 'reef.mp4'], False),
        (['a_0.bag', 'a_1.bag'], False),
        (['metadata.yaml', 'reef.jpg'], False),
    ],
)
def test_is_bag_requires_a_directory_with_one_recording(tmp_path, names, expected):
    for name in names:
        (tmp_path / name).touch()
    assert is_bag(tmp_path) == expected


@pytest.mark.parametrize('name', ['metadata.yaml', 'metadata.yaml/camera.yaml'])
def test_unrelated_metadata_yaml_does_not_make_a_bag(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('- ' * 3000)
    assert not is_bag(tmp_path)


@pytest.mark.parametrize('name', ['x.bag', 'x.mcap', 'x.db3', 'x.db3.zstd', 'x.txt'])
@pytest.mark.parametrize('content', [b'', b'<html>Sign in to download this file</html>' * 200])
def test_a_file_with_a_bag_suffix_and_other_content_is_rejected(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f'{name}: .*not a bag'):
        read_messages_and_warnings(tmp_path / name)


# Unlike EACCES, ENAMETOOLONG also occurs when the tests run as root.
INACCESSIBLE_NAME = 'x' * 300


def test_an_inaccessible_path_is_not_reported_as_missing(tmp_path):
    with pytest.raises(InputError, match=r'cannot be read \(File name too long\)'):
        discover_bag_layout(tmp_path / INACCESSIBLE_NAME)
    with pytest.raises(OSError, match='File name too long'):
        is_bag(tmp_path / INACCESSIBLE_NAME)


def test_an_inaccessible_split_is_not_skipped(tmp_path):
    bag = write_split_bag(tmp_path, 'mcap', [0])
    (bag / 'dive_1.mcap').symlink_to(INACCESSIBLE_NAME)
    with pytest.raises(InputError, match=r'dive_1\.mcap: cannot be read'):
        discover_bag_layout(bag)

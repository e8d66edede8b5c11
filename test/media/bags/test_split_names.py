"""Lyrical's recorder names splits INDEX_NAME_YYYY_MM_DD-HH_MM_SS."""

import shutil

import pytest
import yaml
from media.bags.bag_builders import BagBuilder, get_storage_file
from media.bags.bag_readers import get_recorded_messages, read_messages_and_warnings

from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.discovery import is_bag

SPLIT_COUNT = 12


def record_splits(directory, listed_count, storage_format='mcap', compression='', name='dive_7'):
    """Write one message per split, with descending timestamps, and return the splits' paths."""
    (bag := directory / 'bag').mkdir()
    paths = []
    for index in range(SPLIT_COUNT):
        part_bag = (
            BagBuilder(storage_format)
            .add_sonar_ping(index)
            .write_bag(directory, compression, f'part{index}')
        )
        source = get_storage_file(part_bag)
        stem = f'{index}_{name}_2026_10_25-02_{59 - index}_{index % 3:02}'
        paths.append(source.rename(bag / (stem + ''.join(source.suffixes))))
    if listed_count:
        metadata = yaml.safe_load((part_bag / 'metadata.yaml').read_text())
        metadata['rosbag2_bagfile_information'] |= {
            'relative_file_paths': [path.name for path in paths[:listed_count]],
            'message_count': listed_count,
        }
        (bag / 'metadata.yaml').write_text(yaml.safe_dump(metadata))
    return paths


def get_expected_messages(indexes=range(SPLIT_COUNT)):
    return [get_recorded_messages(BagBuilder().add_sonar_ping(index))[0] for index in indexes]


@pytest.mark.parametrize('storage_format', ['mcap', 'sqlite3'])
@pytest.mark.parametrize('compression', ['', 'file', 'message'])
@pytest.mark.parametrize('listed_count', [SPLIT_COUNT, 3, 0], ids=['good', 'stale', 'missing'])
def test_all_splits_are_read_in_index_order(tmp_path, storage_format, compression, listed_count):
    bag = record_splits(tmp_path, listed_count, storage_format, compression)[0].parent
    messages, warning = read_messages_and_warnings(bag)
    assert is_bag(bag)
    assert messages == get_expected_messages()
    assert warning.partition(':')[0] == (
        '' if listed_count else 'metadata.yaml is missing or unreadable'
    )


@pytest.mark.parametrize('name', ['rosbag2', '3_dive', 'a.mcap', 'dive_2026_01_01-00_00_00'])
def test_the_recording_name_does_not_affect_the_order(tmp_path, name):
    bag = record_splits(tmp_path, 3, name=name)[0].parent
    assert read_messages_and_warnings(bag) == (get_expected_messages(), '')


@pytest.mark.parametrize(('listed_count', 'missing_index'), [(0, 0), (0, 7), (3, 7)])
def test_a_missing_unlisted_split_is_reported(tmp_path, listed_count, missing_index):
    missing_path = record_splits(tmp_path, listed_count).pop(missing_index)
    missing_path.unlink()
    messages, warning = read_messages_and_warnings(missing_path.parent)
    assert is_bag(missing_path.parent)
    assert messages == get_expected_messages(
        index for index in range(SPLIT_COUNT) if index != missing_index
    )
    assert f'the split before index {missing_index + 1} is missing' in warning


def test_an_uncompressed_split_replaces_its_partial_compressed_copy(tmp_path):
    last_path = record_splits(tmp_path, 3)[-1]
    last_path.with_suffix('.mcap.zstd').write_bytes(b'\x28\xb5\x2f\xfd')
    assert read_messages_and_warnings(last_path.parent) == (get_expected_messages(), '')


def test_two_recordings_with_one_name_are_not_merged(tmp_path):
    paths = record_splits(tmp_path, SPLIT_COUNT)
    bag = paths[0].parent
    shutil.copy(paths[5], bag / '0_dive_7_2026_12_01-09_00_00.mcap')
    assert read_messages_and_warnings(bag) == (get_expected_messages(), '')

    (bag / 'metadata.yaml').unlink()
    assert not is_bag(bag)
    with pytest.raises(InputError, match='same split index'):
        read_messages_and_warnings(bag)

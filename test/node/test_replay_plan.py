"""The planned command, checked by a fake that parses options as rosbag2 does."""

import json
import posixpath
import shutil
import subprocess
import sys

import pytest
from bag_player import parse_play_arguments, select_connections
from media.bags.bag_builders import CAMERA_INFO_TYPE, COMPRESSED_IMAGE_TYPE, IMAGE_TYPE
from replay_bags import DEPTH_TYPE, TWIST_TYPE, write_replay_bag
from rosbags.rosbag1 import Writer as Ros1Writer
from rosbags.rosbag2 import CompressionFormat, CompressionMode, Reader, StoragePlugin
from rosbags.typesys import Stores, get_typestore

from cmnet_ros.errors import InputError
from cmnet_ros.node.replay_plan import build_topic_filter_arguments, plan_replay
from cmnet_ros.settings.definitions import ReplaySettings

BOW = '/bow/image_raw'
STERN = '/rov/stern/image_raw/compressed'


@pytest.fixture(scope='module')
def bag_path(tmp_path_factory):
    return write_replay_bag(tmp_path_factory.mktemp('bags') / "plongée d'hier")


def make_plan(path, *requested_topics, namespace='/', **settings):
    return plan_replay(
        ReplaySettings(str(path), **settings), requested_topics, posixpath.join(namespace, 'cmnet')
    )


def get_played_topics(command):
    options = parse_play_arguments(command)
    with Reader(options.bag_path) as reader:
        return {connection.topic for connection in select_connections(options, reader)}


@pytest.mark.parametrize('distro', ['humble', 'jazzy', 'kilted', 'lyrical', 'rolling'])
def test_only_camera_and_camera_info_topics_are_played(bag_path, monkeypatch, distro):
    monkeypatch.setenv('ROS_DISTRO', distro)
    plan = make_plan(bag_path)
    assert plan.cameras == [BOW, STERN]
    assert get_played_topics(plan.command) == {BOW, '/bow/camera_info', STERN}


def test_skipped_topics_are_named_and_not_played(tmp_path):
    path = write_replay_bag(tmp_path / 'dive', {BOW: IMAGE_TYPE, '/tof/Depth': IMAGE_TYPE})
    warnings = []
    plan = plan_replay(ReplaySettings(str(path)), warn=warnings.append)
    assert get_played_topics(plan.command) == {BOW}
    assert [warning.partition(':')[0] for warning in warnings] == ['/tof/Depth is skipped']


def test_topics_option_alone_does_not_exclude_services(bag_path, monkeypatch):
    monkeypatch.setenv('ROS_DISTRO', 'jazzy')
    base_command = ['ros2', 'bag', 'play', str(bag_path)]
    assert '/cmd_vel' in get_played_topics(base_command)
    assert get_played_topics([*base_command, '--topics', BOW]) == {BOW, '/arm/_service_event'}


@pytest.mark.parametrize('topics', [[], [''], ['/a|.*'], ['--loop']])
def test_empty_or_invalid_topic_filter_is_rejected(topics):
    with pytest.raises(InputError, match=r'^topics'):
        build_topic_filter_arguments(topics)


def test_camera_info_topic_of_another_type_is_not_played(tmp_path):
    bag = write_replay_bag(tmp_path / 'dive', {BOW: IMAGE_TYPE, '/bow/camera_info': TWIST_TYPE})
    assert get_played_topics(make_plan(bag).command) == {BOW}


@pytest.mark.parametrize(
    ('argument', 'namespace', 'camera'),
    [
        (STERN, '/', STERN),
        ('bow/image_raw', '/', BOW),
        ('bow/image_raw', '/rov', BOW),
        ('stern/image_raw/compressed', '/rov', STERN),
        ('stern/image_raw', '/rov', STERN),
    ],
)
def test_only_the_requested_camera_is_played(bag_path, argument, namespace, camera):
    plan = make_plan(bag_path, argument, namespace=namespace)
    assert plan.cameras == [camera]
    assert get_played_topics(plan.command) - {'/bow/camera_info'} == {camera}


@pytest.mark.parametrize(
    ('argument', 'reason'),
    [
        ('/cmd_vel', 'no images on /cmd_vel'),
        ('/keel/image_raw', f'(?s)no images on /keel/image_raw.*{BOW}.*{STERN}'),
        ('/sonar/image', 'depth'),
        ('/bow/enhanced/image', 'already enhanced'),
    ],
)
def test_non_camera_topic_is_rejected(bag_path, argument, reason):
    with pytest.raises(InputError, match=reason):
        make_plan(bag_path, argument)


def test_command_sets_clock_rate_loop_and_queue_size(bag_path):
    default = parse_play_arguments(make_plan(bag_path).command)
    fast = parse_play_arguments(make_plan(bag_path, rate=4.0, loop=True).command)
    assert (default.rate, default.loop, fast.rate, fast.loop) == (1, False, 4, True)
    assert default.clock >= 30
    assert default.disable_keyboard_controls
    assert default.read_ahead_queue_size * 1920 * 1080 * 3 < 500e6


@pytest.mark.parametrize('distro', ['kilted', 'lyrical', 'rolling'])
def test_progress_bar_is_disabled(bag_path, monkeypatch, distro):
    monkeypatch.setenv('ROS_DISTRO', distro)
    assert parse_play_arguments(make_plan(bag_path).command).progress_bar_update_rate == 0


@pytest.mark.parametrize(
    ('distro', 'option'),
    [
        ('humble', '--regex=a'),
        ('jazzy', '--progress-bar-update-rate=0'),
        ('lyrical', '--storage=mcap'),
        ('lyrical', '--rate=0'),
    ],
)
def test_fake_player_rejects_unsupported_options(bag_path, monkeypatch, distro, option):
    monkeypatch.setenv('ROS_DISTRO', distro)
    with pytest.raises(SystemExit):
        parse_play_arguments(['ros2', 'bag', 'play', str(bag_path), option])


@pytest.mark.parametrize(
    ('storage', 'name'), [(StoragePlugin.MCAP, 'dive.mcap'), (StoragePlugin.SQLITE3, 'dive.db3')]
)
def test_single_file_plays_without_a_storage_option(tmp_path, monkeypatch, storage, name):
    monkeypatch.setenv('ROS_DISTRO', 'lyrical')
    directory = write_replay_bag(tmp_path / 'dive', {BOW: IMAGE_TYPE}, storage)
    (directory / 'metadata.yaml').unlink()
    assert parse_play_arguments(make_plan(directory / name).command).bag_path == directory / name


def test_stale_metadata_is_rejected_because_the_player_would_skip_splits(tmp_path):
    bag = write_replay_bag(tmp_path / 'dive')
    shutil.copy(bag / 'dive.mcap', bag / 'dive_1.mcap')
    with pytest.raises(InputError, match=r'omits 1 of 2 files.*ros2 bag reindex'):
        make_plan(bag)


@pytest.mark.parametrize('argument', ['~/{}', '{}/', './{}/metadata.yaml'])
def test_bag_path_variants_are_resolved(bag_path, monkeypatch, argument):
    monkeypatch.setenv('HOME', str(bag_path.parent))
    monkeypatch.chdir(bag_path.parent)
    assert (
        parse_play_arguments(make_plan(argument.format(bag_path.name)).command).bag_path == bag_path
    )


def test_compressed_topic_without_the_suffix_is_remapped(tmp_path):
    plan = make_plan(
        write_replay_bag(
            tmp_path / 'dive',
            {'/bow/jpeg': COMPRESSED_IMAGE_TYPE, '/bow/camera_info': CAMERA_INFO_TYPE},
        )
    )
    assert plan.cameras == ['/bow/jpeg/compressed']
    assert '/bow/jpeg:=/bow/jpeg/compressed' in parse_play_arguments(plan.command).remap
    assert plan.recorded == ['/bow/jpeg']
    assert get_played_topics(plan.command) == {'/bow/jpeg', '/bow/camera_info'}


@pytest.mark.parametrize('mode', [CompressionMode.FILE, CompressionMode.MESSAGE])
def test_compressed_bag_requires_its_directory(tmp_path, mode):
    directory = write_replay_bag(
        tmp_path / 'dive', {BOW: IMAGE_TYPE}, compression=(mode, CompressionFormat.ZSTD)
    )
    assert make_plan(directory).cameras == [BOW]
    with pytest.raises(InputError, match='pass the bag directory'):
        make_plan(next(directory.glob('*.mcap*')))


def test_missing_metadata_is_rejected_with_a_hint(tmp_path):
    directory = write_replay_bag(tmp_path / 'dive')
    (directory / 'metadata.yaml').unlink()
    with pytest.raises(InputError, match=r'metadata\.yaml is missing.*ros2 bag reindex'):
        make_plan(directory)


def test_ros1_bag_is_rejected_with_a_hint(tmp_path):
    with Ros1Writer(tmp_path / 'dive.bag') as writer:
        writer.add_connection(BOW, IMAGE_TYPE, typestore=get_typestore(Stores.ROS1_NOETIC))
    with pytest.raises(InputError, match=r'ROS 1 bag.*cmnet enhance'):
        make_plan(tmp_path / 'dive.bag')


def test_missing_bag_is_rejected(tmp_path):
    with pytest.raises(InputError, match='gone: does not exist'):
        make_plan(tmp_path / 'gone')


def test_bag_without_images_prints_a_single_line_error(tmp_path):
    bag = write_replay_bag(tmp_path / 'dive', {'/cmd_vel': TWIST_TYPE, '/sonar/image': DEPTH_TYPE})
    result = subprocess.run(
        [sys.executable, '-m', 'cmnet_ros.node.replay_plan'],
        input=json.dumps({'settings': {'bag': str(bag)}}),
        capture_output=True,
        text=True,
    )
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, '')
    assert 'contains no camera images' in line
    assert '/cmd_vel' in line

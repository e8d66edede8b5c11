"""Build a `ros2 bag play` command that publishes only a bag's camera topics."""

import json
import os
import posixpath
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from cmnet_ros.common.paths import expand_user_path
from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.discovery import ROS1_STORAGE, discover_bag_layout
from cmnet_ros.media.bags.metadata import METADATA_FILE_NAME
from cmnet_ros.media.bags.reader import BagReader, open_bag
from cmnet_ros.media.bags.serialization import (
    BLUEOS_VIDEO_TYPE,
    CAMERA_INFO_TYPE,
    COMPRESSED_IMAGE_TYPE,
)
from cmnet_ros.node.conversions import get_message_class
from cmnet_ros.pipeline.camera_discovery import select_camera_topics
from cmnet_ros.settings.definitions import ReplaySettings
from cmnet_ros.settings.topics import (
    COMPRESSED_SUFFIX,
    TRANSPORT_SUFFIXES,
    check_topics,
    is_enhanced_topic,
    resolve_camera_topics,
)

_ROS1_REASON = 'is a ROS 1 bag, which ROS 2 cannot play; convert it with `rosbags-convert`'
_BLUEOS_REASON = (
    f'has the type name {BLUEOS_VIDEO_TYPE}, which `ros2 bag play` cannot load; play it in Foxglove'
)
_COMPRESSED_REASON = (
    f'is compressed, so the player needs its {METADATA_FILE_NAME}; pass the bag directory'
)


@dataclass(frozen=True)
class ReplayPlan:
    """The player's command line and topics. The fields become parameters of the player node."""

    command: list[str]
    cameras: list[str]
    """The camera topics as published."""
    recorded: list[str]
    """The camera topics as named in the bag."""
    player: str
    """The fully qualified node name of `ros2 bag play`."""


def plan_replay(
    settings: ReplaySettings,
    requested_topics: Sequence[str] = (),
    enhancer: str = '/cmnet',
    warn: Callable[[str], object] = str,
) -> ReplayPlan:
    """Plan the replay of the requested camera topics, or by default of all.

    A relative topic name is resolved in the enhancer node's namespace first.
    """
    path = _resolve_bag_path(settings.bag)
    with open_bag(path) as bag:
        names = [
            _resolve_topic(bag, name, posixpath.dirname(enhancer)) for name in requested_topics
        ]
        cameras = select_camera_topics(bag, names, warn)
        _check_camera_topics(bag, cameras)
    info_topics = {topics.camera_info for topics in resolve_camera_topics(cameras)} & {
        name for name, topic in bag.topics.items() if topic.type == CAMERA_INFO_TYPE
    }
    published = {name: _get_published_name(name, bag.topics[name].type) for name in cameras}
    remaps = [f'{old}:={new}' for old, new in published.items() if new != posixpath.join('/', old)]
    # A unique node name, so that the resume request cannot reach another player.
    player_name = enhancer.lstrip('/').replace('/', '_') + '_bag'
    # The path comes first, because options that take a list would consume it.
    command = ['ros2', 'bag', 'play', str(path), '--clock', '40']
    command += ['--read-ahead-queue-size', '50']  # The default of 1000 is 6 GB at 1080p.
    command += ['--disable-keyboard-controls', '--rate', str(settings.rate)]
    # Since Kilted, the player prints a progress bar, which launch would log at every update.
    if os.environ.get('ROS_DISTRO', '') >= 'kilted':  # Distributions are named alphabetically.
        command += ['--progress-bar-update-rate', '0']
    command += ['--loop'] if settings.loop else []
    command += ['--remap', f'__node:={player_name}', *remaps]
    command += build_topic_filter_arguments([*cameras, *sorted(info_topics)])
    return ReplayPlan(command, list(published.values()), cameras, f'/{player_name}')


def build_topic_filter_arguments(topics: Sequence[str]) -> list[str]:
    """Return the options that restrict the player to `topics`."""
    # An empty list would play every topic, including recorded thruster commands.
    check_topics(topics)
    if os.environ.get('ROS_DISTRO') == 'humble':
        return ['--topics', *topics]
    # Since Jazzy, --topics does not exclude recorded service calls, but --regex does.
    return ['--regex', f'^({"|".join(topics)})$', '--topics', *topics]


def _resolve_bag_path(argument: str) -> Path:
    """Return the absolute path. Reject bags that rosbag2 cannot play before decompressing any."""
    path = expand_user_path(argument).absolute()
    path = path.parent if path.name == METADATA_FILE_NAME else path
    layout = discover_bag_layout(path)
    if layout.files[0].storage is ROS1_STORAGE:
        raise _make_unplayable_error(path, _ROS1_REASON)
    errors = list(layout.missing_file_warnings)
    if layout.unlisted_names:  # The player would skip them without a warning.
        errors += [
            f'{METADATA_FILE_NAME} omits {len(layout.unlisted_names)} of {len(layout.files)} files'
        ]
    if errors:
        raise _make_unplayable_error(path, f'{"; ".join(errors)}; run `ros2 bag reindex` on it')
    if path.is_file() and layout.files[0].is_zstd:
        raise _make_unplayable_error(path, _COMPRESSED_REASON)
    return path


def _resolve_topic(bag: BagReader, name: str, namespace: str) -> str:
    qualified = posixpath.join(namespace, name)
    is_recorded = any(qualified + suffix in bag.topics for suffix in ('', *TRANSPORT_SUFFIXES))
    return qualified if is_recorded else name


def _check_camera_topics(bag: BagReader, cameras: Sequence[str]) -> None:
    for name in cameras:
        if bag.topics[name].serialization != 'cdr':
            raise _make_unplayable_error(bag.path, _ROS1_REASON)
        if (type_name := bag.topics[name].type) == BLUEOS_VIDEO_TYPE:
            raise _make_unplayable_error(bag.path, _BLUEOS_REASON)
        get_message_class(type_name)  # Without its package, the player would omit the topic.
        if is_enhanced_topic(name):
            raise InputError(f'{bag.path}: {name} is already enhanced; choose its input topic')
    if bag.path.is_file() and next(bag.read_messages(cameras)).is_compressed:
        raise _make_unplayable_error(bag.path, _COMPRESSED_REASON)


def _make_unplayable_error(path: Path, reason: str) -> InputError:
    return InputError(f'{path}: {reason}, or use `cmnet enhance`, which reads it directly')


def _get_published_name(name: str, message_type: str) -> str:
    """Add or remove `/compressed`, which is how image_transport's subscribers find a topic."""
    suffix = COMPRESSED_SUFFIX if message_type == COMPRESSED_IMAGE_TYPE else ''
    return posixpath.join('/', name.removesuffix(COMPRESSED_SUFFIX)) + suffix


def main() -> None:
    """Exchange JSON on stdin and stdout with the launch file, whose Python may lack rosbags."""
    request = json.load(sys.stdin)
    warnings: list[str] = []
    try:
        settings = ReplaySettings(**request.pop('settings'))
        plan = plan_replay(settings, warn=warnings.append, **request)
    except (InputError, OSError) as error:
        sys.exit(str(error).replace('\n ', ''))
    json.dump(asdict(plan) | {'warnings': warnings}, sys.stdout)


if __name__ == '__main__':
    main()

"""Select the camera topics of a bag, for enhancement, reports and replay."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.reader import BagReader
from cmnet_ros.media.bags.records import Message
from cmnet_ros.media.bags.serialization import (
    IMAGE_TYPE,
    build_message,
    deserialize_message,
    is_camera_type,
)
from cmnet_ros.media.messages import decoding
from cmnet_ros.media.messages.video import VideoPacket, is_video_message
from cmnet_ros.settings.topics import (
    TRANSPORT_SUFFIXES,
    get_base_topic,
    is_enhanced_topic,
    is_non_color_topic,
)

# A driver's first frames may be empty, so one valid frame among this many qualifies a topic.
_MAX_PROBED_FRAMES = 30
# A less compressed transport is preferred, unless the recorder dropped its frames.
_MIN_FRAME_FRACTION = 0.9
_SUPPORTED_TYPES = 'Image, CompressedImage, CompressedVideo or FFMPEGPacket'
# Message types that carry images or video, from any package, whether or not they can be decoded.
_VISUAL_TYPE = re.compile(
    r'(images?|video|rgbd)(stamped|array)?$'
    r'|(image|video|ffmpeg|theora|h26[45]).*(packet|frame|stream|(?<!meta)data)$',
    re.IGNORECASE,
)
_TRANSPORT_SUFFIX = re.compile(r'/(compressed|theora|ffmpeg|foxglove|zstd|h26[45])$')


def select_camera_topics(
    bag: BagReader, requested_topics: Sequence[str] = (), warn: Callable[[str], object] = str
) -> list[str]:
    """Return the recorded names of `requested_topics`, or by default one topic per camera.

    The default calls `warn` with the name of every other image or video topic and the reason.
    """
    if requested_topics:
        names = list(dict.fromkeys(_resolve_topic_name(bag, name) for name in requested_topics))
        for name, error in _find_invalid_topics(bag, names).items():
            raise InputError(f'{bag.path}: {name}: {error}')
        return names
    image_topics = [name for name, topic in bag.topics.items() if _VISUAL_TYPE.search(topic.type)]
    reasons = {name: reason for name in image_topics if (reason := _get_skip_reason(bag, name))}
    candidates = sorted(set(image_topics) - reasons.keys())
    reasons |= {name: str(error) for name, error in _find_invalid_topics(bag, candidates).items()}
    valid_topics = [name for name in candidates if name not in reasons]
    cameras = [name for name in valid_topics if _is_preferred_transport(bag, name, valid_topics)]
    for camera in cameras:
        base = get_base_topic(camera)
        for name in set(image_topics).difference(cameras):
            if _TRANSPORT_SUFFIX.sub('', name) == base:
                reasons[name] = f'it is another transport of {camera}, which is used instead'
    warnings = [f'{name} is skipped: {reason}' for name, reason in sorted(reasons.items())]
    if not cameras:
        raise InputError(
            f'{bag.path}: contains no camera images; choose a bag with an {_SUPPORTED_TYPES} '
            f'topic. {"".join(f"{warning}. " for warning in warnings)}{_format_topic_list(bag)}'
        )
    for warning in warnings:
        warn(warning)
    return cameras


def is_video_topic(bag: BagReader, name: str) -> bool:
    """Return whether the camera topic `name` carries video packets instead of complete images."""
    if bag.topics[name].type == IMAGE_TYPE:
        return False
    for message in islice(bag.read_messages([name]), _MAX_PROBED_FRAMES):
        with suppress(InputError):
            return _probe_message(message)
    return False


def _probe_message(message: Message) -> bool:
    """Validate a camera's message without decoding it, and return whether it is a video packet."""
    value = deserialize_message(message)
    if is_video := is_video_message(value):
        VideoPacket.from_message(value, partial(build_message, message.topic))
    else:
        decoding.read_image_size(value)
    return is_video


def _get_skip_reason(bag: BagReader, name: str) -> str | None:
    """Return why a topic is not a camera by default, judging by its declaration alone."""
    if not bag.message_counts[name]:
        return 'it has no messages'
    if is_enhanced_topic(name):
        return 'it is already enhanced'
    if is_non_color_topic(name):
        return 'its name denotes depth, labels or other non-color data; select it if it is a camera'
    if not _has_images(bag, name):
        topic = bag.topics[name]
        return (
            f'its type {topic.type} ({topic.serialization}) is not supported; '
            f'expected {_SUPPORTED_TYPES} in ROS serialization'
        )
    return None


def _has_images(bag: BagReader, name: str) -> bool:
    return bag.message_counts[name] > 0 and is_camera_type(bag.topics[name])


def _resolve_topic_name(bag: BagReader, requested: str) -> str:
    relative = requested.strip().strip('/')
    variants = (relative + suffix for suffix in ('', *TRANSPORT_SUFFIXES))
    for name in requested, *(root + variant for variant in variants for root in ('/', '')):
        if name in bag.topics and _has_images(bag, name):
            return name
    raise InputError(
        f'{bag.path}: contains no images on {requested}; choose an {_SUPPORTED_TYPES} '
        f'topic. {_format_topic_list(bag)}'
    )


def _format_topic_list(bag: BagReader) -> str:
    lines = (
        f'\n  {name} ({topic.type}, {bag.message_counts[name]:,} messages)'
        for name, topic in sorted(bag.topics.items())
    )
    return f'Recorded topics:{"".join(lines) or " none"}'


def _find_invalid_topics(bag: BagReader, names: Collection[str]) -> dict[str, InputError]:
    """Return the first error of each topic whose probed frames are all invalid."""
    errors: dict[str, InputError] = {}
    remaining_counts = {name: min(bag.message_counts[name], _MAX_PROBED_FRAMES) for name in names}
    # The reader tests membership for each message, so deleting a key stops reading that topic.
    for message in bag.read_messages(remaining_counts):
        name = message.topic.name
        remaining_counts[name] -= 1
        try:
            _probe_message(message)
            errors.pop(name, None)
        except InputError as error:
            errors.setdefault(name, error)
        if name not in errors or not remaining_counts[name]:
            del remaining_counts[name]
        if not remaining_counts:
            break
    return errors


def _is_preferred_transport(bag: BagReader, name: str, valid_topics: Collection[str]) -> bool:
    names = (get_base_topic(name) + suffix for suffix in ('', *TRANSPORT_SUFFIXES))
    counts = {entry: bag.message_counts[entry] for entry in names if entry in valid_topics}
    min_count = _MIN_FRAME_FRACTION * max(counts.values())
    return name == next(entry for entry, count in counts.items() if count >= min_count)

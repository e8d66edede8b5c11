"""Validation of input topic names, and the output names derived from them."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import takewhile

from cmnet_ros.errors import InputError
from cmnet_ros.media.data_names import is_non_color_name, split_words

COMPRESSED_SUFFIX = '/compressed'
# What image_transport's plugins append to a camera's base topic, in order of preference.
TRANSPORT_SUFFIXES = COMPRESSED_SUFFIX, '/foxglove', '/ffmpeg'
_TOPIC_NAME = re.compile(r'(~?/)?[A-Za-z_]\w*(/[A-Za-z_]\w*)*', re.ASCII)
_ENHANCED_TOPIC = re.compile(r'(^|/)enhanced(_\w+)?/')
_COLOR_WORDS = frozenset({'color', 'colour', 'rgb'})
_DEVICE_WORDS = frozenset({'cam', 'camera', 'sensor'})
COMPRESSED_INPUT_TYPES = (
    'sensor_msgs/msg/CompressedImage',
    'foxglove_msgs/msg/CompressedVideo',
    'ffmpeg_image_transport_msgs/msg/FFMPEGPacket',
)
INPUT_TYPES = 'sensor_msgs/msg/Image', *COMPRESSED_INPUT_TYPES


class Branch(Enum):
    """A separately enhanced version of a camera's frames. All branches share the decoding."""

    PILOT = 'pilot'
    DETECTOR = 'detector'


class OutputTopic(Enum):
    """The topics in a camera's `enhanced` namespace."""

    IMAGE = 'image'
    COMPRESSED = 'image/compressed'
    VIDEO = 'video'
    CAMERA_INFO = 'camera_info'
    COLOR_CAST = 'color_cast'
    COMPARE = 'compare'
    CHROMATICITY = 'chromaticity'
    DETECTOR_IMAGE = 'detector/image'
    DETECTOR_CAMERA_INFO = 'detector/camera_info'

    @property
    def branch(self) -> Branch:
        return Branch.DETECTOR if self.value.startswith('detector/') else Branch.PILOT


@dataclass(frozen=True)
class CameraTopics:
    """The topic names of one camera."""

    image: str
    camera_info: str
    outputs: Mapping[OutputTopic, str]
    is_compressed: bool
    """Whether the input's name implies CompressedImage."""


def check_topics(names: Sequence[str]) -> None:
    if not names:
        raise InputError('topics must not be empty; list a camera topic, such as camera/image_raw')
    for name in names:
        if not _TOPIC_NAME.fullmatch(name):
            raise InputError(
                f'topics: {name!r} is not a valid topic name; copy one from `ros2 topic list`'
            )


def filter_camera_topics(topics: Iterable[tuple[str, Sequence[str]]]) -> list[str]:
    """Return the image topics among (name, types) pairs, except non-color and enhanced ones."""
    return sorted(
        name
        for name, types in topics
        if not (is_enhanced_topic(name) or is_non_color_topic(name) or name.endswith('/zstd'))
        and any(message_type in INPUT_TYPES for message_type in types)
    )


def get_base_topic(name: str) -> str:
    """Return `name` without the suffix of an image transport."""
    return name.rpartition('/')[0] if name.endswith(TRANSPORT_SUFFIXES) else name


def is_enhanced_topic(name: str) -> bool:
    return bool(_ENHANCED_TOPIC.search(name))


def is_non_color_topic(name: str) -> bool:
    """Return whether `name` denotes depth, disparity, confidence, segmentation or mask images."""
    is_in_color_namespace = False
    components = get_base_topic(name).split('/')
    for index, component in enumerate(reversed(components)):
        # `depth_to_rgb` is depth, and `rgb_to_depth` is color.
        words = set(takewhile(lambda word: word != 'to', split_words(component)))
        data_words = set(filter(is_non_color_name, words))
        # A depth camera also has a color stream, as in `/depth_camera/color/image_raw`.
        is_device = data_words == {'depth'} and (is_in_color_namespace or words & _DEVICE_WORDS)
        # Only the last two components are sure to describe the stream, and not a node or vehicle.
        if data_words and not is_device and (index < 2 or is_non_color_name(component)):
            return True
        # The last component does not count, because `depth/image_color` is colorized depth.
        is_in_color_namespace |= index > 0 and not words.isdisjoint(_COLOR_WORDS)
    return False


def resolve_camera_topics(
    images: Sequence[str], remap: Callable[[str], str] = str
) -> list[CameraTopics]:
    """Derive the topics of each input. They follow a remapped input unless remapped themselves."""

    def apply_remap(name: str) -> str:
        # As in image_transport, remapping a base topic also remaps its transports.
        base = get_base_topic(name)
        return remap(name) if remap(name) != name else remap(base) + name.removeprefix(base)

    def select_name(original: str, derived: str) -> str:
        return apply_remap(derived if apply_remap(original) == original else original)

    original_topics = _derive_topics(images)
    remapped_topics = _derive_topics(map(apply_remap, images))
    return [
        CameraTopics(
            new.image,
            select_name(old.camera_info, new.camera_info),
            {
                output: select_name(old.outputs[output], new.outputs[output])
                for output in OutputTopic
            },
            old.is_compressed or new.is_compressed,
        )
        for old, new in zip(original_topics, remapped_topics, strict=True)
    ]


def _derive_topics(images: Iterable[str]) -> Iterator[CameraTopics]:
    """Put each input's outputs in a sibling `enhanced` namespace, suffixed if already used."""
    output_namespaces: dict[str, str] = {}
    for image in images:
        if image in output_namespaces:
            raise InputError(f'topics: {image} is listed twice; list each camera once')
        namespace, name = posixpath.split(get_base_topic(image))
        output_namespace = posixpath.join(namespace, 'enhanced')
        if output_namespace in output_namespaces.values():
            output_namespace += f'_{name}'
        while output_namespace in output_namespaces.values():
            output_namespace += f'_{posixpath.basename(image)}'
        output_namespaces[image] = output_namespace
        outputs = {output: f'{output_namespace}/{output.value}' for output in OutputTopic}
        camera_info = posixpath.join(namespace, 'camera_info')
        yield CameraTopics(image, camera_info, outputs, image.endswith(COMPRESSED_SUFFIX))

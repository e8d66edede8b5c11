"""Serialize a camera's enhanced outputs for a bag, as the node would publish them."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any

from cmnet_ros.errors import InputError
from cmnet_ros.media.bags import serialization
from cmnet_ros.media.bags.reader import BagReader
from cmnet_ros.media.bags.records import Message
from cmnet_ros.media.bags.type_definitions import create_topic
from cmnet_ros.media.video.encoder import H264Encoder
from cmnet_ros.offline.bag_frames import BranchResults, DecodedFrame
from cmnet_ros.pipeline.camera import EnhancementResult
from cmnet_ros.pipeline.camera_discovery import is_video_topic
from cmnet_ros.pipeline.messages import (
    OUTPUT_TYPES,
    build_camera_info,
    build_output_message,
    build_video_message,
)
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import (
    COMPRESSED_SUFFIX,
    CameraTopics,
    OutputTopic,
    resolve_camera_topics,
)


def create_message_builders(
    bag: BagReader, cameras: Sequence[str], settings: Settings
) -> dict[str, 'CameraMessageBuilder']:
    """Return a builder for each input topic, with output names that `bag` does not contain."""
    used_names = set(bag.topics)
    builders = {}
    for topics in resolve_camera_topics(cameras):
        is_enabled = {
            output: is_selected
            for output, is_selected in _select_outputs(bag, topics, cameras).items()
            if output.branch in settings.branches
        }
        for names in _generate_output_names(topics, list(is_enabled)):
            if used_names.isdisjoint(names.values()):
                break
        used_names.update(names.values())
        names = {output: name for output, name in names.items() if is_enabled[output]}
        builders[topics.image] = CameraMessageBuilder(bag, topics, names, settings)
    return builders


def _generate_output_names(
    topics: CameraTopics, outputs: Sequence[OutputTopic]
) -> Iterator[dict[OutputTopic, str]]:
    """Yield the node's topic names, then those under `enhanced_2`, `enhanced_3` and so on."""
    yield {output: topics.outputs[output] for output in outputs}
    namespace = posixpath.dirname(topics.outputs[OutputTopic.IMAGE])
    for number in count(2):
        yield {output: f'{namespace}_{number}/{output.value}' for output in outputs}


def _select_outputs(
    bag: BagReader, topics: CameraTopics, cameras: Sequence[str]
) -> dict[OutputTopic, bool]:
    """Enable `color_cast`, `detector/image`, and each output whose type this camera recorded."""

    def is_recorded(name: str, output: OutputTopic) -> bool:
        return bag.message_counts[name] > 0 and bag.topics[name].type == OUTPUT_TYPES[output]

    compressed_topic = topics.image + COMPRESSED_SUFFIX
    has_camera_info = is_recorded(topics.camera_info, OutputTopic.CAMERA_INFO)
    is_video = is_video_topic(bag, topics.image)
    return {
        OutputTopic.CAMERA_INFO: has_camera_info,
        OutputTopic.IMAGE: is_recorded(topics.image, OutputTopic.IMAGE),
        OutputTopic.COMPRESSED: (is_recorded(topics.image, OutputTopic.COMPRESSED) and not is_video)
        or (
            is_recorded(compressed_topic, OutputTopic.COMPRESSED)
            and compressed_topic not in cameras
        ),
        OutputTopic.VIDEO: is_video,
        OutputTopic.COLOR_CAST: True,
        OutputTopic.DETECTOR_CAMERA_INFO: has_camera_info,
        OutputTopic.DETECTOR_IMAGE: True,
    }


class CameraMessageBuilder:
    """Tracks one camera's latest CameraInfo, and serializes its output messages."""

    def __init__(
        self,
        bag: BagReader,
        topics: CameraTopics,
        output_names: dict[OutputTopic, str],
        settings: Settings,
    ) -> None:
        self._topics = topics
        self._settings = settings
        template_topic = bag.topics[topics.image]
        self._create_message = partial(serialization.build_message, template_topic)
        self._output_topics = {
            output: create_topic(name, OUTPUT_TYPES[output], template_topic, bag.topics.values())
            for output, name in output_names.items()
        }
        # One software thread, so that the output does not depend on the machine.
        self._encoder = H264Encoder(
            settings.video__bitrate_kbps, settings.video__width, threads=1, use_hardware=False
        )
        self._camera_info: Any = None
        if OutputTopic.CAMERA_INFO in output_names:
            # The first CameraInfo also applies to the frames that were recorded before it.
            for message in bag.read_messages([topics.camera_info]):
                self.update_camera_info(message)
                if self._camera_info:
                    break

    def update_camera_info(self, message: Message) -> None:
        """Store `message` if it is a valid CameraInfo of this camera."""
        topic = message.topic
        if topic.name == self._topics.camera_info and topic.type == serialization.CAMERA_INFO_TYPE:
            with suppress(InputError):
                self._camera_info = serialization.deserialize_message(message)

    def build_messages(self, frame: DecodedFrame, results: BranchResults) -> Iterator[Message]:
        for output, topic in self._output_topics.items():
            result = results[output.branch]
            if OUTPUT_TYPES[output] == serialization.CAMERA_INFO_TYPE:
                message = self._camera_info and self._build_camera_info(frame, result)
            elif output is OutputTopic.VIDEO:
                encoded = self._encoder.encode_frame(result.output, frame.display_time_ns / 1e9)
                message = build_video_message(self._create_message, frame.header, encoded.data)
            else:
                arguments = result, frame.header, self._topics.image, self._settings
                message = build_output_message(self._create_message, output, *arguments)
            if message:
                yield serialization.serialize_message(message, topic, frame.message)

    def _build_camera_info(self, frame: DecodedFrame, result: EnhancementResult) -> Any:
        # ROS 1 names the matrix fields in uppercase (D, K, R, P), and ROS 2 in lowercase.
        fields = vars(self._camera_info)
        ros2_info = SimpleNamespace(**{name.lower(): value for name, value in fields.items()})
        scaled = build_camera_info(ros2_info, frame.header, frame.source_size, result.output.size)
        return type(self._camera_info)(**{name: getattr(scaled, name.lower()) for name in fields})

"""Turn a bag's camera messages into images. Video is decoded here, and other images on demand."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.records import Message
from cmnet_ros.media.bags.serialization import IMAGE_TYPE, build_message, deserialize_message
from cmnet_ros.media.messages.video import VideoFrameMessage, VideoPacket, is_video_message
from cmnet_ros.media.video.packet_decoder import DecoderOutput, PacketDecoder


@dataclass(frozen=True)
class RecordedImage:
    """One frame of a camera."""

    record: Message
    """The message that completed the frame. With B-frames, an earlier one may have carried it."""
    read_message: Callable[[], Any]
    """Return the argument for `decode_image_message`. May raise InputError."""


class CameraImageReader:
    """Returns each camera's frames in display order, given its messages in recording order."""

    def __init__(self) -> None:
        self._decoders: dict[str, PacketDecoder[Any]] = defaultdict(PacketDecoder)
        self._last_records: dict[str, Message] = {}

    def read_images(self, records: Iterable[Message]) -> Iterator[RecordedImage]:
        for record in records:
            yield from self.add_record(record)
        yield from self.flush_images()

    def add_record(self, record: Message) -> list[RecordedImage]:
        """Return the frames that `record` completes."""
        if record.topic.type == IMAGE_TYPE:
            return [RecordedImage(record, partial(deserialize_message, record))]
        try:
            message = deserialize_message(record)
            if not is_video_message(message):
                return [RecordedImage(record, lambda: message)]
            packet = VideoPacket.from_message(message, partial(build_message, record.topic))
        except InputError as error:
            return [RecordedImage(record, partial(_raise_error, error))]
        self._last_records[record.topic.name] = record
        decoder = self._decoders[record.topic.name]
        outputs = decoder.decode_packet(packet.codec, packet.data, packet.stamp_ns, packet.header)
        return _wrap_outputs(record, outputs)

    def flush_images(self) -> list[RecordedImage]:
        """Return the frames that are still held for reordering at the end of the bag."""
        return [
            image
            for camera, decoder in self._decoders.items()
            for image in _wrap_outputs(self._last_records[camera], decoder.flush_frames())
        ]

    def describe_skipped_frames(self) -> list[str]:
        """Return a warning for each camera with video frames that could not be decoded."""
        return [
            f'{camera}: skipped {decoder.skipped_count:,} of {decoder.packet_count:,} video '
            'frames, which precede the first keyframe or depend on a lost or damaged frame'
            for camera, decoder in self._decoders.items()
            if decoder.skipped_count
        ]


def _wrap_outputs(record: Message, outputs: list[DecoderOutput[Any]]) -> list[RecordedImage]:
    return [
        RecordedImage(
            record,
            partial(VideoFrameMessage, output.context, output.frame, output.display_time_ns),
        )
        for output in outputs
    ]


def _raise_error(error: InputError) -> NoReturn:
    raise error

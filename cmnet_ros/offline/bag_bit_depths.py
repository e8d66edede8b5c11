"""Detect the bit depth of a bag's cameras before enhancement, so that all frames share it."""

from collections.abc import Sequence
from contextlib import suppress

from cmnet_ros.common.progress import Progress
from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.reader import BagReader
from cmnet_ros.media.bags.serialization import deserialize_message
from cmnet_ros.media.bit_depth import FULL_BIT_DEPTH, BitDepthDetector
from cmnet_ros.media.messages.decoding import measure_bit_depth
from cmnet_ros.offline.bit_depths import report_bit_depths
from cmnet_ros.offline.job import Job
from cmnet_ros.pipeline.camera_discovery import is_video_topic


def detect_camera_bit_depths(
    bag: BagReader, cameras: Sequence[str], job: Job, progress: Progress
) -> dict[str, int | BitDepthDetector]:
    """Return each camera's `bit_depth` argument for `decode_image_message`."""
    if job.settings.bit_depth:
        return dict.fromkeys(cameras, job.settings.bit_depth)
    pair = BitDepthDetector()
    detectors = {camera: pair if job.settings.stereo else BitDepthDetector() for camera in cameras}
    # The reader tests membership for each message, so removing a camera stops reading its topic.
    undecided_cameras = {camera for camera in cameras if not is_video_topic(bag, camera)}
    for message in bag.read_messages(undecided_cameras):
        camera = message.topic.name
        with suppress(InputError):  # The frame's error is reported when it is decoded.
            bit_depth = measure_bit_depth(deserialize_message(message), detectors[camera])
            if bit_depth in (8, FULL_BIT_DEPTH):
                undecided_cameras.remove(camera)
        if not undecided_cameras:
            break
    for camera, detector in detectors.items():
        report_bit_depths(f'{bag.path}: {camera}', detector.bit_depths, progress)
    return dict(detectors)

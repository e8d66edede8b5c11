"""Build a camera's output messages, with rclpy's classes in the node and rosbags' offline."""

import copy
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.messages.calibration import scale_camera_info
from cmnet_ros.media.messages.compressed import encode_compressed_fields
from cmnet_ros.media.messages.encodings import get_output_encoding
from cmnet_ros.pipeline.previews import draw_chromaticity_comparison, draw_side_by_side
from cmnet_ros.pipeline.status import StatusReport, build_cast_statuses
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import OutputTopic

if TYPE_CHECKING:  # The camera node imports this module, and must not load the engine.
    from cmnet_ros.pipeline.camera import EnhancementResult

MessageFactory = Callable[..., Any]
"""Called as `(type_name, **fields)`. A `data` field is a flat uint8 array."""

OUTPUT_TYPES = {
    OutputTopic.CAMERA_INFO: 'sensor_msgs/msg/CameraInfo',
    OutputTopic.IMAGE: 'sensor_msgs/msg/Image',
    OutputTopic.COMPRESSED: 'sensor_msgs/msg/CompressedImage',
    OutputTopic.VIDEO: 'foxglove_msgs/msg/CompressedVideo',
    OutputTopic.COLOR_CAST: 'diagnostic_msgs/msg/DiagnosticArray',
    OutputTopic.COMPARE: 'sensor_msgs/msg/Image',
    OutputTopic.CHROMATICITY: 'sensor_msgs/msg/Image',
    OutputTopic.DETECTOR_CAMERA_INFO: 'sensor_msgs/msg/CameraInfo',
    OutputTopic.DETECTOR_IMAGE: 'sensor_msgs/msg/Image',
}
_COMPARE_HALF_WIDTH = 480


def build_output_message(
    create_message: MessageFactory,
    output: OutputTopic,
    result: 'EnhancementResult',
    header: Any,
    input_topic: str,
    settings: Settings,
) -> Any:
    """Build the message for any `output` that is not a CameraInfo or a CompressedVideo."""
    if output is OutputTopic.COLOR_CAST:
        statuses = build_cast_statuses(*result.casts, settings)
        return build_diagnostic_array(create_message, header, input_topic, statuses)
    image = result.after
    if output is OutputTopic.COMPRESSED:
        resized = image.resize_to_max_width(settings.compressed__width)
        image_format, jpeg = encode_compressed_fields(resized, settings.compressed__quality)
        data = np.frombuffer(jpeg, np.uint8)
        return create_message(OUTPUT_TYPES[output], header=header, format=image_format, data=data)
    if output is OutputTopic.COMPARE:
        image = draw_side_by_side(result.before, result.after, _COMPARE_HALF_WIDTH)
    elif output is OutputTopic.CHROMATICITY:
        image = draw_chromaticity_comparison(result.before, result.after)
    layout = get_image_layout(image)
    return create_message(OUTPUT_TYPES[output], header=header, data=image.pixels.ravel(), **layout)


def build_video_message(create_message: MessageFactory, header: Any, h264_data: bytes) -> Any:
    """Build the VIDEO output from one encoded frame."""
    return create_message(
        OUTPUT_TYPES[OutputTopic.VIDEO],
        timestamp=header.stamp,
        frame_id=header.frame_id,
        data=np.frombuffer(h264_data, np.uint8),
        format='h264',
    )


def get_image_layout(image: ImageBuffer) -> dict[str, int | str]:
    """Return the Image fields, except `header` and `data`, for an 8-bit version of `image`."""
    return {
        'height': image.size.height,
        'width': image.size.width,
        'encoding': get_output_encoding(image),
        'is_bigendian': 0,
        'step': image.pixels[0].size,
    }


def build_camera_info(camera_info: Any, header: Any, input_size: Size, output_size: Size) -> Any:
    """Return a copy of `camera_info` with `header`, scaled from `input_size` to `output_size`."""
    scaled = copy.copy(camera_info)
    scaled.header = header
    scaled.roi = copy.copy(camera_info.roi)
    scale_camera_info(scaled, input_size, output_size)
    return scaled


def build_diagnostic_array(
    create_message: MessageFactory, header: Any, hardware_id: str, statuses: Iterable[StatusReport]
) -> Any:
    status_messages = [
        create_message(
            'diagnostic_msgs/msg/DiagnosticStatus',
            level=int(status.level),
            name=status.name,
            message=status.message,
            hardware_id=hardware_id,
            values=[
                create_message('diagnostic_msgs/msg/KeyValue', key=key, value=value)
                for key, value in status.values.items()
            ],
        )
        for status in statuses
    ]
    array_type = OUTPUT_TYPES[OutputTopic.COLOR_CAST]
    return create_message(array_type, header=header, status=status_messages)

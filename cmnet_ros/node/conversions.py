"""Create rclpy messages without converting their data element by element."""

import array
import os
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from sensor_msgs.msg import Image

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline.messages import get_image_layout


@cache
def get_message_class(type_name: str) -> Any:
    """Return the class for a name such as `sensor_msgs/msg/Image`.

    Raises:
        InputError: The message package is not installed.
    """
    package, _, class_name = type_name.split('/')
    try:
        return getattr(import_module(f'{package}.msg'), class_name)
    except (ModuleNotFoundError, AttributeError) as error:
        distribution = os.environ.get('ROS_DISTRO', '$ROS_DISTRO')
        apt_package = f'ros-{distribution}-{package.replace("_", "-")}'
        raise InputError(
            f'{type_name} needs the ROS package {package}, which is missing or outdated; '
            f'run `sudo apt install {apt_package}` and restart the node'
        ) from error


def create_message(type_name: str, **fields: Any) -> Any:
    """Create an rclpy message. This is the node's `MessageFactory`."""
    if 'level' in fields:  # rclpy represents an octet field as bytes.
        fields['level'] = bytes([fields['level']])
    if 'data' in fields:  # rclpy validates every element of any other sequence type.
        data = array.array('B')
        data.frombytes(fields['data'])
        fields['data'] = data
    return get_message_class(type_name)(**fields)


def allocate_pixels(message: Image, image: ImageBuffer) -> Pixels:
    """Lay out `message` for an 8-bit version of `image`, and return a view of its data.

    Writing to the view of a reused message avoids the copy made by assigning to `data`.
    """
    if len(message.data) != image.pixels.size:
        message.data = array.array('B', bytes(image.pixels.size))
    for name, value in get_image_layout(image).items():
        setattr(message, name, value)
    return np.frombuffer(message.data, np.uint8).reshape(image.pixels.shape)

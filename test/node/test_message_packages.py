import numpy as np
import pytest
from node.ros_graph import wait_until

from cmnet_ros.errors import InputError
from cmnet_ros.node.conversions import create_message, get_message_class


def test_generated_type_support_carries_a_message_over_dds(ros_graph, compressed_video_class):
    data = np.arange(200, dtype=np.uint8)
    message = create_message('foxglove_msgs/msg/CompressedVideo', format='h264', data=data)
    received = ros_graph.collect_messages('video', compressed_video_class)
    publisher = ros_graph.create_publisher('video', compressed_video_class)
    wait_until(lambda: received, lambda: publisher.publish(message))
    assert (received[0].format, bytes(received[0].data)) == ('h264', bytes(range(200)))


def test_missing_message_package_is_named(without_video_packages, monkeypatch):
    monkeypatch.setenv('ROS_DISTRO', 'jazzy')
    with pytest.raises(InputError, match='apt install ros-jazzy-foxglove-msgs'):
        get_message_class('foxglove_msgs/msg/CompressedVideo')

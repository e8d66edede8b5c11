"""An unresponsive subscriber of a raw 1080p topic, on real DDS."""

import array
import signal

import pytest
from node.ros_graph import IS_FAST_DDS, set_stamp, wait_until
from sensor_msgs.msg import Image

from cmnet_ros.media.messages.decoding import get_stamp_ns
from cmnet_ros.node.failover_publisher import FailoverPublisher

pytestmark = pytest.mark.skipif(not IS_FAST_DDS, reason='only Fast DDS has this slowdown')

SUBSCRIBER_SCRIPT = """
import rclpy, sys
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node('viewer')
node.create_subscription(Image, sys.argv[1], lambda _: None, qos_profile_sensor_data, raw=True)
rclpy.spin(node)
"""


def test_frozen_subscriber_is_bypassed_until_it_resumes(ros_graph):
    primary = ros_graph.create_publisher('image', qos=3)
    publisher = FailoverPublisher(ros_graph.node, primary)
    ros_graph.callback(publisher.close_standby)
    received = ros_graph.collect_messages('image')
    viewer = ros_graph.start_script(SUBSCRIBER_SCRIPT, primary.topic_name)
    ros_graph.callback(viewer.send_signal, signal.SIGCONT)
    frame = Image(data=array.array('B', bytes(1920 * 1080 * 3)))

    def publish_frame():
        del received[:-1]
        publisher.get_subscription_count()
        publisher.publish(set_stamp(frame, ros_graph.generate_stamp_ns()))

    def wait_for_new_frame():
        start_ns = ros_graph.generate_stamp_ns()
        wait_until(lambda: received and get_stamp_ns(received[-1]) > start_ns, publish_frame)

    wait_until(lambda: publisher.get_subscription_count() == 2)
    for _ in range(5):
        wait_for_new_frame()
    assert not publisher.has_unresponsive_subscriber

    viewer.send_signal(signal.SIGSTOP)
    wait_until(lambda: publisher.get_subscription_count() == 1, publish_frame)
    wait_for_new_frame()
    assert publisher.has_unresponsive_subscriber
    assert primary.get_subscription_count() == 2  # The lease has not expired.

    viewer.send_signal(signal.SIGCONT)
    wait_until(lambda: not publisher.has_unresponsive_subscriber, publish_frame)
    wait_for_new_frame()
    wait_until(lambda: ros_graph.node.count_publishers(primary.topic_name) == 1)

"""The latency baseline: a pass-through node with the enhancer's topics, QoS and tuning."""

import threading

from rclpy.node import Node
from sensor_msgs.msg import Image

from cmnet_ros.node.dds_profile import OUTPUT_QUEUE_DEPTH
from cmnet_ros.node.process import spin_node
from cmnet_ros.node.subscription import INPUT_QUEUE_DEPTH


def create_relay_node(_: threading.Event) -> Node:
    node = Node('relay')
    publisher = node.create_publisher(Image, 'camera/enhanced/image', OUTPUT_QUEUE_DEPTH)
    node.create_subscription(Image, 'camera/image_raw', publisher.publish, INPUT_QUEUE_DEPTH)
    return node


if __name__ == '__main__':
    spin_node(create_relay_node)

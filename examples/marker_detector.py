"""Detect an orange or red marker, and publish the bearing to it.

The node does not depend on cmnet_ros: `camera/enhanced` is an ordinary camera namespace.

    python3 examples/marker_detector.py --ros-args -r __ns:=/camera/enhanced
"""

from contextlib import suppress

import cv2
import numpy as np
import rclpy
from cv_bridge import CvBridge
from geometry_msgs.msg import Vector3, Vector3Stamped
from message_filters import Subscriber, TimeSynchronizer
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image

# Lower and upper HSV bounds. OpenCV's hue is in [0, 179], and red wraps around.
MARKER_HSV_RANGES = ((0, 120, 100), (22, 255, 255)), ((170, 120, 100), (179, 255, 255))
MIN_MARKER_AREA = 25


def find_marker(bgr: np.ndarray) -> tuple[float, float] | None:
    """Return the centroid (column, row) of the largest component with the marker's color."""
    hsv = cv2.cvtColor(bgr, cv2.COLOR_BGR2HSV)
    mask = cv2.bitwise_or(*(cv2.inRange(hsv, low, high) for low, high in MARKER_HSV_RANGES))
    _, _, stats, centroids = cv2.connectedComponentsWithStats(mask)
    areas = stats[1:, cv2.CC_STAT_AREA]  # Component 0 is the background.
    if areas.max(initial=0) < MIN_MARKER_AREA:
        return None
    column, row = centroids[1 + areas.argmax()]
    return column, row


def compute_bearing(column: float, row: float, info: CameraInfo) -> Vector3:
    """Return the unit vector through a pixel of a pinhole camera: x right, y down, z forward."""
    ray = np.linalg.solve(np.reshape(info.k, (3, 3)), (column, row, 1))
    x, y, z = (ray / np.linalg.norm(ray)).tolist()
    return Vector3(x=x, y=y, z=z)


class MarkerDetector(Node):
    """Subscribes to `image` and `camera_info`, and publishes `marker_bearing`."""

    def __init__(self, **options) -> None:
        super().__init__('marker_detector', **options)
        self._bridge = CvBridge()
        self._publisher = self.create_publisher(Vector3Stamped, 'marker_bearing', 10)
        subscribers = [
            Subscriber(self, Image, 'image', qos_profile=1),
            Subscriber(self, CameraInfo, 'camera_info', qos_profile=10),
        ]
        self._synchronizer = TimeSynchronizer(subscribers, queue_size=10)
        self._synchronizer.registerCallback(self._image_callback)

    def _image_callback(self, image: Image, info: CameraInfo) -> None:
        if info.k[0] == 0:
            self.get_logger().warning('no bearing: calibrate the camera', throttle_duration_sec=10)
        elif centroid := find_marker(self._bridge.imgmsg_to_cv2(image, 'bgr8')):
            direction = compute_bearing(*centroid, info)
            self._publisher.publish(Vector3Stamped(header=image.header, vector=direction))


def main() -> None:
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(MarkerDetector())


if __name__ == '__main__':
    main()

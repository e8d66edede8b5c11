"""An image publisher that an unresponsive subscriber cannot slow down.

If a subscriber on the same machine is killed or frozen, Fast DDS creates and deletes its
shared-memory port for every 64 kB fragment, until that subscriber's lease expires. The publisher
can neither shorten the lease nor unmatch the subscriber, but a new participant never discovers it.
"""

import math
import os
import time
from collections import deque
from contextlib import ExitStack
from statistics import median

from rclpy.context import Context
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.utilities import get_rmw_implementation_identifier
from sensor_msgs.msg import Image

from cmnet_ros.node.dds_profile import DISCOVERY_TIMEOUT_S

# A publish call is slow if its CPU time exceeds both limits. CPU time does not depend on load.
_SLOW_CPU_TIME_RATIO = 3.0
_SLOW_CPU_TIME_S = 0.003
_SLOW_FRAME_COUNT = 3
_BASELINE_SAMPLE_COUNT = 30
# Live subscribers normally answer a new participant's initial announcements within this time.
_MIN_DISCOVERY_DURATION_S = 1.0
# Longer than the default lease of 20 s, after which the primary publisher is fast again.
_MAX_FAILOVER_DURATION_S = 30.0


class FailoverPublisher:
    """Publishes through a temporary participant while `primary` has an unresponsive subscriber."""

    def __init__(self, node: Node, primary: Publisher) -> None:
        self._node = node
        self._primary = self._active = primary
        self._is_fast_dds = 'fastrtps' in get_rmw_implementation_identifier()
        self._standby: Publisher | None = None
        self._standby_resources = ExitStack()
        self._standby_start_s = 0.0
        self._cpu_times_per_byte_s: deque[float] = deque(maxlen=_BASELINE_SAMPLE_COUNT)
        self._slow_frame_count = 0

    @property
    def has_unresponsive_subscriber(self) -> bool:
        return self._standby is not None

    def get_subscription_count(self) -> int:
        """Select the publisher for the next frame, and return its subscription count."""
        if self._standby is not None:
            self._select_publisher(self._standby)
        return int(self._active.get_subscription_count())

    def publish(self, message: Image) -> None:
        start_s = time.thread_time()
        self._active.publish(message)
        cpu_time_s = time.thread_time() - start_s
        is_discovering = self._standby is not None and self._active is self._primary
        if not self._is_fast_dds or is_discovering:
            return
        byte_count = len(message.data)
        expected_s = median(self._cpu_times_per_byte_s or [math.inf]) * byte_count
        is_slow = cpu_time_s > max(_SLOW_CPU_TIME_RATIO * expected_s, _SLOW_CPU_TIME_S)
        self._slow_frame_count = self._slow_frame_count + 1 if is_slow else 0
        if not is_slow:
            self._cpu_times_per_byte_s.append(cpu_time_s / byte_count)
        elif self._slow_frame_count == _SLOW_FRAME_COUNT:
            self._open_standby()

    def close_standby(self) -> None:
        self._active = self._primary
        self._standby = None
        self._standby_resources.close()

    def _open_standby(self) -> None:
        self.close_standby()
        context = Context()  # Each context has its own participant.
        context.init(initialize_logging=False, domain_id=self._node.context.get_domain_id())
        self._standby_resources.callback(context.destroy)
        self._standby_resources.callback(context.try_shutdown)
        node = Node(
            f'_{self._node.get_name()}_failover_{os.getpid()}_{id(self):x}',
            context=context,
            use_global_arguments=False,
            enable_rosout=False,
            start_parameter_services=False,
        )
        self._standby_resources.callback(node.destroy_node)
        primary = self._primary
        self._standby = node.create_publisher(Image, primary.topic_name, primary.qos_profile)
        self._standby_start_s = time.monotonic()
        self._slow_frame_count = 0

    def _select_publisher(self, standby: Publisher) -> None:
        age_s = time.monotonic() - self._standby_start_s
        missing_count = self._primary.get_subscription_count() - standby.get_subscription_count()
        if missing_count <= 0 or age_s > _MAX_FAILOVER_DURATION_S:
            if not DISCOVERY_TIMEOUT_S < age_s <= _MAX_FAILOVER_DURATION_S:
                # The cost has another cause, such as a remote subscriber. Accept it as normal.
                self._cpu_times_per_byte_s.clear()
            self.close_standby()
        elif age_s > (_MIN_DISCOVERY_DURATION_S if missing_count == 1 else DISCOVERY_TIMEOUT_S):
            self._active = standby

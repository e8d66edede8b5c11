"""Fakes of cv_bridge and message_filters, for machines without those packages."""

from types import SimpleNamespace

from node.ros_graph import get_pixels

from cmnet_ros.media.messages.decoding import get_stamp_ns


class FakeCvBridge:
    def imgmsg_to_cv2(self, message, desired_encoding):
        channel_step = {('bgr8', 'bgr8'): 1, ('rgb8', 'bgr8'): -1}[
            message.encoding, desired_encoding
        ]
        return get_pixels(message)[..., ::channel_step].copy()


class FakeSubscriber:
    def __init__(self, node, message_type, topic, qos_profile):
        self.pending = {}
        self.stamp_callback = None
        node.create_subscription(message_type, topic, self._message_callback, qos_profile)

    def _message_callback(self, message):
        self.pending[get_stamp_ns(message)] = message
        self.stamp_callback(get_stamp_ns(message))


class FakeTimeSynchronizer:
    """Matches only exactly equal stamps."""

    def __init__(self, subscribers, queue_size):
        self._subscribers = subscribers

    def registerCallback(self, callback):  # noqa: N802
        def match_stamp(stamp):
            if all(stamp in subscriber.pending for subscriber in self._subscribers):
                callback(*(subscriber.pending.pop(stamp) for subscriber in self._subscribers))

        for subscriber in self._subscribers:
            subscriber.stamp_callback = match_stamp


FAKE_MODULES = {
    'cv_bridge': SimpleNamespace(CvBridge=FakeCvBridge),
    'message_filters': SimpleNamespace(
        Subscriber=FakeSubscriber, TimeSynchronizer=FakeTimeSynchronizer
    ),
}

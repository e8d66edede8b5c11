"""A subscription whose type and QoS follow its publishers."""

from collections.abc import Callable, Sequence
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.utilities import get_rmw_implementation_identifier

from cmnet_ros.errors import InputError
from cmnet_ros.node.conversions import get_message_class
from cmnet_ros.node.rclpy_compat import SubscriptionEventCallbacks
from cmnet_ros.settings.schema import AUTO
from cmnet_ros.settings.topics import COMPRESSED_INPUT_TYPES

# Callbacks only enqueue, so this does not fill. A smaller depth would drop frames uncounted.
INPUT_QUEUE_DEPTH = 4
# One overwritten video packet costs all frames up to the next keyframe, and packets are small.
_COMPRESSED_QUEUE_DEPTH = 64
# Cyclone DDS accepts a message_lost callback, but never calls it.
_LOSS_REPORTING_MIDDLEWARES = 'rmw_fastrtps', 'rmw_zenoh', 'rmw_connextdds'
# For each policy: the value that every publisher must offer, and the one compatible with all.
_POLICY_VALUES = {
    'reliability': (ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT),
    'durability': (DurabilityPolicy.TRANSIENT_LOCAL, DurabilityPolicy.VOLATILE),
}


class AdaptiveQosSubscription:
    """No fixed QoS works: best effort loses large frames, and reliable rejects best effort."""

    def __init__(
        self,
        node: Node,
        type_names: Sequence[str],
        topic: str,
        message_callback: Callable[[Any], None],
        lost_callback: Callable[[int], None] = lambda _: None,
    ) -> None:
        """Subscribe with the first of `type_names`, or with another one that a publisher has."""
        self._node = node
        self._type_names = type_names
        self._type_name = type_names[0]
        self._topic = topic
        self._message_callback = message_callback
        self._event_callbacks = SubscriptionEventCallbacks(
            message_lost=lambda event: lost_callback(event.total_count_change),
            use_default_callbacks=False,
        )
        self._overrides = declare_qos_overrides(node, topic)
        self._policies = {
            'reliability': ReliabilityPolicy.RELIABLE,
            'durability': DurabilityPolicy.VOLATILE,
        } | self._overrides
        self._subscription: Any = None
        self.reports_losses: bool = get_rmw_implementation_identifier().startswith(
            _LOSS_REPORTING_MIDDLEWARES
        )
        self.publisher_ids: frozenset[bytes] = frozenset()
        self.mismatched_type = ''
        """The topic's type, if no publisher has one of `type_names`."""
        self.missing_package_hint = ''
        """Why there is no subscription, if the publisher's message package is not installed."""
        self.update_qos()

    @property
    def is_reliable(self) -> bool:
        return bool(self._policies['reliability'] == ReliabilityPolicy.RELIABLE)

    def update_qos(self) -> None:
        """Recreate the subscription if the current publishers require a different type or QoS."""
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        published_types = {info.topic_type for info in publishers}
        candidates = self._type_name, *self._type_names
        type_name = next(filter(published_types.__contains__, candidates), self._type_name)
        matching = [info for info in publishers if info.topic_type == type_name]
        offers = [info.qos_profile for info in matching]
        self.publisher_ids = frozenset(bytes(info.endpoint_gid) for info in matching)
        self.mismatched_type = publishers[0].topic_type if publishers and not offers else ''
        compatible = {
            policy: strict if all(getattr(offer, policy) == strict for offer in offers) else lenient
            for policy, (strict, lenient) in _POLICY_VALUES.items()
        }
        policies = compatible | self._overrides if offers else self._policies
        is_initial = self._subscription is None and not self.missing_package_hint
        if is_initial or (type_name, policies) != (self._type_name, self._policies):
            self.close()
            self._type_name = type_name
            self._policies = policies
            self._subscribe()

    def _subscribe(self) -> None:
        try:
            message_class = get_message_class(self._type_name)
        except InputError as error:
            self.missing_package_hint = str(error)
            return
        self.missing_package_hint = ''
        is_compressed = self._type_name in COMPRESSED_INPUT_TYPES
        depth = _COMPRESSED_QUEUE_DEPTH if is_compressed else INPUT_QUEUE_DEPTH
        self._subscription = self._node.create_subscription(
            message_class,
            self._topic,
            self._message_callback,
            QoSProfile(depth=depth, **self._policies),
            # A separate group, so that a slow service call does not block frames.
            callback_group=MutuallyExclusiveCallbackGroup(),
            event_callbacks=self._event_callbacks,
        )

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None


def declare_qos_overrides(node: Node, topic: str) -> dict[str, Any]:
    """Return the policies that the user has set for the subscription to `topic`.

    Raises:
        InputError: A value is invalid.
    """
    overrides = {}
    for policy, values in _POLICY_VALUES.items():
        # The standard parameter name. QoSOverridingOptions would make the initial QoS permanent.
        name = f'qos_overrides.{topic}.subscription.{policy}'
        choices = {value.name.lower(): value for value in values}
        choice_list = ', '.join([*choices, AUTO])
        if not node.has_parameter(name):
            description = f'One of {choice_list}; {AUTO} follows the publisher.'
            descriptor = ParameterDescriptor(description=description, read_only=True)
            node.declare_parameter(name, AUTO, descriptor)
        text = node.get_parameter(name).value
        if text.lower() in choices:
            overrides[policy] = choices[text.lower()]
        elif text.lower() != AUTO:
            raise InputError(f'{name} must be one of {choice_list}, got {text!r}')
    return overrides

"""Every use of rclpy that is private or distribution-specific. Review it for each new release."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from rclpy.lifecycle import LifecycleNode
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.task import Future

from cmnet_ros.node.process import start_background_load

try:
    from rclpy.event_handler import SubscriptionEventCallbacks as SubscriptionEventCallbacks
except ModuleNotFoundError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks as SubscriptionEventCallbacks


def get_parameter_overrides(node: Node) -> dict[str, Parameter]:
    """Return the node's mutable mapping of startup values, including undeclared parameters."""
    overrides: dict[str, Parameter] = node._parameter_overrides
    return overrides


def add_parameter_prepare_callback(node: Node, prepare: Callable[[list[Parameter]], None]) -> None:
    """Run `prepare` on a background thread before each set-parameters request is handled.

    Slow work in rclpy's own callback would block the executor, and with it every frame. The
    node's other services still wait for `prepare`, because they share one callback group.
    """

    async def service_callback(original_callback: Any, request: Any, response: Any) -> Any:
        executor = node.executor
        prepared = Future()

        def prepare_and_notify() -> None:
            try:
                prepare(list(map(Parameter.from_parameter_msg, request.parameters)))
            finally:
                prepared.set_result(True)
                executor.wake()

        start_background_load(prepare_and_notify)
        await prepared
        return original_callback(request, response)

    for service in node.services:
        if service.srv_type in (SetParameters, SetParametersAtomically):
            service.callback = partial(service_callback, service.callback)


def catch_transition_errors(node: LifecycleNode, on_error: Callable[[Exception], object]) -> None:
    """Reject an invalid transition request. Before Kilted, rclpy raises it in the executor."""
    service = node._service_change_state
    original_callback = service.callback

    def change_state_callback(request: Any, response: Any) -> Any:
        try:
            return original_callback(request, response)
        except RuntimeError as error:
            on_error(error)
            response.success = False
            return response

    service.callback = change_state_callback


def destroy_state_machine(node: LifecycleNode) -> None:
    """Release the handle, which keeps the shared-memory segment alive until garbage collection."""
    node._state_machine.destroy_when_not_in_use()

"""The enhancer: a lifecycle node around the pipeline, with dynamic parameters."""

import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from cmnet_ros.common.memory_errors import describe_error, is_out_of_memory
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.errors import InputError
from cmnet_ros.node import rclpy_compat
from cmnet_ros.node.exit_status import START_FAILED
from cmnet_ros.node.parameters import declare_settings
from cmnet_ros.node.process import load_unless_stopped, spin_node
from cmnet_ros.node.publishers import CameraPublishers
from cmnet_ros.node.session import Session
from cmnet_ros.node.worker import Configuration
from cmnet_ros.pipeline.camera import CameraPipeline, create_enhancer
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.schema import get_setting_specs, update_settings
from cmnet_ros.settings.topics import Branch, OutputTopic, resolve_camera_topics

if TYPE_CHECKING:
    from cmnet_ros.node.page import NodePageHost

_SETTING_SPECS = get_setting_specs(Settings)


class EnhanceNode(LifecycleNode):
    """Loads and warms up the network on configure, and subscribes on activate."""

    # Class-level defaults, because rclpy also destroys a node whose __init__ raised.
    _camera_publishers: Sequence[CameraPublishers] = ()
    _session: Session | None = None
    _page_host: 'NodePageHost | None' = None

    def __init__(self, stop_event: threading.Event | None = None, **options: Any) -> None:
        """Declare the parameters. Setting `stop_event` aborts a running configure transition."""
        super().__init__('cmnet', **options)
        self._stop_event = stop_event or threading.Event()
        self.settings = declare_settings(self, Settings())
        # These outlive a session, so that a held mapping survives a deactivation.
        self._pipelines: dict[str, CameraPipeline] = {}
        self._enhancers: Mapping[Branch, Enhancer] = {}
        self._preloaded: dict[tuple[Branch, str, int | None], Enhancer] = {}
        self.add_on_set_parameters_callback(self._set_parameters_callback)
        rclpy_compat.add_parameter_prepare_callback(self, self._preload_callback)
        rclpy_compat.catch_transition_errors(self, self._fail_transition)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        settings = self.settings
        try:
            settings.check_consistency()
            names = [self.resolve_topic_name(name, only_expand=True) for name in settings.topics]
            cameras = resolve_camera_topics(names, self.resolve_topic_name)
            load = partial(_create_enhancers, settings, settings.branches)
            enhancers = load_unless_stopped(load, self._stop_event)
            if enhancers is None:
                return TransitionCallbackReturn.FAILURE
            self._camera_publishers = [
                CameraPublishers(self, topics, enhancers) for topics in cameras
            ]
            if settings.web__port:
                self._start_page_server()
        except Exception as error:  # noqa: BLE001
            self.on_cleanup(state)
            return self._fail_transition(error)
        for topics in cameras:
            self.get_logger().info(f'{topics.image} -> {topics.outputs[OutputTopic.IMAGE]}')
        self._enhancers = enhancers
        enhancer = enhancers[Branch.PILOT]
        resolution = enhancer.resolution or 'full'
        self.get_logger().info(f'device {enhancer.device}, network resolution {resolution}')
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self._session = Session(
                self, self._camera_publishers, self._get_configuration, self._pipelines
            )
        except Exception as error:  # noqa: BLE001
            return self._fail_transition(error)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState | None) -> TransitionCallbackReturn:
        if self._session:
            self._session.close()
            self._session = None
            self._discard_unheld_pipelines()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState | None) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        if self._page_host:
            self._page_host.close()
            self._page_host = None
        for publishers in self._camera_publishers:
            publishers.close()
        self._camera_publishers = ()
        self._pipelines = {}
        self._enhancers = {}
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self.on_cleanup(None)
        super().destroy_node()
        rclpy_compat.destroy_state_machine(self)

    def _start_page_server(self) -> None:
        from cmnet_ros.node.page import NodePageHost  # Importing aiohttp would delay every start.

        self._page_host = NodePageHost(self, self._camera_publishers, lambda: self._session)
        for url in self._page_host.server.urls:
            # Not through the logger: /rosout would put the token into every recorded bag.
            print(f"the pilot's page is at {url}", flush=True)

    def _discard_unheld_pipelines(self) -> None:
        """Keep only held mappings while inactive, because no frame updates the others."""
        if not (self._session or self.settings.hold):
            self._pipelines = {}

    def _fail_transition(self, error: Exception) -> TransitionCallbackReturn:
        # rclpy discards an exception from a transition callback without logging it.
        is_expected = isinstance(error, InputError) or is_out_of_memory(error)
        self.get_logger().error(describe_error(error) if is_expected else repr(error))
        return TransitionCallbackReturn.FAILURE

    def _get_configuration(self) -> Configuration:
        return self._enhancers, self.settings

    def _preload_callback(self, parameters: list[Parameter]) -> None:
        """Load the requested weights off the executor thread, so that frames keep flowing."""
        self._preloaded = {}
        with suppress(Exception):  # `_set_parameters_callback` reports the error.
            settings, stale_branches = self._validate_parameters(parameters)
            for branch, enhancer in _create_enhancers(settings, stale_branches).items():
                self._preloaded[_get_preload_key(settings, branch)] = enhancer

    def _set_parameters_callback(self, parameters: list[Parameter]) -> SetParametersResult:
        enhancers = dict(self._enhancers)
        try:
            settings, stale_branches = self._validate_parameters(parameters)
            for branch in stale_branches:
                preloaded = self._preloaded.pop(_get_preload_key(settings, branch), None)
                enhancers[branch] = preloaded or _create_enhancers(settings, [branch])[branch]
        except Exception as error:  # noqa: BLE001  The node continues with its current enhancers.
            return SetParametersResult(successful=False, reason=describe_error(error))
        if enhancers:
            enhancers[Branch.PILOT].strength = settings.strength
            enhancers[Branch.PILOT].clarity = settings.clarity
            self._enhancers = {branch: enhancers[branch] for branch in settings.branches}
        self.settings = settings
        self._discard_unheld_pipelines()
        return SetParametersResult(successful=True)

    def _validate_parameters(self, parameters: list[Parameter]) -> tuple[Settings, list[Branch]]:
        """Return the updated settings, and the branches that require a new Enhancer."""
        values = {entry.name: entry.value for entry in parameters if entry.name in _SETTING_SPECS}
        for name, value in values.items():
            if value is None:
                raise InputError(f'{name} cannot be deleted; set it to a value')
        settings = update_settings(self.settings, values)
        if not self._enhancers:
            return settings, []
        for name, spec in _SETTING_SPECS.items():
            is_changed = getattr(settings, spec.attribute) != getattr(self.settings, spec.attribute)
            if is_changed and not spec.dynamic:
                raise InputError(
                    f'{name} cannot change to {values[name]!r} while the node is configured; '
                    'run the lifecycle cleanup transition first'
                )
        # An unchanged weights path also reloads, because the file may have been replaced.
        is_stale = {
            Branch.PILOT: 'weights' in values or settings.resolution != self.settings.resolution,
            Branch.DETECTOR: 'detector.weights' in values,
        }
        return settings, [branch for branch in settings.branches if is_stale[branch]]


def _create_enhancers(settings: Settings, branches: Iterable[Branch]) -> dict[Branch, Enhancer]:
    enhancers = {
        branch: create_enhancer(settings.get_branch_settings(branch)) for branch in branches
    }
    for enhancer in enhancers.values():
        enhancer.compile_kernels()  # No live frame may wait for the compiler.
    return enhancers


def _get_preload_key(settings: Settings, branch: Branch) -> tuple[Branch, str, int | None]:
    branch_settings = settings.get_branch_settings(branch)
    return branch, branch_settings.weights, branch_settings.resolution


def _start_node(stop_event: threading.Event) -> EnhanceNode:
    node = EnhanceNode(stop_event)
    success = TransitionCallbackReturn.SUCCESS
    if node.settings.autostart:
        is_active = node.trigger_configure() == success and node.trigger_activate() == success
        if not is_active and not stop_event.is_set():
            node.destroy_node()
            raise SystemExit(START_FAILED)
    return node


def main() -> None:
    # The diagnostics log the engine's warnings, so Python's fallback handler would repeat them.
    logging.getLogger('cmnet_ros').addHandler(logging.NullHandler())
    spin_node(_start_node)

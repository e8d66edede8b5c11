"""Launch the enhancer, and optionally a camera or a bag player.

`ros2` runs outside the venv, so this file must not import NumPy or other venv packages.
"""

import json
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ament_index_python import get_package_prefix, get_package_share_path
from launch.actions import DeclareLaunchArgument, EmitEvent, OpaqueFunction, Shutdown
from launch.events import matches_action
from launch.events.process import ProcessExited, ShutdownProcess
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.utilities import make_namespace_absolute, prefix_namespace

from launch import LaunchContext, LaunchDescription

# After a pip install the package is in a venv, which the system's Python does not search.
sys.path.extend(map(str, Path(get_package_prefix('cmnet_ros')).glob('lib/python*/site-packages')))

from cmnet_ros.errors import InputError
from cmnet_ros.node.exit_status import START_FAILED
from cmnet_ros.settings.definitions import (
    CameraSettings,
    ReplaySettings,
    Settings,
    make_choice_check,
)
from cmnet_ros.settings.parameter_file import (
    PARAMETERS,
    parse_parameter,
    read_parameter_file,
    resolve_existing_file,
)
from cmnet_ros.settings.schema import (
    SettingSpec,
    find_closest_name,
    format_unknown_setting_message,
    get_setting_specs,
    parse_setting_value,
    to_parameter_value,
)
from cmnet_ros.settings.topics import resolve_camera_topics

PACKAGE = 'cmnet_ros'
UNSET = 'as in config'
LOG_LEVELS = 'debug', 'info', 'warn', 'error', 'fatal'
RESPAWN_DELAY_S = 1.0
DEFAULT_CONFIG = get_package_share_path(PACKAGE) / 'config' / 'enhance.yaml'
# The launch arguments that are not node parameters, as name: (default, description).
LAUNCH_OPTIONS = {
    'config': (str(DEFAULT_CONFIG), 'A YAML parameter file. Launch arguments override it.'),
    'namespace': ('', 'The namespace of the node and of its relative topics.'),
    'name': ('cmnet', 'The name of the node.'),
    'log_level': ('info', f'One of {", ".join(LOG_LEVELS)}.'),
    'respawn': ('false', 'Restart the enhancer or the camera if it exits after starting.'),
}
CAMERA_SPECS = get_setting_specs(CameraSettings)
REPLAY_SPECS = get_setting_specs(ReplaySettings)
ARGUMENTS = LAUNCH_OPTIONS | {
    name: (UNSET, f'{setting.description} Default: {to_parameter_value(setting.default)!r}.')
    for name, setting in (PARAMETERS | CAMERA_SPECS | REPLAY_SPECS).items()
}
LOGGER = get_logger(PACKAGE)


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_nodes)])


def create_nodes(context: LaunchContext) -> list[Node]:
    """Validate the arguments and return the nodes. launch logs an exception as a single line."""
    arguments = context.launch_configurations
    check_arguments(arguments)
    parameters = build_enhancer_parameters(arguments)
    camera_values = parse_argument_group('source', CAMERA_SPECS, arguments)
    replay_values = parse_argument_group('bag', REPLAY_SPECS, arguments)
    if camera_values and replay_values:
        raise InputError('bag and source are mutually exclusive; pass only one')
    sources = [create_camera_node(camera_values, parameters, arguments)] if camera_values else []
    if replay_values:
        plan = plan_replay(replay_values, parameters, arguments)
        parameters['topics'] = plan['cameras']
        if arguments['use_sim_time'] == UNSET:
            parameters['use_sim_time'] = True
        overrides = {'on_exit': shut_down_after_replay, 'respawn': False}
        sources.append(
            create_node('player_node', f'{arguments["name"]}_player', plan, arguments, **overrides)
        )
    return [create_node('enhance_node', arguments['name'], parameters, arguments), *sources]


def check_arguments(arguments: Mapping[str, str]) -> None:
    for name in arguments:
        if name in ARGUMENTS or name.startswith('launch-prefix'):
            continue
        if is_top_level_launch():
            raise InputError(format_unknown_setting_message(name, ARGUMENTS))
        # A parent launch file's arguments are visible too, so only warn about near matches.
        if name != 'ros_namespace' and find_closest_name(name, ARGUMENTS):
            LOGGER.warning(format_unknown_setting_message(name, ARGUMENTS))
    make_choice_check('log_level', *LOG_LEVELS)(arguments['log_level'])


def parse_argument_group(
    key: str, group: Mapping[str, SettingSpec], arguments: Mapping[str, str]
) -> dict[str, Any]:
    """Parse the arguments of a settings group that is enabled by the argument `key`."""
    values = {name: arguments[name] for name in group if arguments[name] != UNSET}
    if values.pop(key, '').strip():
        return {name: group[name].parse_value(arguments[name]) for name in (key, *values)}
    if values and is_top_level_launch():
        raise InputError(f'{", ".join(values)}: no effect without {key}; also pass {key}:=')
    return {}


def get_enhancer_name(arguments: Mapping[str, str]) -> str:
    namespace = prefix_namespace(arguments.get('ros_namespace'), arguments['namespace'] or None)
    return make_namespace_absolute(prefix_namespace(namespace, arguments['name']))


def build_enhancer_parameters(arguments: Mapping[str, str]) -> dict[str, Any]:
    config = resolve_existing_file('config', arguments['config'], Path.cwd())
    file_values = read_parameter_file(config, get_enhancer_name(arguments), LOGGER.warning)
    if config.samefile(DEFAULT_CONFIG) and file_values.get('topics') == list(Settings.topics):
        del file_values['topics']  # A bag's camera topics take precedence over the default.
    return file_values | {
        name: parse_parameter(name, arguments[name], Path.cwd())
        for name in PARAMETERS
        if arguments[name] != UNSET
    }


def create_camera_node(
    values: dict[str, Any], enhancer_values: Mapping[str, Any], arguments: Mapping[str, str]
) -> Node:
    """Create the camera node, remapped to the enhancer's first input topic."""
    [topics] = resolve_camera_topics(enhancer_values.get('topics', Settings.topics)[:1])
    if topics.is_compressed:
        raise InputError(f'topics must be a raw image topic with source:=, got {topics.image}')
    parameters = values | {'use_sim_time': enhancer_values.get('use_sim_time', False)}
    remaps = [('camera/image_raw', topics.image), ('camera/camera_info', topics.camera_info)]
    return create_node(
        'camera_node', f'{arguments["name"]}_camera', parameters, arguments, remappings=remaps
    )


def plan_replay(
    values: dict[str, Any], enhancer_values: Mapping[str, Any], arguments: Mapping[str, str]
) -> dict[str, Any]:
    """Return the player node's parameters: the bag's camera topics and the playback command."""
    name = get_enhancer_name(arguments)
    request = {
        'settings': values,
        'requested_topics': enhancer_values.get('topics', []),
        'enhancer': name,
    }
    # `python3` is the venv's interpreter, which has the bag libraries.
    planner = 'python3', '-m', 'cmnet_ros.node.replay_plan'
    result = subprocess.run(planner, input=json.dumps(request), capture_output=True, text=True)
    if result.returncode:
        raise InputError(f'bag: {result.stderr.strip()}')
    plan = json.loads(result.stdout)
    for warning in plan.pop('warnings'):
        LOGGER.warning(warning)
    return plan | {'enhancer': name, 'command': shlex.join(plan['command'])}


def create_node(
    executable: str,
    name: str,
    parameters: dict[str, Any],
    arguments: Mapping[str, str],
    **overrides: Any,
) -> Node:
    respawn = parse_setting_value('respawn', bool, None, arguments['respawn'])
    on_exit = cancel_respawn_after_failed_start if respawn else raise_on_node_failure
    return Node(
        package=PACKAGE,
        executable=executable,
        name=name,
        namespace=arguments['namespace'] or None,
        parameters=[parameters] if parameters else None,
        ros_arguments=['--log-level', arguments['log_level']],
        output='screen',
        respawn_delay=RESPAWN_DELAY_S,
        **{'on_exit': on_exit, 'respawn': respawn} | overrides,
    )


def raise_on_node_failure(event: ProcessExited, context: LaunchContext) -> None:
    # An exception shuts down launch, which must not stop the nodes of a parent launch file.
    if event.returncode and not context.is_shutdown and is_top_level_launch():
        raise RuntimeError(f'{event.process_name} failed; see its log above')


def cancel_respawn_after_failed_start(
    event: ProcessExited, context: LaunchContext
) -> EmitEvent | None:
    """Handle a failed start as if `respawn` were false, and log any other exit."""
    if context.is_shutdown:
        return None
    if event.returncode != START_FAILED:
        LOGGER.warning(f'{event.process_name} exited with status {event.returncode}; respawning it')
        return None
    raise_on_node_failure(event, context)
    LOGGER.error(f'{event.process_name} failed to start and is not respawned; see its log above')
    return EmitEvent(event=ShutdownProcess(process_matcher=matches_action(event.action)))


def shut_down_after_replay(event: ProcessExited, context: LaunchContext) -> Shutdown | None:
    raise_on_node_failure(event, context)
    should_shut_down = is_top_level_launch() and not context.is_shutdown
    return Shutdown(reason='the bag has ended') if should_shut_down else None


def is_top_level_launch() -> bool:
    """Return whether the command line names this file rather than a parent launch file."""
    this_file = Path(__file__)
    by_package = {PACKAGE, this_file.name} <= set(sys.argv)
    return by_package or any(
        Path(argument).resolve() == this_file.resolve() for argument in sys.argv
    )

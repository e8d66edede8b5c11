"""Options that several commands share, most of them generated from the settings."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from cmnet_ros.common.paths import expand_user_path
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.schema import SettingSpec, get_setting_specs

Command = Callable[..., None]

ENGINE_SETTINGS = 'weights', 'device', 'resolution', 'strength', 'clarity', 'threads'
"""The settings that configure an Enhancer."""

TopicsOption = Annotated[
    list[str] | None,
    Option('--topic', metavar='NAME', help="A bag's camera topic. Repeatable. Default: all."),
]


def parse_path(argument: str) -> Path:
    """Expand `~`, which a shell does not do in `--output=~/x`. Pass as a Typer `parser`."""
    return expand_user_path(argument)


def format_option_name(name: str) -> str:
    """Convert `detector.width` to --detector-width, but `compressed.quality` to --quality."""
    return '--' + name.removeprefix('compressed.').replace('.', '-').replace('_', '-')


def get_specified_options(context: Context) -> list[str]:
    """Return the names, such as --topic, of the options that have a value."""
    options = context.command.params
    return [option.opts[0] for option in options if context.params.get(option.name or '')]


def add_setting_options(
    *names: str, settings_class: type = Settings, parameter_name: str = 'settings'
) -> Callable[[Command], Command]:
    """Replace a command's `parameter_name` with one option for each setting in `names`."""
    declared_specs = get_setting_specs(settings_class)
    specs = [replace(declared_specs[name], name=format_option_name(name)) for name in names]

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            raw_values = ((spec, arguments.pop(spec.attribute)) for spec in specs)
            values = {
                spec.attribute: spec.parse_value(text)
                for spec, text in raw_values
                if text is not None
            }
            command(**arguments, **{parameter_name: settings_class(**values)})

        parameters = dict(inspect.signature(command).parameters)
        del parameters[parameter_name]
        signature = inspect.Signature([*parameters.values(), *map(_build_parameter, specs)])
        run_command.__signature__ = signature  # type: ignore[attr-defined]
        return run_command

    return decorate_command


def _build_parameter(spec: SettingSpec) -> inspect.Parameter:
    # Accept a string, so that `SettingSpec.parse_value` reports the same errors as in the node.
    option_type = bool if spec.value_type is bool else str
    # Typer now prefers `description` to `help`, but Humble's newest, 0.29, has only `help`.
    option = Option(
        spec.name,
        help=spec.description,
        metavar='..'.join(f'{limit:g}' for limit in spec.limits) if spec.limits else None,
        show_default=str(spec.default) if spec.default else False,
        rich_help_panel='Settings',
    )
    return inspect.Parameter(
        spec.attribute,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[option_type | None, option],
    )

"""A ROS parameter file reader that reports every entry which it does not apply."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from cmnet_ros.common.atomic_write import check_accessible
from cmnet_ros.common.paths import expand_user_path
from cmnet_ros.common.yaml_loader import open_yaml_text
from cmnet_ros.errors import InputError
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.schema import (
    SettingSpec,
    find_closest_name,
    format_unknown_setting_message,
    get_setting_specs,
    to_parameter_value,
)

_USE_SIM_TIME = SettingSpec(
    name='use_sim_time',
    attribute='use_sim_time',
    value_type=bool,
    default=False,
    description='Use the time on /clock, from a bag or a simulator.',
    limits=None,
    dynamic=True,
    check=None,
)
PARAMETERS = get_setting_specs(Settings) | {_USE_SIM_TIME.name: _USE_SIM_TIME}

_GROUPS = {name.partition('.')[0] for name in PARAMETERS if '.' in name}
_ROS_PARAMETER_PREFIXES = 'qos_overrides.', 'start_type_description_service'
_ROS_PARAMETERS_KEY = re.compile(r'ros_+param(eter)?s')
_WILDCARD_PATTERNS = {'*': '/[^/]+', '**': '(/[^/]*)*'}
_MAX_KEY_COUNT = 50_000


@dataclass(frozen=True)
class _Entry:
    """A YAML node and its key path. `is_merged` marks a node included by a merge key (`<<`)."""

    keys: tuple[str, ...]
    value: yaml.Node
    is_merged: bool = False

    @property
    def is_null(self) -> bool:
        return self.value.tag.endswith(':null')


def read_parameter_file(path: Path, node_name: str, warn: Callable[[str], None]) -> dict[str, Any]:
    """Return the parameters that a file sets for a fully qualified name such as /rov/cmnet."""
    # The first two elements of a key are its precedence.
    values: dict[tuple[int, bool, str, str], Any] = {}
    other_sections: set[str] = set()
    for entry in _read_entries(path):
        location = f'{path}, line {entry.value.start_mark.line + 1}'
        section, name = _split_key_path(entry)
        if entry.is_null and name in ('', *_GROUPS):
            continue
        specificity = _compute_specificity(section, node_name)
        if specificity is None:
            other_sections.add(section)
        elif '*' in section and _is_foreign_parameter(name):
            warn(f'{location}: ignoring {name}, which is not a setting of {node_name}')
        else:
            try:
                value = _parse_entry(name, entry, path.parent)
            except InputError as error:
                raise InputError(f'{location}: {error}') from None
            if values.setdefault((specificity, not entry.is_merged, section, name), value) != value:
                raise InputError(f'{location}: {name} is set twice; remove one of the values')
    if other_sections:
        sections = ', '.join(sorted(other_sections))
        if not values:
            raise InputError(
                f'{path}: no section matches the node {node_name}, found {sections}; '
                'use /** as the top-level key'
            )
        warn(f'{path}: ignoring the sections {sections}, which do not match the node {node_name}')
    return {key[-1]: values[key] for key in sorted(values, key=lambda key: key[:2])}


def parse_parameter(name: str, raw_value: Any, base_directory: Path) -> Any:
    """Convert `raw_value` to a ROS parameter value, resolving paths from `base_directory`."""
    value = PARAMETERS[name].parse_value(raw_value)
    if name in ('weights', 'detector.weights') and value:
        return str(resolve_existing_file(name, value, base_directory))
    return to_parameter_value(value)


def resolve_existing_file(name: str, raw_path: str, base_directory: Path) -> Path:
    """Return the absolute path of the file that the setting `name` refers to."""
    try:
        path = (base_directory / expand_user_path(raw_path)).absolute()
        check_accessible(path)
    except (OSError, ValueError) as error:  # ValueError: the path contains a null byte.
        raise InputError(f'{name}: cannot access {raw_path} ({error}); check the path') from None
    if not path.is_file():
        raise InputError(f'{name}: no such file: {path}; check the path')
    return path


def _read_entries(path: Path) -> list[_Entry]:
    with open_yaml_text(path) as text:
        # Unlike loading, composing preserves line numbers, duplicate keys and unconverted scalars.
        documents = yaml.compose_all(text, yaml.SafeLoader)
        all_entries = (entry for root in documents for entry in _walk_entries(_Entry((), root)))
        entries = list(islice(all_entries, _MAX_KEY_COUNT + 1))
    if len(entries) > _MAX_KEY_COUNT:
        raise InputError(f'{path}: more than {_MAX_KEY_COUNT} keys; expected a parameter file')
    return [entry for entry in entries if not isinstance(entry.value, yaml.MappingNode)]


def _walk_entries(entry: _Entry) -> Iterator[_Entry]:
    yield entry
    if not isinstance(entry.value, yaml.MappingNode):
        return
    for key, value in entry.value.value:
        if key.value == '<<':
            for merged in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                yield from _walk_entries(_Entry(entry.keys, merged, is_merged=True))
        else:
            text = key.value.strip() if isinstance(key, yaml.ScalarNode) else '?'
            yield from _walk_entries(_Entry((*entry.keys, text), value, entry.is_merged))


def _split_key_path(entry: _Entry) -> tuple[str, str]:
    """Split an entry's keys into the section (a node name pattern) and the parameter name."""
    keys = entry.keys
    for index, key in enumerate(keys):
        if _ROS_PARAMETERS_KEY.fullmatch(key):
            return '/'.join(keys[:index]), '.'.join(keys[index + 1 :])
    # Without `ros__parameters`, the section ends where a known parameter name begins.
    for index in range(len(keys)):
        name = '.'.join(keys[index:])
        if name in PARAMETERS or name in _GROUPS or name.startswith(_ROS_PARAMETER_PREFIXES):
            return '/'.join(keys[:index]), name
    is_grouped = len(keys) > 1 and keys[-2] in _GROUPS
    name = '.'.join(keys[-2 if is_grouped else -1 :])
    return '', '' if entry.is_null and name.startswith('/') else name


def _compute_specificity(section: str, node_name: str) -> int | None:
    """Rank how specifically `section` matches `node_name`, or return None for a mismatch."""
    parts = [part for part in section.split('/') if part] or ['**']
    pattern = ''.join(_WILDCARD_PATTERNS.get(part, f'/{re.escape(part)}') for part in parts)
    if re.fullmatch(pattern, node_name):
        return sum(2 for part in parts if part not in _WILDCARD_PATTERNS)
    # Unlike in ROS, an unqualified name also matches a node in a namespace.
    return 1 if parts == node_name.split('/')[-1:] else None


def _is_foreign_parameter(name: str) -> bool:
    """Return whether `name` is neither a parameter of the enhancer nor a misspelling of one."""
    if name.startswith(_ROS_PARAMETER_PREFIXES):
        return False
    is_known = name.partition('.')[0] in ('', *_GROUPS, *PARAMETERS)
    return not is_known and find_closest_name(name, PARAMETERS) is None


def _parse_entry(name: str, entry: _Entry, base_directory: Path) -> Any:
    if not name:
        raise InputError('expected `name: value`, with a space after the colon')
    raw_value = _get_raw_value(name, entry.value)
    if name.startswith(_ROS_PARAMETER_PREFIXES) and isinstance(raw_value, str):
        if raw_value.isdecimal():
            return int(raw_value)
        return {'true': True, 'false': False}.get(raw_value, raw_value)
    if name not in PARAMETERS:
        raise InputError(format_unknown_setting_message(name, PARAMETERS))
    if entry.is_null:
        raw_value = None if PARAMETERS[name].default is None else ''
    return parse_parameter(name, raw_value, base_directory)


def _get_raw_value(name: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if not all(isinstance(item, yaml.ScalarNode) for item in node.value):
        raise InputError(f'{name} must be a scalar or a list of scalars, got a nested list')
    return [item.value for item in node.value]

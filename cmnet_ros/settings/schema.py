"""Declaration of settings as dataclass fields, and parsing of their values."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Any, TypeVar, get_type_hints

from cmnet_ros.errors import InputError

_Value = TypeVar('_Value')
_Settings = TypeVar('_Settings')
_Check = Callable[[Any], object]

AUTO = 'auto'
"""Represents None, which a ROS parameter cannot hold."""

_BOOLEANS = {
    **dict.fromkeys(('true', 'yes', 'on', '1'), True),
    **dict.fromkeys(('false', 'no', 'off', '0'), False),
}
_SIZE_PATTERN = re.compile(r'\s*([1-9]\d{0,8})\s*[xX*,\u00d7]\s*([1-9]\d{0,8})\s*')
_MIN_NAME_SIMILARITY = 0.75


def _parse_integer(value: Any) -> int:
    number = float(str(value))
    if not number.is_integer():
        raise ValueError(value)
    return int(number)


def _parse_number(value: Any) -> float:
    return float(str(value))


def _allow_auto(parse: Callable[[Any], _Value]) -> Callable[[Any], _Value | None]:
    return lambda value: None if str(value).strip().lower() in (AUTO, 'none') else parse(value)


def _parse_string(value: Any) -> str:
    # YAML parses a frame_id or a device named 0 as an integer.
    if type(value) not in (str, int):
        raise TypeError(value)
    return str(value).strip()


def _parse_name_list(value: Any) -> tuple[str, ...]:
    text = value if isinstance(value, str) else ' '.join(value)
    return tuple(re.findall(r'[^\s,;\[\]\'"]+', text))


# Field type: its parser, and its description in error messages.
_PARSERS: dict[object, tuple[Callable[[Any], Any], str]] = {
    bool: (lambda value: _BOOLEANS[str(value).strip().lower()], 'true or false'),
    int: (_parse_integer, 'an integer'),
    int | None: (_allow_auto(_parse_integer), f'an integer or {AUTO}'),
    float: (_parse_number, 'a number'),
    float | None: (_allow_auto(_parse_number), f'a number or {AUTO}'),
    str: (_parse_string, 'a string'),
    tuple[str, ...]: (_parse_name_list, 'a name or a list of names'),
}


@dataclass(frozen=True)
class SettingSpec:
    """The declaration from which a ROS parameter, launch argument and option are derived."""

    name: str
    attribute: str
    value_type: object
    default: Any
    description: str
    limits: tuple[float, float] | None
    dynamic: bool
    check: _Check | None

    def parse_value(self, raw_value: Any) -> Any:
        return parse_setting_value(self.name, self.value_type, self.limits, raw_value, self.check)


def parse_setting_value(
    name: str,
    value_type: object,
    limits: tuple[float, float] | None,
    raw_value: Any,
    check: _Check | None = None,
) -> Any:
    """Convert `raw_value` to `value_type` and validate it, or raise InputError."""
    parse, expected = _PARSERS[value_type]
    try:
        value = parse(raw_value)
    except (KeyError, TypeError, ValueError):
        if check and limits:
            check(raw_value)  # A numeric setting's own check has a more specific hint.
        raise InputError(f'{name} must be {expected}, got {raw_value!r}') from None
    if value is None:
        return None
    if check:
        check(value)
    if limits and not limits[0] <= value <= limits[1]:
        raise InputError(f'{name} must be in [{limits[0]:.10g}, {limits[1]:.10g}], got {raw_value}')
    return value


def declare_setting(
    default: _Value,
    description: str,
    limits: tuple[float, float] | None = None,
    *,
    dynamic: bool = True,
    check: _Check | None = None,
) -> _Value:
    """Declare a dataclass field as a setting. The field `a__b` becomes the parameter `a.b`."""
    metadata = {'description': description, 'limits': limits, 'dynamic': dynamic, 'check': check}
    return field(default=default, metadata=metadata)


def get_setting_specs(settings_class: Any) -> dict[str, SettingSpec]:
    """Return the settings of a dataclass, keyed by parameter name."""
    types = get_type_hints(settings_class)
    specs = (
        SettingSpec(f.name.replace('__', '.'), f.name, types[f.name], f.default, **f.metadata)
        for f in fields(settings_class)
    )
    return {spec.name: spec for spec in specs}


def update_settings(settings: _Settings, raw_values: Mapping[str, Any]) -> _Settings:
    """Return a copy of `settings` with `raw_values` parsed and applied."""
    specs = get_setting_specs(type(settings))
    changes = {
        specs[name].attribute: specs[name].parse_value(value) for name, value in raw_values.items()
    }
    return replace(settings, **changes)  # type: ignore[type-var]


def to_parameter_value(value: Any) -> Any:
    """Convert a setting's value to a type that a ROS parameter can hold."""
    return AUTO if value is None else list(value) if isinstance(value, tuple) else value


def parse_size(name: str, text: str) -> tuple[int, int]:
    """Parse the value of the optional setting `name` as (width, height)."""
    if not (match := _SIZE_PATTERN.fullmatch(text)):
        raise InputError(
            f'{name} must be WIDTHxHEIGHT, got {text!r}; write it as 1920x1080, or omit it'
        )
    return int(match[1]), int(match[2])


def find_closest_name(name: str, known_names: Collection[str]) -> str | None:
    """Return the known name of which `name` is a likely misspelling, if any."""
    matches = get_close_matches(name.lower(), known_names, 1, _MIN_NAME_SIMILARITY)
    return matches[0] if matches else None


def format_unknown_setting_message(name: str, known_names: Collection[str]) -> str:
    closest = find_closest_name(name, known_names)
    hint = f'did you mean {closest}?' if closest else f'choose from {", ".join(known_names)}'
    return f'{name}: no such setting; {hint}'

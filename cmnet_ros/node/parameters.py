"""Declare a settings dataclass as ROS parameters."""

from typing import TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from cmnet_ros.media.capture.sources import redact_credentials
from cmnet_ros.node.rclpy_compat import get_parameter_overrides
from cmnet_ros.settings import schema

_Settings = TypeVar('_Settings')

# Any node can read a parameter, and bags record them, so these are declared without passwords.
_URL_SETTINGS = 'source', 'video.output'


def declare_settings(node: Node, defaults: _Settings) -> _Settings:
    """Declare a parameter for each setting, and return `defaults` with the overrides applied."""
    specs = schema.get_setting_specs(type(defaults))
    overrides = {}
    for name, parameter in get_parameter_overrides(node).items():
        if name in specs:
            overrides[name] = parameter.value
        elif schema.find_closest_name(name, specs):
            node.get_logger().warning(schema.format_unknown_setting_message(name, specs))
    settings = schema.update_settings(defaults, overrides)
    for name, spec in specs.items():
        value = schema.to_parameter_value(getattr(settings, spec.attribute))
        if name in _URL_SETTINGS:
            value = redact_credentials(value)
        node.declare_parameter(name, value, _build_descriptor(spec), ignore_override=True)
    return settings


def _build_descriptor(spec: schema.SettingSpec) -> ParameterDescriptor:
    # Dynamic typing accepts 1 for 1.0 and a string for a list. `spec.parse_value` validates.
    descriptor = ParameterDescriptor(description=spec.description, dynamic_typing=True)
    if spec.limits:
        bounds = {'from_value': spec.limits[0], 'to_value': spec.limits[1]}
        if spec.value_type in (float, float | None):
            descriptor.floating_point_range = [FloatingPointRange(**bounds)]
        else:
            descriptor.integer_range = [IntegerRange(**bounds, step=1)]
    return descriptor

"""Underwater color restoration with CM-Net. The public API does not require ROS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cmnet_ros.color.cast import measure_cast
    from cmnet_ros.engine.enhancer import Enhancer

__all__ = ['Enhancer', 'measure_cast']

_MODULE_BY_ATTRIBUTE = {
    'Enhancer': 'cmnet_ros.engine.enhancer',
    'measure_cast': 'cmnet_ros.color.cast',
}


def __getattr__(name: str) -> Any:
    # Import lazily, so that `ros2 launch` and `cmnet --help` do not load the engine.
    if name not in _MODULE_BY_ATTRIBUTE:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(_MODULE_BY_ATTRIBUTE[name]), name)

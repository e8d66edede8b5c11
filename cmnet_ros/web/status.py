"""The page's controls and status, as JSON values."""

from dataclasses import asdict
from typing import Any

from cmnet_ros.color.cast import ColorCast, is_blank
from cmnet_ros.pipeline.camera import EnhancementResult
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.schema import get_setting_specs
from cmnet_ros.web.host import CameraStatus

CONTROL_SPECS = {
    name: spec
    for name, spec in get_setting_specs(Settings).items()
    if name in ('strength', 'clarity', 'hold')
}
"""The only settings that a viewer can read or change. Others, such as `weights`, hold paths."""

# The severity at which each adjective starts.
_SEVERITY_ADJECTIVES = (0.6, 'strong'), (0.35, 'moderate'), (0.0, 'slight')


def describe_controls() -> list[dict[str, Any]]:
    """Describe each control. One with `limits` is a slider, and one without is a switch."""
    return [
        {field: getattr(spec, field) for field in ('name', 'description', 'default', 'limits')}
        for spec in CONTROL_SPECS.values()
    ]


def describe_cast(cast: ColorCast) -> str:
    """Return a phrase such as `strong green`."""
    if is_blank(cast):
        return 'too dark' if cast.dark_share > cast.blown_share else 'too bright'
    if cast.hue == 'neutral':
        return cast.hue
    adjective = next(word for start, word in _SEVERITY_ADJECTIVES if cast.severity >= start)
    return f'{adjective} {cast.hue}'


def build_camera_status(
    status: CameraStatus, settings: Settings, result: EnhancementResult | None
) -> dict[str, Any]:
    """Build the part of a status message that is the same for all viewers of a camera."""
    warnings = [] if settings.enabled else ['Enhancement is switched off. This is the raw video.']
    return asdict(status) | {
        'settings': {name: getattr(settings, s.attribute) for name, s in CONTROL_SPECS.items()},
        'casts': result and [describe_cast(cast) for cast in result.casts],
        'warnings': [*warnings, *status.warnings],
    }

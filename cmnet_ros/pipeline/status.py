"""Diagnostic statuses as plain values, and the exposure and color cast checks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from cmnet_ros.color.cast import ColorCast
from cmnet_ros.settings.definitions import Settings


class DiagnosticLevel(IntEnum):
    """The level constants of diagnostic_msgs/DiagnosticStatus."""

    OK = 0
    WARN = 1
    ERROR = 2


@dataclass(frozen=True)
class DiagnosticIssue:
    """One warning or error in a diagnostic status."""

    level: DiagnosticLevel
    cause: str
    """A constant label. Log messages are throttled by it."""
    hint: str
    deduplication_key: str = ''
    """Issues with the same cause and different keys are throttled separately."""

    def __str__(self) -> str:
        return f'{self.cause}: {self.hint}'


@dataclass(frozen=True)
class StatusReport:
    """The fields of a DiagnosticStatus, and the issues that its message lists."""

    name: str
    level: DiagnosticLevel
    message: str
    values: dict[str, str]
    issues: tuple[DiagnosticIssue, ...]


def build_status_report(
    name: str, issues: Iterable[DiagnosticIssue], ok_message: str, values: dict[str, str]
) -> StatusReport:
    """Build a status that lists `issues` by descending level, or else shows `ok_message`."""
    ordered = tuple(sorted(issues, key=lambda issue: -issue.level))
    level = ordered[0].level if ordered else DiagnosticLevel.OK
    return StatusReport(name, level, '. '.join(map(str, ordered)) or ok_message, values, ordered)


def find_exposure_issues(before: ColorCast, settings: Settings) -> Iterator[DiagnosticIssue]:
    if before.dark_share > settings.diagnostics__dark_share:
        hint = f'{before.dark_share:.0%} of the frame is black; increase the lighting or exposure'
        yield DiagnosticIssue(DiagnosticLevel.WARN, 'too dark to recover', hint)
    if before.blown_share > settings.diagnostics__blown_share:
        hint = f'{before.blown_share:.0%} of the frame is white; reduce the lighting or exposure'
        yield DiagnosticIssue(DiagnosticLevel.WARN, 'blown out', hint)


def find_cast_issues(after: ColorCast, settings: Settings) -> Iterator[DiagnosticIssue]:
    if settings.enabled and after.severity > settings.diagnostics__cast_severity:
        action = 'increase strength' if settings.strength < 1 else 'move closer or add light'
        hint = f'{_format_cast(after)}; {action}'
        yield DiagnosticIssue(DiagnosticLevel.WARN, 'cast still strong', hint)


def build_cast_statuses(
    before: ColorCast, after: ColorCast, settings: Settings
) -> list[StatusReport]:
    """Build the `before` and `after` statuses of the `color_cast` topic."""
    return [
        build_status_report(name, issues, _format_cast(cast), _format_cast_values(cast))
        for name, cast, issues in (
            ('before', before, find_exposure_issues(before, settings)),
            ('after', after, find_cast_issues(after, settings)),
        )
    ]


def _format_cast(cast: ColorCast) -> str:
    return f'{cast.hue}, severity {cast.severity:.2f}'


def _format_cast_values(cast: ColorCast) -> dict[str, str]:
    numbers = {
        'severity': cast.severity,
        **dict(zip(('lab_l', 'lab_a', 'lab_b'), cast.lab, strict=True)),
        **dict(zip(('cie_x', 'cie_y'), cast.xy, strict=True)),
        'red_loss': cast.red_loss,
        'contrast': cast.contrast,
        'dark_share': cast.dark_share,
        'blown_share': cast.blown_share,
    }
    return {'hue': cast.hue} | {key: f'{number:.4f}' for key, number in numbers.items()}

"""The result of a check, and its console format."""

from dataclasses import dataclass
from enum import Enum


class CheckLevel(Enum):
    """Severity. Only ERROR means that enhancement cannot run; NOTE is informational."""

    OK = 'ok'
    NOTE = 'note'
    WARN = 'warn'
    ERROR = 'ERROR'


@dataclass(frozen=True)
class CheckResult:
    """The result of one named check. `fix_command` is a shell command."""

    name: str
    level: CheckLevel
    message: str
    fix_command: str = ''

    def __str__(self) -> str:
        prefix = f'{self.level.value:<6}{self.name:<14}'
        fix_line = f'\n{"":{len(prefix)}}$ {self.fix_command}' if self.fix_command else ''
        return f'{prefix}{self.message}{fix_line}'

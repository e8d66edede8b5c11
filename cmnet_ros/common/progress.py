"""Progress reporting: a progress bar on a terminal, periodic lines otherwise."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol

from cmnet_ros.common.paths import escape_control_characters

if TYPE_CHECKING:
    from rich import progress as rich_progress
    from rich.console import Console

_MIN_LOG_FRACTION = 0.1
_MIN_LOG_INTERVAL_S = 10.0
# The window spans several files, whose processing rates may differ.
_SPEED_WINDOW_S = 600.0


class FileErrorMessage(str):
    """A warning that a file failed and was skipped, which makes the exit status nonzero."""

    __slots__ = ()


class Progress(Protocol):
    """Receives progress updates and warnings for one input."""

    def update(self, fraction: float) -> None:
        """Report the completed `fraction` of the input, in [0, 1]."""

    def warn(self, message: str) -> None:
        """Report a warning to the user, such as the partial recovery of a truncated file."""


@contextmanager
def show_progress(title: str, console: 'Console | None' = None) -> Iterator[Progress]:
    """Display the block's progress on `console`, by default on standard error."""
    from rich import progress as rich_progress
    from rich.console import Console
    from rich.table import Column

    console = console or Console(stderr=True)
    display = rich_progress.Progress(
        rich_progress.TextColumn(
            '{task.description}', markup=False, table_column=Column(no_wrap=True, max_width=32)
        ),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeRemainingColumn(),
        'left',
        console=console,
        speed_estimate_period=_SPEED_WINDOW_S,
        transient=True,
    )
    display.add_task(escape_control_characters(title), total=1.0)
    if console.is_interactive:
        with display:
            yield _TerminalProgress(display)
    else:
        yield _LogProgress(display)


@dataclass
class _TerminalProgress:
    display: 'rich_progress.Progress'

    def update(self, fraction: float) -> None:
        self.display.update(self.display.task_ids[0], completed=fraction)

    def warn(self, message: str) -> None:
        self.display.console.out(escape_control_characters(message), highlight=False)


@dataclass
class _LogProgress(_TerminalProgress):
    logged_fraction: float = 0.0
    logged_elapsed_s: float = 0.0

    def update(self, fraction: float) -> None:
        super().update(fraction)
        [task] = self.display.tasks
        elapsed_s = task.elapsed or 0.0
        if (
            fraction >= self.logged_fraction + _MIN_LOG_FRACTION
            and elapsed_s >= self.logged_elapsed_s + _MIN_LOG_INTERVAL_S
            and (remaining_s := task.time_remaining)
        ):
            self.logged_fraction = fraction
            self.logged_elapsed_s = elapsed_s
            self.warn(f'{task.description}: {fraction:.0%}, {timedelta(seconds=remaining_s)} left')


@dataclass(frozen=True)
class SubProgress:
    """Maps a subtask's progress to the range [start, start + weight] of its parent."""

    parent: Progress
    start: float
    weight: float

    def update(self, fraction: float) -> None:
        self.parent.update(self.start + fraction * self.weight)

    def warn(self, message: str) -> None:
        self.parent.warn(message)


@dataclass
class WarningCollector:
    """A `Progress` that ignores updates and stores warnings."""

    warnings: list[str] = field(default_factory=list)

    def update(self, fraction: float) -> None:
        pass

    def warn(self, message: str) -> None:
        self.warnings.append(message)


class WarningPrinter:
    """A `Progress` for a task that is too brief for a display, which is slow to import."""

    def update(self, fraction: float) -> None:
        pass

    def warn(self, message: str) -> None:
        print(escape_control_characters(message), file=sys.stderr)

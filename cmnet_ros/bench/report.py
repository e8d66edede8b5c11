"""The benchmark's results, as tables and as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.machine import MachineInfo
from cmnet_ros.common.atomic_write import atomic_write, translate_write_errors
from cmnet_ros.common.tables import Table


@dataclass(frozen=True)
class BenchmarkReport:
    """`rows` by suite name; `left_out` has the reason for each skipped suite."""

    machine: MachineInfo
    plan: BenchmarkConfig
    rows: dict[str, list[Any]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    def write_json(self, path: Path) -> None:
        with translate_write_errors(path), atomic_write(path) as temporary_path:
            temporary_path.write_text(json.dumps(asdict(self), indent=2, default=str) + '\n')

    def write_plot(self, path: Path) -> None:
        from cmnet_ros.bench.plot import draw_speed_plot  # Matplotlib is an extra.

        title = f'{self.machine.cpu}, {self.machine.threads} threads; 8 bits in and out'
        with translate_write_errors(path), atomic_write(path) as temporary_path:
            draw_speed_plot(self.rows['peers'], title, temporary_path)


def build_table(rows: Sequence[Any]) -> Table:
    """Tabulate dataclass rows; headers have one word per line to keep the columns narrow."""
    headers = [name.replace('_percent', '_%').replace('_', '\n') for name in asdict(rows[0])]
    cells = [[_format_cell(value) for value in asdict(row).values()] for row in rows]
    return Table(headers, cells, label_column_count=0)


def _format_cell(value: object) -> str:
    if isinstance(value, tuple):
        return ' '.join(map(_format_cell, value))
    if isinstance(value, float):
        return f'{value:.{2 if value < 10 else 1 if value < 100 else 0}f}'
    return '-' if value is None else str(value)

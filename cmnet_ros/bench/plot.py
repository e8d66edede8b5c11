"""The speed plot: time per frame against frame size, for each enhancer."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from cmnet_ros.bench.peers import CLASSIC_METHOD, PeerRow
from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ

_CMNET_COLOR = '#d9601a'
_BASELINE_COLOR = '#53646f'
_PEER_COLOR = '#1c7fa6'
_GRID_COLOR = '#dde4e8'
_STYLE = {'axes.spines.top': False, 'axes.spines.right': False, 'text.parse_math': False}
# As a fraction of the plot height.
_LABEL_HEIGHT = 0.05

_Line = dict[int, float]
"""Milliseconds per frame, by pixel count."""


def draw_speed_plot(rows: Sequence[PeerRow], title: str, path: Path) -> None:
    """Save the plot in the format that the suffix of `path` names."""
    pixel_counts = {row.size: math.prod(map(int, row.size.split('x'))) for row in rows}
    peer_lines: dict[str, _Line] = defaultdict(dict)
    for row in rows:
        peer_lines[row.peer][pixel_counts[row.size]] = row.median_ms
    cmnet_line = {
        pixel_count: median(row.cmnet_ms for row in rows if row.size == size)
        for size, pixel_count in pixel_counts.items()
    }
    lines = [('cmnet', cmnet_line, _CMNET_COLOR)]
    lines += [
        (name, line, _BASELINE_COLOR if name == CLASSIC_METHOD else _PEER_COLOR)
        for name, line in peer_lines.items()
    ]
    with style.context(_STYLE):
        figure = Figure((8, 4.6), layout='constrained')
        axes = figure.add_subplot(xscale='log', yscale='log', ylabel='Milliseconds per frame')
        axes.set_title(title, loc='left', fontsize='medium')
        axes.set_xticks(list(pixel_counts.values()), list(pixel_counts))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter('{x:,g}')
        axes.minorticks_off()
        axes.grid(color=_GRID_COLOR)
        period_ms = 1000 / DEFAULT_FRAME_RATE_HZ
        axes.axhline(period_ms, color=_BASELINE_COLOR, linestyle=':')
        transform = axes.get_yaxis_transform()
        axes.text(0.4, period_ms, f'{DEFAULT_FRAME_RATE_HZ} Hz', va='bottom', transform=transform)
        for _, line, color in lines:
            axes.plot(*zip(*sorted(line.items()), strict=True), 'o-', color=color)
        _label_lines(axes, lines)
        figure.savefig(path, dpi=110)


def _label_lines(axes: Axes, lines: Sequence[tuple[str, _Line, str]]) -> None:
    """Label each line at its end, shifting labels up to avoid overlap."""
    low, high = axes.get_ylim()
    label_spacing = (high / low) ** _LABEL_HEIGHT
    min_label_ms = defaultdict[int, float](float)
    for name, line, color in sorted(lines, key=lambda entry: max(entry[1].items())):
        pixel_count, time_ms = max(line.items())
        height_ms = max(time_ms, min_label_ms[pixel_count])
        min_label_ms[pixel_count] = height_ms * label_spacing
        axes.text(pixel_count, height_ms, f'  {name}', color=color, va='center')

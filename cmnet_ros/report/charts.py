"""Draw the report's charts. File and topic names stay in the HTML, where they are escaped."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from cmnet_ros.color.cast import ColorCast
from cmnet_ros.color.chromaticity import SPECTRAL_LOCUS, SRGB_PRIMARIES, WHITE_POINT
from cmnet_ros.common.arrays import Floats
from cmnet_ros.report.analysis import Segment
from cmnet_ros.report.sampler import ChromaticityPoints
from cmnet_ros.report.samples import Sample, SampleSeries, format_elapsed_time

_BEFORE_COLOR = '#1c7fa6'
_AFTER_COLOR = '#d9601a'
_AXIS_COLOR = '#53646f'
_GRID_COLOR = '#dde4e8'
_STYLE = {
    'font.size': 11,
    'font.sans-serif': ['Arial', 'Liberation Sans', 'DejaVu Sans'],
    'svg.fonttype': 'none',
    'svg.hashsalt': 'cmnet',
    'axes.spines.top': False,
    'axes.spines.right': False,
    'axes.edgecolor': _AXIS_COLOR,
    'axes.labelcolor': _AXIS_COLOR,
    'xtick.color': _AXIS_COLOR,
    'ytick.color': _AXIS_COLOR,
    'grid.color': _GRID_COLOR,
}
_MAX_LINE_POINTS = 160
_MAX_MARKERS = 40
_MAX_SCATTER_POINTS = 12_000
_MAX_TICKS = 6
_TICK_STEPS_S = 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200

Metric = Callable[[ColorCast], float]


def draw_time_series(series: SampleSeries, metric: Metric, segments: Sequence[Segment]) -> bytes:
    """Plot a metric in [0, 1] before and after enhancement as SVG, shading `segments`."""
    with _create_axes((4.7, 2.6), (0.09, 0.2, 0.85, 0.76)) as (figure, axes):
        start = series.get_position(series.samples[0])
        end = series.get_position(series.samples[-1])
        margin = max((end - start) / len(series.samples) / 2, (end - start) / 200) or 1
        for segment in segments:
            first = series.get_position(segment.samples[0])
            last = series.get_position(segment.samples[-1])
            axes.axvspan(first - margin, last + margin, color='#f6efdc', linewidth=0)
        positions, before, after = _bin_series(series, metric)
        for (low, mean, high), color, dashes in (
            (before, _BEFORE_COLOR, (3, 1)),
            (after, _AFTER_COLOR, ()),
        ):
            if len(series.samples) > _MAX_LINE_POINTS:
                axes.fill_between(positions, low, high, color=color, alpha=0.2, linewidth=0)
            marker_options = {
                'marker': 'o',
                'markersize': 4,
                'markevery': _select_markers(mean).tolist(),
            }
            axes.plot(positions, mean, color=color, dashes=dashes, clip_on=False, **marker_options)
        axes.set(xlim=(start - margin, end + margin), ylim=(0, 1), yticks=(0, 0.5, 1))
        axes.grid(axis='y')
        _configure_x_axis(axes, series, end - start)
        return _encode_figure(
            figure, format='svg', metadata=dict.fromkeys(('Creator', 'Date', 'Type'))
        )


def draw_chromaticity_plot(point_clouds: Sequence[ChromaticityPoints], size_px: int) -> bytes:
    """Plot the sampled pixels, each in its own color, on the CIE 1931 xy diagram as WebP."""
    xy, colors = map(np.concatenate, zip(*point_clouds, strict=True))
    # Shuffle, so that the last frame's points do not cover the others.
    indices = np.random.default_rng(0).permutation(len(xy))[:_MAX_SCATTER_POINTS]
    with _create_axes((3.6, 3.9), (0.16, 0.135, 0.8, 0.84)) as (figure, axes):
        axes.add_patch(Polygon(SPECTRAL_LOCUS, color='#14232d'))
        axes.add_patch(Polygon(SRGB_PRIMARIES, fill=False, edgecolor='#7d8f9b', linewidth=0.8))
        axes.scatter(xy[indices, 0], xy[indices, 1], s=2.5, c=colors[indices], linewidths=0)
        for color, width in ('black', 3), ('white', 1):
            axes.plot(*WHITE_POINT, '+', color=color, markersize=9 + width, markeredgewidth=width)
        ticks = np.linspace(0, 0.8, 5)
        axes.set(xlim=(-0.02, 0.8), ylim=(-0.02, 0.88), xticks=ticks, yticks=ticks, aspect='equal')
        axes.set(xlabel='x', ylabel='y')
        return _encode_figure(figure, format='webp', dpi=size_px / 4.5)


@contextmanager
def _create_axes(
    size_inches: tuple[float, float], axes_rectangle: tuple[float, float, float, float]
) -> Iterator[tuple[Figure, Axes]]:
    # Start from the default style, to ignore the user's matplotlibrc.
    with style.context(['default', _STYLE]):
        figure = Figure(size_inches)
        yield figure, figure.add_axes(axes_rectangle, axisbelow=True)


def _encode_figure(figure: Figure, **options: Any) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, **options)
    return file.getvalue()


def _bin_series(series: SampleSeries, metric: Metric) -> tuple[Floats, Floats, Floats]:
    """Return bin positions, and (min, mean, max) rows before and after. NaN marks a gap."""
    bin_size = math.ceil(len(series.samples) / _MAX_LINE_POINTS)
    rows = []
    for samples in series.split_at_gaps():
        for start in range(0, len(samples), bin_size):
            rows.append(_summarize_bin(series, samples[start : start + bin_size], metric))
        rows.append(_summarize_bin(series, [], metric))
    columns = np.array(rows).T
    return columns[0], columns[1:4], columns[4:]


def _summarize_bin(series: SampleSeries, samples: Sequence[Sample], metric: Metric) -> Floats:
    rows = [
        (series.get_position(sample), metric(sample.before), metric(sample.after))
        for sample in samples
        if not sample.is_blank
    ]
    positions, *columns = np.array(rows or [(math.nan,) * 3]).T
    statistics = ((column.min(), column.mean(), column.max()) for column in columns)
    return np.hstack([positions.mean(), *statistics])


def _select_markers(values: Floats) -> Floats:
    """Mark every point of a short series, but only the isolated points of a long one."""
    missing = np.isnan(np.pad(values, 1, constant_values=math.nan))
    return np.asarray(missing[:-2] & missing[2:] | (len(values) <= _MAX_MARKERS))


def _configure_x_axis(axes: Axes, series: SampleSeries, span: float) -> None:
    if not series.has_valid_timestamps:
        axes.xaxis.set_major_locator(MaxNLocator(_MAX_TICKS, integer=True, min_n_ticks=1))
        axes.set_xlabel(f'{series.item_name} number')
        return
    hours_s = 3600 * math.ceil(span / 3600 / _MAX_TICKS)
    step_s = next((step for step in _TICK_STEPS_S if span <= step * _MAX_TICKS), hours_s)
    axes.xaxis.set_major_locator(MultipleLocator(step_s))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda time_s, _: format_elapsed_time(time_s) if time_s >= 0 else '')
    )
    axes.set_xlabel('elapsed time')

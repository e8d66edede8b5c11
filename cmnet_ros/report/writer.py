"""Write the report's HTML page and CSV table."""

import base64
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cmnet_ros.common.atomic_write import (
    InputPaths,
    atomic_write,
    check_output_file,
    cleanup_outputs,
    translate_write_errors,
)
from cmnet_ros.common.csv_export import CSV_ENCODING, encode_csv, escape_formula
from cmnet_ros.common.progress import Progress
from cmnet_ros.errors import InputError, make_read_error
from cmnet_ros.offline.job import Job
from cmnet_ros.pipeline.status import build_cast_statuses
from cmnet_ros.report import charts
from cmnet_ros.report.analysis import (
    LOW_CONTRAST_THRESHOLD,
    QUALITY_ISSUES,
    CameraSummary,
    Segment,
    classify_sample,
    find_worst_segments,
    format_percent,
    summarize_series,
)
from cmnet_ros.report.sampler import (
    CameraSampler,
    SliderCandidate,
    WarningRecorder,
    sample_cameras,
    select_slider_frames,
)
from cmnet_ros.report.samples import (
    WORKING_SIZE_PX,
    Sample,
    SampleSeries,
    SamplingLimits,
    format_elapsed_time,
    resize_jpeg_to_fit,
)
from cmnet_ros.report.sources import read_input_frames
from cmnet_ros.settings.definitions import Settings

_LEADING_COLUMNS = 'camera', 'frame', 'time_s', 'file', 'trouble'
CSV_HEADER_PREFIX = ','.join(_LEADING_COLUMNS).encode(CSV_ENCODING)
"""The first bytes of every report CSV, used to recognize an earlier report."""

_HTML_SUFFIXES = '.html', '.htm'


@dataclass(frozen=True)
class Section:
    """The template data for one camera."""

    sampler: CameraSampler
    series: SampleSeries
    summary: CameraSummary
    sliders: list[SliderCandidate]
    segments: list[Segment]
    has_shading: bool
    """Whether the time series charts shade any segment."""
    time_series_charts: dict[str, bytes]
    """SVG, keyed by `ColorCast` field name."""
    chromaticity_plots: list[bytes]
    """WebP, before and after enhancement; empty for a mono camera."""

    @classmethod
    def from_sampler(cls, sampler: CameraSampler, limits: SamplingLimits) -> 'Section':
        series = SampleSeries(sampler.samples.items)
        segments = find_worst_segments(series, limits.max_segments)
        shaded = [segment for segment in segments if segment.issue in QUALITY_ISSUES]
        metrics = ('contrast',) if sampler.is_mono else ('severity', 'contrast')
        point_clouds = [] if sampler.is_mono else sampler.point_clouds.items
        return cls(
            sampler,
            series,
            summarize_series(series, sampler.is_mono),
            select_slider_frames(sampler.candidates.items, limits.max_sliders),
            segments,
            bool(shaded),
            {name: charts.draw_time_series(series, attrgetter(name), shaded) for name in metrics},
            [
                charts.draw_chromaticity_plot(stage_clouds, limits.slider_size_px)
                for stage_clouds in zip(*point_clouds, strict=True)
            ],
        )


def render_html(
    title: str,
    samplers: Sequence[CameraSampler],
    warnings: Sequence[str],
    csv_file: tuple[str, bytes],
    settings: Settings,
) -> bytes:
    """Render the page. `csv_file` is the (name, content) of the embedded CSV download."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        elapsed_time=format_elapsed_time,
        data_uri=_encode_data_uri,
        percent=format_percent,
        resize_jpeg=resize_jpeg_to_fit,
    )
    limits = SamplingLimits.from_camera_count(len(samplers))
    html = environment.get_template('page.html').render(
        title=title,
        sections=[Section.from_sampler(sampler, limits) for sampler in samplers],
        warnings=warnings,
        csv_file=csv_file,
        limits=limits,
        settings=settings,
        weights=Path(settings.weights).name,
        working_size_px=WORKING_SIZE_PX,
        low_contrast_threshold=LOW_CONTRAST_THRESHOLD,
    )
    # File names may contain surrogate escapes, which UTF-8 cannot encode.
    return html.encode(errors='backslashreplace')


def _encode_data_uri(content: bytes, media_type: str) -> str:
    return f'data:{media_type};base64,{base64.b64encode(content).decode()}'


def render_csv(samplers: Iterable[CameraSampler]) -> bytes:
    return encode_csv(
        _build_csv_row(sampler.name, sample)
        for sampler in samplers
        for sample in sampler.samples.items
    )


def _build_csv_row(camera: str, sample: Sample) -> dict[str, object]:
    issue = classify_sample(sample)
    time_s = '' if sample.time_s is None else f'{sample.time_s:.3f}'
    leading_values = (
        escape_formula(camera),
        sample.frame_number,
        time_s,
        escape_formula(sample.name),
        issue.title if issue else '',
    )
    row: dict[str, object] = dict(zip(_LEADING_COLUMNS, leading_values, strict=True))
    # Use the keys of the `color_cast` topic, so that the CSV and a recorded bag match.
    for status in build_cast_statuses(sample.before, sample.after, Settings()):
        row |= {f'{key}_{status.name}': value for key, value in status.values.items()}
    return row


def get_csv_path(html_path: Path) -> Path:
    return html_path.with_suffix('.csv')


def check_report_paths(html_path: Path, input_paths: InputPaths, overwrite: bool) -> None:
    """Raise InputError if either output is unwritable or would replace an unrelated file."""
    if html_path.suffix.lower() not in _HTML_SUFFIXES:
        raise InputError(
            f'{html_path}: the output must end in .html or .htm; use a name such as report.html'
        )
    csv_path = get_csv_path(html_path)
    # The CSV path is derived, not chosen by the user, so it may belong to a vehicle log.
    if os.path.isfile(csv_path) and not _is_report_csv(csv_path):  # noqa: PTH113  Path.is_file can raise.
        raise InputError(
            f"{csv_path}: exists and is not a report's CSV file; choose another --output"
        )
    for target in html_path, csv_path:
        check_output_file(target, input_paths, overwrite)


def write_report(source: Path, html_path: Path, job: Job, progress: Progress) -> int:
    """Write both the page and its CSV file, or neither. Return the number of unreadable files."""
    csv_path = get_csv_path(html_path)
    recorder = WarningRecorder(progress)
    with (
        translate_write_errors(html_path),
        cleanup_outputs([html_path, csv_path]),
        atomic_write(html_path) as staged_html_path,
        atomic_write(csv_path) as staged_csv_path,
    ):
        samplers = sample_cameras(read_input_frames(source, job, recorder), job, recorder)
        if not samplers:
            raise InputError(f'{source}: contains no readable frame; choose another input')
        csv_data = render_csv(samplers)
        title = source.resolve().name
        html = render_html(
            title, samplers, recorder.warnings, (csv_path.name, csv_data), job.settings
        )
        staged_csv_path.write_bytes(csv_data)
        staged_html_path.write_bytes(html)
    return recorder.error_count


def _is_report_csv(path: Path) -> bool:
    try:
        with path.open('rb') as file:
            return file.read(len(CSV_HEADER_PREFIX)) == CSV_HEADER_PREFIX
    except OSError as error:
        raise make_read_error(path, error) from error

"""The `cmnet evaluate` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, echo

from cmnet_ros.cli.options import (
    ENGINE_SETTINGS,
    add_setting_options,
    format_option_name,
    get_specified_options,
    parse_path,
)
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.extras import require_extra
from cmnet_ros.common.paths import escape_control_characters
from cmnet_ros.errors import InputError
from cmnet_ros.settings.definitions import Settings

_SOURCE_HELP = 'Directory of raw images, or a paired dataset as for `cmnet train`.'
_OUTPUT_HELP = 'Directory for the CSV files and contact sheets.'
_REFERENCES_HELP = 'Directory of reference images, named like the raw images.'
_RESULTS_HELP = 'Directory of already enhanced images to score instead of running the network.'
_FILES_HELP = 'Text file that lists the images to score, one per line. Default: all images.'
_QUALITY_METRICS_HELP = (
    'Also measure visibility, artifacts and stability, with IMAGES as the scenes.'
)
_MILK_HELP = "Directory of TURBID's milk series. Implies --quality-metrics."
_NIGHT_HELP = 'Video of a night dive, for dim gain and black level. Implies --quality-metrics.'
_CLIP_HELP = 'Short video, for flicker and trail. Repeatable. Implies --quality-metrics.'
_QUALITY_METRIC_OPTIONS = {'--quality-metrics', '--milk', '--night', '--clip'}


@add_setting_options(*ENGINE_SETTINGS)
def evaluate(
    context: Context,
    source: Annotated[Path, Argument(metavar='IMAGES', help=_SOURCE_HELP)],
    output: Annotated[
        Path, Option('--output', '-o', metavar='OUT', parser=parse_path, help=_OUTPUT_HELP)
    ],
    references: Annotated[Path | None, Option(metavar='DIR', help=_REFERENCES_HELP)] = None,
    results: Annotated[Path | None, Option(metavar='DIR', help=_RESULTS_HELP)] = None,
    files: Annotated[Path | None, Option(metavar='LIST', help=_FILES_HELP)] = None,
    quality_metrics: Annotated[
        bool, Option('--quality-metrics', help=_QUALITY_METRICS_HELP)
    ] = False,
    milk: Annotated[Path | None, Option(metavar='DIR', help=_MILK_HELP)] = None,
    night: Annotated[Path | None, Option(metavar='VIDEO', help=_NIGHT_HELP)] = None,
    clips: Annotated[list[Path] | None, Option('--clip', metavar='VIDEO', help=_CLIP_HELP)] = None,
    overwrite: Annotated[bool, Option('--overwrite', help='Replace existing outputs.')] = False,
    *,
    settings: Settings,
) -> None:
    """Score weights or enhanced images, and compare them with the input and two baselines."""
    require_extra('evaluate', 'training', 'scikit-image', 'matplotlib')
    for option in get_specified_options(context):
        if results and option in {
            *map(format_option_name, ENGINE_SETTINGS),
            *_QUALITY_METRIC_OPTIONS,
        }:
            raise InputError(f'{option}: cannot be combined with --results; remove one of them')

    with handle_stop_signals('interrupted; no scores were written'):
        from rich.console import Console

        from cmnet_ros.common.atomic_write import InputPaths, check_output_file
        from cmnet_ros.common.progress import show_progress
        from cmnet_ros.evaluation.cases import match_cases, resolve_directories
        from cmnet_ros.evaluation.quality_metrics.suite import (
            build_quality_metric_table,
            read_quality_metric_inputs,
        )
        from cmnet_ros.evaluation.run import get_output_file_names, write_evaluation
        from cmnet_ros.evaluation.scores import build_score_tables
        from cmnet_ros.pipeline.camera import create_enhancer
        from cmnet_ros.training.image_files import read_file_list

        directories = resolve_directories(source, references, results)
        matches = match_cases(directories, read_file_list(files) if files else None)
        quality_metric_paths = list(filter(None, [milk, night, *(clips or [])]))
        has_quality_metrics = quality_metrics or bool(quality_metric_paths)
        input_paths = InputPaths(filter(None, [*matches.directories, files, *quality_metric_paths]))
        output_names = get_output_file_names(has_quality_metrics)
        for name in output_names:
            check_output_file(output / name, input_paths, overwrite, 'directory')
        inputs = (
            read_quality_metric_inputs(milk, night, clips or []) if has_quality_metrics else None
        )
        enhancer = None if results else create_enhancer(settings)
        with show_progress(source.resolve().name) as progress:
            for message in matches.errors:
                progress.warn(message)
            evaluation = write_evaluation(matches.cases, output, enhancer, progress, inputs)
    scored_count = len(evaluation.scores)
    skipped_count = len(matches.errors) + len(matches.cases) - scored_count
    for table in build_score_tables(evaluation.means):
        Console().print(table, '')
    if evaluation.quality_metrics:
        Console().print(build_quality_metric_table(evaluation.quality_metrics), '')
    summary = (
        f'references: {directories.references or "none"}\n'
        f'{output}: {scored_count} scored, {skipped_count} skipped; '
        f'wrote {", ".join(output_names)}'
    )
    echo(escape_control_characters(summary))
    if skipped_count:
        raise Exit(1)

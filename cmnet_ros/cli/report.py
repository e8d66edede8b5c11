"""`cmnet report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, echo

from cmnet_ros.cli.options import (
    ENGINE_SETTINGS,
    TopicsOption,
    add_setting_options,
    get_specified_options,
    parse_path,
)
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.extras import require_extra
from cmnet_ros.common.paths import escape_control_characters
from cmnet_ros.settings.definitions import Settings

_OUTPUT_HELP = 'The HTML file to write. The measurements are written next to it, as PAGE.csv.'


@add_setting_options(*ENGINE_SETTINGS, 'bit_depth')
def report(
    context: Context,
    source: Annotated[Path, Argument(metavar='DIVE', help='A bag, a video, or a directory.')],
    output: Annotated[
        Path, Option('--output', '-o', parser=parse_path, metavar='PAGE.html', help=_OUTPUT_HELP)
    ],
    topic: TopicsOption = None,
    overwrite: Annotated[bool, Option('--overwrite', help='Replace an existing report.')] = False,
    *,
    settings: Settings,
) -> None:
    """Write an HTML report on a dive's color, before and after enhancement. Does not need ROS."""
    require_extra('report', 'report', 'jinja2', 'matplotlib')
    options = get_specified_options(context)

    with handle_stop_signals('stopped; no report was written'):
        from cmnet_ros.common.progress import show_progress
        from cmnet_ros.offline.inputs import scan_source
        from cmnet_ros.offline.job import Job
        from cmnet_ros.offline.outputs import collect_input_paths
        from cmnet_ros.report.writer import check_report_paths, get_csv_path, write_report

        contents = scan_source(source, options)
        input_paths = collect_input_paths(
            contents.inputs, [*contents.directories, *contents.data_files]
        )
        check_report_paths(output, input_paths, overwrite)
        with show_progress(source.resolve().name) as progress:
            failed_count = write_report(source, output, Job(settings, tuple(topic or ())), progress)
    failures = f'; {failed_count} failed' if failed_count else ''
    echo(escape_control_characters(f'wrote {output} and {get_csv_path(output)}{failures}'))
    if failed_count:
        raise Exit(1)

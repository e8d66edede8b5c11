"""`cmnet adapt`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, echo

from cmnet_ros.cli.options import (
    TopicsOption,
    add_setting_options,
    get_specified_options,
    parse_path,
)
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.paths import escape_control_characters
from cmnet_ros.settings.definitions import Settings

_SOURCE_HELP = 'What the detector was trained on: a directory, a dataset, a video or a bag.'
_OUTPUT_HELP = 'The weights file to write. A contact sheet is written next to it, as a PNG.'


@add_setting_options('bit_depth')
def adapt(
    context: Context,
    source: Annotated[Path, Argument(metavar='TRAINING_IMAGES', help=_SOURCE_HELP)],
    output: Annotated[
        Path, Option('--output', '-o', parser=parse_path, metavar='FILE', help=_OUTPUT_HELP)
    ],
    topic: TopicsOption = None,
    overwrite: Annotated[bool, Option('--overwrite', help='Replace existing files.')] = False,
    *,
    settings: Settings,
) -> None:
    """Write weights that give frames the look of a detector's training set. Needs no labels."""
    options = get_specified_options(context)
    with handle_stop_signals('stopped; nothing was written'):
        from cmnet_ros.adaptation.run import adapt_weights, get_contact_sheet_path
        from cmnet_ros.common.progress import show_progress
        from cmnet_ros.offline.inputs import scan_source
        from cmnet_ros.offline.job import Job

        contents = scan_source(source, options)
        job = Job(settings, tuple(topic or ()))
        with show_progress(source.resolve().name) as progress:
            image_count = adapt_weights(source, contents, output, job, overwrite, progress)
    sheet_path = get_contact_sheet_path(output)
    echo(escape_control_characters(f'wrote {output} and {sheet_path}, from {image_count} images'))

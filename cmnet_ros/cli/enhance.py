"""`cmnet enhance`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, echo

from cmnet_ros.cli.options import (
    ENGINE_SETTINGS,
    TopicsOption,
    add_setting_options,
    get_specified_options,
)
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.extras import require_extra
from cmnet_ros.common.paths import escape_control_characters, expand_user_path
from cmnet_ros.common.process_tuning import exempt_from_garbage_collection
from cmnet_ros.errors import InputError
from cmnet_ros.settings.definitions import Settings

_SOURCE_HELP = 'An image, a video, a bag, or a directory of them.'
_OUTPUT_HELP = 'The file, bag or directory to write. For a bag, OUT.mp4 writes one camera as video.'
_CONSISTENT_HELP = 'Apply one color correction to all images in a directory, for photogrammetry.'
_COMPARE_HELP = 'Write the input and the enhanced image side by side.'
_SCHEDULER_HELP = 'Process the files of a directory on the Dask cluster with this scheduler.'


@add_setting_options(
    *ENGINE_SETTINGS,
    'output_width',
    'bit_depth',
    'hold',
    'stereo',
    'compressed.quality',
    'video.bitrate_kbps',
    'detector.weights',
    'detector.width',
)
def enhance(
    context: Context,
    source: Annotated[Path, Argument(metavar='IN', help=_SOURCE_HELP)],
    # A string, because Path would drop a trailing slash and turn '' into '.'.
    output: Annotated[str, Option('--output', '-o', metavar='OUT', help=_OUTPUT_HELP)],
    topic: TopicsOption = None,
    compare: Annotated[bool, Option('--compare', help=_COMPARE_HELP)] = False,
    consistent: Annotated[bool, Option('--consistent', help=_CONSISTENT_HELP)] = False,
    overwrite: Annotated[bool, Option('--overwrite', help='Replace existing outputs.')] = False,
    scheduler: Annotated[str | None, Option(metavar='ADDRESS', help=_SCHEDULER_HELP)] = None,
    *,
    settings: Settings,
) -> None:
    """Enhance an image, a video, a bag, or a directory of them. Does not need ROS."""
    options = get_specified_options(context)
    for option, text in ('--output', output), ('--scheduler', scheduler):
        if text is not None and not text.strip():
            raise InputError(f'{option}: is empty; pass a value')
    if settings.detector__width and not settings.detector__weights:
        raise InputError('--detector-width: requires --detector-weights; or use --output-width')
    if scheduler:
        require_extra('--scheduler', 'cluster', 'distributed')

    with handle_stop_signals('stopped; only complete outputs were kept'):
        with exempt_from_garbage_collection():
            from cmnet_ros.common.progress import WarningPrinter, show_progress
            from cmnet_ros.offline.inputs import (
                InputType,
                check_options_apply,
                detect_input_type,
                make_input,
                scan_directory,
            )
            from cmnet_ros.offline.job import Job
            from cmnet_ros.offline.outputs import create_file_task
            from cmnet_ros.offline.single_file import enhance_file

        job = Job(settings, tuple(topic or ()), compare)
        if (input_type := detect_input_type(source)) is not InputType.DIRECTORY:
            task = create_file_task(make_input(source, input_type), output)
            check_options_apply(options, source, {(input_type, task.output_type)})
            is_brief = input_type is InputType.IMAGE
            with (
                nullcontext(WarningPrinter())
                if is_brief
                else show_progress(source.name) as progress
            ):
                enhance_file(task, job, progress, overwrite)
            echo(escape_control_characters(f'wrote {task.target}'))
            return

        from cmnet_ros.offline.runner import DirectoryJob, enhance_directory

        contents = scan_directory(source)
        input_types = {item.input_type for item in contents.inputs} | {InputType.DIRECTORY}
        check_options_apply(options, source, {(type_, type_) for type_ in input_types})
        batch = DirectoryJob(source, expand_user_path(output), overwrite, consistent, scheduler)
        with show_progress(source.resolve().name) as progress:
            counts = enhance_directory(batch, contents, job, progress)
    echo(escape_control_characters(f'{batch.output}: {counts}'))
    if counts.failed or counts.stale:
        raise Exit(1)

"""`cmnet bench`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from cmnet_ros.cli.options import parse_path
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.atomic_write import InputPaths, check_output_file
from cmnet_ros.common.extras import require_extra
from cmnet_ros.errors import InputError

if TYPE_CHECKING:
    from cmnet_ros.bench.report import BenchmarkReport

_GROUPS_HELP = (
    'The benchmark groups to run. Default: engine, 16-bit, one-thread, resolution, clarity, '
    'stages, memory, commands, cuda, node, detector, two-cameras, overload and first-frame; '
    'optional: peers, files, scaling, adapt, bandwidth, soak, live, live-overload, live-soak, '
    'page, cuda-paper, cuda-cameras and cuda-memory.'
)
_SIZE_HELP = '480p, 720p, odd (1447x1083), 1080p or 4k. Repeatable. Default: depends on the group.'
_SECONDS_HELP = 'The duration of each measurement. Node and live ones take five times as long.'
_VIDEO_HELP = 'The input video. Default: a simulated dive.'
_ENCODING_HELP = "The node's input encoding: rgb8, bayer_rggb8, jpeg or h264. Repeatable."
_CONFIG_HELP = 'A parameter file for the node.'
_FRAMES_HELP = 'The number of frames to send. Default: 50000 for soak, and 600 for live-soak.'
_PEER_HELP = (
    'A model to compare with, as .onnx or .pt2. If a NAME repeats, its fastest file counts.'
)
_PLOT_HELP = 'Plot the results of the peers group to this .png or .svg file.'
_JSON_HELP = 'Also write the results to this JSON file.'


def bench(
    groups: Annotated[list[str] | None, Argument(metavar='GROUP', help=_GROUPS_HELP)] = None,
    size: Annotated[list[str] | None, Option(metavar='NAME', help=_SIZE_HELP)] = None,
    seconds: Annotated[float, Option(min=0.1, max=3600, metavar='S', help=_SECONDS_HELP)] = 1.5,
    video: Annotated[Path | None, Option(metavar='FILE', help=_VIDEO_HELP)] = None,
    encoding: Annotated[list[str] | None, Option(metavar='NAME', help=_ENCODING_HELP)] = None,
    config: Annotated[
        Path | None, Option(exists=True, dir_okay=False, metavar='FILE', help=_CONFIG_HELP)
    ] = None,
    frames: Annotated[int | None, Option(min=1, max=10**7, metavar='N', help=_FRAMES_HELP)] = None,
    peer: Annotated[list[str] | None, Option(metavar='NAME=FILE', help=_PEER_HELP)] = None,
    plot: Annotated[Path | None, Option(parser=parse_path, metavar='FILE', help=_PLOT_HELP)] = None,
    json: Annotated[Path | None, Option(parser=parse_path, metavar='FILE', help=_JSON_HELP)] = None,
    overwrite: Annotated[bool, Option('--overwrite', help='Replace existing outputs.')] = False,
) -> None:
    """Benchmark the engine, the node and the commands on this machine against baselines."""
    from cmnet_ros.bench.config import FRAME_SIZES, BaselineModel, BenchmarkConfig
    from cmnet_ros.bench.machine import get_machine_info
    from cmnet_ros.bench.report import BenchmarkReport
    from cmnet_ros.bench.suites import DEFAULT_SUITES, SUITES

    implied_groups = ['peers'] if peer or plot else []
    names = _parse_choices('group', [*(groups or DEFAULT_SUITES), *implied_groups], SUITES)
    sizes = tuple(FRAME_SIZES[name] for name in _parse_choices('--size', size or [], FRAME_SIZES))
    # Import lazily, so that `cmnet bench cuda` runs without the video and bag libraries.
    encodings: tuple[str, ...] = ()
    if encoding or video:
        from cmnet_ros.harness.clip import ENCODINGS, read_clip

        encodings = _parse_choices('--encoding', encoding or [], ENCODINGS)
        if video:
            next(read_clip(video, seconds))
    if plot:
        _check_plot_option(plot)
    peers = tuple(map(BaselineModel.from_argument, peer or []))
    for output in filter(None, (json, plot)):
        input_paths = InputPaths(filter(None, [video, config, *(model.file for model in peers)]))
        check_output_file(output, input_paths, overwrite)
    benchmark_config = BenchmarkConfig(seconds, sizes, video, encodings, config, frames or 0, peers)
    if peers:
        from cmnet_ros.bench.peers import check_baseline_models

        check_baseline_models(benchmark_config)

    report = BenchmarkReport(get_machine_info(), benchmark_config)
    echo(report.machine)
    with handle_stop_signals():
        for name in names:
            _run_suite(name, report)
            # Write after each group, so that an interrupted run keeps its results.
            if json:
                report.write_json(json)
    if plot:
        report.write_plot(plot)


def _run_suite(name: str, report: 'BenchmarkReport') -> None:
    from rich import get_console

    from cmnet_ros.bench.report import build_table
    from cmnet_ros.bench.suites import SUITES

    suite = SUITES[name]
    if reason := suite.get_unavailable_reason():
        report.left_out[name] = reason
        echo(f'\n{name}: skipped: {reason}')
    else:
        echo(f'\n{name}: {suite.title}')
        report.rows[name] = list(suite.run_benchmark(report.plan))
        get_console().print(build_table(report.rows[name]))


def _check_plot_option(path: Path) -> None:
    if path.suffix.lower() not in ('.png', '.svg'):
        raise InputError(f'--plot must end in .png or .svg, got {path}')
    require_extra('--plot', 'report', 'matplotlib')


def _parse_choices(
    option: str, arguments: Sequence[str], choices: Collection[str]
) -> tuple[str, ...]:
    """Split comma-separated `arguments` into unique names, each of which must be in `choices`."""
    names = dict.fromkeys(name.strip().lower() for entry in arguments for name in entry.split(','))
    for name in names:
        if name not in choices:
            raise InputError(f'{option}: {name!r} is unknown; choose from {", ".join(choices)}')
    return tuple(names)

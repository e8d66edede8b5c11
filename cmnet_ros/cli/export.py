"""`cmnet export`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from cmnet_ros.cli.options import add_setting_options, parse_path
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.atomic_write import (
    InputPaths,
    atomic_write,
    check_output_file,
    cleanup_outputs,
    translate_write_errors,
)
from cmnet_ros.common.extras import require_extra
from cmnet_ros.common.paths import escape_control_characters
from cmnet_ros.errors import EnhancementError, InputError
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.schema import parse_size

_SIZE_HELP = 'A fixed frame size, such as 1920x1080. Default: dynamic.'
_STEADY_HELP = 'Filter the correction over time, for video. Feed `next_memory` back as `memory`.'
_BGR_HELP = 'Use BGR channel order, as OpenCV does, instead of RGB.'


@add_setting_options('weights', 'resolution', 'strength', 'clarity')
def export(
    output: Annotated[
        Path, Option('--output', '-o', parser=parse_path, metavar='FILE.onnx', help='The output.')
    ],
    size: Annotated[str | None, Option(metavar='WxH', help=_SIZE_HELP)] = None,
    bgr: Annotated[bool, Option('--bgr', help=_BGR_HELP)] = False,
    steady: Annotated[bool, Option('--steady', help=_STEADY_HELP)] = False,
    overwrite: Annotated[bool, Option('--overwrite', help='Replace an existing file.')] = False,
    *,
    settings: Settings,
) -> None:
    """Export the enhancer as an ONNX graph from frame to frame, for TensorRT and C++."""
    fixed_size = None if size is None else parse_size('--size', size)
    if output.suffix.lower() != '.onnx':
        raise InputError(f'--output must end in .onnx, got {output}; use a name such as cmnet.onnx')

    with handle_stop_signals('stopped; nothing was written'):
        from cmnet_ros.model.weights_file import read_weights

        weights = read_weights(settings.weights)
        check_output_file(output, InputPaths([weights.file]), overwrite)

        # Importing PyTorch takes seconds, so validate the arguments first.
        require_extra('export', 'export', 'torch', 'onnx', 'onnxscript')
        from cmnet_ros.engine.enhancer import Enhancer
        from cmnet_ros.engine.onnx_export import ExportOptions, export_onnx_graph, verify_onnx_graph

        resolution = (
            weights.preset.resolution if settings.resolution is None else settings.resolution
        )
        options = ExportOptions(
            resolution, settings.strength, fixed_size, bgr, steady, settings.clarity
        )
        try:
            with (
                translate_write_errors(output),
                cleanup_outputs([output]),
                atomic_write(output) as staging_path,
            ):
                graph = export_onnx_graph(weights, options)
                enhancer = Enhancer(
                    settings.weights, 'cpu', resolution, settings.strength, clarity=settings.clarity
                )
                difference = verify_onnx_graph(graph, enhancer, options)
                staging_path.write_bytes(graph)
        except EnhancementError as error:
            raise InputError(f'{weights.file}: {error}') from error
    echo(escape_control_characters(f'wrote {output}'))
    echo(
        f'absolute difference from Enhancer in ONNX Runtime, in 8-bit levels: '
        f'mean {difference.mean_levels:.2f}, max {difference.max_levels}'
    )

import shutil

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from cmnet_ros import Enhancer
from cmnet_ros.cli.main import app
from cmnet_ros.engine.cpu.backend import onnxruntime
from cmnet_ros.errors import InputError
from cmnet_ros.model.weights_file import get_bundled_weights_path
from cmnet_ros.simulation.video import simulate_dive


def run_export(command_line):
    return CliRunner().invoke(app, ['export', *command_line.split()], catch_exceptions=False).output


def test_exported_graph_applies_options_and_matches_enhancer(working_directory):
    (working_directory / 'a.onnx').write_text('old')
    stdout = run_export('-o a.onnx --overwrite --size 90X50 --bgr --strength 0.5 --resolution 0')
    assert 'wrote a.onnx' in stdout
    session = onnxruntime.InferenceSession('a.onnx')
    tensors = [*session.get_inputs(), *session.get_outputs()]
    assert [tensor.shape for tensor in tensors] == [[50, 90, 3]] * 2
    frame = next(simulate_dive(1, (90, 50)))[..., ::-1].copy()
    expected = Enhancer(None, 'cpu', resolution=0, strength=0.5).enhance(frame, bgr=True)
    [actual] = session.run(None, {'frame': frame})
    # Both sides compute in float32 and round to 8 bits, so they differ by at most entry level.
    assert np.abs(actual.astype(int) - expected).max() <= 1
    assert {entry.key: entry.value for entry in onnx.load('a.onnx').metadata_props}[
        'channels'
    ] == 'bgr'


@pytest.mark.parametrize(
    ('command_line', 'error_pattern'),
    [
        ('-o old.onnx', 'pass --overwrite'),
        ('-o directory.onnx --overwrite', 'not a plain file'),
        ('-o old.onnx --weights old.onnx --overwrite', 'is the input'),
        ('-o a.engine', 'such as cmnet.onnx'),
        ('-o old.onnx/a.onnx', 'cannot be written'),
        (f'-o {"a" * 300}/a.onnx', 'cannot be written'),
        ('-o a.onnx --size 1080p', 'write it as 1920x1080'),
        ('-o a.onnx --size 0x480', 'or omit it'),
        ('-o a.onnx --size 9000x9000', 'omit it to export'),
        ('-o a.onnx --resolution 0', 'give --size'),
    ],
)
def test_invalid_argument_is_rejected_without_writing(
    working_directory, command_line, error_pattern
):
    shutil.copy(get_bundled_weights_path(), 'old.onnx')
    (working_directory / 'directory.onnx').mkdir()
    with pytest.raises(InputError, match=error_pattern):
        run_export(command_line)
    assert {path.name for path in working_directory.iterdir()} == {'old.onnx', 'directory.onnx'}
    assert (working_directory / 'old.onnx').read_bytes() == get_bundled_weights_path().read_bytes()

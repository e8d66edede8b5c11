"""The library and the commands in a process where PyTorch and the ONNX packages are missing."""

import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from cmnet_ros import Enhancer
from cmnet_ros.model.weights_file import read_weights, write_weights
from cmnet_ros.simulation.video import simulate_dive

# As in a real install, the packages have neither a module spec nor an entry in `sys.modules`.
BLOCK_IMPORTS = """
from importlib.machinery import PathFinder
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: (
    None if name in {'torch', 'onnx', 'onnxscript'} else find_spec(name, *rest)
)
"""
COMMAND_PROGRAM = 'from cmnet_ros.cli.main import main; main()'
LIBRARY_PROGRAM = """
import numpy, cmnet_ros
enhancer = cmnet_ros.Enhancer('tuned.safetensors', resolution=77)
numpy.save('actual.npy', enhancer.enhance(numpy.load('frame.npy')))
"""


def run_without_pytorch(program, *arguments):
    command = sys.executable, '-c', BLOCK_IMPORTS + program, *arguments
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def frame(working_directory):
    """Write a frame to dive/, fine-tuned weights, and weights of another architecture."""
    frame = next(simulate_dive(1, (160, 90)))
    (working_directory / 'dive').mkdir()
    cv2.imwrite('dive/a.png', frame[..., ::-1])
    weights = read_weights()
    arrays = {name: array * np.float32(1.01) for name, array in weights.arrays.items()}
    write_weights(working_directory / 'tuned.safetensors', weights.preset, arrays)
    write_weights(
        working_directory / 'other.safetensors', replace(weights.preset, lattice=9), arrays
    )
    return frame


def test_library_runs_fine_tuned_weights(frame):
    np.save('frame.npy', frame)
    result = run_without_pytorch(LIBRARY_PROGRAM)
    assert result.returncode == 0, result.stderr
    expected = Enhancer('tuned.safetensors', 'cpu', 77).enhance(frame)
    assert np.array_equal(np.load('actual.npy'), expected)


@pytest.mark.parametrize(
    ('command_line', 'output'),
    [
        ('enhance dive -o out --consistent', 'out/a.png'),
        ('report dive -o out.html', 'out.html'),
        ('evaluate dive -o out', 'out/means.csv'),
    ],
)
@pytest.mark.usefixtures('frame')
def test_command_runs(working_directory, command_line, output):
    result = run_without_pytorch(COMMAND_PROGRAM, *command_line.split())
    assert result.returncode == 0, result.stderr
    assert (working_directory / output).stat().st_size > 0


def test_weights_are_adapted_and_applied(frame):
    for index in range(20):
        cv2.imwrite(f'dive/{index}.png', frame[..., ::-1])
    cv2.imwrite('dim.png', frame[..., ::-1] // 3)
    for command_line in 'adapt dive -o a', 'enhance dim.png -o out.png --weights a':
        result = run_without_pytorch(COMMAND_PROGRAM, *command_line.split())
        assert result.returncode == 0, result.stderr
    assert cv2.imread('out.png').mean() == pytest.approx(frame.mean() / 3 * 3**0.6, rel=0.05)


@pytest.mark.parametrize(
    ('command_line', 'extra'),
    [
        ('enhance dive -o out --resolution 0', 'training'),
        ('enhance dive -o out --weights other.safetensors', 'training'),
        ('export -o out.onnx', 'export'),
        ('train dive -o out.safetensors', 'training'),
        ('study --chart', 'study'),
    ],
)
@pytest.mark.usefixtures('frame')
def test_command_that_needs_pytorch_names_the_extra(command_line, extra):
    result = run_without_pytorch(COMMAND_PROGRAM, *command_line.split())
    assert result.returncode == 1
    assert 'torch' in result.stderr
    assert f'install the `{extra}` extra' in result.stderr
    assert 'Traceback' not in result.stderr

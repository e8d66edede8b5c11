"""Behavior that all commands share: error output and path expansion."""

import sys

import numpy as np
import pytest
from cli.cli_helpers import write_test_image, write_test_video

from cmnet_ros.cli.main import main
from cmnet_ros.model.weights_file import read_weights, write_weights


@pytest.fixture
def get_exit_message(working_directory, monkeypatch):
    """Return a function that runs a command command_line and returns its exit message."""

    def run_main(command_line):
        monkeypatch.setattr(sys, 'argv', ['cmnet', *command_line.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code

    write_test_image(working_directory / 'dive/a.png')
    write_test_video(working_directory / 'v.mp4')
    return run_main


def test_overflowing_weights_exit_with_error_message(get_exit_message, working_directory):
    bundled = read_weights()
    arrays = {name: array * np.float32(1e12) for name, array in bundled.arrays.items()}
    write_weights(working_directory / 'huge', bundled.preset, arrays)
    message = get_exit_message('evaluate dive -o out --weights huge --resolution 0')
    assert message == 'cmnet: the network output contains NaN or infinity; try the bundled weights'


def test_control_characters_in_errors_are_escaped(get_exit_message):
    assert get_exit_message('enhance \x1b[2J.jpg -o out').startswith(r'cmnet: \x1b[2J.jpg: ')


@pytest.mark.parametrize('name', ['~/x', '~draft'])
@pytest.mark.parametrize(
    ('command_line', 'suffix', 'child_name'),
    [
        ('enhance v.mp4 --output', '.mp4', ''),
        ('report v.mp4 --output', '.html', ''),
        ('evaluate dive --output', '', 'means.csv'),
        ('export --output', '.onnx', ''),
        ('train dive --output', '', ''),
        ('bench --json', '', ''),
        ('bench --plot', '.svg', ''),
    ],
)
def test_tilde_in_output_path_is_expanded_as_in_shell(
    get_exit_message, working_directory, monkeypatch, name, command_line, suffix, child_name
):
    monkeypatch.setenv('HOME', str(working_directory / 'home'))
    existing_path = working_directory / (name.replace('~/', 'home/') + suffix) / child_name
    existing_path.parent.mkdir(parents=True, exist_ok=True)
    existing_path.touch()
    assert f'{existing_path.name}: exists' in get_exit_message(f'{command_line}={name}{suffix}')


def test_tilde_without_matching_user_stays_in_weights_path(get_exit_message):
    assert get_exit_message('enhance v.mp4 -o out.mp4 --weights ~draft').startswith(
        'cmnet: ~draft: '
    )

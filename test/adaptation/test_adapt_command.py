from pathlib import Path

import cv2
import numpy as np
import pytest
from cli.cli_helpers import (
    make_underwater_pixels,
    snapshot_directory,
    write_file,
    write_test_bag,
    write_test_image,
    write_test_video,
)
from typer.testing import CliRunner

from cmnet_ros import Enhancer
from cmnet_ros.adaptation import sampling
from cmnet_ros.cli.main import app
from cmnet_ros.errors import InputError
from cmnet_ros.model.weights_file import read_weights


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command_line):
    return CliRunner().invoke(app, command_line.split(), catch_exceptions=False)


def write_yolo_dataset(directory, image_count):
    for index in range(image_count):
        write_test_image(directory / f'images/train/{index}.png', make_underwater_pixels(index))
        write_file(directory / f'labels/train/{index}.txt', b'0 0.5 0.5 0.1 0.1')


@pytest.mark.parametrize(
    ('name', 'write_input'),
    [('set', write_yolo_dataset), ('dive.mp4', write_test_video), ('bag', write_test_bag)],
)
def test_each_input_type_gives_weights_and_a_contact_sheet(name, write_input):
    write_input(Path(name), 22)
    result = run_command(f'adapt {name} -o out/a.safetensors')
    assert result.stdout == 'wrote out/a.safetensors and out/a.png, from 22 images\n'
    assert cv2.imread('out/a.png').shape[1] > 1000
    frame = make_underwater_pixels()
    assert Enhancer('out/a.safetensors', 'cpu').enhance(frame // 4).mean() > frame.mean() / 2


def test_sample_covers_a_long_video(monkeypatch):
    monkeypatch.setattr(sampling, 'MAX_SAMPLE_COUNT', 20)
    writer = cv2.VideoWriter('dive.avi', cv2.VideoWriter.fourcc(*'MJPG'), 30, (64, 48))
    for index in range(100):
        writer.write(make_underwater_pixels() // (1 if index < 50 else 4))
    writer.release()
    assert 'from 20 images' in run_command('adapt dive.avi -o a').stdout
    arrays = read_weights('a').arrays
    assert np.exp(arrays['acm.high'][0] - arrays['acm.low'][0]) == pytest.approx(4, rel=0.15)


def test_images_of_an_unsupported_format_are_reported_and_labels_are_not():
    write_yolo_dataset(Path('set'), 20)
    cv2.imwrite('set/images/train/other.bmp', make_underwater_pixels())
    stderr = run_command('adapt set -o a').stderr
    assert 'skipped: 1 .bmp' in stderr
    assert '.txt' not in stderr


def test_blank_and_unreadable_images_do_not_count():
    write_yolo_dataset(Path('set'), 19)
    write_test_image(Path('set/black.png'), np.zeros((48, 64, 3), np.uint8))
    write_file(Path('set/corrupt.jpg'), b'not an image')
    with pytest.raises(InputError, match='set: expected at least 20 usable images, got 19'):
        run_command('adapt set -o out/a')
    assert not Path('out').exists()

    write_test_image(Path('set/mono16.png'), make_underwater_pixels()[..., 1] * np.uint16(257))
    result = run_command('adapt set -o out/a')
    assert 'corrupt.jpg' in result.stderr
    assert 'from 20 images' in result.stdout


@pytest.mark.parametrize(
    ('name', 'write_input'), [('set', write_yolo_dataset), ('dive.mp4', write_test_video)]
)
def test_reading_stops_at_the_timeout(monkeypatch, name, write_input):
    monkeypatch.setattr(sampling, 'TIMEOUT_S', -1)
    monkeypatch.setattr(sampling, 'MIN_SAMPLE_COUNT', 1)
    write_input(Path(name), 3)
    result = run_command(f'adapt {name} -o a')
    assert 'from 1 images' in result.stdout
    assert 'time limit' in result.stderr


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ('set -o sheet.safetensors', r'sheet\.png.*--overwrite'),
        ('set -o a.png', r'--output must not end in \.png'),
        ('set -o set/images/train/0 --overwrite', 'the input'),
        ('set -o a --topic /camera', '--topic: does not apply'),
        ('missing -o a', 'missing'),
    ],
)
def test_invalid_arguments_change_no_file(arguments, message):
    write_yolo_dataset(Path('set'), 20)
    write_test_image(Path('sheet.png'))
    expected = snapshot_directory(Path())
    with pytest.raises(InputError, match=message):
        run_command(f'adapt {arguments}')
    assert snapshot_directory(Path()) == expected


def test_adapted_weights_cannot_be_fine_tuned():
    write_yolo_dataset(Path('set'), 20)
    run_command('adapt set -o a')
    with pytest.raises(InputError, match='`cmnet adapt` has no layers to train'):
        run_command('train set --from a -o b.safetensors')

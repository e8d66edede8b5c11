import os
import re
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

from cmnet_ros import Enhancer
from cmnet_ros.cli.main import app
from cmnet_ros.errors import InputError
from cmnet_ros.model.factory import load_weights
from cmnet_ros.model.presets import PRESETS
from cmnet_ros.model.weights_file import get_bundled_weights_path
from cmnet_ros.training import run as run_module
from cmnet_ros.training import target_check

pytestmark = pytest.mark.usefixtures('_require_muon')


@pytest.fixture
def cmnet_train(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / 'train.txt').write_text('0.png\n1.png\n2.png\n')

    def run_train(*options, data=dataset_directory):
        arguments = ['train', str(data), '--files', 'train.txt', '--epochs', '1', *options]
        return CliRunner().invoke(app, [*arguments, '--threads', '1'], catch_exceptions=False)

    thread_count = torch.get_num_threads()
    yield run_train
    torch.set_num_threads(thread_count)


def test_command_prints_scores_and_creates_the_output_directory(cmnet_train, tmp_path):
    (tmp_path / 'val.txt').write_text('3.png\n')
    result = cmnet_train('--validation', 'val.txt', '-o', 'runs/a.safetensors')
    assert re.search(r'epoch 1/1: loss [\d.]+, [\d.]+ dB, [\d.]+ dB leveled\n', result.stdout)
    written = {path.name for path in (tmp_path / 'runs').iterdir() if path.is_file()}
    assert written == {'a.safetensors', 'a.best.safetensors'}
    assert load_weights('runs/a.safetensors').preset == PRESETS['compact']


@pytest.mark.parametrize('spelling', ['1.png', './1.png', '1.PNG', '1.jpg'])
def test_file_in_both_training_and_validation_lists_is_rejected(cmnet_train, tmp_path, spelling):
    (tmp_path / 'val.txt').write_text(f'3.png\n{spelling}\n')
    with pytest.raises(InputError, match=r'^1\.png: is in both --files and --validation'):
        cmnet_train('--validation', 'val.txt', '-o', 'runs/a.safetensors')
    assert not (tmp_path / 'runs').exists()


def test_existing_output_requires_overwrite(cmnet_train, tmp_path):
    output = tmp_path / 'a.safetensors'
    output.write_bytes(b'earlier weights')
    with pytest.raises(InputError, match=r'exists; .*--overwrite'):
        cmnet_train('-o', output.name)
    assert output.read_bytes() == b'earlier weights'
    cmnet_train('-o', output.name, '--overwrite')
    assert load_weights(output).preset == PRESETS['compact']


@pytest.mark.parametrize(
    ('output', 'message'),
    [
        ('LSUI', 'is a directory'),
        ('LSUI/GT/0.png/runs/a', 'cannot be written'),
        ('x' * 300, 'cannot be written'),
    ],
    ids=['directory', 'below a file', 'name too long'],
)
def test_unwritable_output_is_rejected_before_reading_data(cmnet_train, output, message):
    with pytest.raises(InputError, match=f'^{output}: {message}'):
        cmnet_train('-o', output, '--overwrite', data='absent')


def test_raw_frames_are_refused_as_clear_images(cmnet_train, dataset_directory, tmp_path):
    with pytest.raises(InputError, match='3 of 3 have the color cast of raw underwater frames'):
        cmnet_train('--from', 'shipped', '-o', 'a', data=dataset_directory / 'input')
    assert not list(tmp_path.glob('a*'))


def test_checkpoint_started_on_raw_frames_resumes(cmnet_train, dataset_directory, monkeypatch):
    """Release 0.2.0 accepted such data."""
    options = '--from', 'shipped', '-o', 'a'
    with monkeypatch.context() as patch:
        patch.setattr(target_check, 'check_training_targets', lambda *_: None)
        patch.setattr(run_module, 'EpochResult', None)
        with pytest.raises(TypeError):
            cmnet_train(*options, data=dataset_directory / 'input')
    assert 'resuming after' in cmnet_train(*options, data=dataset_directory / 'input').stdout


def test_repeated_command_resumes_without_overwrite(cmnet_train, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(run_module, 'EpochResult', None)
        with pytest.raises(TypeError):
            cmnet_train('-o', 'a')
    assert 'resuming after epoch 1' in cmnet_train('-o', 'a').stdout


@pytest.mark.parametrize(
    ('subdirectory', 'description'), [('', '3 pairs'), ('GT', '3 clear images')]
)
def test_fine_tuning_step_is_bounded_by_the_learning_rate(
    cmnet_train, dataset_directory, pairs, subdirectory, description
):
    assert (
        description
        in cmnet_train('--from', 'shipped', '-o', 'a', data=dataset_directory / subdirectory).stdout
    )
    tuned, bundled = (
        torch.nn.utils.parameters_to_vector(load_weights(name).parameters()) for name in ('a', None)
    )
    # Adam's first step is at most the learning rate.
    assert 0 < (tuned - bundled).abs().max() <= 2e-4
    restored = Enhancer('a', 'cpu', threads=1).enhance(pairs[0].raw)
    assert restored[..., 0].mean() > pairs[0].raw[..., 0].mean()


@pytest.mark.parametrize('output', ['a', 'train.txt', 'val.txt', 'r.yaml'])
def test_input_files_are_never_overwritten(cmnet_train, tmp_path, output):
    (tmp_path / 'a').write_bytes(get_bundled_weights_path().read_bytes())
    (tmp_path / 'val.txt').write_text('3.png')
    (tmp_path / 'r.yaml').write_text('seed: 1')
    inputs = '--from', './a', '--validation', 'val.txt', '--recipe', 'r.yaml'
    with pytest.raises(InputError, match='is the input, which is never changed'):
        cmnet_train(*inputs, '-o', output, '--overwrite')


def test_output_directory_may_have_the_name_of_a_bundled_recipe(cmnet_train, tmp_path):
    (tmp_path / 'shipped').mkdir()
    cmnet_train('--recipe', 'shipped', '-o', 'shipped/a.safetensors')
    assert (tmp_path / 'shipped/a.safetensors').is_file()


def test_fifo_output_is_rejected(cmnet_train):
    os.mkfifo('pipe')
    with pytest.raises(InputError, match='is not a plain file'):
        cmnet_train('-o', 'pipe', '--overwrite')


def test_options_override_recipe_and_recipe_overrides_defaults(cmnet_train, tmp_path):
    # Overlays and local contrast add loss terms that `losses` does not weight.
    (tmp_path / 'r.yaml').write_text(
        'epochs: 9\nlosses: {l1: 1e-9}\noverlay_fraction: 0\nnetwork: {local_contrast: false}\n'
    )
    assert 'epoch 1/1: loss 0.0000' in cmnet_train('--recipe', 'r.yaml', '-o', 'a').stdout


@pytest.mark.parametrize('text', ['preset: paper', 'network: {stages: acm}'])
def test_preset_that_differs_from_initial_weights_is_rejected(cmnet_train, tmp_path, text):
    (tmp_path / 'r.yaml').write_text(text)
    with pytest.raises(InputError, match='the preset does not match'):
        cmnet_train('--recipe', 'r.yaml', '--from', 'shipped', '-o', 'a')


def test_node_and_engine_do_not_import_training():
    pytest.importorskip('rclpy')
    script = (
        'import sys, cmnet_ros.node.enhance_node, cmnet_ros.engine.enhancer;'
        'print([name for name in sys.modules if name.startswith(('
        '"cmnet_ros.training", "cmnet_ros.evaluation", "cmnet_ros.study"))])'
    )
    assert subprocess.check_output([sys.executable, '-c', script], text=True) == '[]\n'

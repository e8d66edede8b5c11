import errno
import os
import sys
from dataclasses import replace

import pytest
import torch

from cmnet_ros.common.progress import WarningCollector
from cmnet_ros.errors import InputError
from cmnet_ros.model.weights_file import read_weights
from cmnet_ros.training import run as run_module
from cmnet_ros.training.checkpoint import OutputPaths
from cmnet_ros.training.dataset import Dataset
from cmnet_ros.training.distributed import DistributedContext
from cmnet_ros.training.optimizers import OPTIMIZERS
from cmnet_ros.training.recipe import Recipe
from cmnet_ros.training.run import ValidationScores

pytestmark = pytest.mark.usefixtures('_require_muon')

TINY_RECIPE = Recipe(epochs=3, batch_size=2, resolutions={64: 1}, scenes={'real': 1, 'lamp': 1})


@pytest.fixture
def run(pairs, tmp_path):
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    outputs = OutputPaths(tmp_path / 'a.safetensors')
    yield run_module.TrainingRun(
        Dataset(pairs[:2], []), TINY_RECIPE, outputs, DistributedContext(torch.device('cpu'))
    )
    torch.set_num_threads(thread_count)


def interrupt_after(run, epoch_count):
    """Train `epoch_count` epochs, and return the weights saved after each."""
    epochs = run.train_epochs(WarningCollector())
    saved = [next(epochs) and read_weights(run.outputs.weights) for _ in range(epoch_count)]
    epochs.close()
    return saved


def train_to_end(run):
    return list(run.train_epochs(WarningCollector()))


@pytest.mark.parametrize('last_epoch', [1, 3])
def test_resumed_run_matches_uninterrupted_run_bit_for_bit(run, tmp_path, last_epoch):
    uninterrupted = replace(run, outputs=OutputPaths(tmp_path / 'b'))
    expected = train_to_end(uninterrupted)
    interrupt_after(run, last_epoch)
    run.outputs.weights.unlink()  # Simulate a kill immediately after the checkpoint was written.
    assert train_to_end(run) == expected[last_epoch - 1 :]
    assert read_weights(run.outputs.weights) == read_weights(tmp_path / 'b')
    assert not run.outputs.checkpoint.exists()
    assert sys.float_info.min / 2 > 0, 'denormals are still flushed'


def test_best_weights_and_tensorboard_logs_survive_an_interruption(run, pairs, monkeypatch):
    events = pytest.importorskip('tensorboard.backend.event_processing.event_accumulator')
    scores = iter([20, 25, 22, 22, 24])
    monkeypatch.setattr(run_module, 'Enhancer', lambda *_, **__: None)
    monkeypatch.setattr(
        run_module, 'compute_validation_scores', lambda *_: ValidationScores(0, next(scores))
    )
    run = replace(
        run, dataset=Dataset(pairs[:2], pairs[2:3]), recipe=replace(TINY_RECIPE, epochs=4)
    )
    _, second, _ = interrupt_after(run, 3)
    train_to_end(run)
    assert read_weights(run.outputs.best_weights) == second != read_weights(run.outputs.weights)
    logged = (
        events.EventAccumulator(str(run.outputs.log_directory)).Reload().Scalars('leveled_psnr_db')
    )
    assert [(point.step, point.value) for point in logged] == [(1, 20), (2, 25), (3, 22), (4, 24)]


def test_best_weights_use_unleveled_psnr_when_targets_are_not_leveled(run, pairs, monkeypatch):
    scores = iter([ValidationScores(25, 20), ValidationScores(20, 25)])
    monkeypatch.setattr(run_module, 'Enhancer', lambda *_, **__: None)
    monkeypatch.setattr(run_module, 'compute_validation_scores', lambda *_: next(scores))
    recipe = replace(TINY_RECIPE, examples='sampled_pairs')
    first, second = interrupt_after(
        replace(run, dataset=Dataset(pairs[:2], pairs[2:3]), recipe=recipe), 2
    )
    assert read_weights(run.outputs.best_weights) == first != second


def test_state_of_multiple_optimizers_is_restored(run, monkeypatch):
    def create_two_optimizers(model, *_):
        first, *remaining = model.parameters()
        return [torch.optim.SGD([first], 0.1, momentum=0.9), torch.optim.Adam(remaining, 1e-3)]

    monkeypatch.setitem(OPTIMIZERS, 'two', create_two_optimizers)
    run = replace(run, recipe=replace(TINY_RECIPE, optimizer='two'))
    *_, uninterrupted = interrupt_after(run, 3)
    run.outputs.checkpoint.unlink()
    interrupt_after(run, 1)
    train_to_end(run)
    assert read_weights(run.outputs.weights) == uninterrupted


def test_training_works_without_tensorboard(run, monkeypatch):
    monkeypatch.setitem(sys.modules, 'tensorboard', None)
    assert len(train_to_end(replace(run, recipe=replace(TINY_RECIPE, epochs=1)))) == 1
    assert list(run.outputs.weights.parent.iterdir()) == [run.outputs.weights]


def test_identity_mismatch_is_rejected_and_keeps_the_checkpoint(run, pairs):
    interrupt_after(run, 1)
    original_bytes = run.outputs.checkpoint.read_bytes()
    for name, change in {
        'epochs, seed': {'recipe': replace(TINY_RECIPE, epochs=4, seed=1)},
        'scenes': {'recipe': replace(TINY_RECIPE, scenes={'lamp': 1, 'real': 1})},
        'training files': {'dataset': Dataset(pairs[1:3], [])},
        'validation files': {'dataset': Dataset(pairs[:2], pairs[3:4])},
        'starting weights': {'initial_weights': read_weights()},
    }.items():
        with pytest.raises(InputError, match=f'checkpoint: .* different {name};'):
            train_to_end(replace(run, **change))
    assert run.outputs.checkpoint.read_bytes() == original_bytes


def test_corrupt_or_newer_checkpoint_is_rejected(run):
    interrupt_after(run, 1)
    intact = run.outputs.checkpoint.read_bytes()
    for content, message in [
        (b'', 'truncated'),
        (intact[:-9], 'truncated'),
        (intact[:-1] + bytes([intact[-1] ^ 1]), 'corrupt'),
        (intact.replace(b'epoch\\": 1', b'epoch\\": 2'), 'corrupt'),
        (intact.replace(b'format":"1"', b'format":"2"'), 'checkpoint format must be 1, got 2'),
    ]:
        run.outputs.checkpoint.write_bytes(content)
        with pytest.raises(InputError, match=f'checkpoint: {message}.*restart training'):
            train_to_end(run)


def test_divergence_raises_and_keeps_previous_weights(run):
    run.outputs.weights.write_bytes(b'earlier weights')
    with pytest.raises(InputError, match='training diverged in epoch 1'):
        train_to_end(replace(run, recipe=replace(TINY_RECIPE, losses={'l1': float('nan')})))
    assert run.outputs.weights.read_bytes() == b'earlier weights'


def test_run_resumes_after_a_disk_full_error(run, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    interrupt_after(run, 1)
    with monkeypatch.context() as patch:
        patch.setattr(os, 'fsync', raise_disk_full)
        with pytest.raises(InputError, match=r'a\.safetensors: .*disk is full'):
            train_to_end(run)
    assert [epoch.number for epoch in train_to_end(run)] == [1, 2, 3]


def test_world_size_above_batch_size_is_rejected(run):
    with pytest.raises(InputError, match='must not exceed the batch size of 2, got 3'):
        train_to_end(replace(run, process=replace(run.process, world_size=3)))

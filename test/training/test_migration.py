import copy
import json
import re
import shutil
from dataclasses import asdict, fields, replace
from functools import partial
from itertools import islice
from pathlib import Path

import pytest
import torch
from checkout import REPOSITORY_ROOT
from typer.testing import CliRunner

from cmnet_ros.cli import train as train_command
from cmnet_ros.cli.main import app
from cmnet_ros.errors import InputError
from cmnet_ros.model import weights_file
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.factory import save_weights
from cmnet_ros.model.presets import PRESETS, Preset
from cmnet_ros.model.weights_file import read_weights
from cmnet_ros.training import migration
from cmnet_ros.training import run as run_module
from cmnet_ros.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from cmnet_ros.training.recipe import Recipe
from cmnet_ros.training.recipe_file import read_recipe
from cmnet_ros.training.trainer import Trainer

CHECKPOINT_DIRECTORY = REPOSITORY_ROOT / 'test/fixtures/release_0_2_0/checkpoints'
# As release 0.2.0 defined it.
COMPACT_V1_PRESET = Preset(
    stages='acm+le+gg',
    resolution=64,
    levels=True,
    maps=True,
    lattice=17,
    base_width=24,
    condition_widths=(16, 48, 96, 128),
    condition_size=48,
    condition_dropout=0.1,
    local_widths=(16, 32, 48, 64),
    global_width=8,
    heads=2,
)
COMPACT_V2_PRESET = replace(
    COMPACT_V1_PRESET,
    base_width=32,
    condition='strided',
    condition_widths=(32, 64, 128, 256),
    local_pooling=8,
    local_widths=(16, 32),
)
FULL_SIZE_RUNS = json.loads((CHECKPOINT_DIRECTORY / 'full_size_runs.json').read_text())
REMOVED_RECIPE_ARGUMENTS = 'v1', 'config/recipes/v1.yaml'


@pytest.fixture(autouse=True)
def _enter_checkpoint_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(CHECKPOINT_DIRECTORY, tmp_path / 'checkpoints'))
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def _change_release(monkeypatch):
    """Replace the bundled weights, the `compact` preset and the default recipes."""
    bundled_path = CHECKPOINT_DIRECTORY.parent / 'weights/format_1.safetensors'
    monkeypatch.setattr(weights_file, '_BUNDLED_FILE_NAME', bundled_path)
    monkeypatch.setitem(PRESETS, 'compact', read_weights().preset)
    other_recipe = Recipe(batch_size=7, scenes={'air': 1})
    monkeypatch.setattr(train_command, 'Recipe', partial(replace, other_recipe))
    for name in 'FINE_TUNING_RECIPE', 'CLEAR_IMAGE_FINE_TUNING_RECIPE':
        monkeypatch.setattr(train_command, name, other_recipe)


def write_full_size_checkpoint(arguments):
    """Write the recorded run with new tensors, and `first.safetensors` with the same ones."""
    model = CMNet(COMPACT_V2_PRESET)
    save_weights(model, Path('first.safetensors'))
    run = copy.deepcopy(FULL_SIZE_RUNS[arguments])
    if 'first.safetensors' in arguments:
        run['identity']['starting weights'] = json.dumps(read_weights('first.safetensors').checksum)
    tensors = {f'model/{name}': tensor.contiguous() for name, tensor in model.state_dict().items()}
    tensors['random'] = torch.get_rng_state()
    write_checkpoint(Path('tuned.checkpoint'), Checkpoint(**run, tensors=tensors))


def record_trained_recipes(monkeypatch):
    recipes = []

    def create_trainer(pairs, recipe, *arguments):
        recipes.append(recipe)
        return Trainer(pairs, recipe, *arguments)

    monkeypatch.setattr(run_module, 'Trainer', create_trainer)
    return recipes


def train_one_epoch(arguments, completed_epoch_count):
    """Run `cmnet train`, stop it after one more epoch, and return its output."""
    train_epochs = run_module.TrainingRun.train_epochs
    # A resumed run first yields the epoch of its checkpoint.
    result_count = 2 if completed_epoch_count else 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            run_module.TrainingRun,
            'train_epochs',
            lambda *arguments: islice(train_epochs(*arguments), result_count),
        )
        command = f'train {arguments} --threads 1 -o tuned'
        return CliRunner().invoke(app, command, catch_exceptions=False).output


@pytest.mark.parametrize(
    'name', [*REMOVED_RECIPE_ARGUMENTS, 'v1_recipe.yaml', 'compact_v1_preset.yaml']
)
def test_new_run_is_rejected_with_a_hint_that_builds_the_same_network(name):
    with pytest.raises(InputError, match='were removed') as raised:
        read_recipe(Path(name))
    Path('upgraded.yaml').write_text('\n'.join(re.findall('`(.+?)`', str(raised.value))))
    assert Recipe(**read_recipe(Path('upgraded.yaml'))).resolved_preset == COMPACT_V1_PRESET


@pytest.mark.parametrize('name', REMOVED_RECIPE_ARGUMENTS)
def test_removed_recipe_is_restored_from_the_checkpoint(name):
    identity = read_checkpoint(Path('v1_recipe.safetensors.checkpoint')).identity
    resumed_recipe = migration.restore_recipe(identity, None)
    recipe = replace(resumed_recipe, **read_recipe(Path(name), resumed_recipe))
    # The overrides are those of v1_recipe.yaml.
    assert recipe.resolved_preset == replace(
        COMPACT_V1_PRESET,
        base_width=4,
        condition_widths=(4,),
        condition_size=4,
        local_widths=(2, 2),
        global_width=2,
    )
    assert (recipe.optimizer, recipe.batch_size, recipe.weight_decay) == ('adamw', 16, 0.05)
    assert recipe.resolutions == {64: 0.92, 96: 0.05, 128: 0.03}


def test_every_recipe_field_has_a_value_for_a_checkpoint_of_release_0_2_0():
    identity = read_checkpoint(Path('compact_preset.safetensors.checkpoint')).identity
    missing_names = {field.name for field in fields(Recipe)} - identity.keys()
    assert not missing_names, 'add them to migration.ADDED_RECIPE_FIELDS'


@pytest.mark.usefixtures('_require_muon', '_change_release')
@pytest.mark.parametrize('arguments', FULL_SIZE_RUNS)
def test_run_of_release_0_2_0_resumes_twice_with_its_recipe_and_network(arguments, monkeypatch):
    write_full_size_checkpoint(arguments)
    recipes = record_trained_recipes(monkeypatch)
    for epoch in 1, 2:
        assert f'resuming after epoch {epoch}' in train_one_epoch(f'{arguments} --epochs 3', epoch)
    assert read_weights('tuned').preset == COMPACT_V2_PRESET
    recorded = FULL_SIZE_RUNS[arguments]['identity']
    assert len(recipes) == 2
    for recipe in recipes:
        actual = {
            key: json.dumps(value) for key, value in asdict(recipe).items() if key in recorded
        }
        assert actual | {'network': '{}'} == {key: recorded[key] for key in actual}


@pytest.mark.usefixtures('_change_release')
@pytest.mark.parametrize(
    ('original', 'changed', 'difference'),
    [
        ('pairs', 'pairs --epochs 4', 'epochs;'),
        ('pairs', 'pairs --recipe paper', 'preset, '),
        ('pairs', 'pairs --recipe compact_preset.yaml', 'network;'),
        ('pairs', 'pairs --from first.safetensors', 'starting weights;'),
        ('pairs', 'pairs --from shipped', 'starting weights;'),
        ('pairs --from shipped', 'pairs', 'starting weights;'),
        ('pairs --from shipped', 'pairs --from first.safetensors', 'starting weights;'),
        ('pairs --from shipped', 'pairs/ref --from shipped', 'training files;'),
    ],
)
def test_run_of_release_0_2_0_rejects_another_command(original, changed, difference):
    write_full_size_checkpoint(original)
    with pytest.raises(InputError, match=f'different (network, )?{difference}'):
        train_one_epoch(changed, 1)


def test_fine_tuning_of_a_file_does_not_resume_from_the_bundled_weights():
    Path('fine_tuning.safetensors.checkpoint').rename('tuned.checkpoint')
    with pytest.raises(InputError, match='different starting weights;'):
        train_one_epoch('pairs --from shipped --epochs 3', 1)


def test_current_run_rejects_an_omitted_option_but_resumes_in_a_later_release(request):
    train_one_epoch('pairs --from shipped --epochs 3', 0)
    expected_preset = read_weights().preset
    with pytest.raises(InputError, match='different epochs;'):
        train_one_epoch('pairs --from shipped', 1)
    request.getfixturevalue('_change_release')
    assert 'epoch 2/3' in train_one_epoch('pairs --from shipped --epochs 3', 1)
    assert read_weights('tuned').preset == expected_preset

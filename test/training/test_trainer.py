from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from cmnet_ros import Enhancer
from cmnet_ros.errors import InputError
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.factory import save_weights
from cmnet_ros.model.presets import PRESETS
from cmnet_ros.model.render import render_images
from cmnet_ros.model.weights_file import Weights
from cmnet_ros.training import objective, trainer
from cmnet_ros.training.batches import make_batch
from cmnet_ros.training.distributed import DistributedContext
from cmnet_ros.training.recipe import Recipe
from cmnet_ros.training.recipe_file import read_recipe

pytestmark = pytest.mark.usefixtures('_require_muon')

TINY_RECIPE = Recipe(epochs=1, batch_size=4, resolutions={64: 1}, scenes={'real': 1})


def train_model(pairs, recipe):
    instance = trainer.Trainer(pairs, recipe, DistributedContext(torch.device('cpu')))
    epochs = range(1, recipe.epochs + 1)
    return instance.model, [instance.run_epoch(epoch, lambda _: None) for epoch in epochs]


def create_initial_model(pairs, recipe, initial_weights):
    process = DistributedContext(torch.device('cpu'))
    return trainer.Trainer(pairs, recipe, process, initial_weights).model


def make_constant_weights(preset):
    state = CMNet(preset).state_dict()
    arrays = {name: np.full(tensor.shape, 7, np.float32) for name, tensor in state.items()}
    return Weights(preset, 'constant', Path('constant.safetensors'), arrays)


def test_training_lowers_the_loss_and_generalizes_to_an_unseen_image(pairs, tmp_path):
    model, losses = train_model(pairs[:4], replace(TINY_RECIPE, epochs=20))
    assert np.mean(losses[-3:]) < 0.7 * losses[0]
    save_weights(model, tmp_path / 'out')
    raw = pairs[-1].raw
    reference = pairs[-1].reference.astype(float)
    restored = Enhancer(tmp_path / 'out', 'cpu').enhance(raw)
    assert np.abs(restored - reference).mean() < 0.6 * np.abs(raw - reference).mean()


def test_seed_determines_the_weights(pairs):
    first, repeated, other = (
        torch.nn.utils.parameters_to_vector(
            train_model(pairs[:2], replace(TINY_RECIPE, seed=seed))[0].parameters()
        )
        for seed in (0, 0, 1)
    )
    assert torch.equal(repeated, first)
    assert not torch.equal(other, first)


def test_bfloat16_autocast_approximates_float32_and_keeps_float32_weights(pairs, monkeypatch):
    recipe = replace(TINY_RECIPE, epochs=2, network={'local_contrast': False})
    _, float32_losses = train_model(pairs[:1], recipe)
    monkeypatch.setattr(objective, '_supports_bfloat16', lambda device: True)
    model, bfloat16_losses = train_model(pairs[:1], recipe)
    assert bfloat16_losses != float32_losses
    assert bfloat16_losses == pytest.approx(float32_losses, rel=0.05)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


def test_network_with_local_contrast_never_trains_in_bfloat16(pairs, monkeypatch):
    _, expected_losses = train_model(pairs[:1], TINY_RECIPE)
    monkeypatch.setattr(objective, '_supports_bfloat16', lambda device: True)
    assert train_model(pairs[:1], TINY_RECIPE)[1] == expected_losses


def test_adam_matches_a_reference_training_loop(pairs):
    overrides = {
        'network': {'stages': 'acm', 'resolution': 64},
        'epochs': 3,
        'resolutions': {64: 1},
    }
    recipe = Recipe(**read_recipe(Path('paper')) | overrides)
    model, losses = train_model(pairs[:1], recipe)

    torch.manual_seed(0)
    expected = CMNet(replace(PRESETS['paper'], stages='acm', resolution=64))
    optimizer = torch.optim.Adam(expected.parameters(), 1e-4)
    batch = make_batch(pairs[:1], recipe, 0)
    for loss in losses:
        error = (
            (render_images(batch.pixels, expected(batch.thumbnail)) - batch.target).square().mean()
        )
        assert loss == pytest.approx(error.item(), rel=1e-5)
        optimizer.zero_grad()
        error.backward()
        optimizer.step()
    torch.testing.assert_close(model.acm.base.state_dict(), expected.acm.base.state_dict())


def test_adam_applies_decoupled_weight_decay(pairs):
    no_decay = replace(
        TINY_RECIPE, optimizer='adam', schedule='constant', learning_rate=0.01, weight_decay=0
    )
    torch.manual_seed(no_decay.seed)
    initial_model = CMNet(no_decay.resolved_preset)
    models = (
        train_model(pairs[:1], recipe)[0]
        for recipe in (no_decay, replace(no_decay, weight_decay=0.5))
    )
    for first, undecayed, decayed in zip(
        *(model.parameters() for model in (initial_model, *models)), strict=True
    ):
        torch.testing.assert_close(undecayed - decayed, 0.01 * 0.5 * first)


def test_muon_updates_every_parameter_that_adamw_updates(pairs):
    initial_model = trainer.Trainer(
        pairs[:2], TINY_RECIPE, DistributedContext(torch.device('cpu'))
    ).model
    adamw, _ = train_model(
        pairs[:2], replace(TINY_RECIPE, optimizer='adamw', epochs=3, weight_decay=0)
    )
    # Without augmentation, the losses of two epochs are of the same batch.
    recipe = replace(TINY_RECIPE, examples='sampled_pairs', epochs=10, weight_decay=0)
    muon, losses = train_model(pairs[:2], replace(recipe, optimizer='muon'))
    assert min(losses[-3:]) < 0.8 * losses[0]
    for first, *updated in zip(
        *(model.parameters() for model in (initial_model, adamw, muon)), strict=True
    ):
        assert torch.equal(updated[0], first) or not torch.equal(updated[1], first)


def test_missing_muon_error_suggests_adamw(pairs, monkeypatch):
    monkeypatch.delattr(torch.optim, 'Muon', raising=False)
    with pytest.raises(InputError, match='choose adamw'):
        train_model(pairs, replace(TINY_RECIPE, optimizer='muon'))


def test_warm_start_takes_only_the_tensors_of_acm_that_fit(pairs):
    weights = make_constant_weights(replace(PRESETS['compact'], local_contrast=False, base_width=8))
    model = create_initial_model(pairs, replace(TINY_RECIPE, warm_start=True), weights)
    assert model.preset == PRESETS['compact']
    copied = {name for name, tensor in model.state_dict().items() if (tensor == 7).all()}
    assert {'acm.gates.weight', 'acm.condition.head.2.weight', 'acm.base.last.mix.bias'} <= copied
    assert 'acm.base.middle.mix.weight' not in copied
    assert all(name.startswith('acm.') for name in copied)


@pytest.mark.parametrize(('warm_start', 'local_contrast'), [(False, False), (True, True)])
def test_fine_tuning_and_warm_start_of_the_same_preset_take_every_tensor(
    pairs, warm_start, local_contrast
):
    weights = make_constant_weights(replace(PRESETS['compact'], local_contrast=local_contrast))
    model = create_initial_model(pairs, replace(TINY_RECIPE, warm_start=warm_start), weights)
    assert model.preset == weights.preset
    assert all((tensor == 7).all() for tensor in model.state_dict().values())

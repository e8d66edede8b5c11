from dataclasses import replace

import pytest
import torch

from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.presets import PRESETS
from cmnet_ros.model.render import render_images
from cmnet_ros.training.batches import EXAMPLE_TYPES, Batch, make_batch
from cmnet_ros.training.objective import Objective
from cmnet_ros.training.recipe import Recipe

RECIPE = Recipe(batch_size=2, resolutions={64: 1}, losses={'l1': 1})


def create_objective(local_contrast):
    torch.manual_seed(0)
    preset = replace(PRESETS['compact'], lattice=5, local_contrast=local_contrast)
    return Objective(CMNet(preset), RECIPE, torch.device('cpu')).eval()


def make_overlay_batch(pairs):
    """Return one example and its copy, with the first 256 pixels of the copy marked as covered."""
    original = make_batch(pairs[:1], replace(RECIPE, examples='scenes'), 0)
    sources = torch.arange(1024)[None]
    sources[:, :256] = -1
    return Batch(*(part.repeat(2, 1, 1, 1) for part in original[:3]), sources=sources)


@pytest.mark.parametrize('examples', EXAMPLE_TYPES)
@pytest.mark.parametrize('local_contrast', [False, True])
def test_every_parameter_has_a_finite_gradient_as_ddp_requires(pairs, examples, local_contrast):
    objective = create_objective(local_contrast).train()
    objective(make_batch(pairs[:1], replace(RECIPE, examples=examples), 0)).backward()
    for name, parameter in objective.named_parameters():
        assert parameter.grad is not None, name
        assert parameter.grad.isfinite().all(), name


@pytest.mark.parametrize('value', [0.0, 1.0])
def test_uniform_frame_has_a_finite_gradient(value):
    objective = create_objective(local_contrast=True)
    pixels = torch.full((1, 3, 64, 64), value)
    objective(Batch(pixels, pixels, pixels)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in objective.parameters())


def test_covered_pixels_are_excluded_from_the_image_loss(pairs):
    objective = create_objective(local_contrast=False)
    batch = make_overlay_batch(pairs)
    batch.pixels[1, :, :8] = 0
    errors = (render_images(batch.pixels, objective.model(batch.thumbnail)) - batch.target).abs()
    errors[1, :, :8] = 0
    assert objective(batch).item() == pytest.approx(errors.mean().item(), rel=1e-4)


def test_change_that_an_overlay_causes_is_penalized(pairs):
    objective = create_objective(local_contrast=False)
    batch = make_overlay_batch(pairs)
    batch.thumbnail[1, :, :16] = 1
    batch.pixels[1, :, :8] = 0
    # With these targets, the image loss is zero.
    output = render_images(batch.pixels, objective.model(batch.thumbnail)).detach()
    assert (
        objective(batch._replace(target=output)) > (output[0] - output[1])[:, 8:].abs().mean() / 4
    )


@pytest.mark.parametrize(('coverage', 'expected_sign'), [(0.0, -1), (1.0, 1)])
def test_mask_learns_to_lower_the_validity_of_covered_cells(pairs, coverage, expected_sign):
    objective = create_objective(local_contrast=True)
    batch = make_batch(pairs[:1], replace(RECIPE, overlay_fraction=0), 0)
    objective(batch._replace(coverage=torch.full_like(batch.coverage, coverage))).backward()
    assert objective.model.analysis.mask[-1].bias.grad.sign() == expected_sign

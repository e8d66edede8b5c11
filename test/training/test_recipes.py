from pathlib import Path

import pytest
import torch
from checkout import REPOSITORY_ROOT

from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.training.recipe import Recipe
from cmnet_ros.training.recipe_file import read_recipe

RECIPE_DIRECTORY = REPOSITORY_ROOT / 'config/recipes'
RECIPE_NAMES = sorted(
    str(path.relative_to(RECIPE_DIRECTORY).with_suffix(''))
    for path in RECIPE_DIRECTORY.rglob('*.yaml')
)


@pytest.mark.parametrize('name', RECIPE_NAMES)
def test_bundled_recipe_builds_and_trains_mostly_at_its_network_resolution(name):
    recipe = Recipe(**read_recipe(Path(name)))
    with torch.device('meta'):
        network = CMNet(recipe.resolved_preset)
    assert max(recipe.resolutions, key=recipe.resolutions.get) == network.preset.resolution

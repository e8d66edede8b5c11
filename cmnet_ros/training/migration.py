"""Resume checkpoints that an earlier release started.

The default recipes, the `compact` preset and `--from shipped` all change with the bundled weights.
A run that was started with other bundled weights takes them from its checkpoint instead.
"""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from cmnet_ros.errors import InputError
from cmnet_ros.model.presets import PRESETS, Preset
from cmnet_ros.model.weights_file import Weights, convert_lists_to_tuples, get_bundled_weights_path
from cmnet_ros.training.recipe import Recipe

BUNDLED_WEIGHTS_KEY = 'bundled weights'
STARTING_WEIGHTS_KEY = 'starting weights'
REMOVED_RECIPE = 'v1'
REMOVED_PRESET = 'compact-v1'
RELEASE_RECIPES = REMOVED_RECIPE, 'shipped', 'finish'
"""The recipes that reproduce the bundled weights, so that their content depends on the release."""

ADDED_RECIPE_FIELDS: dict[str, Any] = {'warm_start': False, 'overlay_fraction': 0.25}
"""For each field of `Recipe` that release 0.2.0 lacks, the value that trains as it did."""

# Release 0.2.0 recorded only a preset's name, or the checksum of the starting weights.
_V2_CHECKSUM = '0cb79984e075068a39b66d3600e64257d5baf5e63764a686e11370806ab53535'
_V1_NETWORK = {
    'stages': 'acm+le+gg',
    'resolution': 64,
    'levels': True,
    'maps': True,
    'lattice': 17,
    'base_width': 24,
    'condition_widths': (16, 48, 96, 128),
    'condition_size': 48,
    'condition_dropout': 0.1,
    'local_widths': (16, 32, 48, 64),
    'global_width': 8,
    'heads': 2,
}
_V2_NETWORK = _V1_NETWORK | {
    'base_width': 32,
    'condition': 'strided',
    'condition_widths': (32, 64, 128, 256),
    'local_pooling': 8,
    'local_widths': (16, 32),
}
_RELEASE_0_2_0_NETWORKS = {
    'paper': asdict(PRESETS['paper']),
    'compact': _V2_NETWORK,
    REMOVED_PRESET: _V1_NETWORK,
}


def migrate_identity(identity: dict[str, str]) -> dict[str, str]:
    """Return a checkpoint's identity in the current format, where `network` is a whole `Preset`.

    `network` is omitted if only the file of the starting weights records it.
    """
    values = {key: json.loads(text) for key, text in identity.items()}
    network = values.pop('network', None)
    if BUNDLED_WEIGHTS_KEY not in values:
        values[BUNDLED_WEIGHTS_KEY] = None
        if checksum := values[STARTING_WEIGHTS_KEY]:
            network = _V2_NETWORK if checksum == _V2_CHECKSUM else None
        else:
            network = _RELEASE_0_2_0_NETWORKS[values['preset']] | network
        if values['preset'] == REMOVED_PRESET:
            values['preset'] = 'compact'
    if network:
        # As in a weights file, a field that was added later takes its default.
        values['network'] = asdict(_parse_preset(network))
    return {key: json.dumps(value) for key, value in (ADDED_RECIPE_FIELDS | values).items()}


def is_from_other_release(identity: dict[str, str]) -> bool:
    return bool(json.loads(identity[BUNDLED_WEIGHTS_KEY]) != get_bundled_weights_path().name)


def restore_recipe(identity: dict[str, str], starting_weights: Weights | None) -> Recipe:
    """Return the recipe of a migrated identity, with every field of the preset overridden."""
    values = {
        field.name: json.loads(identity[field.name])
        for field in fields(Recipe)
        if field.name in identity
    }
    values['resolutions'] = {int(size): weight for size, weight in values['resolutions'].items()}
    if 'network' in values:
        values['network'] = asdict(_parse_preset(values['network']))
    elif starting_weights:
        values['network'] = asdict(starting_weights.preset)
    return Recipe(**values)


def get_inherited_identity(identity: dict[str, str], is_from_bundled: bool) -> dict[str, str]:
    """Return the entries of `identity` that describe the other release's bundled weights."""
    keys = [BUNDLED_WEIGHTS_KEY]
    if is_from_bundled and 'network' in identity and json.loads(identity[STARTING_WEIGHTS_KEY]):
        keys.append(STARTING_WEIGHTS_KEY)
    return {key: identity[key] for key in keys}


def make_removed_name_error(path: Path) -> InputError:
    compact = asdict(PRESETS['compact'])
    v1 = asdict(_parse_preset(_V1_NETWORK))
    network = json.dumps({key: value for key, value in v1.items() if value != compact[key]})
    network = network.replace('"', '')
    return InputError(
        f'{path}: the {REMOVED_RECIPE} recipe and the {REMOVED_PRESET} preset were removed, and '
        'only resume an existing checkpoint; for a new run, replace the preset with '
        f'`preset: compact` and `network: {network}`, and copy any other keys from '
        'config/recipes/v1.yaml of release 0.2.0'
    )


def _parse_preset(network: dict[str, Any]) -> Preset:
    return Preset(**convert_lists_to_tuples(network))

"""Read a YAML recipe and validate it with pydantic, reporting each error with its line number."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    create_model,
)
from pydantic_core import ErrorDetails

from cmnet_ros.common.yaml_loader import UniqueKeyLoader, YamlMapping, open_yaml_text
from cmnet_ros.engine.options import MAX_RESOLUTION, MIN_RESOLUTION
from cmnet_ros.errors import InputError
from cmnet_ros.model.presets import MAX_LUT_SIZE, PRESETS, Preset
from cmnet_ros.settings.schema import find_closest_name
from cmnet_ros.training import migration
from cmnet_ros.training.augmentation import SCENES
from cmnet_ros.training.batches import EXAMPLE_TYPES
from cmnet_ros.training.losses import LOSSES
from cmnet_ros.training.optimizers import OPTIMIZERS, SCHEDULES
from cmnet_ros.training.recipe import MAX_SEED, Recipe

_BUNDLED_DIRECTORY = Path(str(resources.files('cmnet_ros') / 'config/recipes'))
_MAX_CHAIN_LENGTH = 8
_MAX_VALUE = 10**6
# For the pydantic error types whose own messages use Python's terms instead of YAML's.
_TYPE_REQUIREMENTS = {
    'dict_type': 'must be a mapping of `name: value` lines',
    'model_type': 'must be a mapping of `name: value` lines',
    'tuple_type': 'must be a list such as [16, 32]',
    'string_type': 'must be a single name',
    'bool_parsing': 'must be true or false',
    'int_parsing': 'must be an integer',
    'int_from_float': 'must be an integer',
    'float_parsing': 'must be a number',
}


def read_recipe(path: Path, resumed_recipe: Recipe | None = None) -> dict[str, Any]:
    """Return the `Recipe` fields that a file sets, merged over those of the recipe it extends.

    `resumed_recipe` is that of a checkpoint from another release. It replaces the content of
    `migration.RELEASE_RECIPES`, and supplies the fields of `network` that no file sets.
    """
    overrides: dict[str, Any] = {'extends': _find_recipe(str(path), Path())}
    for _ in range(_MAX_CHAIN_LENGTH):
        base_path = overrides.pop('extends')
        if resumed_recipe and (base_path is None or _is_release_recipe(base_path)):
            base = {}
        elif base_path:
            base = _read_file(base_path)
        else:
            raise migration.make_removed_name_error(path)
        if 'network' in base and 'network' in overrides:
            overrides['network'] = base['network'] | overrides['network']
        overrides = base | overrides
        if 'extends' not in overrides:
            break
    else:
        raise InputError(
            f'{path}: `extends` forms a cycle or a chain of more than {_MAX_CHAIN_LENGTH} recipes; '
            'remove one `extends`'
        )
    if overrides.get('preset') == migration.REMOVED_PRESET:
        if not resumed_recipe:
            raise migration.make_removed_name_error(path)
        overrides['preset'] = 'compact'
    if resumed_recipe:
        overrides['network'] = resumed_recipe.network | overrides.get('network', {})
    if overrides.get('optimizer') == 'adam':
        overrides.setdefault('weight_decay', 0.0)
    try:
        _ = Recipe(**overrides).resolved_preset
    except ValueError as error:
        raise InputError(f'{path}: invalid network: {error}') from None
    return overrides


def _is_release_recipe(path: Path) -> bool:
    # The pattern matches both the installed copy and the file in a checkout.
    return any(path.match(f'config/recipes/{name}.yaml') for name in migration.RELEASE_RECIPES)


def _find_recipe(name: str, directory: Path) -> Path | None:
    """Find a file in `directory`, or else a bundled recipe. Return None for the removed recipe."""
    user_path = directory / name
    bundled_path = _BUNDLED_DIRECTORY / f'{Path(name)}.yaml'.lower()
    # The user's file may be a pipe. Unlike os.path, pathlib raises for a name that is too long.
    if os.path.exists(user_path) and not os.path.isdir(user_path):  # noqa: PTH110, PTH112
        return user_path
    if os.path.isfile(bundled_path):  # noqa: PTH113
        return bundled_path
    if name.lower() == migration.REMOVED_RECIPE or user_path.match('config/recipes/v1.yaml'):
        return None
    bundled_names = sorted(
        file.relative_to(_BUNDLED_DIRECTORY).with_suffix('').as_posix()
        for file in _BUNDLED_DIRECTORY.rglob('*.yaml')
    )
    raise InputError(
        f'{user_path}: recipe not found; pass a YAML file or one of {", ".join(bundled_names)}'
    )


class _RecipeLoader(UniqueKeyLoader):
    """Load every scalar as a string, since YAML 1.1 reads 010 as octal, and lowercase the keys."""

    def construct_scalar(self, node: Any) -> str:
        return str(super().construct_scalar(node)).strip()

    def construct_key(self, node: Any) -> str:
        return super().construct_key(node).lower()


def _read_file(path: Path) -> dict[str, Any]:
    with open_yaml_text(path) as text:
        document = yaml.load(text, _RecipeLoader)
    if not isinstance(document, YamlMapping):
        raise InputError(
            f'{path}: must be a YAML mapping; write `key: value` on each line, '
            'with a space after the colon'
        )
    try:
        validated = _RecipeSchema.model_validate(document, context=path.parent)
    except ValidationError as error:
        errors = sorted(_describe_error(document, details) for details in error.errors())
        raise InputError('\n'.join(f'{path}, line {n}: {text}' for n, text in errors)) from None
    overrides = {key: getattr(validated, key) for key in map(str, document)}
    if network := overrides.get('network'):
        overrides['network'] = {key: getattr(network, key) for key in document['network']}
    return overrides


def _describe_error(document: YamlMapping, details: ErrorDetails) -> tuple[int, str]:
    """Return the line number and the message of a validation error."""
    keys: list[str] = []
    line_number = 1
    value: Any = document
    for key in details['loc']:
        if isinstance(value, YamlMapping) and key in value:
            keys.append(str(key))
            line_number = value.line_numbers[key]
            value = value[key]
    name = '.'.join(keys)
    if details['type'] == 'extra_forbidden':
        choices = list(_NETWORK_TYPES if len(keys) > 1 else _RECIPE_TYPES)
        return line_number, f'unknown key {name}; {_suggest_choice(keys[-1], choices)}'
    if details['type'] == 'value_error':
        return line_number, f'{name}: {details["ctx"]["error"]}'
    requirement = _TYPE_REQUIREMENTS.get(details['type'], details['msg'])
    # The repr of a collection can grow exponentially with YAML aliases.
    is_scalar = isinstance(details['input'], str | float)
    received = repr(details['input']) if is_scalar else 'a list or mapping'
    return line_number, f'{name}: {requirement}, got {received}'


def _suggest_choice(name: str, choices: Sequence[str]) -> str:
    closest = find_closest_name(name, choices)
    return f'did you mean {closest}?' if closest else f'choose from {", ".join(choices)}'


def _make_choice_type(choices: Collection[str], unlisted_choice: str | None = None) -> Any:
    def check_choice(text: str) -> str:
        name = text.lower().replace(' ', '')
        if name not in choices and name != unlisted_choice:
            raise ValueError(f'unknown name {text!r}; {_suggest_choice(name, list(choices))}')
        return name

    return Annotated[str, AfterValidator(check_choice)]


def _make_range_type(number_type: Any, minimum: float, maximum: float) -> Any:
    def check_range(value: float) -> float:
        if not minimum <= value <= maximum:
            raise ValueError(f'must be in [{minimum}, {maximum}], got {value}')
        return value

    return Annotated[number_type, AfterValidator(check_range)]


def _make_weights_type(key_type: Any) -> Any:
    def check_weights(weights: dict[Any, float]) -> dict[Any, float]:
        if not any(weights.values()):
            raise ValueError(f'must have at least one weight above 0, got {weights}')
        return weights

    weight_type = _make_range_type(float, 0, _MAX_VALUE)
    return Annotated[dict[key_type, weight_type], AfterValidator(check_weights)]  # type: ignore[valid-type]


def _make_schema(name: str, field_types: dict[str, Any]) -> Any:
    """Create a model whose fields are all optional, and which rejects unknown keys."""
    fields: dict[str, Any] = {key: (field_type, None) for key, field_type in field_types.items()}
    return create_model(name, __config__=ConfigDict(extra='forbid'), **fields)


def _parse_float(value: Any) -> Any:
    """Let an integer be written as 1e3."""
    with suppress(TypeError, ValueError):
        return float(value)
    return value


def _find_base_recipe(name: str, info: ValidationInfo) -> Path | None:
    return _find_recipe(name, Path(str(info.context)))


_Integer = Annotated[int, BeforeValidator(_parse_float)]
_INTEGER_TYPES = {int: _Integer, tuple[int, ...]: tuple[_Integer, ...]}
_RESOLUTION_TYPE = _make_range_type(_Integer, MIN_RESOLUTION, MAX_RESOLUTION)
# `Preset` checks its own ranges, but allows resolutions that `Enhancer` rejects.
_NETWORK_TYPES = {
    name: _make_choice_type(get_args(hint))
    if get_origin(hint) is Literal
    else _INTEGER_TYPES.get(hint, hint)
    for name, hint in get_type_hints(Preset).items()
} | {'resolution': _RESOLUTION_TYPE}
_RECIPE_TYPES = {
    'extends': Annotated[str, AfterValidator(_find_base_recipe)],
    'preset': _make_choice_type(PRESETS, unlisted_choice=migration.REMOVED_PRESET),
    'network': _make_schema('NetworkSchema', _NETWORK_TYPES),
    'epochs': _make_range_type(_Integer, 1, _MAX_VALUE),
    'batch_size': _make_range_type(_Integer, 1, 4096),
    'optimizer': _make_choice_type(OPTIMIZERS),
    'learning_rate': _make_range_type(float, 1e-9, 1),
    'schedule': _make_choice_type(SCHEDULES),
    'weight_decay': _make_range_type(float, 0, 1),
    'max_gradient_norm': _make_range_type(float, 0, _MAX_VALUE),
    'seed': _make_range_type(_Integer, 0, MAX_SEED),
    'mixed_precision': bool,
    'coarse_lattice': _make_range_type(_Integer, 0, MAX_LUT_SIZE),
    'examples': _make_choice_type(EXAMPLE_TYPES),
    'resolutions': _make_weights_type(_RESOLUTION_TYPE),
    'scenes': _make_weights_type(_make_choice_type(SCENES)),
    'losses': _make_weights_type(_make_choice_type(LOSSES)),
    'warm_start': bool,
    'overlay_fraction': _make_range_type(float, 0, 1),
}
_RecipeSchema = _make_schema('RecipeSchema', _RECIPE_TYPES)

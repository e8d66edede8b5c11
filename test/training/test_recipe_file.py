import json
import random
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from checkout import REPOSITORY_ROOT

from cmnet_ros.errors import InputError
from cmnet_ros.model.presets import PRESETS
from cmnet_ros.training.recipe import Recipe
from cmnet_ros.training.recipe_file import read_recipe

DEFAULT_RECIPE_PATH = REPOSITORY_ROOT / 'config/recipes/shipped.yaml'


@pytest.fixture
def parse_recipe(tmp_path):
    def write_and_read(content):
        (tmp_path / 'r.yaml').write_bytes(content.encode() if type(content) is str else content)
        return read_recipe(tmp_path / 'r.yaml')

    return write_and_read


def test_shipped_recipe_equals_the_defaults_including_key_order():
    values = read_recipe(DEFAULT_RECIPE_PATH)
    assert repr(Recipe(**values)) == repr(Recipe())
    # Without `preset` and `network`, the recipe also applies to weights of another architecture.
    omitted_keys = asdict(Recipe()).keys() - values.keys()
    assert omitted_keys == {'preset', 'network', 'resolutions', 'warm_start'}


def test_bom_crlf_tabs_quotes_and_uppercase_are_accepted(parse_recipe):
    text = '\ufeff---\r\nEpochs: "010"\r\nlearning_rate: 1e-4 # low\r\nlosses:\r\n\tMSE: 1\r\n'
    assert parse_recipe(text) == {'epochs': 10, 'learning_rate': 0.0001, 'losses': {'mse': 1}}


def test_all_errors_are_reported_with_line_numbers(parse_recipe):
    with pytest.raises(InputError) as raised:
        parse_recipe(
            'epocs: 3\nscenes:\n  lamps: 1\n  real: -1\nlosses: {sim: 1}\noptimizer: sgd\n'
        )
    assert [line.partition('r.yaml, ')[2] for line in str(raised.value).splitlines()] == [
        'line 1: unknown key epocs; did you mean epochs?',
        "line 3: scenes.lamps: unknown name 'lamps'; did you mean lamp?",
        'line 4: scenes.real: must be in [0, 1000000], got -1.0',
        "line 5: losses.sim: unknown name 'sim'; did you mean ssim?",
        "line 6: optimizer: unknown name 'sgd'; choose from adamw, adam, muon",
    ]


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('', 'must be a YAML mapping'),
        ('epochs:3', 'must be a YAML mapping'),
        ('epochs: [3', 'YAML'),
        ('epochs: 2.5', 'epochs: must be an integer, got 2.5'),
        ('epochs: [3]', 'epochs: .*integer, got a list'),
        ('learning_rate: nan', 'must be in .1e-09, 1., got nan'),
        ('learning_rate: 0,001', "must be a number, got '0,001'"),
        ('seed: 1\nseed: 2', 'line 2: .*duplicate key seed'),
        ('scenes: real', 'scenes: must be a mapping'),
        ('losses: {l1: 0}', 'at least one weight above 0'),
        ('resolutions: {8: 1}', r'must be in \[64, 512\]'),
        ('overlay_fraction: 1.5', r'overlay_fraction: must be in \[0, 1\], got 1.5'),
        ('warm_start: maybe', 'warm_start: must be'),
        ('examples: dive', 'did you mean dives'),
        (
            'network: {stages: acm, local_contrast: true}',
            'invalid network: local_contrast requires',
        ),
        ('optimizer: adm', 'did you mean adam'),
        ('network: {stage: acm}', 'did you mean stages'),
        ('network: {stages: le}', 'network.stages: unknown name .le.'),
        ('network: {resolution: 32}', r'must be in \[64, 512\]'),
        ('network: {local_widths: 8}', 'must be a list'),
        (
            'network: {local_widths: [8, 2.5]}',
            'network.local_widths: must be an integer, got 2.5',
        ),
        ('preset: paper\nnetwork: {heads: 7}', 'invalid network: heads must divide'),
        ('seed: 1\nextends: absent.yaml', 'line 2: extends: .* recipe not found'),
        ('extends: r.yaml', 'forms a cycle'),
        ('preset: huge', 'choose from paper, compact'),
        ('? [a]\n: 1', 'YAML'),
        ('seed: &a [*a]', 'YAML'),
        pytest.param('#' * 2**21, '1 MiB', id='huge'),
    ],
)
def test_invalid_recipe_is_rejected(parse_recipe, text, message):
    with pytest.raises(InputError, match=f'r.yaml.*{message}'):
        parse_recipe(text)


def test_mutated_recipe_is_valid_or_raises_input_error(parse_recipe):
    valid_text = DEFAULT_RECIPE_PATH.read_bytes() + b'extends: paper\n'
    valid_text += b'network: {stages: acm+le, local_widths: [8, 16], maps: no}\n'
    rng = random.Random(0)
    accepted = []
    for _ in range(200):
        text = bytearray(valid_text)
        for _ in range(rng.randint(1, 3)):
            text[rng.randrange(len(text))] = rng.choice(b' \n\t:-[]{}&*!#?0e.\xff\0')
        with suppress(InputError):
            accepted.append(Recipe(**parse_recipe(bytes(text))))
    assert 0 < len(accepted) < 200
    assert all(recipe.epochs >= 1 and min(recipe.scenes.values()) >= 0 for recipe in accepted)


def test_extends_replaces_keys_and_merges_network(parse_recipe, tmp_path):
    (tmp_path / 'base.yaml').write_text('seed: 1\nepochs: 2\nnetwork: {heads: 1, lattice: 5}')
    assert parse_recipe('network: {Stages: ACM + LE, lattice: 9}\nseed: 3\nextends: base.yaml') == {
        'seed': 3,
        'epochs': 2,
        'network': {'heads': 1, 'lattice': 9, 'stages': 'acm+le'},
    }


@pytest.mark.parametrize(
    ('text', 'decay'),
    [('', 0), ('weight_decay: 0.01', 0.01), ('optimizer: adamw', 0.1)],
)
def test_weight_decay_defaults_to_zero_for_adam_only(parse_recipe, text, decay):
    assert Recipe(**parse_recipe(f'extends: paper\n{text}')).weight_decay == decay


def test_unknown_recipe_error_lists_bundled_recipes(parse_recipe):
    message = 'papr: recipe not found; .* overfit, paper, paper/3-mhr, .* shipped'
    with pytest.raises(InputError, match=message):
        read_recipe(Path('papr'))
    with pytest.raises(InputError, match=message):
        parse_recipe('extends: papr')


@pytest.mark.parametrize(
    ('network', 'expected'),
    [
        ('{base_width: 8}', True),
        ('{local_contrast: false}', False),
        ('{stages: acm}', False),
        ('{local_pooling: 1}', False),
    ],
)
def test_local_contrast_is_kept_unless_an_override_rules_it_out(parse_recipe, network, expected):
    assert Recipe(**parse_recipe(f'network: {network}')).resolved_preset.local_contrast == expected


def test_every_preset_field_can_be_overridden(parse_recipe):
    text = json.dumps({'preset': 'compact', 'network': asdict(PRESETS['paper'])})
    assert Recipe(**parse_recipe(text)).resolved_preset == PRESETS['paper']


@pytest.mark.parametrize(
    ('name', 'stages', 'block_count'),
    [
        ('paper', 'acm+le+gg', 4),
        ('paper/acm', 'acm', 4),
        ('paper/acm-le', 'acm+le', 4),
        ('paper/le-acm-gg', 'le+acm+gg', 4),
        ('paper/3-mhr', 'acm+le+gg', 3),
        ('paper/5-mhr', 'acm+le+gg', 5),
    ],
)
def test_paper_recipes_match_the_published_hyperparameters(
    name, stages, block_count, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / 'paper').mkdir()  # A directory must not shadow the bundled recipe.
    recipe = Recipe(**read_recipe(Path(name)))
    widths = tuple(64 * 2**scale for scale in range(block_count + 1))
    assert recipe.resolved_preset == replace(PRESETS['paper'], stages=stages, local_widths=widths)
    assert (recipe.optimizer, recipe.learning_rate, recipe.schedule) == ('adam', 1e-4, 'constant')
    assert (recipe.batch_size, recipe.epochs, recipe.losses) == (10, 600, {'mse': 1})
    assert (recipe.examples, recipe.resolutions) == ('pairs', {256: 1})


def test_values_serialize_as_in_released_checkpoints(parse_recipe):
    text = (
        'epochs: 1e3\nweight_decay: 0\nnetwork: {heads: 1, lattice: 5}\nresolutions: {96: 1, 64: 2}'
    )
    assert json.dumps(parse_recipe(text)) == (
        '{"epochs": 1000, "weight_decay": 0.0, "network": {"heads": 1, "lattice": 5}, '
        '"resolutions": {"96": 1.0, "64": 2.0}}'
    )


def test_nested_aliases_are_not_expanded(parse_recipe):
    anchors = [f'a{depth + 1}: &a{depth + 1} [*a{depth}, *a{depth}]' for depth in range(60)]
    with pytest.raises(InputError, match=r'seed: .*got a list'):
        parse_recipe('\n'.join(['a0: &a0 [1]', *anchors, 'seed: *a60']))

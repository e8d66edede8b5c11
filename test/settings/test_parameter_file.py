import errno
import random
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from checkout import REPOSITORY_ROOT

from cmnet_ros.errors import InputError
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.parameter_file import read_parameter_file, resolve_existing_file
from cmnet_ros.settings.schema import get_setting_specs

DEFAULT_CONFIG = REPOSITORY_ROOT / 'config' / 'enhance.yaml'
CANONICAL = """\
/**:
  ros__parameters:
    topics: [down/image]
    strength: 1.0
    compressed:
      quality: 50
"""
EXPECTED = {'topics': ['down/image'], 'strength': 1.0, 'compressed.quality': 50}
FLOW_STYLE = 'topics: down/image, strength: 1, compressed.quality: 50'


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read_config(tmp_path, warnings):
    def read_config(text, encoding='utf-8'):
        (tmp_path / 'custom.yaml').write_bytes(text.encode(encoding))
        return read_parameter_file(tmp_path / 'custom.yaml', '/rov/cmnet', warnings.append)

    return read_config


def test_default_config_lists_every_setting_with_its_default():
    ((key, section),) = yaml.safe_load(DEFAULT_CONFIG.read_text()).items()
    parameters = section['ros__parameters']
    for group in [name for name, value in parameters.items() if isinstance(value, dict)]:
        parameters |= {f'{group}__{name}': value for name, value in parameters.pop(group).items()}
    defaults = asdict(Settings())
    assert key == '/**'
    automatic = {'bit_depth': 'auto', 'resolution': 'auto', 'diagnostics__silence_s': 'auto'}
    assert parameters == defaults | automatic | {'topics': list(defaults['topics'])}


def test_default_config_contains_every_description():
    for setting in get_setting_specs(Settings).values():
        assert f'# {setting.description}\n' in DEFAULT_CONFIG.read_text()


@pytest.mark.parametrize(
    'text',
    [
        CANONICAL,
        '\ufeff' + CANONICAL,
        CANONICAL.replace('\n', '\r\n'),
        CANONICAL.replace('  ', '\t'),
        CANONICAL.replace(': ', ':\t'),
        CANONICAL.replace('50', '050'),
        CANONICAL.replace('50', '"50"'),
        CANONICAL.replace('ros__', 'ros_'),
        CANONICAL.replace('  ros__parameters:\n', ''),
        CANONICAL.replace('  ros__', '    ros__'),
        CANONICAL + '    diagnostics:\n      # silence_s: 1\n',
        '---\n' + CANONICAL + '---\n',
        *(CANONICAL.replace('/**', key) for key in ('cmnet', '/cmnet', '/rov/cmnet', '/**/cmnet')),
        f'{{{FLOW_STYLE}}}',
        f'cmnet: {{{FLOW_STYLE}}}',
        f'rov: {{cmnet: {{ros__parameters: {{{FLOW_STYLE}}}}}}}',
        f'cmnet: {{ros__parameters: {{<<: {{strength: 0}}, {FLOW_STYLE}}}}}',
        f'cmnet: {{{FLOW_STYLE}}}\n/**: {{ros__parameters: {{strength: 0}}}}',
    ],
)
def test_formatting_variants_parse_to_the_same_values(read_config, warnings, text):
    assert read_config(text) == EXPECTED
    assert not warnings


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        (CANONICAL.replace('strength', 'strenght'), 'line 4: strenght: .* did you mean strength'),
        (CANONICAL.replace('quality', 'qualty'), 'did you mean compressed.quality'),
        ('cmnet: {compressed: {qualty: 5}}', 'did you mean compressed.quality'),
        ('cmnet: {ros__parameters: {fps: 5}}', 'fps: no such setting'),
        (CANONICAL.replace('1.0', '2'), 'line 4: strength must be in .0, 1., got 2'),
        (CANONICAL.replace('1.0', ''), 'strength must be a number'),
        (CANONICAL.replace('1.0', '{a: 1}'), 'strength.a: no such setting'),
        (CANONICAL + '    strength: 0.5\n', 'line 7: strength is set twice'),
        (CANONICAL.replace('/**', 'enhance_node'), 'node /rov/cmnet, found enhance_node'),
        (CANONICAL.replace('    strength', '   strength'), 'line 4: .* indentation'),
        ('/**:\n  ros__parameters:\n    strength:0.5\n', 'space after the colon'),
        ('weights: missing.safetensors', 'no such file: .*missing.safetensors'),
        ('weights: "a\\0b"', 'weights: cannot access'),
        ('&a {b: *a}', 'nested too deeply'),
        pytest.param('#' * 2**21, 'over 1 MiB', id='huge'),
    ],
)
def test_invalid_file_raises_a_specific_error(read_config, text, message):
    with pytest.raises(InputError, match=message):
        read_config(text)


def test_entries_for_other_nodes_are_ignored_with_a_warning(read_config, warnings):
    assert (
        read_config(CANONICAL + '    frame_id: map\nsonar: {ros__parameters: {enabled: false}}')
        == EXPECTED
    )
    assert 'frame_id' in warnings[0]
    assert 'sonar' in warnings[1]


def test_builtin_ros_parameters_are_forwarded(read_config):
    assert read_config('{use_sim_time: yes, qos_overrides: {/a: {publisher: {depth: 2}}}}') == {
        'use_sim_time': True,
        'qos_overrides./a.publisher.depth': 2,
    }


@pytest.mark.parametrize('name', ['weights', 'detector.weights'])
@pytest.mark.parametrize('raw_path', ['custom.yaml', '~/custom.yaml'])
def test_weights_path_resolves_relative_to_the_file_or_home(
    read_config, tmp_path, monkeypatch, raw_path, name
):
    monkeypatch.setenv('HOME', str(tmp_path))
    assert read_config(f'{name}: {raw_path}') == {name: str(tmp_path / 'custom.yaml')}


def test_inaccessible_file_is_not_reported_as_missing(tmp_path, monkeypatch):
    def deny_access(path, **_):
        raise PermissionError(errno.EACCES, 'Permission denied')

    # File modes cannot deny access to root.
    with monkeypatch.context() as patch:
        patch.setattr(Path, 'stat', deny_access)
        with pytest.raises(InputError, match=r'config: cannot access a\.yaml .*Permission denied'):
            resolve_existing_file('config', 'a.yaml', tmp_path)


def test_mutated_file_parses_or_raises_input_error(read_config):
    rng = random.Random(0)
    outcomes = set()
    for _ in range(500):
        characters = list(CANONICAL)
        for _ in range(rng.randint(1, 3)):
            characters[rng.randrange(len(characters))] = rng.choice(' \n\t:-[]{}&*!?#"~.1\0é')
        try:
            assert read_config(''.join(characters)).keys() <= EXPECTED.keys()
            outcomes.add('parsed')
        except InputError:
            outcomes.add('rejected')
    assert outcomes == {'parsed', 'rejected'}


def test_import_does_not_load_venv_dependencies():
    code = 'import sys, cmnet_ros.settings.parameter_file; print(*sys.modules)'
    modules = subprocess.check_output([sys.executable, '-c', code], cwd=REPOSITORY_ROOT, text=True)
    assert not {'torch', 'numpy', 'cv2'} & set(modules.split())

import json
import pickle
import random
from dataclasses import asdict, replace

import pytest
import torch
from model.equations import randomize_parameters
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.nn.modules.module import register_module_parameter_registration_hook

from cmnet_ros.errors import WeightsError
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.factory import load_weights, save_weights
from cmnet_ros.model.presets import PRESETS
from cmnet_ros.model.render import render_images
from cmnet_ros.model.weights_file import get_bundled_weights_path

SMALL_PRESET = replace(
    PRESETS['compact'], condition_widths=(4, 4), local_widths=(4, 4), base_width=4
)


@pytest.fixture
def model():
    return randomize_parameters(CMNet(SMALL_PRESET))


@pytest.fixture
def weights_path(model, tmp_path):
    path = tmp_path / 'plongée 1.safetensors'
    save_weights(model, path)
    return path


def update_metadata(weights_path, **changes):
    with safe_open(weights_path, 'pt') as reader:
        metadata = reader.metadata() | changes
    save_file(
        {name: tensor.clone() for name, tensor in load_file(weights_path).items()},
        weights_path,
        metadata,
    )


def assert_weights_error(weights_path, message):
    with pytest.raises(WeightsError, match=message) as error:
        load_weights(weights_path)
    assert str(error.value).startswith(f'{weights_path}: ')


def test_saved_network_round_trips_in_evaluation_mode(model, weights_path):
    loaded = load_weights(str(weights_path))
    assert loaded.preset == SMALL_PRESET
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert not loaded.training
    assert not any(parameter.requires_grad for parameter in loaded.parameters())


def test_home_directory_is_expanded(weights_path, monkeypatch):
    monkeypatch.setenv('HOME', str(weights_path.parent))
    assert load_weights(f'~/{weights_path.name}').preset == SMALL_PRESET


@pytest.mark.parametrize('path', [None, ''])
def test_bundled_weights_load_from_any_working_directory(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_weights(path).preset == PRESETS['compact']


def test_bundled_weights_reproduce_released_output():
    model = load_weights()
    ramp = torch.linspace(0, 1, 64).expand(64, 64)
    image = torch.stack([0.2 * ramp * ramp.T, 0.3 + 0.3 * ramp.T, 0.7 - 0.4 * ramp])[None]
    diagonal = render_images(image, model(image))[0, :, [8, 32, 56], [8, 32, 56]].T
    expected = [[0.1562, 0.4605, 0.6895], [0.257, 0.5095, 0.5915], [0.3574, 0.5602, 0.4712]]
    torch.testing.assert_close(diagonal, torch.tensor(expected), rtol=0, atol=2e-4)


def test_bundled_weights_are_under_3_mb():
    assert get_bundled_weights_path().stat().st_size < 3_000_000


@pytest.mark.parametrize(
    ('name', 'message'),
    [('absent', 'No such file'), ('.', 'Is a directory'), ('x' * 300, 'too long')],
    ids=['missing', 'directory', 'long'],
)
def test_unreadable_path_is_rejected(tmp_path, name, message):
    assert_weights_error(tmp_path / name, message)


@pytest.mark.parametrize('end_offset', [0, 5, 100, -1000, -1])
def test_truncated_file_is_rejected(weights_path, end_offset):
    weights_path.write_bytes(weights_path.read_bytes()[:end_offset])
    assert_weights_error(weights_path, 'truncated')


def test_flipped_bit_in_tensor_fails_checksum(weights_path):
    content = bytearray(weights_path.read_bytes())
    content[-4] ^= 1
    weights_path.write_bytes(content)
    assert_weights_error(weights_path, 'checksum mismatch')


def test_corrupt_header_is_rejected_or_loads_identical_tensors(model, weights_path):
    original = weights_path.read_bytes()
    rng = random.Random(0)
    header_size = 8 + int.from_bytes(original[:8], 'little')
    for _ in range(150):
        content = bytearray(original)
        content[rng.randrange(rng.choice([500, header_size]))] = rng.choice(b'0129-.,e"[{ \xff')
        weights_path.write_bytes(content)
        try:
            loaded = load_weights(weights_path)
        except WeightsError:
            continue
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_git_lfs_pointer_is_reported(weights_path):
    weights_path.write_text(
        f'version https://git-lfs.github.com/spec/v1\noid sha256:{"0" * 64}\nsize 9\n'
    )
    assert_weights_error(weights_path, 'git lfs pull')


def test_pickle_file_is_rejected(weights_path):
    weights_path.write_bytes(pickle.dumps({'weight': [1.0] * 20}))
    assert_weights_error(weights_path, 'not a safetensors file')


def test_file_without_cmnet_metadata_is_rejected(weights_path):
    save_file({'weight': torch.ones(3)}, weights_path)
    assert_weights_error(weights_path, 'not CM-Net weights')


def test_newer_format_is_rejected_with_update_hint(weights_path):
    update_metadata(weights_path, cmnet_format='4')
    assert_weights_error(weights_path, 'format 4.*update')


@pytest.mark.parametrize('value', [float('nan'), float('inf')])
def test_non_finite_weights_are_rejected(model, weights_path, value):
    model.gg.head.bias[0] = value
    save_weights(model, weights_path)
    assert_weights_error(weights_path, 'NaN or infinity')


@pytest.mark.parametrize(
    'change',
    [
        {'stages': 'acm+le'},
        {'local_contrast': False},
        {'condition': 'cfb', 'local_contrast': False},
        {'heads': 4},
        {'local_widths': [4096] * 8},
    ],
)
def test_mismatched_preset_is_rejected_before_allocation(weights_path, change):
    def assert_is_meta(_module, _name, parameter):
        assert parameter.is_meta

    update_metadata(weights_path, preset=json.dumps(asdict(SMALL_PRESET) | change))
    with register_module_parameter_registration_hook(assert_is_meta):
        assert_weights_error(weights_path, 'do not match its preset')


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        ({'lattice': 100_000}, r'lattice .* \[2, 65\], got 100000'),
        ({'lattice': 1}, r'lattice .* \[2, 65\], got 1'),
        ({'lattice': 17.0}, 'lattice must be an integer .* got 17.0'),
        ({'local_widths': [4] * 1000}, r'length of local_widths .* \[1, 8\], got 1000'),
        ({'local_widths': []}, r'length of local_widths .* \[1, 8\], got 0'),
        ({'local_widths': [4, 5000]}, r'local_widths\[1\] .* \[1, 4096\], got 5000'),
        ({'condition_widths': 4}, 'int'),
        ({'base_width': 10**30}, r'base_width .* \[1, 4096\]'),
        ({'resolution': '64'}, "resolution .* got '64'"),
        ({'condition_dropout': 7}, r'condition_dropout .* \[0, 1\), got 7'),
        ({'heads': 0}, 'heads .* got 0'),
        ({'heads': 3}, r'heads must divide the widths \(16, 4\).* got 3'),
        ({'stages': 'gg+le+acm'}, 'stages must be one of'),
        ({'stages': 'le+acm+gg'}, 'requires maps to be false'),
        ({'condition': 'mlp'}, "condition must be one of .* got 'mlp'"),
        ({'levels': False}, 'requires levels to be true'),
        ({'condition': 'cfb'}, "local_contrast requires condition 'strided'"),
        ({'stages': 'acm'}, 'local_contrast requires .* an LE stage'),
        ({'local_pooling': 3}, 'local_contrast requires .* local_pooling of 2, 4, 8 or 16'),
        ({'unknown': 1}, 'unknown'),
    ],
)
def test_invalid_preset_field_is_rejected(weights_path, change, message):
    update_metadata(weights_path, preset=json.dumps(asdict(SMALL_PRESET) | change))
    assert_weights_error(weights_path, f'preset is not valid .*{message}')


@pytest.mark.parametrize('text', ['', '{}', 'null', pytest.param('[' * 100_000, id='nested')])
def test_malformed_preset_json_is_rejected(weights_path, text):
    update_metadata(weights_path, preset=text)
    assert_weights_error(weights_path, 'preset is not valid')

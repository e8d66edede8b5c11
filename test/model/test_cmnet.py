from dataclasses import replace

import numpy as np
import pytest
import torch
from model import equations
from model.equations import (
    assert_tensor_close,
    get_weight_arrays,
    make_random_array,
    randomize_parameters,
    select_by_prefix,
    to_batch,
)

from cmnet_ros import Enhancer
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.factory import save_weights
from cmnet_ros.model.local_enhancement import MultiHeadReinforcement
from cmnet_ros.model.presets import PRESETS
from cmnet_ros.model.render import render_images

NARROW_PAPER = replace(PRESETS['paper'], local_widths=(4, 8, 8, 8, 8), global_width=8)
COMPACT_V2 = replace(PRESETS['compact'], local_contrast=False)
TABLE_4_STAGES = ['acm', 'acm+le', 'le+acm+gg', 'acm+le+gg']


@pytest.fixture(scope='module')
def networks():
    return {name: CMNet(preset).eval().requires_grad_(False) for name, preset in PRESETS.items()}


@pytest.fixture(scope='module')
def compact_model():
    return randomize_parameters(CMNet(PRESETS['compact']), 0.1)


def compute_reference_output(model, image):
    """Apply the preset's stages in order to every pixel, without a LUT."""
    stages = {
        'acm': equations.compute_acm,
        'le': lambda weights, x: x + equations.compute_le(weights, x, depth=4, heads=4),
        'gg': lambda weights, x: equations.compute_gg(weights, x, heads=4),
    }
    for name in model.preset.stages.split('+'):
        image = stages[name](select_by_prefix(get_weight_arrays(model), name), image)
    return image


@pytest.mark.parametrize('name', PRESETS)
@pytest.mark.parametrize('size', [(1, 1), (1, 18), (21, 5), (17, 33)])
def test_presets_accept_any_image_size(networks, name, size):
    image = to_batch(make_random_array(3, *size))
    result = render_images(image, networks[name](image))
    assert result.shape == image.shape
    assert result.isfinite().all()


def test_paper_preset_has_64_to_1024_le_channels(networks):
    stage = networks['paper'].le
    widths = [stage.stem.out_channels, *(down.out_channels for down in stage.downs)]
    assert widths == [64, 128, 256, 512, 1024]


@pytest.mark.parametrize('stages', TABLE_4_STAGES)
def test_table_4_variant_matches_reference_stages(stages):
    model = randomize_parameters(CMNet(replace(NARROW_PAPER, stages=stages)), 0.1)
    image = make_random_array(3, 19, 26)
    result = render_images(to_batch(image), model(to_batch(image)))[0]
    # LUT interpolation is the only difference.
    np.testing.assert_allclose(result, compute_reference_output(model, image), atol=0.5 / 255)


def test_enhancer_at_resolution_0_matches_reference_network(tmp_path):
    model = randomize_parameters(CMNet(NARROW_PAPER), 0.1)
    model.gg.head.bias += 0.5 - torch.from_numpy(
        compute_reference_output(model, make_random_array(3, 4, 4)).mean((1, 2))
    )
    save_weights(model, tmp_path / 'paper.safetensors')
    pixels = (make_random_array(19, 26, 3) * 255).astype(np.uint8)
    result = Enhancer(tmp_path / 'paper.safetensors', 'cpu', resolution=0).enhance(pixels)
    expected = (
        compute_reference_output(model, pixels.transpose(2, 0, 1) / 255)
        .transpose(1, 2, 0)
        .clip(0, 1)
        * 255
    )
    assert expected.std() > 5
    np.testing.assert_allclose(result, expected, atol=1)


@pytest.mark.parametrize('mhr_count', [3, 4, 5])
def test_table_5_variant_has_expected_mhr_count(mhr_count):
    model = CMNet(replace(NARROW_PAPER, local_widths=(4,) * (mhr_count + 1)))
    assert sum(isinstance(block, MultiHeadReinforcement) for block in model.modules()) == mhr_count
    assert model(to_batch(make_random_array(3, 9, 35))).maps.shape == (1, 6, 9, 35)


@pytest.mark.parametrize('stages', ['acm', 'acm+le', 'acm+le+gg'])
def test_compact_preset_without_local_contrast_accepts_fewer_stages_and_odd_sizes(stages):
    model = CMNet(replace(COMPACT_V2, stages=stages))
    assert model(to_batch(make_random_array(3, 64, 67))).maps.shape == (1, 6, 8, 9)


@pytest.mark.parametrize('stages', ['acm+le', 'acm+le+gg'])
def test_maps_with_local_contrast_have_a_fixed_size(stages):
    model = CMNet(replace(PRESETS['compact'], stages=stages))
    correction = model(to_batch(make_random_array(3, 64, 67)))
    assert correction.maps.shape == (1, 6, 32, 32)
    assert correction.detail.shape == (1, 2, 32, 32)


def test_lut_samples_acm_and_is_indexed_by_blue_green_red(compact_model):
    image = to_batch(make_random_array(3, 64, 64))
    color = torch.tensor([2, 7, 5]).reshape(1, 3, 1) / 16
    condition = compact_model.predict_condition(compact_model.analyze_scene(image, None))
    expected = compact_model.acm.map_colors(color, condition.vector)
    assert_tensor_close(compact_model(image).table[..., 5, 7, 2], expected[0, :, 0].numpy())


def test_gain_and_offset_without_local_contrast_are_bounded():
    model = randomize_parameters(CMNet(COMPACT_V2), 0.3)
    maps = model(to_batch(make_random_array(3, 64, 64))).maps
    assert 0.49 < maps[:, :3].min() < maps[:, :3].max() < 2.02
    assert -0.301 < maps[:, 3:].min() < maps[:, 3:].max() <= 0


def test_correction_is_independent_of_other_images_in_batch(compact_model):
    images = torch.from_numpy(make_random_array(2, 3, 64, 64))
    images[0] *= 0.3
    for batched, single in zip(compact_model(images), compact_model(images[1:]), strict=True):
        assert_tensor_close(single, batched[1].numpy())


def test_bgr_correction_matches_rgb_correction(compact_model):
    image = to_batch(make_random_array(3, 20, 30))
    correction = compact_model(image)
    expected = render_images(image, correction).flip(1)[0].numpy()
    assert_tensor_close(
        render_images(image.flip(1), correction.to_bgr(lambda array: array.flip(1))), expected
    )

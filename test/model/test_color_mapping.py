import numpy as np
import pytest
import torch
from model import equations
from model.equations import (
    assert_tensor_close,
    get_weight_arrays,
    make_random_array,
    randomize_parameters,
    to_batch,
)

from cmnet_ros.model import color_mapping
from cmnet_ros.model.color_mapping import apply_levels, gate_levels, measure_levels
from cmnet_ros.model.presets import PRESETS
from cmnet_ros.model.scene_analysis import Scene

# ITU-R BT.709's primaries under D65, from OpenCV's documentation.
BT709_RGB_TO_XYZ = [
    [0.412453, 0.357580, 0.180423],
    [0.212671, 0.715160, 0.072169],
    [0.019334, 0.119193, 0.950227],
]


def test_color_matrices_match_paper_and_approximate_bt709():
    mapping = color_mapping.AdaptiveColorMapping(PRESETS['paper'])
    primaries = torch.eye(3)[None]
    to_xyz = mapping.to_xyz(primaries)[0]
    to_rgb = mapping.to_rgb(primaries)[0]
    np.testing.assert_allclose(to_xyz, equations.M1, rtol=1e-7)
    np.testing.assert_allclose(to_rgb, equations.M2, rtol=1e-7)
    np.testing.assert_allclose(to_xyz, BT709_RGB_TO_XYZ, atol=2e-5)
    np.testing.assert_allclose(to_rgb, np.linalg.inv(BT709_RGB_TO_XYZ), atol=1e-5)


@pytest.mark.parametrize(
    ('block', 'equation'),
    [
        (color_mapping.ModulatedLayer(3, 5, 4), equations.compute_modulated_layer),
        (color_mapping.BaseModule(8, 4), equations.compute_base_module),
    ],
    ids=['gfm', 'base module'],
)
def test_modulation_follows_equations_4_to_6(block, equation):
    colors = make_random_array(3, 1, 20)
    vector = make_random_array(4)
    expected = equation(get_weight_arrays(randomize_parameters(block)), colors, vector)
    assert_tensor_close(block(to_batch(colors[:, 0]), to_batch(vector)), expected[:, 0])


@pytest.mark.parametrize('size', [(6, 8), (5, 7), (1, 1)])
def test_color_feature_block_follows_equation_7(size):
    block = randomize_parameters(color_mapping.ColorFeatureBlock(3, 8))
    image = make_random_array(3, *size)
    assert_tensor_close(
        block(to_batch(image)), equations.compute_cfb(get_weight_arrays(block), image)
    )


def test_condition_module_follows_equation_8():
    module = randomize_parameters(color_mapping.ConditionModule(3, PRESETS['paper']))
    image = make_random_array(3, 35, 20)
    assert_tensor_close(
        module(to_batch(image), Scene(to_batch(image))),
        equations.compute_condition_module(get_weight_arrays(module), image),
    )


def test_condition_module_applies_dropout_in_training():
    module = color_mapping.ConditionModule(3, PRESETS['paper']).train()
    image = to_batch(make_random_array(3, 8, 8))
    assert not torch.equal(module(image, Scene(image)), module(image, Scene(image)))


def test_acm_follows_equations_2_to_9():
    mapping = randomize_parameters(color_mapping.AdaptiveColorMapping(PRESETS['paper']), 0.1)
    image = make_random_array(3, 9, 14)
    mapped = mapping(to_batch(image), mapping.predict_condition(Scene(to_batch(image))))
    assert_tensor_close(mapped, equations.compute_acm(get_weight_arrays(mapping), image))


def test_leveled_mapping_preserves_black_with_random_weights():
    mapping = randomize_parameters(color_mapping.LeveledColorMapping(PRESETS['compact']), 0.1)
    condition = mapping.predict_condition(Scene(to_batch(make_random_array(3, 64, 64) * 0.5 + 0.3)))
    assert_tensor_close(mapping(torch.zeros(1, 3, 2, 2), condition), np.zeros((3, 2, 2)))


def test_untrained_leveled_mapping_has_zero_residual():
    mapping = color_mapping.LeveledColorMapping(PRESETS['compact'])
    colors = make_random_array(3, 50)
    assert_tensor_close(
        mapping.map_colors(to_batch(colors), to_batch(make_random_array(48))).detach(), colors
    )


def test_strided_condition_distinguishes_texture_from_uniform_color():
    mapping = randomize_parameters(color_mapping.LeveledColorMapping(PRESETS['compact']), 0.1)
    flat = make_random_array(3, 32, 32)
    flat = flat.repeat(2, 1).repeat(2, 2).clip(0.3, 0.7)
    flat[:, :8], flat[:, -8:] = 0, 1  # Fixes the black and white points.
    striped = flat.copy()
    striped[:, 8:-8] += np.tile([0.1, -0.1], 32)
    vectors = [
        mapping.predict_condition(Scene(to_batch(image))).vector for image in (flat, striped)
    ]
    assert (vectors[0] - vectors[1]).abs().max() > 1e-3


def test_levels_points_are_means_of_16_extreme_values():
    image = make_random_array(3, 12, 12)
    ordered = np.sort(image.reshape(3, -1))
    dark, bright = measure_levels(to_batch(image))
    assert_tensor_close(dark.flatten(1), ordered[:, :16].mean(1))
    assert_tensor_close(bright.flatten(1), ordered[:, -16:].mean(1))


@pytest.mark.parametrize(
    ('value', 'expected_points'), [(0, [0, 0.125]), (0.5, [0.5, 0.625]), (1, [0.875, 1])]
)
def test_levels_points_of_uniform_image_have_minimum_span(value, expected_points):
    measured = measure_levels(torch.full((1, 3, 8, 8), float(value)))
    assert [point[0, 0].item() for point in measured] == expected_points


@pytest.mark.parametrize(('gate', 'expected_points'), [(0.0, [0, 1]), (1.0, [0.2, 0.6])])
def test_gates_interpolate_between_identity_and_measured_levels(gate, expected_points):
    dark = torch.full((1, 3, 1, 1), 0.2)
    bright = torch.full((1, 3, 1, 1), 0.6)
    gated = gate_levels(dark, bright, torch.full((1, 6), gate))
    assert [point[0, 0].item() for point in gated] == pytest.approx(expected_points)


def test_levels_curve_stretches_without_clipping():
    values = torch.tensor([0, 0.08, 0.3, 0.4, 0.5, 0.92, 1])
    curve = apply_levels(values, torch.tensor(0.2), torch.tensor(0.6))
    assert curve.tolist() == pytest.approx([0, 0.01, 0.25, 0.5, 0.75, 0.99, 1])

"""The analytic gains, with an identity color mapping and the amounts at their maximum."""

import math

import pytest
import torch
import torch.nn.functional as F
from model.equations import make_random_array, to_batch

from cmnet_ros.model.correction import Correction
from cmnet_ros.model.layers import measure_noise
from cmnet_ros.model.local_contrast import OUTPUT_COUNT, LocalContrast, decode_outputs
from cmnet_ros.model.render import amplify_detail, apply_maps

LEVEL = 1 / 255
# The limits on the gain from input to output, and on the denoising.
MAX_COLOR_GAIN = 10
MAX_LUMA_GAIN = 26
MAX_DENOISE_THRESHOLD = 6 * LEVEL
ONES = torch.ones(1, 1, 32, 32)


def make_texture(amplitude):
    """Return gray cells with a uniform distribution of width `amplitude`."""
    return (0.5 + (to_batch(make_random_array(1, 32, 32)) - 0.5) * amplitude).expand(1, 3, -1, -1)


def measure_statistics(cells, noise_level=0.25 * LEVEL, validity=ONES, slope=1):
    mapped = 0.5 + (cells - 0.5) * slope
    noise_level = torch.full((1, 1, 1, 1), noise_level)
    return LocalContrast().measure_statistics(cells, mapped, validity, noise_level)


def add_local_contrast(statistics, clarity=1.0):
    maps = torch.cat([ONES] * 3 + [ONES * 0] * 3, 1)
    black = torch.zeros(1, 3, 1, 1)
    correction = Correction.from_color_mapping(black, black + 1, torch.zeros(1, 3, 2, 2, 2), maps)
    amounts = torch.cat([ONES, ONES, ONES * statistics.noise_level], 1)
    return LocalContrast()(correction, statistics, amounts, torch.tensor(clarity))


def render_cells(cells, correction):
    return amplify_detail(apply_maps(cells, correction.maps), correction.detail)


def compute_luma_gain(correction):
    return correction.maps[:, :1] * (1 + correction.detail[:, :1])


def test_slope_is_the_gain_of_the_color_mapping():
    assert measure_statistics(make_texture(0.1), slope=3).slope.item() == pytest.approx(3, rel=0.01)


def test_faint_texture_gains_contrast_and_keeps_its_mean():
    cells = make_texture(0.05)
    output = render_cells(cells, add_local_contrast(measure_statistics(cells)))
    assert output.std() > 5 * cells.std()
    assert output.mean().item() == pytest.approx(cells.mean().item(), abs=2 * LEVEL)


def test_gain_is_lower_next_to_a_lamp():
    cells = make_texture(0.03).clone()
    cells[..., 3:6, 3:6] = 1
    gain = compute_luma_gain(add_local_contrast(measure_statistics(cells)))[0, 0]
    assert gain[4, 7] < gain[24, 24] / 2


@pytest.mark.parametrize('slope', [1, 4])
def test_total_gain_approaches_its_limits_on_a_faint_noiseless_texture(slope):
    statistics = measure_statistics(make_texture(0.005), noise_level=1e-6, slope=slope)
    correction = add_local_contrast(statistics)
    color_gain = correction.maps[:, :3] * statistics.slope
    assert 0.8 * MAX_COLOR_GAIN < color_gain.max() <= MAX_COLOR_GAIN
    luma_gain = compute_luma_gain(correction) * statistics.slope
    assert 0.8 * MAX_LUMA_GAIN < luma_gain.max() <= MAX_LUMA_GAIN


@pytest.mark.parametrize('sigma_levels', [2, 8])
def test_pure_noise_gains_no_contrast(sigma_levels):
    noise = torch.randn(1, 1, 512, 512, generator=torch.Generator().manual_seed(0))
    frame = (0.5 + noise * sigma_levels * LEVEL).expand(1, 3, -1, -1)
    statistics = measure_statistics(F.avg_pool2d(frame, 16), measure_noise(frame).mean().item())
    assert compute_luma_gain(add_local_contrast(statistics, clarity=2.0)).max() < 1.01


def test_gradient_of_light_gains_no_contrast():
    ramp = torch.linspace(0.2, 0.8, 32).expand(1, 3, 32, 32)
    correction = add_local_contrast(measure_statistics(ramp), clarity=2.0)
    torch.testing.assert_close(render_cells(ramp, correction), ramp, rtol=0, atol=0.1 * LEVEL)


def test_covered_cells_gain_no_contrast():
    validity = ONES.clone()
    validity[..., :8] = 1e-3
    statistics = measure_statistics(make_texture(0.05), validity=validity)
    gain = compute_luma_gain(add_local_contrast(statistics))
    assert gain[..., :8].max() < 1.05
    assert gain[..., 8:].min() > 3


def test_black_next_to_a_texture_rises_by_less_than_one_level():
    cells = make_texture(0.05).clone()
    cells[..., :8] = 0
    output = render_cells(cells, add_local_contrast(measure_statistics(cells), clarity=2.0))
    assert output[..., :8].max() < LEVEL


def test_clarity_0_changes_nothing():
    cells = make_texture(0.05)
    correction = add_local_contrast(measure_statistics(cells, LEVEL), clarity=0.0)
    assert torch.equal(render_cells(cells, correction), cells)
    assert correction.denoise_threshold.item() == 0


def test_gain_rises_with_clarity_and_the_global_maps_do_not():
    statistics = measure_statistics(make_texture(0.05))
    corrections = [add_local_contrast(statistics, step / 4) for step in range(9)]
    assert (torch.cat([*map(compute_luma_gain, corrections)]).diff(dim=0) > 0).all()
    for correction in corrections:
        assert correction.average_local_maps().maps.flatten().tolist() == [1, 1, 1, 0, 0, 0]


def test_denoising_rises_with_the_noise_up_to_its_limit():
    low, medium, high = (
        add_local_contrast(measure_statistics(make_texture(0.2), levels * LEVEL)).denoise_threshold
        for levels in (0.5, 1, 8)
    )
    assert 0 < low < medium < high
    assert high.item() == pytest.approx(MAX_DENOISE_THRESHOLD)


@pytest.mark.parametrize(('output', 'log_gain', 'offset'), [(-99, -1.5, 0), (99, 1.5, -0.3)])
def test_predicted_gain_offset_and_amounts_are_bounded(output, log_gain, offset):
    outputs = torch.full((1, OUTPUT_COUNT, 8, 8), float(output))
    maps, amounts = decode_outputs(outputs, measure_statistics(make_texture(0.2)))
    expected = torch.tensor([math.exp(log_gain)] * 3 + [offset] * 3).reshape(1, 6, 1, 1)
    torch.testing.assert_close(maps, expected.expand(1, 6, 32, 32))
    torch.testing.assert_close(amounts[:, :2], ONES.expand(1, 2, -1, -1) * (output > 0))


def test_open_water_gets_uniform_maps_whatever_the_outputs():
    outputs = to_batch(make_random_array(OUTPUT_COUNT, 8, 8))
    open_water_maps, textured_maps = (
        decode_outputs(outputs, measure_statistics(make_texture(amplitude)))[0]
        for amplitude in (0, 0.2)
    )
    assert open_water_maps.std((2, 3)).max() < 1e-5
    assert textured_maps.std((2, 3)).max() > 0.05

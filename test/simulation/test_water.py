import math

import numpy as np
import pytest

from cmnet_ros.simulation.water import WATER_TYPES, WaterModel

WATER = WaterModel(absorption_per_m=(0.3, 0.1, 0.05), scattering_per_m=(0.1, 0.1, 0.2))
NON_SCATTERING_WATER = WaterModel(absorption_per_m=(0.3, 0.1, 0.05), scattering_per_m=(0, 0, 0))


def simulate_pixel(water, gray, range_m, depth_m=0):
    image = np.full((1, 1, 3), gray)
    return water.simulate_underwater(image, np.full((1, 1), range_m), depth_m)[0, 0]


def test_zero_range_and_depth_leave_scene_unchanged():
    assert simulate_pixel(WATER, 0.7, range_m=0) == pytest.approx([0.7] * 3)


@pytest.mark.parametrize('range_m', [0.5, 2, 10])
def test_contrast_follows_beer_lambert_law(range_m):
    contrast = simulate_pixel(WATER, 1, range_m) - simulate_pixel(WATER, 0, range_m)
    assert contrast == pytest.approx([math.exp(-c * range_m) for c in (0.4, 0.2, 0.25)], rel=1e-5)


def test_backscatter_is_half_saturated_at_half_transmission():
    half_transmission_range_m = math.log(2) / 0.2
    assert simulate_pixel(WATER, 0, half_transmission_range_m)[1] == pytest.approx(
        simulate_pixel(WATER, 0, 1000)[1] / 2
    )


def test_non_scattering_water_preserves_black():
    assert simulate_pixel(NON_SCATTERING_WATER, 0, range_m=5) == pytest.approx([0] * 3)


def test_depth_attenuates_channels_relative_to_least_attenuated():
    expected = [math.exp(-2.5), math.exp(-0.5), 1]
    assert simulate_pixel(NON_SCATTERING_WATER, 1, range_m=0, depth_m=10) == pytest.approx(expected)


def test_attenuation_uses_per_pixel_range():
    image = NON_SCATTERING_WATER.simulate_underwater(
        np.ones((1, 2, 3)), np.array([[1.0, 3.0]]), depth_m=0
    )
    assert image[0, :, 0] == pytest.approx([math.exp(-0.3), math.exp(-0.9)])


@pytest.mark.parametrize(('name', 'channel'), [('ocean', 2), ('coastal', 1), ('harbor', 1)])
def test_open_ocean_is_blue_and_inshore_water_is_green(name, channel):
    assert simulate_pixel(WATER_TYPES[name], 0, range_m=1000, depth_m=10).argmax() == channel

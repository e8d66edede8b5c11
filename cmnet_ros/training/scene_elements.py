"""The random elements that the scene augmentations share. Arrays are as in `augmentation.py`."""

import cv2
import numpy as np
from numpy.random import Generator

from cmnet_ros.color.baselines import compute_levels_gain_offset
from cmnet_ros.common.arrays import Floats
from cmnet_ros.simulation.water import WATER_TYPES, WaterModel

Example = tuple[Floats, Floats]
"""An input image and its target."""

# Blending in some of the original reference limits the gain in scenes with no true white.
_LEVELED_WEIGHT = 0.93


def level_reference(reference: Floats) -> Floats:
    gain, offset = compute_levels_gain_offset(reference[0])
    return np.asarray(
        reference + ((reference * gain + offset).clip(0, 1) - reference) * _LEVELED_WEIGHT
    )


def scale_saturation(image: Floats, saturation: float) -> Floats:
    gray = image.mean(-1, keepdims=True)
    return np.asarray(gray + (image - gray) * saturation)


def sample_water(rng: Generator) -> WaterModel:
    water = list(WATER_TYPES.values())[rng.integers(len(WATER_TYPES))]
    red, green, blue = water.absorption_per_m * np.exp(rng.normal(0, 0.2, 3))
    return WaterModel((red, green, blue), water.scattering_per_m)


def sample_smooth_field(views: Floats, rng: Generator) -> Floats:
    """Sample low-frequency noise of shape (S, S, 1) in [0, 1]."""
    knots = rng.random((rng.integers(2, 4), 2), np.float32)
    return cv2.resize(knots, views.shape[1:3], interpolation=cv2.INTER_CUBIC).clip(0, 1)[..., None]


def sample_spotlight(views: Floats, rng: Generator) -> Floats:
    """Sample an elliptical Gaussian light intensity of shape (S, S, 1) in [0, 1]."""
    axis = np.linspace(0, 1, views.shape[1])
    radius = np.exp(rng.uniform(-1.4, 0.7))
    x = (axis[None, :, None] - rng.uniform(0.2, 0.8)) / (radius * rng.uniform(1, 2))
    y = (axis[:, None, None] - rng.uniform(0.4, 1.1)) / radius
    return np.asarray(np.exp(-(x**2) - y**2) * 0.995 + 0.005 * rng.random() ** 3)

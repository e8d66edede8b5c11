"""Scene augmentations that generate training examples, and constraints on their targets.

Public datasets contain few lamp-lit, black-water, empty or in-air frames, so most scenes teach
the network not to overcorrect those.

A scene function takes and returns arrays of shape (2, S, S, 3), two views of the same crop: the
area-averaged thumbnail, which is the network's input, and point-sampled pixels, which keep the
noise and highlights of a full-resolution frame.

The order of random draws determines the batches, so changing it alters resumed runs.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from cmnet_ros.color.spaces import linear_to_srgb, srgb_to_linear
from cmnet_ros.common.arrays import Floats
from cmnet_ros.training import visibility_scenes
from cmnet_ros.training.scene_elements import (
    Example,
    level_reference,
    sample_smooth_field,
    sample_spotlight,
    sample_water,
    scale_saturation,
)

# Black, white, warm light, orange, red, yellow and blue.
_PATCH_COLORS = np.array(
    [
        (0.02, 0.02, 0.02),
        (1.1, 1.1, 1.1),
        (1.2, 1.0, 0.6),
        (1.0, 0.45, 0.15),
        (0.8, 0.12, 0.12),
        (1.0, 0.85, 0.2),
        (0.15, 0.2, 0.6),
    ]
)

_MAX_TARGET_VALUE = 0.975
_NOISE_FLOOR = 0.04
_CAST_WINDOW_FRACTION = 0.25  # The blur window, as a fraction of the image size.


def make_real_example(raw: Floats, reference: Floats, _: Generator) -> Example:
    """Keep the input, and level the reference so that all targets have a consistent style."""
    return raw, level_reference(reference)


def make_varied_example(raw: Floats, reference: Floats, rng: Generator) -> Example:
    """Randomize the haze, saturation, gamma and channel gains of the input."""
    image = raw + (reference - raw) * max(0, rng.uniform(-1.2, 0.6))
    image = scale_saturation(image, rng.uniform(0.75, 1.15)).clip(0)
    image = image ** np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.04, 3)).astype(np.float32)
    image *= np.exp(rng.normal(0, 0.12, 3) + rng.normal(-0.05, 0.15)).astype(np.float32)
    haze = rng.uniform(0, 0.5) ** 2 * 2 * sample_smooth_field(raw, rng)
    return image + (image[0].mean((0, 1)) - image) * haze, level_reference(reference)


def make_glare_example(raw: Floats, reference: Floats, rng: Generator) -> Example:
    """Add glare from the sun or a lamp, which stays white in the target."""
    glow = sample_spotlight(raw, rng)[::-1] ** rng.uniform(8, 40) * rng.uniform(1, 2.5)
    clear = level_reference(reference)
    return raw + glow, clear + (1 - clear) * glow.clip(0, 1)


def make_mono_example(raw: Floats, reference: Floats, rng: Generator) -> Example:
    """Convert to grayscale, so that the target differs only in contrast."""
    hazy, clear = (
        views.mean(-1, keepdims=True).repeat(3, -1)
        for views in make_varied_example(raw, reference, rng)
    )
    return hazy, level_reference(clear)


def make_submerged_example(_: Floats, reference: Floats, rng: Generator) -> Example:
    """Apply the daylight water model to the leveled reference."""
    clear = level_reference(reference)
    water = sample_water(rng)
    range_m = (0.3 + sample_smooth_field(clear, rng)[..., 0]) * rng.uniform(0.1, 0.8)
    observed = water.simulate_underwater(
        srgb_to_linear(clear), range_m / water.scattering_per_m[1], rng.uniform(0, 5)
    )
    return linear_to_srgb(observed * rng.uniform(0.5, 1.2)), clear


def make_lamp_example(_: Floats, reference: Floats, rng: Generator) -> Example:
    """Simulate a low-contrast seabed under a tinted spotlight, with marine snow."""
    clear = level_reference(reference)
    detail = scale_saturation(clear, rng.uniform(0.1, 0.9)) - clear[0].mean()
    contrast = rng.uniform(0.15, 1)
    light = sample_spotlight(clear, rng)
    snow = (rng.random(light.shape) < rng.uniform(0, 0.02)) * rng.random(light.shape) ** 3
    snow = snow * np.array([0.01, 0.2])[:, None, None, None]
    warmth = np.array([1, 0.95, 0.55]) ** rng.uniform(0, 1.6)
    tint = warmth * sample_water(rng).compute_ambient_light(rng.uniform(0, 2) ** 2)
    tint = tint / tint.max()
    exposure = np.exp(rng.uniform(-1.3, 0.5))
    observed = (srgb_to_linear(0.5 + detail * contrast) * light + snow) * tint * exposure
    target = (srgb_to_linear(0.5 + detail * contrast**0.65) * light + snow) * 1.15 * exposure**0.4
    # Backscatter is the same in the target, or removing the lamp's yellow would turn it violet.
    backscatter = sample_smooth_field(clear, rng) ** 3 * (1 - light)
    backscatter = backscatter * max(0, rng.uniform(-0.02, 0.05))
    backscatter = backscatter * np.array([0.7, 0.9, 1]) ** rng.uniform(0, 2)
    target = target * warmth**0.35
    return linear_to_srgb(observed + backscatter), linear_to_srgb(target + backscatter)


def make_gear_example(raw: Floats, reference: Floats, rng: Generator) -> Example:
    """Add colored patches, like equipment near the camera, over a scene that needs correction."""
    make_background = (make_real_example, make_varied_example, make_lamp_example)[rng.integers(3)]
    image, target = (views.copy('K') for views in make_background(raw, reference, rng))
    tint = sample_water(rng).compute_ambient_light(rng.uniform(0, 1.5) ** 2)
    for _ in range(rng.integers(1, 3)):
        region, patch_color = _sample_patch(image.shape[1], 0.55, rng)
        color = patch_color * (0.6 + 0.6 * reference[region].mean(-1, keepdims=True))
        image[region] = color * tint
        target[region] = color
    return image, target


def make_air_example(_: Floats, reference: Floats, rng: Generator) -> Example:
    """Simulate an in-air image under white or warm light. The target equals the input."""
    image = _apply_camera_tone(reference, rng) if rng.random() < 0.7 else reference
    # The strongest channel becomes red, so that the image cannot be mistaken for water.
    strongest, *others = np.argsort(-image[0].mean((0, 1)))
    image = image[..., [strongest, *others] if rng.random() < 0.7 else [strongest, *others[::-1]]]
    warmth = np.array([1, 0.72, 0.5]) ** rng.uniform(0, 1.3)
    image = image ** np.exp(rng.normal(0, 0.2) + (1 - warmth) * rng.random())
    image = image * warmth ** rng.random() * rng.uniform(0.7, 1.1)
    image = _add_color_patches(image, rng)
    return image, image


def make_dusk_example(_: Floats, reference: Floats, rng: Generator) -> Example:
    """Simulate blue skylight, which unlike water also lacks green. The target equals the input."""
    image = _apply_camera_tone(reference, rng) ** rng.uniform(1, 2)
    image = scale_saturation(image, rng.uniform(0.1, 0.7))
    sky = (sample_smooth_field(image, rng) * 3 - rng.uniform(0, 2)).clip(0, 1)
    image = image + (rng.uniform(0.2, 0.8) - image) * sky
    blue = np.array([0.6, rng.uniform(0.68, 0.8), 1]) ** rng.uniform(0.3, 1.4)
    image = _add_color_patches(image * blue * rng.uniform(0.5, 1), rng)
    return image, image


def make_photograph_example(_: Floats, photograph: Floats, rng: Generator) -> Example:
    """Vary the exposure and white balance of an in-air image. The target equals the input."""
    warmth = np.array([1, 0.85, 0.7], np.float32) ** rng.uniform(-0.2, 1.2)
    image = scale_saturation(photograph, rng.uniform(0.7, 1.4)).clip(0) ** np.exp(
        rng.normal(0, 0.2)
    )
    image = image * warmth / warmth.max() * rng.uniform(0.75, 1.1)
    return image, image


def make_empty_example(raw: Floats, _: Floats, rng: Generator) -> Example:
    """Simulate open water or a flat color with sensor noise. The target equals the input."""
    color = raw[0].mean((0, 1)) if rng.random() < 0.6 else rng.random(3) ** rng.uniform(1, 3)
    shade = 1 - rng.uniform(0, 0.7) ** 2 * sample_smooth_field(raw, rng)
    noise = rng.normal(0, rng.uniform(0, 0.02), raw.shape) * np.array([0.2, 1])[:, None, None, None]
    image = color * shade + noise
    return image, image


SCENES: dict[str, Callable[[Floats, Floats, Generator], Example]] = {
    'real': make_real_example,
    'varied': make_varied_example,
    'glare': make_glare_example,
    'mono': make_mono_example,
    'submerged': make_submerged_example,
    'lamp': make_lamp_example,
    'gear': make_gear_example,
    'air': make_air_example,
    'dusk': make_dusk_example,
    'empty': make_empty_example,
    'silt': visibility_scenes.make_silt_example,
    'cloud': visibility_scenes.make_cloud_example,
    'water': visibility_scenes.make_open_water_example,
    'night': visibility_scenes.make_night_example,
    'dim': visibility_scenes.make_dim_example,
    'photograph': make_photograph_example,
}
"""Scene functions by their recipe keys."""


def _apply_camera_tone(reference: Floats, rng: Generator) -> Floats:
    """Imitate an in-air camera's tone curve: true black, clipped white and more saturation."""
    saturated = scale_saturation(level_reference(reference), rng.uniform(0.6, 1.8))
    return np.asarray(((saturated - rng.uniform(0, 0.1)) * rng.uniform(1, 1.25)).clip(0, 1))


def _add_color_patches(image: Floats, rng: Generator) -> Floats:
    """Add black, white and saturated patches, like painted objects on deck."""
    output = image.copy('K')
    for _ in range(rng.integers(7)):
        region, patch_color = _sample_patch(image.shape[1], 0.7, rng)
        output[region] = patch_color * (0.6 + 0.6 * output[region].mean(-1, keepdims=True))
    return output


def _sample_patch(size: int, max_scale: float, rng: Generator) -> tuple[tuple[slice, ...], Floats]:
    """Sample a color, and a region of both views whose edges are at most `size * max_scale**2`."""
    top, left = rng.integers(size, size=2)
    height, width = (size * rng.uniform(0.2, max_scale, 2) ** 2).astype(int)
    color = _PATCH_COLORS[rng.integers(len(_PATCH_COLORS))] * rng.uniform(0.75, 1.05, 3) ** 0.5
    return np.s_[:, top : top + height, left : left + width], color


class _CastLimit(NamedTuple):
    """Bounds on a channel's excess over green, which auto levels tend to exaggerate."""

    channel: int
    tolerance: float
    max_increase: float
    """Relative to the input's excess."""
    correction: tuple[float, float, float]
    """The RGB offset that removes an excess of 1."""


_CAST_LIMITS = (
    _CastLimit(0, 0.03, 0.3, (-0.7, 0.3, 0.3)),  # Mud in green water turns red.
    _CastLimit(2, 0.2, 0.1, (0.2, 0.7, -0.3)),  # Open water turns saturated blue.
)


def limit_target_casts(image: Floats, target: Floats) -> Floats:
    """Limit low-frequency red and blue casts in an (H, W, 3) target. Small objects are kept."""
    window = (round(_CAST_WINDOW_FRACTION * len(image)),) * 2
    for limit in _CAST_LIMITS:
        input_excess = image[..., limit.channel] - image[..., 1]
        target_excess = target[..., limit.channel] - target[..., 1]
        allowed = np.maximum(cv2.blur(input_excess, window) + limit.max_increase, limit.tolerance)
        violation = np.minimum(
            cv2.blur(target_excess, window) - allowed, target_excess - limit.tolerance
        )
        target = target + violation.clip(0)[..., None] * limit.correction
    return target


def clamp_target(image: Floats, target: Floats) -> Floats:
    """Clamp an (H, W, 3) target so that it neither raises black nor clips highlights."""
    max_channel = np.maximum(np.maximum(image[..., :1], image[..., 1:2]), image[..., 2:])
    upper_bound = np.minimum(
        max_channel * (1 + (max_channel / _NOISE_FLOOR) ** 2),
        np.maximum(max_channel, _MAX_TARGET_VALUE),
    )
    return np.asarray(np.minimum(target, upper_bound).clip(0))

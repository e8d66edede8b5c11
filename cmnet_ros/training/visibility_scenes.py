"""Scene augmentations for turbid and dark water. Arrays are as in `augmentation.py`."""

import cv2
import numpy as np
from numpy.random import Generator

from cmnet_ros.color.spaces import linear_to_srgb, srgb_to_linear
from cmnet_ros.common.arrays import Floats
from cmnet_ros.training.scene_elements import (
    Example,
    level_reference,
    sample_smooth_field,
    sample_spotlight,
    sample_water,
    scale_saturation,
)

# Below a transmission of 1 / `_MAX_GAIN`, the target fades into that of open water.
_MAX_GAIN = 28
_OPTICAL_DEPTHS = 0.1, 3.7
_BROWN = np.array([1, 0.82, 0.5], np.float32)
_WARM_LIGHT = np.array([1, 0.95, 0.55], np.float32)
_MIDDLE_GRAY = 0.53
_LIT_LUMA = 0.6
# The target keeps this power of the light's falloff.
_FALLOFF_POWER = 0.45


def make_silt_example(_: Floats, reference: Floats, rng: Generator) -> Example:
    """Simulate suspended silt: an uneven veil, forward-scatter blur, and auto exposure."""
    clear = _add_objects(scale_saturation(reference, rng.uniform(0.9, 1.5)), rng)
    clear = _balance_scene(level_reference(clear), rng.uniform(0.6, 1))
    water = sample_water(rng)
    scattering = np.array(water.scattering_per_m, np.float32) + rng.uniform(0, 1.5) ** 2
    attenuation = scattering + np.array(water.absorption_per_m, np.float32)
    optical_depth = _sample_optical_depth(clear, rng)
    transmission = np.exp(optical_depth * (-attenuation / attenuation.min()))
    veil = _sample_veil(clear, scattering / attenuation * rng.uniform(0.2, 0.6), rng)
    direct = _apply_forward_scatter(srgb_to_linear(clear), optical_depth, rng)
    light = 1 - (1 - sample_spotlight(clear, rng)) * rng.uniform(0, 0.9) ** 2
    vignette = _sample_vignette(clear, rng)
    observed = (veil + (direct - veil) * transmission) * light * vignette
    observed = observed * _sample_tint(water.compute_ambient_light(rng.uniform(0, 3) ** 2), rng)
    image = linear_to_srgb(observed * _sample_exposure(observed, rng))
    # Removing all of the falloff would also flatten the scene's own shading.
    falloff = vignette.mean(-1, keepdims=True) ** 0.7
    return image, _fade_target(
        image, _compress_highlights(clear * falloff / falloff.mean()), optical_depth
    )


def make_cloud_example(raw: Floats, reference: Floats, rng: Generator) -> Example:
    """Raise a silt cloud in front of a real frame."""
    optical_depth = _sample_optical_depth(raw, rng) * 0.85
    silt = _BROWN ** rng.uniform(0, 0.7) * rng.uniform(0.3, 0.7)
    color = silt + (raw[0].mean((0, 1)) - silt) * min(rng.uniform(0, 1.5), 1)
    veil = _sample_veil(raw, color, rng)
    direct = _apply_forward_scatter(raw, optical_depth, rng)
    image = veil + (direct - veil) * np.exp(-optical_depth)
    clear = _balance_scene(level_reference(reference), 0.8 * (1 - np.exp(-optical_depth.mean())))
    return image, _fade_target(image, clear, optical_depth + 0.3)


def make_open_water_example(raw: Floats, _: Floats, rng: Generator) -> Example:
    """Simulate water with nothing in view. Its target is the limit of ever thicker silt."""
    color = raw[0].mean((0, 1)) * np.exp(rng.normal(0, 0.15, 3) + rng.normal(0, 0.2))
    color = scale_saturation(color, min(rng.uniform(0, 2), 1.2)).clip(0.02, 0.9)
    is_water = rng.random() < 0.65
    if not is_water:  # Glare, or a white or red surface that fills the view.
        white = np.full(3, rng.uniform(0.7, 1.15))
        color = white if rng.random() < 0.7 else white * [0.8, rng.uniform(0.1, 0.5), 0.15]
    image = color * (1 - max(0, rng.uniform(-0.2, 0.8)) ** 2 * sample_smooth_field(raw, rng))
    image = np.broadcast_to(image, raw.shape)
    return image, _get_open_water_target(image) if is_water else image


def make_night_example(_: Floats, reference: Floats, rng: Generator) -> Example:
    """Simulate a seabed under a lamp in black water. The target lifts all that is not black."""
    clear = level_reference(reference)
    detail = scale_saturation(clear, rng.uniform(0.1, 0.9)) - clear[0].mean()
    contrast = rng.uniform(0.1, 1)
    # Animals keep their own contrast against the mud.
    animals = _add_objects(0.5 + detail * contrast, rng) - (0.5 + detail * contrast)
    animals = scale_saturation(animals, 0.5) * (rng.random() < 0.5) * rng.uniform(0.5, 1.2)
    light = sample_spotlight(clear, rng).astype(np.float32)
    exposure = np.exp(rng.uniform(-2.2, 0.6))
    snow = (rng.random(light.shape) < rng.uniform(0, 0.03)) * rng.random(light.shape) ** 3
    snow = (snow * np.array([0.01, 0.2])[:, None, None, None]).astype(np.float32)
    glow = sample_smooth_field(clear, rng) ** 3 * (1 - light) * max(0, rng.uniform(-0.02, 0.07))
    warmth = _WARM_LIGHT ** rng.uniform(0, 1.6)
    tint = warmth * sample_water(rng).compute_ambient_light(rng.uniform(0, 2) ** 2)
    # Cameras render the lamp's backscatter from blue-green to violet.
    glow_tint = np.array([rng.uniform(0.5, 1.05), rng.uniform(0.8, 1), 1], np.float32)
    seabed = (srgb_to_linear(0.5 + detail * contrast + animals) * light + snow) * (
        tint / tint.max()
    )
    black_level = max(0, rng.uniform(-0.03, 0.05))
    image = linear_to_srgb((seabed + glow * glow_tint) * exposure) - black_level

    seabed = (srgb_to_linear(0.5 + detail * contrast**0.6 + animals) * light + snow) * warmth**0.25
    neutral = (
        linear_to_srgb((seabed + glow * np.array([0.8, 0.95, 1], np.float32)) * exposure)
        - black_level
    )
    luma = (linear_to_srgb((0.214 * light + glow) * exposure) - black_level).clip(0.02)
    gain = (_LIT_LUMA / luma) ** (1 - _FALLOFF_POWER) * (0.5 / luma.max()) ** 0.2
    return image, _compress_highlights(neutral.clip(0) * gain.clip(max=5))


def make_dim_example(raw: Floats, reference: Floats, rng: Generator) -> Example:
    """Underexpose a real frame, evenly or outside of a lamp's cone."""
    light = 1 - (1 - sample_spotlight(raw, rng) ** 0.45) * min(max(0, rng.uniform(-0.7, 1.3)), 1)
    exposure = np.exp(rng.uniform(-1.9, -0.2))
    brightness = (light / light.max()) ** _FALLOFF_POWER * min(1, exposure / 0.25) ** 0.5
    return raw * np.float32(light * exposure), level_reference(reference) * np.float32(brightness)


def _add_objects(image: Floats, rng: Generator) -> Floats:
    """Paint textured shapes of any color, which public datasets have few of."""
    size = image.shape[1]
    labels = np.zeros((size, size), np.uint8)
    count = max(0, int(rng.integers(-10, 16)))
    for label in range(1, count + 1):
        axes = size * rng.uniform(0.2, 0.5) ** 2 * rng.uniform(0.7, 1.4, 2)
        box = tuple(rng.uniform(0, size, 2)), tuple(axes), rng.uniform(0, 180)
        if rng.random() < 0.5:
            cv2.ellipse(labels, box, (label,), cv2.FILLED)
        else:
            cv2.fillConvexPoly(labels, cv2.boxPoints(box).astype(np.int32), (label,))
    colors = rng.random((count + 1, 3), np.float32) ** np.array([0.9, 1.2, 1.5], np.float32)
    colors = scale_saturation(colors, rng.uniform(0.6, 1.3)).clip(0.03, 1)
    texture = 1 + (image.mean(-1, keepdims=True) - 0.5) * rng.uniform(0, 1.2)
    return np.where(labels[..., None] > 0, colors[labels] * texture * 0.9, image).clip(0, 1)


def _balance_scene(clear: Floats, amount: float) -> Floats:
    """Move the mean toward middle gray, where a display shows the most of a faint scene."""
    small = cv2.resize(np.ascontiguousarray(clear[0]), (16, 16), interpolation=cv2.INTER_AREA)
    local_mean = cv2.resize(cv2.GaussianBlur(small, (0, 0), 4), clear.shape[1:3])
    # Only the hue is balanced locally. Large bright and dark regions stay.
    local_mean = (local_mean - local_mean.mean(-1, keepdims=True) + small.mean()).clip(0.1, 0.9)
    gamma = (np.log(_MIDDLE_GRAY) / np.log(local_mean)) ** amount
    return np.asarray(clear.clip(0) ** gamma.astype(np.float32))


def _sample_vignette(views: Floats, rng: Generator) -> Floats:
    """Sample the falloff (S, S, 3) of a lens or a centered lamp, which differs by channel."""
    axis = np.linspace(-1, 1, views.shape[1], dtype=np.float32)
    x, y = axis - rng.normal(0, 0.15), axis[:, None] - rng.normal(0, 0.2)
    strength = max(0, rng.uniform(-0.3, 0.55)) * np.exp(rng.normal(0, 0.15, 3))
    return np.asarray(np.exp((x**2 + y**2)[..., None] * -strength.astype(np.float32)))


def _sample_optical_depth(views: Floats, rng: Generator) -> Floats:
    """Sample a map (S, S, 1) of the attenuation's exponent in the clearest channel."""
    low, high = np.sqrt(_OPTICAL_DEPTHS)
    variation = (sample_smooth_field(views, rng) - 0.5) * rng.uniform(0, 1)
    return np.asarray(rng.uniform(low, high) ** 2 * (1 + variation), np.float32)


def _sample_veil(views: Floats, color: Floats, rng: Generator) -> Floats:
    """Sample a veil (S, S, 3) whose brightness and hue vary across the frame."""
    knots = rng.standard_normal((rng.integers(2, 5), rng.integers(2, 5), 4), np.float32)
    field = cv2.resize(knots, views.shape[1:3], interpolation=cv2.INTER_CUBIC)
    log_gain = field[..., :1] * rng.uniform(0, 0.4) ** 2 + field[..., 1:] * rng.uniform(0, 0.2) ** 2
    # A lamp's backscatter is also of another color inside its cone than outside.
    log_gain += (sample_spotlight(views, rng) - 0.5) * rng.normal(0, 0.1, 3)
    log_gain += np.log(_sample_vignette(views, rng)) * rng.normal(0, 0.25, 3)
    return np.asarray(color * np.exp(log_gain), np.float32)


def _apply_forward_scatter(views: Floats, optical_depth: Floats, rng: Generator) -> Floats:
    blurred = cv2.GaussianBlur(np.ascontiguousarray(views[0]), (0, 0), rng.uniform(1, 4))
    return np.asarray(blurred + (views - blurred) * np.exp(optical_depth * -rng.uniform(0, 0.3)))


def _sample_tint(ambient_light: Floats, rng: Generator) -> Floats:
    """Apply brown water, and a camera's partial white balance, to the color of the light."""
    # A camera's color matrix can turn blue water into any hue from violet to cyan.
    blue = np.array([rng.uniform(0.15, 0.45), rng.uniform(0.3, 0.8), 1])
    tint = rng.choice([_BROWN ** rng.uniform(0, 1.3), blue, ambient_light], p=(0.13, 0.2, 0.67))
    return np.asarray(tint ** min(max(0, rng.uniform(-0.2, 1.8)), 1), np.float32)


def _sample_exposure(linear: Floats, rng: Generator) -> float:
    """Return the gain that gives the strongest channel a typical mean."""
    mean = rng.uniform(0.15, 0.35) if rng.random() < 0.12 else rng.uniform(0.35, 0.75)
    if rng.random() < 0.15:  # Overexposed, with the strongest channel clipped.
        return float(rng.uniform(0.45, 0.8) / linear[0].mean((0, 1)).max())
    return float(min(mean**2.2 / linear[0].mean((0, 1)).max(), 1.2 / linear[0].max()))


def _fade_target(image: Floats, clear: Floats, optical_depth: Floats) -> Floats:
    visibility = np.minimum(np.exp(-optical_depth) * _MAX_GAIN, 1)
    open_water = _get_open_water_target(image)
    return np.asarray(open_water + (clear - open_water) * visibility)


def _get_open_water_target(image: Floats) -> Floats:
    """Raise the mean color toward middle gray, but keep blue water blue and black water black."""
    red, green, blue = color = image[0].mean((0, 1))
    luma = max(color.mean(), 1e-3)
    blueness = np.clip((blue - red) / luma, 0, 1) * np.clip(1 + 3 * (blue - green) / luma, 0, 1)
    gain = np.clip((_MIDDLE_GRAY / luma) ** 0.7, 1, 1 + 12 * luma)
    target_color = luma * gain + (color - luma) * (0.2 + 0.6 * blueness)
    return np.asarray(image - color + target_color)


def _compress_highlights(image: Floats) -> Floats:
    return np.asarray(np.minimum(image, 0.8) + np.tanh((image - 0.8).clip(0) / 0.3) * 0.18)

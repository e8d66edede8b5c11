"""Simulated silt and dim light over real images, for the detector study and contact sheets."""

from collections.abc import Callable

import cv2
import numpy as np

from cmnet_ros.color.spaces import linear_to_srgb, srgb_to_linear
from cmnet_ros.common.arrays import Floats, Pixels

_LINEAR_LEVELS = srgb_to_linear(np.linspace(0, 1, 256)).astype(np.float32)
_FULL_WELL_ELECTRONS = 20_000  # Per pixel of the detector's input, which bins many sensor pixels.
_READ_NOISE_ELECTRONS = 4
_JPEG_QUALITY = 90

_OPTICAL_DEPTH_RANGE = 1.0, 2.0
_OPTICAL_DEPTH_VARIATION = 0.25
_FORWARD_SCATTER_FRACTION = 0.3
_FORWARD_SCATTER_SIGMA_PX = 2.5
_SEDIMENT_COLOR = 1.3, 1.1, 0.6  # Linear RGB, relative to the scene's mean.
_EXPOSURE_RANGE_STOPS = -5.0, -3.0
_MAX_VIGNETTING = 0.5


def add_silt(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Attenuate, blur and veil the scene in linear light, with a cloud of uneven density."""
    scene = _LINEAR_LEVELS[image]
    variation = rng.uniform(-1, 1, (3, 4)).astype(np.float32) * _OPTICAL_DEPTH_VARIATION
    density = 1 + cv2.resize(variation, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    transmission = np.exp(-rng.uniform(*_OPTICAL_DEPTH_RANGE) * density)[..., None]
    blurred = cv2.GaussianBlur(scene, (0, 0), _FORWARD_SCATTER_SIGMA_PX)
    signal = scene + (blurred - scene) * _FORWARD_SCATTER_FRACTION
    ambient = np.array(cv2.mean(scene)[:3])
    veil = ((ambient + ambient.mean() * np.array(_SEDIMENT_COLOR)) / 2).astype(np.float32)
    return _simulate_camera(veil + (signal - veil) * transmission, rng)


def dim_light(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Underexpose the scene, with the falloff of a lamp toward the corners."""
    rows, columns = (np.linspace(-1, 1, size, dtype=np.float32) for size in image.shape[:2])
    falloff = 1 - _MAX_VIGNETTING * (rows[:, None] ** 2 + columns**2) / 2
    exposure = 2 ** rng.uniform(*_EXPOSURE_RANGE_STOPS)
    return _simulate_camera(_LINEAR_LEVELS[image] * (exposure * falloff[..., None]), rng)


def _simulate_camera(linear_rgb: Floats, rng: np.random.Generator) -> Pixels:
    rgb = simulate_sensor(linear_rgb, _FULL_WELL_ELECTRONS, _READ_NOISE_ELECTRONS, rng)
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode('.jpg', bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return cv2.cvtColor(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)


def simulate_sensor(
    linear_rgb: Floats,
    full_well_electrons: int,
    read_noise_electrons: int,
    rng: np.random.Generator,
) -> Pixels:
    """Add shot and read noise, and quantize to 8-bit sRGB."""
    electrons = full_well_electrons * linear_rgb
    noise_std = np.sqrt(electrons + read_noise_electrons**2)
    noisy = electrons + noise_std * rng.standard_normal(electrons.shape, np.float32)
    return np.asarray(255 * linear_to_srgb(noisy / full_well_electrons) + 0.5, np.uint8)


CONDITIONS: dict[str, Callable[[Pixels, np.random.Generator], Pixels]] = {
    'as recorded': lambda image, _: image,
    'silt': add_silt,
    'dim light': dim_light,
}

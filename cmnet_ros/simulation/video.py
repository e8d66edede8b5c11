"""Simulated video from a hovering ROV: one rendered view, relit and warped for each frame."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from cmnet_ros.color.spaces import linear_to_srgb
from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.simulation.renderer import (
    CAUSTIC_TEXELS,
    SUN_DIRECTION,
    PinholeCamera,
    render_caustics,
    render_scene,
    resolve_supersampling,
)
from cmnet_ros.simulation.water import WATER_TYPES, WaterModel

DEFAULT_DEPTH_M = 4.5
"""The depth of the simulated site below the surface."""

_MARGIN_FRACTION = 0.025  # Of the focal length; the border that allows camera motion.
_CAUSTIC_TILE_M = 1.5
_CAUSTIC_CONTRAST = 0.7
_LENS_BLUR_SIGMA = 0.9  # In supersampled pixels.
_NOISE_SIGMA = 1.3  # In 8-bit levels.


def simulate_dive(
    frame_count: int,
    size: tuple[int, int] = (1920, 1080),
    water: WaterModel = WATER_TYPES['shelf'],
    depth_m: float = DEFAULT_DEPTH_M,
) -> Iterator[Pixels]:
    """Yield a seamless loop of unenhanced 8-bit RGB frames of `size` (width, height)."""
    width, height = size
    focal_px = PinholeCamera.from_image_size(size).focal_px
    margin = int(_MARGIN_FRACTION * focal_px) + 2
    camera = PinholeCamera(width + 2 * margin, height + 2 * margin, focal_px)
    base_image, direct_light, range_m = _render_underwater(camera, water, depth_m)
    points = camera.unproject_range(range_m)
    caustic_xy = points[..., :2] - points[..., 2:] * SUN_DIRECTION[:2] / SUN_DIRECTION[2]
    u, v = cv2.split((caustic_xy / _CAUSTIC_TILE_M % 1 * CAUSTIC_TEXELS).astype(np.float32))
    inverse_range = _smooth_inverse_range(range_m, margin)[margin:-margin, margin:-margin]
    rows, columns = np.indices((height, width), np.float32)
    x, y = columns - width / 2, rows - height / 2
    # Vignetting, centered above the middle because light comes from the surface.
    vignette = 1.12 - (0.7 * x**2 + 0.9 * (y + 0.3 * height) ** 2) / focal_px**2
    rng = np.random.default_rng(0)
    noise = rng.normal(0, _NOISE_SIGMA, (height + 64, width + 64, 3)).astype(np.float32)

    for phase in np.linspace(0, 2 * np.pi, frame_count, endpoint=False).tolist():
        caustics = cv2.remap(
            render_caustics(phase), u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP
        )
        lit = base_image + direct_light * (_CAUSTIC_CONTRAST * (caustics - 1))[..., None]
        sway = math.sin(phase)
        heave = math.cos(phase)
        roll = 0.004 * math.sin(phase + 1)
        source_x = columns + margin + focal_px * sway * (0.016 * inverse_range + 0.006) - roll * y
        source_y = rows + margin + focal_px * heave * (0.006 * inverse_range + 0.003) + roll * x
        warped = cv2.remap(lit, source_x, source_y, cv2.INTER_CUBIC) * vignette[..., None]
        top, left = rng.integers(64, size=2)
        srgb = 255 * linear_to_srgb(warped) + noise[top : top + height, left : left + width]
        yield (srgb + 0.5).clip(0, 255).astype(np.uint8)


def _render_underwater(
    camera: PinholeCamera, water: WaterModel, depth_m: float
) -> tuple[Floats, Floats, Floats]:
    """Return the underwater image, its direct sunlight component and its range in meters."""
    linear_rgb, range_m, sun_fraction = render_scene(camera)
    # Apply the water model before downsampling, since an edge pixel has no single range.
    base_image, shaded_image = (
        resolve_supersampling(
            cv2.GaussianBlur(
                water.simulate_underwater(scene, range_m, depth_m), (0, 0), _LENS_BLUR_SIGMA
            )
        )
        for scene in (linear_rgb, linear_rgb * (1 - sun_fraction[..., None]))
    )
    return base_image, base_image - shaded_image, 1 / resolve_supersampling(1 / range_m)


def _smooth_inverse_range(range_m: Floats, radius_px: int) -> Floats:
    """Dilate and blur the inverse range, so that parallax distorts only the background."""
    dilated = cv2.dilate(1 / range_m, np.ones((2 * radius_px + 1,) * 2, np.uint8))
    return cv2.GaussianBlur(dilated, (0, 0), 0.6 * radius_px)

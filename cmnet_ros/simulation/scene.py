"""The simulated dive site: seabed, color chart and reef layout.

`detail` is the mesh resolution, in vertices per radian of the camera's field of view.
"""

import numpy as np

from cmnet_ros.color.spaces import srgb_to_linear
from cmnet_ros.common.arrays import Floats
from cmnet_ros.simulation import organisms
from cmnet_ros.simulation.geometry import (
    Surface,
    apply_smoothstep,
    blend_colors,
    build_sphere,
    sample_value_noise,
    stack_vectors,
)

# (linear RGB, noise frequency per meter, noise threshold above which the rock is coated)
_ROCK_COATINGS = (
    ((0.18, 0.16, 0.055), 5, 0.2),
    ((0.42, 0.19, 0.19), 7, 0.42),
    ((0.62, 0.56, 0.44), 30, 0.65),
    ((0.52, 0.05, 0.035), 6, 0.68),
    ((0.80, 0.27, 0.03), 5, 0.66),
    ((0.72, 0.52, 0.07), 11, 0.85),
)

# The ColorChecker's published sRGB values, in row-major order.
_PATCH_HEX_COLORS = (
    '735244 c29682 627a9d 576c43 8580b1 67bdaa d67e2c 505ba6 c15a63 5e3c6c 9dbc40 e0a32e '
    '383d96 469449 af363c e7c71f bb5695 0885a1 f3f3f2 c8c8c8 a0a0a0 7a7a79 555555 343434'
)
PATCH_SRGB = np.frombuffer(bytes.fromhex(_PATCH_HEX_COLORS), np.uint8).reshape(24, 3)

_CHART_CENTER = np.array([0.1, 2.05, 0.148])
# The chart's right, down and normal vectors, scaled to the patch spacing.
_CHART_AXES = 0.068 * np.array(
    [[0.978, -0.208, 0], [-0.078, -0.367, -0.927], [-0.193, -0.907, 0.375]]
)
PATCH_CENTERS = (
    _CHART_CENTER
    + stack_vectors(np.arange(24) % 6 - 2.5, np.arange(24) // 6 - 1.5, 0) @ _CHART_AXES
)

_RED = (0.72, 0.05, 0.035)
_ORANGE = (0.9, 0.25, 0.03)
_YELLOW = (0.85, 0.58, 0.06)
_PINK = (0.8, 0.24, 0.3)
_PURPLE = (0.34, 0.13, 0.34)
_TAN = (0.62, 0.45, 0.2)

# (x, y, radius, height), in meters.
_ROCKS = (
    (-1.3, 2.75, 0.55, 0.52), (-0.88, 2.1, 0.3, 0.22), (-0.62, 2.9, 0.28, 0.22),
    (-1.05, 1.65, 0.19, 0.11), (1.35, 2.75, 0.48, 0.4), (0.92, 1.98, 0.26, 0.15),
    (0.8, 3.3, 0.3, 0.2), (-2.2, 4.6, 0.8, 0.8), (2.2, 4.9, 0.7, 0.55), (-0.75, 5.6, 0.5, 0.32),
    (1.2, 7.5, 0.7, 0.5), (-2.2, 9, 1.2, 0.95), (4.4, 9, 1.4, 1.3), (0.4, 13, 1.4, 0.8),
    (-6, 12, 2, 1.9), (3.6, 15, 2, 1.5),
)  # fmt: skip
# (builder, x, y, size in meters, color). Each is placed on the rock or sand surface at (x, y).
_SEABED_ORGANISMS = (
    (organisms.build_sea_fan, -1.05, 2.8, 0.52, _RED),
    (organisms.build_sea_fan, 1.5, 2.85, 0.5, _ORANGE),
    (organisms.build_sea_fan, 2.0, 4.9, 0.6, _RED),
    (organisms.build_sea_fan, -0.8, 5.6, 0.55, _PURPLE),
    (organisms.build_tube_sponge, -0.6, 2.6, 0.36, _YELLOW),
    (organisms.build_tube_sponge, 0.78, 2.6, 0.4, _PURPLE),
    (organisms.build_tube_sponge, -1.45, 2.5, 0.27, _ORANGE),
    (organisms.build_tube_sponge, 1.1, 7.4, 0.5, _YELLOW),
    (organisms.build_bush_coral, -0.9, 2.08, 0.22, _PINK),
    (organisms.build_bush_coral, 1.12, 2.55, 0.24, _YELLOW),
    (organisms.build_bush_coral, 0.98, 1.92, 0.19, _ORANGE),
    (organisms.build_bush_coral, -1.9, 4.4, 0.42, _TAN),
    (organisms.build_bush_coral, 0.75, 3.9, 0.36, _PINK),
    (organisms.build_bush_coral, -0.95, 1.62, 0.14, _YELLOW),
    (organisms.build_brain_coral, -0.5, 1.98, 0.27, _TAN),
    (organisms.build_brain_coral, 1.3, 2.25, 0.25, _TAN),
    (organisms.build_bush_coral, -1.3, 2.3, 0.17, _TAN),
    (organisms.build_bush_coral, -0.5, 5.3, 0.3, _TAN),
    (organisms.build_sea_star, -0.24, 1.6, 0.24, _RED),
    (organisms.build_sea_star, 0.36, 1.72, 0.17, _ORANGE),
    (organisms.build_urchin, 0.56, 1.92, 0.19, _PURPLE),
    (organisms.build_urchin, -0.66, 1.66, 0.16, _RED),
)
# (center, standard deviation in meters, fish count, fish length in meters, color)
_FISH_SCHOOLS = (
    ((-0.35, 2.3, 0.8), 0.17, 7, 0.1, _ORANGE),
    ((0.5, 2.6, 0.75), 0.2, 3, 0.16, _YELLOW),
    ((0.7, 5.5, 1.05), 0.45, 30, 0.14, (0.15, 0.2, 0.27)),
)


def build_sand(detail: float) -> Surface:
    # Rows are uniform in inverse distance, like image rows, out to 60 m where any water is opaque.
    distance_m = 1 / np.linspace(1 / 1.05, 1 / 60, int(0.75 * detail))[None, :, None]
    points = stack_vectors(
        (distance_m + 0.3) * np.linspace(-0.72, 0.72, int(1.4 * detail)), distance_m, 0
    )
    phase = 44 * points[..., 1] - 30 * points[..., 0] + 6 * sample_value_noise(points, 2.2, 2)
    ripple_amplitude = apply_smoothstep(sample_value_noise(points, 1.1), -1.5, 0.4)
    ripples = (1 - np.sqrt(np.sin(phase / 2) ** 2 + 0.04)) * ripple_amplitude
    points[..., 2] = 0.024 * ripples + 0.005 * sample_value_noise(points, 14, 5) - 0.01
    silt = apply_smoothstep(sample_value_noise(points, 2.5, 6, seed=1) * 0.7 - ripples, -0.6, 0.8)
    albedo = blend_colors((0.62, 0.52, 0.38), (0.34, 0.27, 0.17), silt)
    # Fade out fine texture with distance, where it would alias between rows.
    near_weight = apply_smoothstep(distance_m, 5, 1)
    grit, shells = (
        near_weight * apply_smoothstep(sample_value_noise(points, 210, 2, seed), 0.7, 1)
        for seed in (2, 3)
    )
    albedo = blend_colors(blend_colors(albedo, (0.13, 0.10, 0.07), grit), (0.85, 0.8, 0.7), shells)
    albedo *= 1 + 0.2 * (near_weight * sample_value_noise(points, 450))[..., None]
    return Surface(points, albedo)


def build_pebbles(rng: np.random.Generator, detail: float) -> Surface:
    count = 9000
    distance_m = rng.uniform(1.1, 2.6, count) ** 2
    centers = stack_vectors(distance_m * rng.uniform(-0.75, 0.75, count), distance_m, 0)
    centers = centers[sample_value_noise(centers, 1.4, 2, seed=4) > rng.uniform(-0.1, 0.9, count)]
    shape = (len(centers), 1, 1)
    radii = rng.lognormal(-4.95, 0.55, (*shape, 1)) * rng.uniform(0.6, 1.3, (*shape, 3))
    offsets = build_sphere(detail / 110, -0.6) * radii * (1.2, 1.2, 0.8)
    points = centers[:, None, None] + offsets
    points += 0.35 * offsets * sample_value_noise(points, 55, 2)[..., None]
    albedo = blend_colors((0.2, 0.13, 0.08), (0.62, 0.52, 0.38), rng.random(shape))
    return Surface(points, albedo * (1 + 0.4 * sample_value_noise(points, 90, 2)[..., None]))


def build_rock(center: Floats, radii: Floats, detail: float) -> Surface:
    normals = build_sphere(2.3 * detail * radii.mean() / center[1], -0.3)
    points = center + normals * radii
    radial_displacement = 0.2 * sample_value_noise(points, 1.9 / radii.mean(), 2)
    radial_displacement += 0.2 * np.abs(sample_value_noise(points, 2.6 / radii.mean()))
    points += normals * radii * radial_displacement[..., None]
    bumps = np.abs(sample_value_noise(points, 15, 3, seed=2))
    pits = apply_smoothstep(sample_value_noise(points, 38, 2, seed=3), 0.4, 0.9)
    relief = 0.022 * bumps - 0.008 * pits + 0.003 * sample_value_noise(points, 110, 2)
    albedo = blend_colors(
        (0.13, 0.085, 0.05),
        (0.46, 0.34, 0.21),
        apply_smoothstep(sample_value_noise(points, 11, 5), -0.8, 0.7),
    )
    for seed, (color, frequency_per_m, threshold) in enumerate(_ROCK_COATINGS, 5):
        coverage = apply_smoothstep(
            sample_value_noise(points, frequency_per_m, 5, seed), threshold - 0.08, threshold + 0.08
        )
        albedo = blend_colors(albedo, color, 0.9 * coverage)
        relief += 0.003 * coverage
    brightness = (
        (1 + 0.4 * sample_value_noise(points, 160, 2))
        * (1 - 0.7 * pits)
        * (0.6 + 0.5 * apply_smoothstep(bumps, 0, 0.3))
    )
    silt = apply_smoothstep(normals[..., 2] + sample_value_noise(points, 9, 5, seed=20), 1, 1.6)
    albedo = blend_colors(albedo, (0.55, 0.46, 0.33), 0.8 * silt)
    return Surface(points + normals * relief[..., None], albedo * brightness[..., None])


def build_color_chart() -> list[Surface]:
    """Build a tilted 24-patch chart. The patches are unshaded, so their colors are exact."""
    patches = PATCH_CENTERS[:, None, None] + _build_chart_panel(0.42, 0.42, 0, 2)
    return [
        Surface(
            _CHART_CENTER + _build_chart_panel(3.3, 2.3, -0.06, 200), np.array([0.5, 0.5, 0.48])
        ),
        Surface(_CHART_CENTER + _build_chart_panel(3.2, 2.2, -0.03, 200), np.full(3, 0.02)),
        Surface(patches, srgb_to_linear(PATCH_SRGB / 255)[:, None, None], shaded=False),
    ]


def _build_chart_panel(
    half_width: float, half_height: float, normal_offset: float, row_count: int
) -> Floats:
    coordinates = np.linspace(-1, 1, row_count)
    return np.asarray(
        stack_vectors(
            half_width * coordinates, half_height * coordinates[None, :, None], normal_offset
        )
        @ _CHART_AXES
    )


def build_reef(detail: float) -> list[Surface]:
    """Build all surfaces of the site."""
    rocks = [
        build_rock(stack_vectors(x, y, 0), stack_vectors(radius, radius, height), detail)
        for x, y, radius, height in _ROCKS
    ]
    rock_points = np.concatenate([rock.points[0, ::2, ::2].reshape(-1, 3) for rock in rocks])
    surfaces = [
        build_sand(detail),
        build_pebbles(np.random.default_rng(0), detail),
        *rocks,
        *build_color_chart(),
    ]
    for seed, (build_organism, x, y, size, color) in enumerate(_SEABED_ORGANISMS):
        is_below = np.hypot(rock_points[:, 0] - x, rock_points[:, 1] - y) < 0.015 * y
        position = np.array([x, y, rock_points[is_below, 2].max(initial=0.02) - 0.02])
        rng = np.random.default_rng(seed)
        surfaces.append(
            build_organism(position, size, np.array(color), rng, int(detail * size / y))
        )
    for seed, (center, spread, count, size, color) in enumerate(_FISH_SCHOOLS):
        rng = np.random.default_rng(seed + 3)
        for position in rng.normal(center, (1.3 * spread, spread, 0.6 * spread), (count, 3)):
            surfaces.append(
                organisms.build_fish(
                    position, size, np.array(color), rng, int(detail * size / position[1])
                )
            )
    return surfaces

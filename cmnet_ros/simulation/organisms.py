"""Procedural reef organisms.

Each builder takes a position and a size in meters, a linear RGB color, a random generator and the
approximate number of vertices across the organism. `axial_t` is the normalized position along the
axis of a tube or a body.
"""

import numpy as np
from numpy.random import Generator

from cmnet_ros.common.arrays import Floats
from cmnet_ros.simulation.geometry import (
    Surface,
    apply_smoothstep,
    blend_colors,
    build_sphere,
    build_tubes,
    normalize_vectors,
    sample_value_noise,
    stack_vectors,
)

_UP = np.array([0, 0, 1.0])
_HIGHLIGHT_COLOR = (0.9, 0.8, 0.65)


def build_brain_coral(
    position: Floats, size_m: float, color: Floats, rng: Generator, resolution: int
) -> Surface:
    normals = build_sphere(1.6 * resolution, -0.8)
    radial_scale = 1 + 0.15 * sample_value_noise(normals + position, 2)
    points = position + normals * size_m * (0.5, 0.5, 0.4) * radial_scale[..., None]
    # A sum of plane waves with equal wavelength and random directions gives a labyrinth pattern.
    wave_vectors = normalize_vectors(rng.normal(size=(24, 3))) * 430
    waves = np.sin(points @ wave_vectors.T + rng.uniform(0, 7, 24))
    ridges = apply_smoothstep(waves.sum(-1), -4, 3)
    albedo = blend_colors(0.5 * color, color, ridges)
    return Surface(points + 0.003 * normals * ridges[..., None], albedo)


def build_bush_coral(
    position: Floats, size_m: float, color: Floats, rng: Generator, resolution: int
) -> Surface:
    starts, segments, tree_depths = _generate_branches(
        rng, stem_count=26, fork_count=4, spread=(0.42, 0.42, 0.3)
    )
    root = position - 0.12 * size_m * _UP  # Sinks the unbranched stems into the ground.
    points, ring_depths = _build_branch_tubes(
        root + 0.33 * size_m * starts,
        0.33 * size_m * segments,
        tree_depths,
        0.042 * size_m,
        resolution,
    )
    points += 0.008 * size_m * _sample_vector_noise(points, 160)
    brightness = (
        0.4 + 0.6 * apply_smoothstep(ring_depths, 0, 3.5) + 0.2 * sample_value_noise(points, 200)
    )
    albedo = blend_colors(color, _HIGHLIGHT_COLOR, 0.6 * apply_smoothstep(ring_depths, 4.3, 5.2))
    return Surface(points, albedo * brightness[..., None])


def build_sea_fan(
    position: Floats, size_m: float, color: Floats, rng: Generator, resolution: int
) -> Surface:
    starts, segments, tree_depths = _generate_branches(
        rng, stem_count=6, fork_count=8, spread=(0.42, 0.07, 0.25)
    )
    points, ring_depths = _build_branch_tubes(
        position + 0.22 * size_m * starts,
        0.22 * size_m * segments,
        tree_depths,
        0.011 * size_m,
        resolution // 8,
    )
    points += 0.012 * size_m * _sample_vector_noise(points, 25)
    return Surface(points, blend_colors(0.5 * color, color, apply_smoothstep(ring_depths, 0, 7)))


def build_tube_sponge(
    position: Floats, size_m: float, color: Floats, rng: Generator, resolution: int
) -> Surface:
    tube_count = 7
    # Beyond 1, the wall folds over the rim and continues inside the tube.
    axial_t = np.linspace(0, 1.25, max(resolution, 24))
    height = 1.02 - np.hypot(axial_t - 1, 0.02)
    directions = _UP + stack_vectors(
        np.linspace(-0.4, 0.4, tube_count), rng.normal(-0.15, 0.2, tube_count), 0
    )
    lengths = size_m * rng.uniform(0.45, 1, (tube_count, 1, 1))
    centerlines = position + lengths * (
        height[:, None] * _UP + np.sqrt(height)[:, None] * (directions - _UP)[:, None]
    )
    radii = (
        size_m * (0.05 + 0.04 * np.sqrt(height)) * (1 - 0.4 * apply_smoothstep(axial_t, 0.95, 1.05))
    )
    points = build_tubes(centerlines, directions, radii[None], max(resolution // 2, 10))
    pores = apply_smoothstep(sample_value_noise(points, 150, 2), 0.1, 0.8)
    radial_displacement = 0.2 * sample_value_noise(points, 28, 3) - 0.08 * pores
    points += (points - centerlines[:, :, None]) * radial_displacement[..., None]
    axial_shading = (0.55 + 0.45 * height) * apply_smoothstep(axial_t, 1.15, 1.02)
    brightness = (1 - 0.45 * pores) * axial_shading[:, None]
    mottling = apply_smoothstep(sample_value_noise(points, 22, 4, seed=1) + height[:, None], 0.5, 2)
    albedo = blend_colors(color, _HIGHLIGHT_COLOR, 0.25 * mottling)
    return Surface(points, albedo * brightness[..., None])


def build_sea_star(
    position: Floats, size_m: float, color: Floats, rng: Generator, resolution: int
) -> Surface:
    hemisphere = build_sphere(resolution, 0)
    azimuth = np.arctan2(hemisphere[..., 0], hemisphere[..., 1]) + rng.uniform(0, 7)
    radius = 0.5 * size_m / (1 + 2.6 * np.abs(np.sin(2.5 * azimuth)) ** 1.15)
    points = hemisphere * stack_vectors(radius, radius, 0.1 * size_m)
    noise_x = sample_value_noise(points + position, 14)
    noise_y = sample_value_noise(points - position, 14)
    points += 0.05 * size_m * stack_vectors(noise_x, noise_y, 0)
    bumps = apply_smoothstep(sample_value_noise(points, 260), 0.3, 0.7)
    points[..., 2] += 0.002 * bumps + 0.012
    albedo = blend_colors(color, _HIGHLIGHT_COLOR, 0.3 * bumps) * (0.4 + 0.5 * hemisphere[..., 2:])
    return Surface(position + points, albedo)


def build_urchin(
    position: Floats, size_m: float, color: Floats, rng: Generator, resolution: int
) -> Surface:
    directions = normalize_vectors(rng.normal(size=(600, 3)))
    axial_t = np.linspace(0, 1, max(resolution // 6, 4))
    centerlines = (
        0.5 * size_m * rng.uniform(0.55, 1, (600, 1, 1)) * directions[:, None] * axial_t[:, None]
    )
    radii = size_m * (0.05 * (1 - axial_t[None]) ** 3 + 0.003)
    points = build_tubes(position + 0.15 * size_m * _UP + centerlines, directions, radii, 5)
    return Surface(points, blend_colors(0.1 * color, color, axial_t[:, None]))


def build_fish(
    position: Floats, size_m: float, color: Floats, rng: Generator, resolution: int
) -> Surface:
    axial_t = np.linspace(0, 1, max(resolution, 24))[None, :, None]
    angle = np.linspace(0, 2 * np.pi, max(resolution, 24))
    profile_t = (0, 0.02, 0.08, 0.18, 0.3, 0.42, 0.56, 0.68, 0.77, 0.86, 1)
    body_profile = np.interp(
        axial_t, profile_t, (0, 0.035, 0.09, 0.15, 0.18, 0.18, 0.14, 0.08, 0.04, 0, 0)
    )
    fin_profile = np.interp(
        axial_t, profile_t, (0, 0.035, 0.09, 0.15, 0.22, 0.24, 0.23, 0.17, 0.04, 0.1, 0.19)
    )
    height = fin_profile * np.cos(angle)
    thickness = (
        0.4 * np.sqrt(np.maximum(body_profile**2 - height**2, 1e-5)) * np.sign(np.sin(angle))
    )
    tail_notch = 0.13 * apply_smoothstep(axial_t, 0.8, 1) * np.sin(angle) ** 2
    length = axial_t - tail_notch - 0.5
    albedo = blend_colors(color, _HIGHLIGHT_COLOR, 0.6 * apply_smoothstep(height, 0.02, -0.2))
    fin_rays = (np.abs(height) > body_profile) * (0.6 + 0.3 * np.sin(150 * axial_t))
    albedo = blend_colors(albedo, (0.8, 0.55, 0.08), fin_rays)
    albedo *= 1 + 0.12 * (np.sin(130 * axial_t) * np.sin(130 * height))[..., None]
    eye_mask = apply_smoothstep(np.hypot(axial_t - 0.11, height - 0.035), 0.028, 0.018)
    albedo = blend_colors(albedo, 0.01, eye_mask)
    forward = normalize_vectors(np.array([1, rng.normal(0, 0.5), rng.normal(0, 0.2)]))
    forward *= np.sign(position[0] + 0.2)
    lateral = np.cross(forward, _UP)
    axes = np.array([forward, lateral, np.cross(lateral, forward)])
    local_points = stack_vectors(
        length, thickness + 0.3 * length**2, rng.uniform(0.75, 0.95) * height
    )
    return Surface(position + size_m * rng.uniform(0.8, 1.15) * local_points @ axes, albedo)


def _sample_vector_noise(points: Floats, frequency_per_m: float) -> Floats:
    channels = (sample_value_noise(points, frequency_per_m, seed=seed) for seed in range(3))
    return stack_vectors(*channels)


def _generate_branches(
    rng: Generator, stem_count: int, fork_count: int, spread: tuple[float, float, float]
) -> tuple[Floats, Floats, Floats]:
    """Grow random binary trees, and return each branch's start, vector and tree depth."""
    starts: list[Floats] = [np.zeros((stem_count, 3))]
    segments = [normalize_vectors(_UP + 1.5 * rng.normal(0, spread, (stem_count, 3)))]
    for depth in range(1, fork_count + 1):
        starts.append(np.repeat(starts[-1] + segments[-1], 2, axis=0))
        deviation = rng.normal(0, spread, starts[-1].shape)
        direction = normalize_vectors(
            np.repeat(normalize_vectors(segments[-1]), 2, axis=0) + deviation + 0.1 * _UP
        )
        segments.append(direction * 0.8**depth * rng.uniform(0.6, 1.3, (len(direction), 1)))
    tree_depths = np.repeat(np.arange(fork_count + 1), [len(segment) for segment in segments])
    return np.concatenate(starts), np.concatenate(segments), tree_depths


def _build_branch_tubes(
    starts: Floats, segments: Floats, tree_depths: Floats, radius: float, resolution: int
) -> tuple[Floats, Floats]:
    """Return tapered tubes with round tips, and each ring's fractional tree depth."""
    axial_t = 1.15 * np.sin(np.linspace(0, np.pi / 2, max(resolution // 9, 6)))
    ring_depths = tree_depths[:, None] + axial_t
    radii = radius * 0.85**ring_depths * np.sqrt(1.001 - (axial_t / 1.15) ** 12)
    centerlines = starts[:, None] + segments[:, None] * axial_t[:, None]
    points = build_tubes(centerlines, segments, radii, max(resolution // 14, 5))
    return points, ring_depths[..., None]

"""Procedural noise and surface primitives. Coordinates are in meters: x right, y forward, z up."""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import ArrayLike

from cmnet_ros.common.arrays import Floats

_NOISE_LATTICE = np.random.default_rng(0).uniform(-1, 1, (32, 32, 32)).astype(np.float32)
# Rotating each octave hides the axis alignment of the lattice.
_OCTAVE_ROTATION = np.array([[0, 0.8, 0.6], [-0.8, 0.36, -0.48], [-0.6, -0.48, 0.64]])


@dataclass(frozen=True)
class Surface:
    """A batch of vertex grids (count, rows, columns, 3) and their broadcastable linear albedo."""

    points: Floats
    albedo: Floats
    shaded: bool = True


def normalize_vectors(vectors: Floats) -> Floats:
    length = np.sqrt(np.einsum('...i,...i', vectors, vectors))
    return np.asarray(vectors / (length[..., None] + 1e-20))


def stack_vectors(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Floats:
    return np.stack(np.broadcast_arrays(x, y, z), axis=-1).astype(np.float32)


def blend_colors(background: ArrayLike, foreground: ArrayLike, alpha: Floats) -> Floats:
    background = np.asarray(background, np.float32)
    foreground = np.asarray(foreground, np.float32)
    return np.asarray(background + (foreground - background) * alpha[..., None])


def build_sphere(resolution: float, min_latitude: float = -np.pi / 2) -> Floats:
    """Build one unit sphere grid, from `min_latitude` to the north pole."""
    row_count = max(int(resolution), 6)
    latitude = np.linspace(min_latitude, np.pi / 2, row_count)[None, :, None]
    longitude = np.linspace(0, 2 * np.pi, 2 * row_count)  # The seam faces away from the camera.
    ring_radius = np.cos(latitude)
    return stack_vectors(
        ring_radius * np.sin(longitude), ring_radius * np.cos(longitude), np.sin(latitude)
    )


def build_tubes(centerlines: Floats, directions: Floats, radii: Floats, side_count: int) -> Floats:
    """Sweep circles of `radii` (count, rows), normal to `directions`, along `centerlines`."""
    normal = normalize_vectors(np.cross(directions, (0.01, 1, 0.02)))[:, None, None]
    binormal = np.cross(normal, normalize_vectors(directions)[:, None, None])
    angle = np.linspace(0, 2 * np.pi, side_count)[:, None]
    ring = normal * np.sin(angle) + binormal * np.cos(angle)
    return np.asarray(centerlines[:, :, None] + ring * radii[..., None, None], np.float32)


def sample_value_noise(
    points: Floats, frequency_per_m: float, octave_count: int = 1, seed: int = 0
) -> Floats:
    """Sample fractal value noise, in about [-1, 1], at `points` (..., 3)."""
    flat_points = np.ascontiguousarray(points, np.float32).reshape(-1, 3)
    values = np.zeros(len(flat_points), np.float32)
    for octave in range(octave_count):
        transform = (
            np.linalg.matrix_power(2.1 * _OCTAVE_ROTATION, octave)
            @ _OCTAVE_ROTATION
            * frequency_per_m
        )
        _add_octave(
            values, flat_points, transform, 7.3 * seed + 3.7 * octave, 0.55**octave, _NOISE_LATTICE
        )
    return values.reshape(points.shape[:-1])


def apply_smoothstep(values: Floats, start: float, end: float) -> Floats:
    """Apply the smoothstep function, which is 0 at `start` and 1 at `end`."""
    fraction = np.clip((values - start) / (end - start), 0, 1)
    return np.asarray(fraction * fraction * (3 - 2 * fraction))


@numba.njit(fastmath=True)
def _add_octave(
    values: Floats,
    points: Floats,
    transform: Floats,
    offset: float,
    amplitude: float,
    lattice: Floats,
) -> None:
    """Add one octave to `values` by trilinear interpolation of the periodic lattice."""
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        i, u = _locate_cell(
            transform[0, 0] * x + transform[0, 1] * y + transform[0, 2] * z + offset
        )
        j, v = _locate_cell(transform[1, 0] * x + transform[1, 1] * y + transform[1, 2] * z)
        k, w = _locate_cell(transform[2, 0] * x + transform[2, 1] * y + transform[2, 2] * z)
        for corner in range(8):
            di, dj, dk = corner & 1, corner >> 1 & 1, corner >> 2
            corner_weight = (u if di else 1 - u) * (v if dj else 1 - v) * (w if dk else 1 - w)
            values[index] += (
                amplitude * corner_weight * lattice[(i + di) & 31, (j + dj) & 31, (k + dk) & 31]
            )


@numba.njit(fastmath=True)
def _locate_cell(position: float) -> tuple[int, float]:
    """Return the lattice index and the smoothstep of the position within its cell."""
    index = np.floor(position)
    fraction = position - index
    return int(index), fraction * fraction * (3 - 2 * fraction)

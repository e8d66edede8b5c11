"""A software rasterizer for the reef, with a pinhole camera, daylight and no water."""

from dataclasses import dataclass

import cv2
import numba
import numpy as np

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.simulation.geometry import Surface, normalize_vectors, stack_vectors
from cmnet_ros.simulation.scene import PATCH_CENTERS, PATCH_SRGB, build_reef

SUN_DIRECTION = normalize_vectors(np.array([-0.5, -0.3, 1.0]))
CAUSTIC_TEXELS = 256
_AMBIENT_LIGHT = 0.12

_CAMERA_POSITION = np.array([0, 0, 0.85], np.float32)
_CAMERA_PITCH = np.radians(12)
# The optical frame's axes in world coordinates: right, down and forward.
_CAMERA_AXES = stack_vectors(
    [1, 0, 0],
    [0, -np.sin(_CAMERA_PITCH), np.cos(_CAMERA_PITCH)],
    [0, -np.cos(_CAMERA_PITCH), -np.sin(_CAMERA_PITCH)],
)
_BACKGROUND_COLOR = (0.3, 0.42, 0.55)
_BACKGROUND_RANGE_M = 60
_SUPERSAMPLING = 2


def compute_illumination(points: Floats, normals: Floats, detail: float) -> tuple[Floats, Floats]:
    """Return the sky and sun irradiance at `points` (N, 3), with soft shadows."""
    sky_directions = _sample_cone_directions(18, 0.93) + np.array([0, -0.15, 0])
    sun_directions = _sample_cone_directions(5, 0.09) + SUN_DIRECTION - (0, 0, 1)
    diffuse, direct = (
        _compute_irradiance(points, normals, normalize_vectors(directions), detail / 4)
        for directions in (sky_directions, sun_directions)
    )
    return _AMBIENT_LIGHT + 0.62 * diffuse, 0.72 * direct


def render_caustics(phase: float) -> Floats:
    """Render a seamless tile of wave caustics with a mean near 1, periodic in `phase` (2π)."""
    rng = np.random.default_rng(0)
    size = 2 * CAUSTIC_TEXELS
    spectrum = np.zeros((size, size), np.complex64)
    frequency_y, frequency_x = rng.integers(-9, 10, (2, 70))
    amplitudes = np.exp(-(((np.hypot(frequency_y, frequency_x) - 6) / 3) ** 2))
    spectrum[frequency_y, frequency_x] = amplitudes * np.exp(1j * (rng.uniform(0, 7, 70) + phase))
    surface_height = cv2.dft(spectrum.view(np.float32).reshape(size, size, 2))[..., 0]
    # Deflect each ray by the surface gradient, then count the rays that reach each texel.
    row, column = (
        (
            start / 2
            + 7 * (np.roll(surface_height, 1, axis) - np.roll(surface_height, -1, axis))
            + size
        ).astype(int)
        % CAUSTIC_TEXELS
        for axis, start in enumerate(np.indices((size, size), sparse=True))
    )
    ray_counts = np.bincount((row * CAUSTIC_TEXELS + column).ravel(), minlength=CAUSTIC_TEXELS**2)
    tile = np.pad(ray_counts.reshape(CAUSTIC_TEXELS, -1).astype(np.float32) / 4, 6, 'wrap')
    return cv2.GaussianBlur(tile, (0, 0), 1.1)[6:-6, 6:-6].clip(0, 3.5)


def _sample_cone_directions(count: int, max_sine: float) -> Floats:
    """Return evenly spaced directions within asin(`max_sine`) of the zenith."""
    sine = max_sine * np.sqrt((np.arange(count) + 0.5) / count)
    azimuth = 2.4 * np.arange(count)  # The golden angle.
    return stack_vectors(sine * np.cos(azimuth), sine * np.sin(azimuth), np.sqrt(1 - sine**2))


@numba.njit(fastmath=True)
def _compute_irradiance(
    points: Floats, normals: Floats, directions: Floats, map_resolution: float
) -> Floats:
    """Average the Lambertian term over light `directions`, with one shadow map for each."""
    irradiance = np.zeros(len(points), np.float32)
    map_size = int(2 * map_resolution) + 1
    for direction in directions:
        slope_x, slope_y = direction[0] / direction[2], direction[1] / direction[2]
        shadow_map = np.full((map_size, map_size), -1.0, np.float32)
        for n in range(len(points)):
            x, y, z = points[n, 0], points[n, 1], points[n, 2]
            cell = _get_shadow_map_index(x - z * slope_x, y - z * slope_y, map_resolution)
            shadow_map[cell] = max(shadow_map[cell], z)
        for n in range(len(points)):
            nx, ny, nz = normals[n, 0], normals[n, 1], normals[n, 2]
            bias = 1.2 * (points[n, 1] + 1) / map_resolution  # Prevents self-shadowing.
            x, y, z = points[n, 0] + bias * nx, points[n, 1] + bias * ny, points[n, 2] + bias * nz
            cell = _get_shadow_map_index(x - z * slope_x, y - z * slope_y, map_resolution)
            visibility = min(max(1 - (shadow_map[cell] - z) / (2 * bias), 0), 1)
            cosine = max(nx * direction[0] + ny * direction[1] + nz * direction[2], 0)
            irradiance[n] += cosine * visibility / len(directions)
    return irradiance


@numba.njit(fastmath=True)
def _get_shadow_map_index(x: float, y: float, map_resolution: float) -> tuple[int, int]:
    """Return the shadow map cell of a point. Cells grow with distance, like the vertex spacing."""
    inverse_distance = 1 / (max(y, 0) + 1.5)
    row = int(map_resolution * 2.44 * np.sqrt(inverse_distance))
    column = int(map_resolution * min(max(1 + x * inverse_distance, 0), 2))
    return row, column


@dataclass(frozen=True)
class GroundTruthView:
    """An input for `WaterModel.simulate_underwater`, with the location of the color chart."""

    linear_rgb: Floats
    """(H, W, 3), in [0, 1]."""
    range_m: Floats
    """(H, W), the distance from the camera; at least 60 m for the background."""
    patch_xy: Pixels
    """(24, 2), the column and row of each patch's center. A patch is over H / 30 pixels wide."""
    patch_srgb: Pixels
    """(24, 3), each patch's 8-bit sRGB reference color, which is also its rendered color."""


@dataclass(frozen=True)
class PinholeCamera:
    """A pinhole camera at a fixed pose, pitched down toward the reef."""

    width: int
    height: int
    focal_px: float

    @classmethod
    def from_image_size(cls, size: tuple[int, int]) -> 'PinholeCamera':
        """Create a camera whose `size` (width, height) is the largest crop of the 16:9 view."""
        if min(size) < 1:
            raise ValueError(f'size must be a positive (width, height) in pixels, got {size}')
        return cls(*size, 0.8 * max(size[0], size[1] * 16 / 9))

    def project_points(self, points: Floats) -> Floats:
        """Return (column, row, inverse depth). Pixel centers are at half-integer coordinates."""
        x, y, depth = np.moveaxis((points - _CAMERA_POSITION) @ _CAMERA_AXES.T, -1, 0)
        scale = self.focal_px / depth
        return stack_vectors(x * scale + self.width / 2, y * scale + self.height / 2, 1 / depth)

    def unproject_range(self, range_m: Floats) -> Floats:
        """Return the world coordinates (H, W, 3) of each pixel of a range image."""
        row, column = np.arange(self.height)[:, None], np.arange(self.width)
        rays = stack_vectors(column - self.width / 2, row - self.height / 2, self.focal_px)
        return np.asarray(
            _CAMERA_POSITION + normalize_vectors(rays) @ _CAMERA_AXES * range_m[..., None]
        )


def render_ground_truth(size: tuple[int, int] = (1920, 1080)) -> GroundTruthView:
    """Render the reef as it would look in air, at `size` (width, height)."""
    camera = PinholeCamera.from_image_size(size)
    linear_rgb, range_m, _ = render_scene(camera)
    patch_xy = camera.project_points(PATCH_CENTERS)[:, :2].astype(int)
    return GroundTruthView(
        resolve_supersampling(linear_rgb.clip(0, 1)),
        1 / resolve_supersampling(1 / range_m),
        patch_xy,
        PATCH_SRGB,
    )


def render_scene(camera: PinholeCamera) -> tuple[Floats, Floats, Floats]:
    """Return supersampled linear RGB, range in meters and the fraction of direct sunlight."""
    detail = float(np.clip(0.75 * camera.focal_px, 200, 1200))
    surfaces = build_reef(detail)
    points = np.concatenate(
        [surface.points.reshape(-1, 3) for surface in surfaces], dtype=np.float32
    )
    normals = np.concatenate([_compute_normals(surface).reshape(-1, 3) for surface in surfaces])
    diffuse, direct = compute_illumination(points, normals, detail)

    shape = (_SUPERSAMPLING * camera.height, _SUPERSAMPLING * camera.width)
    inverse_depth_buffer = np.zeros(shape, np.float32)
    framebuffer = np.full((*shape, 5), (*_BACKGROUND_COLOR, 1 / _BACKGROUND_RANGE_M, 0), np.float32)
    split_indices = np.cumsum([surface.points.size // 3 for surface in surfaces])[:-1]
    for surface, sky, sun in zip(
        surfaces, np.split(diffuse, split_indices), np.split(direct, split_indices), strict=True
    ):
        grid_shape = (*surface.points.shape[:-1], 1)
        light = (sky + sun).reshape(grid_shape) if surface.shaded else np.ones(grid_shape)
        inverse_range = 1 / np.linalg.norm(
            surface.points - _CAMERA_POSITION, axis=-1, keepdims=True
        )
        attributes = (
            surface.albedo * light,
            inverse_range,
            surface.shaded * sun.reshape(grid_shape) / light,
        )
        vertices = camera.project_points(surface.points) * np.float32(_SUPERSAMPLING)
        _rasterize_grids(
            vertices,
            np.concatenate(attributes, axis=-1, dtype=np.float32),
            inverse_depth_buffer,
            framebuffer,
        )
    return framebuffer[..., :3], 1 / framebuffer[..., 3], framebuffer[..., 4]


def resolve_supersampling(image: Floats) -> Floats:
    """Downsample a result of `render_scene` to the camera's size by averaging."""
    scale = 1 / _SUPERSAMPLING
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _compute_normals(surface: Surface) -> Floats:
    """Return unit normals oriented toward the camera."""
    points = surface.points.astype(np.float32)
    normals = normalize_vectors(np.cross(np.gradient(points, axis=1), np.gradient(points, axis=2)))
    return np.asarray(
        normals * np.sign(np.einsum('...i,...i', normals, _CAMERA_POSITION - points))[..., None]
    )


@numba.njit(fastmath=True)
def _rasterize_grids(
    vertices: Floats, attributes: Floats, inverse_depth_buffer: Floats, framebuffer: Floats
) -> None:
    """Rasterize two triangles per grid cell, with a depth test and barycentric interpolation."""
    grid_count, row_count, column_count, _ = vertices.shape
    height, width = inverse_depth_buffer.shape
    for n, i, j, triangle in np.ndindex(grid_count, row_count - 1, column_count - 1, 2):
        # Both triangles share vertices b and c. Vertex a is at (i, j) or at (i + 1, j + 1).
        k, m = i + triangle, j + triangle
        ax, ay = vertices[n, k, m, 0], vertices[n, k, m, 1]
        bx, by = vertices[n, i + 1, j, 0], vertices[n, i + 1, j, 1]
        cx, cy = vertices[n, i, j + 1, 0], vertices[n, i, j + 1, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if area == 0:
            continue
        left = max(int(min(ax, bx, cx) + 0.5), 0)
        right = min(int(max(ax, bx, cx) + 0.5), width)
        for y in range(max(int(min(ay, by, cy) + 0.5), 0), min(int(max(ay, by, cy) + 0.5), height)):
            for x in range(left, right):
                b = ((x + 0.5 - ax) * (cy - ay) - (cx - ax) * (y + 0.5 - ay)) / area
                c = ((bx - ax) * (y + 0.5 - ay) - (x + 0.5 - ax) * (by - ay)) / area
                a = 1 - b - c
                inverse_depth = a * vertices[n, k, m, 2] + b * vertices[n, i + 1, j, 2]
                inverse_depth += c * vertices[n, i, j + 1, 2]
                if min(a, b, c) > -1e-4 and inverse_depth > inverse_depth_buffer[y, x]:
                    inverse_depth_buffer[y, x] = inverse_depth
                    for channel in range(attributes.shape[3]):
                        value = (
                            a * attributes[n, k, m, channel] + b * attributes[n, i + 1, j, channel]
                        )
                        framebuffer[y, x, channel] = value + c * attributes[n, i, j + 1, channel]

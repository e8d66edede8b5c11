"""Deterministic test images: open water, silt, sensor noise, overlays and foreground objects."""

from collections.abc import Callable

import cv2
import numpy as np

from cmnet_ros.common.arrays import Floats, Pixels

Overlay = Callable[[Pixels], Pixels]

OVERLAY_SCENE_SIZE = 960, 720
WATER_COLORS = {'blue': (10, 90, 150), 'green': (30, 130, 70), 'gray': (128, 128, 128)}
NOISE_SIGMA = 2.0
"""The standard deviation of the added sensor noise, in 8-bit levels."""

_WATER_SHAPE = 360, 640
_WATER_SHADING = 0.25
_BAR_WIDTH_PX = 160
_PORT_RADIUS_PX = 520
_PORT_EDGE_PX = 20
_TELEMETRY_LINES = 'DEPTH 12.4 m  HDG 271', 'ALT 1.8 m  TEMP 9.6 C', '2024-05-17 14:03:22'
_WHITE = 255, 255, 255


def quantize_levels(levels: Floats) -> Pixels:
    return np.asarray(levels.round().clip(0, 255), np.uint8)


def resize_image(rgb: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize by area to `size`, which is (width, height)."""
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def add_noise(levels: Floats, seed: int = 0) -> Pixels:
    """Add Gaussian noise of `NOISE_SIGMA` to each sample, and quantize to 8 bits."""
    noise = np.random.default_rng(seed).standard_normal(levels.shape, np.float32)
    return quantize_levels(levels + NOISE_SIGMA * noise)


def make_open_water(color: tuple[int, int, int]) -> Floats:
    """Return noise-free water that darkens toward the bottom, in 8-bit levels."""
    shade = np.linspace(1, 1 - _WATER_SHADING, _WATER_SHAPE[0], dtype=np.float32)
    return np.tile(shade[:, None, None] * np.array(color, np.float32), (1, _WATER_SHAPE[1], 1))


def make_faint_seabed(color: tuple[int, int, int]) -> Floats:
    """Return a statistically uniform texture with a contrast of 3%, in 8-bit levels."""
    noise = np.random.default_rng(0).standard_normal(_WATER_SHAPE, np.float32)
    texture = cv2.GaussianBlur(noise, (0, 0), 5)
    return np.asarray((1 + 0.03 * texture / texture.std())[..., None] * np.array(color, np.float32))


def add_silt(rgb: Pixels, transmission: float) -> Floats:
    """Blend toward the image's mean color, which keeps `transmission` of its contrast."""
    veil = np.array(cv2.mean(rgb)[:3], np.float32)
    return np.asarray(veil + np.float32(transmission) * (rgb - veil))


def add_side_bars(rgb: Pixels) -> Pixels:
    return np.pad(rgb, ((0, 0), (_BAR_WIDTH_PX, _BAR_WIDTH_PX), (0, 0)))


def cover_sides(rgb: Pixels) -> Pixels:
    return add_side_bars(rgb[:, _BAR_WIDTH_PX:-_BAR_WIDTH_PX])


def compute_center_distance(rgb: Pixels) -> Floats:
    """Return each pixel's distance from the image center, in pixels."""
    height, width = rgb.shape[:2]
    rows, columns = np.indices((height, width), np.float32)
    return np.asarray(np.hypot(rows - (height - 1) / 2, columns - (width - 1) / 2))


def add_round_port(rgb: Pixels) -> Pixels:
    opacity = ((_PORT_RADIUS_PX - compute_center_distance(rgb)) / _PORT_EDGE_PX).clip(0, 1)
    return quantize_levels(rgb * opacity[..., None])


def add_telemetry_text(rgb: Pixels) -> Pixels:
    # The outline is a dilation, because OpenCV 5 changes a glyph's width with its thickness.
    glyphs = np.zeros(rgb.shape[:2], np.uint8)
    for index, line in enumerate(_TELEMETRY_LINES):
        origin = 20, 40 * (index + 1)
        cv2.putText(glyphs, line, origin, cv2.FONT_HERSHEY_SIMPLEX, 1, (255,), 2, cv2.LINE_AA)
    outline = cv2.dilate(glyphs, np.ones((5, 5), np.uint8))
    return quantize_levels(rgb * (1 - outline[..., None] / np.float32(255)) + glyphs[..., None])


OVERLAYS: dict[str, Overlay] = {
    'added_bars': add_side_bars,
    'covering_bars': cover_sides,
    'port': add_round_port,
    'text': add_telemetry_text,
}
"""Each takes an image of `OVERLAY_SCENE_SIZE`, and keeps its center at the center."""


def add_white_object(rgb: Pixels, entry_fraction: float = 1.0) -> Pixels:
    """Draw a white slate of 5% of the frame, `entry_fraction` of the way in from the bottom."""
    corners = (0.4, 0.75), (0.6, 0.75), (0.6, 1.0), (0.4, 1.0)
    return _fill_polygon(rgb.copy(), corners, _WHITE, entry_fraction)


def add_manipulator(rgb: Pixels, entry_fraction: float = 1.0) -> Pixels:
    """Draw a lamp-lit metal arm with an orange wrist and black jaws, from the bottom right."""
    parts = (
        (((0.62, 0.74), (0.70, 0.62), (1.0, 0.86), (1.0, 1.0), (0.9, 1.0)), (205, 205, 200)),
        (((0.55, 0.68), (0.62, 0.57), (0.70, 0.62), (0.62, 0.74)), (230, 120, 30)),
        (((0.42, 0.66), (0.55, 0.63), (0.50, 0.52), (0.62, 0.57), (0.55, 0.68)), (15, 15, 15)),
    )
    image = rgb.copy()
    for corners, color in parts:
        _fill_polygon(image, corners, color, entry_fraction)
    return image


FOREGROUND_OBJECTS: dict[str, Callable[[Pixels, float], Pixels]] = {
    'white_object': add_white_object,
    'manipulator': add_manipulator,
}
"""Each draws only in the lower half of the image."""


def _fill_polygon(
    rgb: Pixels,
    corners: tuple[tuple[float, float], ...],
    color: tuple[int, int, int],
    entry_fraction: float,
) -> Pixels:
    """Fill in place. `corners` are (x, y) in fractions of the image size."""
    points = np.add(corners, (0, 0.5 * (1 - entry_fraction))) * rgb.shape[1::-1]
    return cv2.fillPoly(rgb, [points.round().astype(np.int32)], color)

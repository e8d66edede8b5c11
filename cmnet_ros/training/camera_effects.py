"""What a camera and a vehicle add to a scene: noise, borders, on-screen text and equipment."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.model.noise import NOISE_GRID_SIZE, compute_luma

_LEVEL = 1 / 255
_CANVAS_SIZE = 512
_SAMPLING_GRID_SIZE = 256
_CHARACTERS = list('0123456789ABCDEHLMNPRTdehmpt:.- ')
# White, aluminum, black, orange, yellow, red and blue.
_EQUIPMENT_COLORS = np.array(
    [
        (255, 255, 255),
        (190, 190, 195),
        (15, 15, 15),
        (235, 120, 30),
        (240, 210, 40),
        (200, 35, 35),
        (40, 60, 170),
    ]
)
_EQUIPMENT_PROBABILITIES = 0.4, 0.17, 0.15, 0.13, 0.09, 0.03, 0.03


class DiveExample(NamedTuple):
    """The fields of a `Batch` for one example, in (H, W, C) layout."""

    thumbnail: Floats
    pixels: Floats
    target: Floats
    noise: Floats
    coverage: Floats


def add_sensor_noise(
    thumbnail: Floats, pixels: Floats, target: Floats, rng: Generator
) -> DiveExample:
    """Add the noise that remains in the thumbnail and in denoised pixels, and its estimate."""
    sigma = np.exp(rng.uniform(np.log(0.3), np.log(5))) * _LEVEL * (rng.random() < 0.85)

    def sample_noise(shape: tuple[int, ...], scale: float) -> Floats:
        return np.asarray(rng.standard_normal(shape, np.float32) * scale, np.float32)

    # The noise estimate also responds to the scene's finest texture, more so in a small frame.
    texture = compute_luma((pixels - thumbnail[::2, ::2]).transpose(2, 0, 1)[None])[0, 0, ..., None]
    noise = abs(texture * rng.uniform(0, 0.4) + sample_noise(texture.shape, 0.65 * sigma))
    # Compression leaves blotches that are larger than a thumbnail pixel.
    blotches = cv2.resize(
        sample_noise((24, 24, 3), rng.uniform(0, 0.35) * _LEVEL), thumbnail.shape[:2]
    )
    thumbnail = (
        thumbnail + blotches + sample_noise(thumbnail.shape, sigma * rng.uniform(0.12, 0.25))
    )
    pixels = pixels + blotches[::2, ::2] + sample_noise(pixels.shape, 0.3 * sigma)
    return DiveExample(thumbnail.clip(0, 1), pixels.clip(0, 1), target, noise, noise * 0)


def add_overlay(example: DiveExample, rng: Generator) -> tuple[DiveExample, NDArray[np.int64]]:
    """Return a copy under one or two overlays, and its row of `Batch.sources`."""
    size = len(example.pixels)
    sources = np.arange(size * size).reshape(size, size)
    canvas = np.zeros((_CANVAS_SIZE, _CANVAS_SIZE, 4), np.uint8)  # Premultiplied RGBA.
    if rng.random() < 0.25:
        example, sources = _shrink_between_bars(example, sources, canvas, rng)
    else:
        _DRAW_FUNCTIONS[rng.integers(len(_DRAW_FUNCTIONS))](canvas, rng)
    if rng.random() < 0.15:
        _draw_text(canvas, rng)
    samples = cv2.resize(canvas, (_SAMPLING_GRID_SIZE,) * 2)

    def resize_overlay(size: int) -> Floats:
        resized = cv2.resize(samples, (size, size), interpolation=cv2.INTER_AREA)
        return np.asarray(resized * np.float32(_LEVEL))

    def composite(image: Floats, overlay: Floats) -> Floats:
        return np.asarray(image * (1 - overlay[..., 3:]) + overlay[..., :3])

    cells = resize_overlay(NOISE_GRID_SIZE)
    coverage = cells[..., 3:]
    step = _CANVAS_SIZE // size
    pixels = composite(example.pixels, canvas[step // 4 :: step, step // 4 :: step] * _LEVEL)
    is_covered = coverage > 0
    overlaid = DiveExample(
        composite(example.thumbnail, resize_overlay(len(example.thumbnail))),
        pixels,
        np.where(is_covered, pixels, example.target),
        example.noise * (1 - coverage),
        coverage,
    )
    return overlaid, np.where(is_covered[..., 0], -1, sources).ravel()


def _shrink_between_bars(
    example: DiveExample, sources: NDArray[np.int64], canvas: Pixels, rng: Generator
) -> tuple[DiveExample, NDArray[np.int64]]:
    """Fit the whole scene between two bars, as when its aspect ratio is not the frame's."""
    axis = int(rng.random() < 0.7)
    bar_fraction = rng.uniform(0.04, 0.2)

    def locate(size: int) -> Floats:
        centers = ((np.arange(size) + 0.5) / size - bar_fraction) / (1 - 2 * bar_fraction)
        return np.asarray((centers * size - 0.5).clip(0, size - 1))

    nearest = locate(len(sources)).round().astype(int)
    positions = locate(len(example.thumbnail))
    # Linear interpolation between neighbors, as a matrix.
    weights = (1 - abs(positions[:, None] - np.arange(len(positions)))).clip(0)
    thumbnail = np.moveaxis(np.tensordot(weights, example.thumbnail, (1, axis)), 0, axis)
    _fill_bars(canvas, axis, bar_fraction, rng)
    shrunk = DiveExample(thumbnail, *(field.take(nearest, axis) for field in example[1:]))
    return shrunk, sources.take(nearest, axis)


def _fill_bars(canvas: Pixels, axis: int, fraction: float, rng: Generator) -> None:
    width = round(fraction * _CANVAS_SIZE)
    lines = canvas.swapaxes(0, axis)
    lines[:width] = lines[-width:] = *[_sample_black_level(rng)] * 3, 255


def _sample_black_level(rng: Generator) -> int:
    """Return 0, or up to the 16 of limited-range video that is shown as full range."""
    return max(0, int(rng.integers(-40, 19)))


def _draw_bars(canvas: Pixels, rng: Generator) -> None:
    _fill_bars(canvas, int(rng.random() < 0.7), rng.uniform(0.03, 0.19), rng)


def _draw_port(canvas: Pixels, rng: Generator) -> None:
    size = _SAMPLING_GRID_SIZE // 2
    x = np.linspace(-1, 1, size) + rng.normal(0, 0.03)
    y = np.linspace(-1, 1, size)[:, None] + rng.normal(0, 0.03)
    aspect_ratio = rng.uniform(1, 1.8)
    radius = rng.uniform(1, 0.95 * np.hypot(aspect_ratio, 1))
    opacity = ((np.hypot(x * aspect_ratio, y) - radius) / rng.uniform(0.01, 0.14) + 0.5).clip(0, 1)
    color = np.array([_sample_black_level(rng)] * 3 + [255])
    canvas[:] = cv2.resize((opacity[..., None] * color).astype(np.uint8), canvas.shape[:2])


def _draw_text(canvas: Pixels, rng: Generator) -> None:
    scale = rng.uniform(0.3, 0.9)
    thickness = max(1, round(scale * rng.uniform(1, 3)))
    color = (255, 255, 255) if rng.random() < 0.8 else [(255, 255, 0), (0, 255, 0)][rng.integers(2)]
    outline = rng.integers(1, 5) * (rng.random() < 0.75)
    has_box = rng.random() < 0.1
    line_height = round(scale * rng.uniform(30, 48))
    for _ in range(rng.integers(1, 4)):
        line_count = rng.integers(1, 4)
        left = int(rng.choice([rng.integers(4, 30), rng.integers(4, 380)]))
        margin = rng.integers(0, 30)
        top = rng.choice([margin, _CANVAS_SIZE - margin - line_count * line_height - 6])
        for line in range(line_count):
            text = ''.join(rng.choice(_CHARACTERS, rng.integers(6, 36)))
            x, y = origin = left, int(top + (line + 1) * line_height)
            if has_box:
                (width, height), _ = cv2.getTextSize(text, 0, scale, thickness)
                cv2.rectangle(canvas, (x, y + 4), (x + width, y - height - 4), (0, 0, 0, 255), -1)
            mask = np.zeros((line_height + 12, _CANVAS_SIZE), np.uint8)
            cv2.putText(mask, text, (origin[0], line_height), 0, scale, (255,), thickness)
            rows = canvas[y - line_height :][: len(mask)]
            mask = mask[: len(rows)]
            if outline:
                rows[cv2.dilate(mask, np.ones((outline + 1,) * 2, np.uint8)) > 127] = 0, 0, 0, 255
            rows[mask > 127] = *color, 255


def _draw_equipment(canvas: Pixels, rng: Generator) -> None:
    """Draw a box, a disk, or an arm that reaches in from below."""

    def sample_color() -> tuple[float, ...]:
        color = rng.choice(_EQUIPMENT_COLORS, p=_EQUIPMENT_PROBABILITIES)
        shade = np.minimum(rng.uniform(0.8, 1.2) * rng.uniform(0.95, 1.05, 3), 1)
        return *(color * shade).tolist(), 255

    center = rng.uniform(0.05, 0.95, 2) * _CANVAS_SIZE
    axes = _CANVAS_SIZE * rng.uniform(0.25, 0.62) ** 2 * rng.uniform(0.7, 1.4, 2)
    box = tuple(center), tuple(axes), float(rng.choice([0, rng.uniform(0, 90)]))
    shape = rng.integers(3)
    if shape == 0:
        cv2.fillConvexPoly(canvas, cv2.boxPoints(box).astype(np.int32), sample_color())
    elif shape == 1:
        cv2.ellipse(canvas, box, sample_color(), cv2.FILLED)
    else:
        joint = np.array([center[0], _CANVAS_SIZE])
        thickness = rng.uniform(25, 90)
        for _ in range(rng.integers(2, 5)):
            end = joint + rng.uniform((-110, -130), (110, -30))
            start_point, end_point = (point.astype(int).tolist() for point in (joint, end))
            cv2.line(canvas, start_point, end_point, sample_color(), round(thickness))
            joint = end
            thickness *= rng.uniform(0.6, 1)
    if rng.random() < 0.4:
        knots = rng.integers(rng.integers(130, 230), 256, rng.integers(2, 24, 2), np.uint8)
        shading = cv2.resize(cv2.merge([knots] * 3 + [knots | 255]), canvas.shape[:2])
        cv2.multiply(canvas, shading, canvas, _LEVEL)


_DRAW_FUNCTIONS: tuple[Callable[[Pixels, Generator], None], ...] = (
    _draw_bars,
    _draw_port,
    _draw_text,
    _draw_text,
    _draw_equipment,
    _draw_equipment,
    _draw_equipment,
)

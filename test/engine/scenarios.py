"""Synthetic 30 Hz test videos for the temporal filter, and metrics of its output."""

import cv2
import numpy as np
from engine.support import compute_absolute_difference

SETTLING_FRAME_COUNT = 3


def enhance_frames(enhancer, frames, rate_hz=30):
    stream = enhancer.stream()
    return (stream.enhance(frame, index / rate_hz) for index, frame in enumerate(frames))


def measure_error_after_scene_change(enhancer, before, after):
    """Return the mean difference from the unfiltered result, three frames after the change."""
    *_, result = enhance_frames(enhancer, [*before, *after[: SETTLING_FRAME_COUNT + 1]])
    return compute_absolute_difference(result, enhancer.enhance(after[SETTLING_FRAME_COUNT])).mean()


def apply_gain(frame, gain):
    return (frame * gain + 0.5).clip(0, 255).astype(np.uint8)


def make_lamp_falloff(frame):
    """Return a Gaussian beam profile that is 1 on the lamp's axis."""
    y, x = np.ogrid[-1 : 1 : frame.shape[0] * 1j, -1 : 1 : frame.shape[1] * 1j]
    return np.exp(-2 * (x**2 + (y - 0.3) ** 2))[..., None]


def _darken_frames(frames):
    return [apply_gain(frame, 0.1) for frame in frames]


SCENE_CHANGES = {
    'cut to the mirror image': lambda old, new: (old, [frame[:, ::-1] for frame in new]),
    'cut to a closer view': lambda old, new: (
        old,
        [
            cv2.resize(frame[len(frame) // 4 :, frame.shape[1] // 4 :], frame.shape[1::-1])
            for frame in new
        ],
    ),
    'lamp adds 20 %': lambda old, new: (old, [apply_gain(frame, 1.2) for frame in new]),
    'beam adds 30 %': lambda old, new: (
        old,
        [apply_gain(frame, 1 + 0.3 * make_lamp_falloff(frame)) for frame in new],
    ),
    'lamp goes out': lambda old, new: (old, _darken_frames(new)),
    'beam in the dark': lambda old, new: (
        _darken_frames(old),
        [apply_gain(frame, 0.1 + make_lamp_falloff(frame) / 5) for frame in new],
    ),
    'lamp blinks': lambda old, new: ([*old[:-8], *_darken_frames(old[-8:])], new),
}


def simulate_pan(image, widths_per_frame, frames=45):
    width = image.shape[1]
    strip = np.hstack([image, image[:, ::-1]])
    return [np.roll(strip, -int(i * widths_per_frame * width), 1)[:, :width] for i in range(frames)]


def simulate_caustics(image, frames=45):
    """Modulate the right two thirds with a random light pattern that changes every frame."""
    rng = np.random.default_rng(0)
    (height, width) = image.shape[:2]
    ripples = (cv2.resize(rng.normal(0, 0.15, (9, 16)), (width, height)) for _ in range(frames))
    sunlit = np.arange(width) > width / 3
    return [apply_gain(image, 1 + (ripple * sunlit)[..., None]) for ripple in ripples]


def simulate_sensor_noise(image, frames=45):
    """Add Gaussian noise, except in every fourth row, where flicker is measured."""
    rng = np.random.default_rng(0)
    noisy = (np.arange(len(image)) % 4 > 0)[:, None, None]
    return [apply_gain(image + rng.normal(0, 8, image.shape) * noisy, 1) for _ in range(frames)]


def _add_static_tiles(frames):
    """Freeze a tile in each quadrant, since a pan has too few identical pixels to measure."""
    fixed = np.logical_and.outer(*(np.arange(n) % (n // 2) < n // 16 for n in frames[0].shape[:2]))
    return [np.where(fixed[..., None], frames[0], frame) for frame in frames]


DISTURBANCES = {
    'pan of a width a second': lambda image: _add_static_tiles(simulate_pan(image, 1 / 30)),
    'pan of two widths a second': lambda image: _add_static_tiles(simulate_pan(image, 2 / 30)),
    'caustics': simulate_caustics,
    'noise': simulate_sensor_noise,
    'noise in the dark': lambda image: simulate_sensor_noise(apply_gain(image, 0.1)),
}

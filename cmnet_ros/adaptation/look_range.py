"""Measure the range of a training set's looks, and store it as a weights file."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from cmnet_ros.color.baselines import LEVELS_SIZE
from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.model.look import compute_scene_mask, measure_look
from cmnet_ros.model.presets import ADAPTED_PRESET, get_sampling_grid_size
from cmnet_ros.model.weights_file import write_weights

# The percentiles that bound brightness, contrast and tint. Frames in silt overlap the training
# images of lowest contrast, so that bound is tighter.
_LOW_PERCENTILES = 3, 10, 2, 2, 2
_HIGH_PERCENTILES = 97, 100, 98, 98, 98
# The images of a single scene vary less than the water that they represent.
_MIN_HALF_RANGES = 0.1, 0.1, 0.03, 0.03, 0.03
_MIN_SCENE_FRACTION = 0.05
_MIN_CONTRAST = 0.2 / 255


def measure_image_look(image: Pixels) -> Floats | None:
    """Return the look of an RGB or mono image as `LookMatching` sees it, or None if it is blank."""
    grid_size = get_sampling_grid_size(LEVELS_SIZE)
    samples = cv2.resize(image, (grid_size, grid_size)) / np.float32(np.iinfo(image.dtype).max)
    cells = cv2.resize(samples, (LEVELS_SIZE, LEVELS_SIZE), interpolation=cv2.INTER_AREA)
    colors = np.broadcast_to(np.atleast_3d(cells), (LEVELS_SIZE, LEVELS_SIZE, 3))
    thumbnail = colors.transpose(2, 0, 1)[None]
    mask = compute_scene_mask(thumbnail)
    brightness, contrast, tint = measure_look(thumbnail, mask)
    if mask.mean() < _MIN_SCENE_FRACTION or contrast < _MIN_CONTRAST:
        return None
    return np.concatenate([np.log(brightness[0]), np.log(contrast[0]), tint[0]])


def write_adapted_weights(path: Path, looks: Sequence[Floats]) -> None:
    """Write weights that keep frames within the range of `looks`, from `measure_image_look`."""
    median = np.median(looks, axis=0)
    low, high = (
        np.percentile(looks, percentiles, axis=0).diagonal()
        for percentiles in (_LOW_PERCENTILES, _HIGH_PERCENTILES)
    )
    arrays = {
        'acm.low': np.minimum(low, median - _MIN_HALF_RANGES),
        'acm.median': median,
        'acm.high': np.maximum(high, median + _MIN_HALF_RANGES),
    }
    write_weights(
        path, ADAPTED_PRESET, {name: array.astype(np.float32) for name, array in arrays.items()}
    )

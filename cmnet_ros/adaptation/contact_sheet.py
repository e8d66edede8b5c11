"""Draw what adapted weights do to training images, as they are and in other water."""

from collections.abc import Sequence

import cv2
import numpy as np

from cmnet_ros.adaptation.sampling import TrainingSample
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline.previews import draw_side_by_side
from cmnet_ros.simulation.degradations import CONDITIONS

_ROW_COUNT = 6
_TILE_SIZE = 240, 160
_GUTTER_PX = 6
_MAX_BAR_FRACTION = 0.1  # Of the brightest sample, which allows for JPEG ringing.


def draw_contact_sheet(samples: Sequence[TrainingSample], enhancer: Enhancer) -> Pixels:
    """Return a BGR image with a row per training image, in order of increasing contrast."""
    by_contrast = sorted(samples, key=lambda sample: sample.look[1])
    rng = np.random.default_rng(0)
    rows = []
    for row_index in range(_ROW_COUNT):
        preview = by_contrast[len(samples) * (2 * row_index + 1) // (2 * _ROW_COUNT)].preview
        tile = cv2.resize(_crop_black_bars(preview), _TILE_SIZE, interpolation=cv2.INTER_AREA)
        rgb = cv2.cvtColor(tile, cv2.COLOR_GRAY2RGB if tile.ndim == 2 else cv2.COLOR_BGR2RGB)
        inputs = {name: degrade_image(rgb, rng) for name, degrade_image in CONDITIONS.items()}
        inputs['other color'] = np.ascontiguousarray(rgb[..., [0, 2, 1]])
        rows.append(
            np.hstack([_draw_pair(name, image, enhancer) for name, image in inputs.items()])
        )
    return np.vstack(rows)


def _crop_black_bars(image: Pixels) -> Pixels:
    """Crop a letterbox, which the simulated silt would otherwise cover."""
    peaks = np.atleast_3d(image).max(axis=2)
    is_lit = peaks > peaks.max() * _MAX_BAR_FRACTION
    x, y, width, height = cv2.boundingRect(is_lit.astype(np.uint8))
    return image[y : y + height, x : x + width] if is_lit.any() else image


def _draw_pair(name: str, rgb: Pixels, enhancer: Enhancer) -> Pixels:
    adapted = ImageBuffer(enhancer.enhance(rgb))
    pair = draw_side_by_side(ImageBuffer(rgb), adapted, 0, labels=(name, 'adapted')).pixels
    return np.pad(pair, ((0, _GUTTER_PX), (0, _GUTTER_PX), (0, 0)))

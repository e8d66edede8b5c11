"""The detector's training augmentation, with the default ranges of YOLO's color jitter."""

import cv2
import numpy as np

from cmnet_ros.common.arrays import Floats, Pixels

_MAX_HUE_SHIFT = 0.015  # A fraction of the hue circle.
_MAX_SATURATION_CHANGE = 0.7
_MAX_VALUE_CHANGE = 0.4
_SCALE_RANGE = 0.75, 1.4
_MAX_TRANSLATION = 0.1
_PADDING_COLOR = 114, 114, 114
# A box is dropped if less than this fraction of its area stays in the image.
_MIN_VISIBLE_FRACTION = 0.3


def augment_sample(image: Pixels, boxes: Floats, rng: np.random.Generator) -> tuple[Pixels, Floats]:
    """Randomly scale, translate and mirror an image and its boxes, then jitter its HSV values."""
    scale = rng.uniform(*_SCALE_RANGE) * np.array([rng.choice([-1, 1]), 1])
    shift = (1 - scale) / 2 + rng.uniform(-_MAX_TRANSLATION, _MAX_TRANSLATION, 2)
    size = image.shape[1], image.shape[0]
    # OpenCV's coordinates refer to pixel centers.
    warp = np.column_stack([np.diag(scale), shift * size + (scale - 1) / 2])
    warped = cv2.warpAffine(image, warp, size, borderValue=_PADDING_COLOR)

    centers = boxes[:, 1:3] * scale + shift
    sizes = boxes[:, 3:] * np.abs(scale)
    starts = (centers - sizes / 2).clip(0, 1)
    ends = (centers + sizes / 2).clip(0, 1)
    is_visible = ((ends - starts) / sizes).prod(axis=1) > _MIN_VISIBLE_FRACTION
    boxes = np.column_stack([boxes[:, 0], (starts + ends) / 2, ends - starts])
    return _jitter_hsv(warped, rng), boxes[is_visible]


def _jitter_hsv(image: Pixels, rng: np.random.Generator) -> Pixels:
    limits = _MAX_HUE_SHIFT, _MAX_SATURATION_CHANGE, _MAX_VALUE_CHANGE
    hue_shift, *changes = rng.uniform(-1, 1, 3) * limits
    levels = np.arange(256)
    curves = [(levels + 180 * hue_shift) % 180, *(levels * (1 + change) for change in changes)]
    lut = np.dstack(curves).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), lut), cv2.COLOR_HSV2RGB)

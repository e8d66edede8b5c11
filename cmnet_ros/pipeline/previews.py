"""Draw side-by-side comparisons of an input image and its enhanced version."""

import cv2
import numpy as np

from cmnet_ros.color.chromaticity import draw_chromaticity_diagram
from cmnet_ros.media.image import ImageBuffer

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_FONT_SCALE_PER_PIXEL = 1 / 1000


def draw_side_by_side(
    before: ImageBuffer,
    after: ImageBuffer,
    half_width: int,
    labels: tuple[str, str] = ('camera', 'enhanced'),
) -> ImageBuffer:
    """Return both images, labeled, in 8-bit BGR. A `half_width` of 0 keeps their size."""
    panels = []
    for label, image in zip(labels, (before, after), strict=True):
        resized = image.resize_to_max_width(half_width).to_uint8()
        if resized.is_mono:
            panel = cv2.cvtColor(resized.pixels, cv2.COLOR_GRAY2BGR)
        else:
            panel = resized.to_bgr().copy()
        scale = max(resized.size.width * _FONT_SCALE_PER_PIXEL, 0.4)
        for offset, gray_level in (1, 0), (0, 255):  # A black shadow, then white text.
            origin = round(16 * scale) + offset, round(36 * scale) + offset
            cv2.putText(panel, label, origin, _FONT, scale, (gray_level,) * 3, 1, cv2.LINE_AA)
        panels.append(panel)
    return ImageBuffer(np.hstack(panels), bgr=True)


def draw_chromaticity_comparison(before: ImageBuffer, after: ImageBuffer) -> ImageBuffer:
    """Return the CIE xy diagrams of both images, side by side."""
    left, right = (ImageBuffer(draw_chromaticity_diagram(image.rgb)) for image in (before, after))
    return draw_side_by_side(left, right, half_width=0)

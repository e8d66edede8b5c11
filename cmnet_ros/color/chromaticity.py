"""The CIE 1931 xy chromaticity diagram of an image."""

import cv2
import numpy as np

from cmnet_ros.color.sampling import DARK_LEVEL, sample_colors
from cmnet_ros.color.spaces import linear_to_xy, srgb_to_linear
from cmnet_ros.common.arrays import Floats, Pixels

# fmt: off
SPECTRAL_LOCUS = np.array((
    (0.1741, 0.0050), (0.1644, 0.0109), (0.1440, 0.0297), (0.1241, 0.0578), (0.1096, 0.0868),
    (0.0913, 0.1327), (0.0687, 0.2007), (0.0454, 0.2950), (0.0235, 0.4127), (0.0082, 0.5384),
    (0.0039, 0.6548), (0.0139, 0.7502), (0.0389, 0.8120), (0.0743, 0.8338), (0.1142, 0.8262),
    (0.1547, 0.8059), (0.2296, 0.7543), (0.3016, 0.6923), (0.3731, 0.6245), (0.4441, 0.5547),
    (0.5125, 0.4866), (0.5752, 0.4242), (0.6270, 0.3725), (0.6915, 0.3083), (0.7347, 0.2653),
))
"""The xy coordinates of monochromatic light, from 380 to 700 nm."""
# fmt: on
SRGB_PRIMARIES = linear_to_xy(np.eye(3)).T
WHITE_POINT = linear_to_xy(np.ones(3))

_PIXELS_PER_UNIT = 320
_MARGIN_PX = 12
_WIDTH_PX = 260
_HEIGHT_PX = 300
_BACKGROUND_COLOR = (24, 24, 24)
_OUTLINE_COLOR = (110, 110, 110)


def sample_chromaticities(rgb: Pixels) -> tuple[Floats, Floats]:
    """Return the xy (N, 2) and full-brightness sRGB (N, 3) of the non-dark sampled pixels."""
    srgb = sample_colors(rgb)
    valid = srgb[:, srgb.max(axis=0) > DARK_LEVEL]
    return linear_to_xy(srgb_to_linear(valid)).T, (valid / valid.max(axis=0)).T


def draw_chromaticity_diagram(rgb: Pixels) -> Pixels:
    """Draw an 8-bit RGB diagram with a dot per sampled pixel and a cross at the white point."""
    canvas = np.full((_HEIGHT_PX, _WIDTH_PX, 3), _BACKGROUND_COLOR, np.uint8)
    outlines = [_xy_to_pixels(SPECTRAL_LOCUS), _xy_to_pixels(SRGB_PRIMARIES)]
    cv2.polylines(canvas, outlines, True, _OUTLINE_COLOR, 1, cv2.LINE_AA)
    xy, colors = sample_chromaticities(rgb)
    columns, rows = _xy_to_pixels(xy).T
    for row_offset, column_offset in np.ndindex(2, 2):
        canvas[rows + row_offset, columns + column_offset] = colors * 255
    cv2.drawMarker(canvas, _xy_to_pixels(WHITE_POINT).tolist(), (255, 255, 255), markerSize=11)
    return canvas


def _xy_to_pixels(xy: Floats) -> Pixels:
    scaled = xy * (_PIXELS_PER_UNIT, -_PIXELS_PER_UNIT)
    return np.array(np.rint(np.add(scaled, (_MARGIN_PX, _HEIGHT_PX - _MARGIN_PX))), np.int32)

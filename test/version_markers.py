"""Limitations of the oldest supported library versions, those of Humble."""

import cv2

# OpenCV 4.5's Python binding rejects a 1x1 color image.
MIN_IMAGE_SHAPE = (1, 2) if cv2.__version__.startswith('4.5.') else (1, 1)

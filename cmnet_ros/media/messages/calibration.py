"""Read camera_calibration YAML files, and scale a calibration to a resized image."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from cmnet_ros.common.yaml_loader import UniqueKeyLoader, open_yaml_text
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size

_MAX_DIMENSION = 1 << 16
_HINT = 'use the ost.yaml that camera_calibration saves'
_COEFFICIENT_COUNTS = {'plumb_bob': (4, 5), 'rational_polynomial': (8, 12, 14), 'equidistant': (4,)}


@dataclass(frozen=True)
class Calibration:
    """The fields of a CameraInfo. Matrices are in row-major order."""

    path: Path
    size: Size
    distortion_model: str
    d: tuple[float, ...]
    k: tuple[float, ...]
    r: tuple[float, ...]
    p: tuple[float, ...]

    def check_aspect_ratio(self, size: Size) -> None:
        """Raise InputError unless `size` has the calibrated aspect ratio, within one pixel."""
        if abs(size.width * self.size.height / self.size.width - size.height) > 1:
            raise InputError(
                f'{self.path}: is for {self.size}, but the video is {size}, which has a different '
                'aspect ratio; calibrate at that size, or change the camera resolution'
            )


def read_calibration(path: Path) -> Calibration:
    """Read and validate a calibration file."""
    with open_yaml_text(path, tab_width=2) as text:  # camera_calibration indents by two.
        # OpenCV's "%YAML:1.0" is invalid YAML. The loader ignores its tags, and returns strings.
        fields = next(yaml.load_all(text.replace('%YAML:', '#'), UniqueKeyLoader), None)
    try:
        return _parse_calibration(path, fields)
    except InputError as error:
        raise InputError(f'{path}: {error}; {_HINT}') from None


def _parse_calibration(path: Path, fields: object) -> Calibration:
    if not isinstance(fields, dict):
        raise InputError('is not a calibration file')
    size = Size(_parse_dimension(fields, 'image_width'), _parse_dimension(fields, 'image_height'))
    k = _parse_numbers(fields, 'camera_matrix', 9)
    if min(k[0], k[4]) <= 0:
        raise InputError(
            f'camera_matrix focal lengths must be positive, got {k[0]:g} and {k[4]:g}, '
            'so the camera is not calibrated'
        )
    model = fields.get('distortion_model') or 'plumb_bob'  # Older files omit the model.
    if not isinstance(model, str):
        raise InputError(f'distortion_model must be a string, got {model!r:.60}')
    d = _parse_numbers(fields, 'distortion_coefficients', *_COEFFICIENT_COUNTS.get(model, ()))
    r = _parse_numbers(fields, 'rectification_matrix', 9)
    p = _parse_numbers(fields, 'projection_matrix', 12)
    return Calibration(path, size, model, d, k, r, p)


def _parse_dimension(fields: dict[str, Any], name: str) -> int:
    (dimension,) = _parse_numbers(fields, name, 1)
    if not dimension.is_integer() or not 0 < dimension <= _MAX_DIMENSION:
        raise InputError(f'{name} must be an integer in [1, {_MAX_DIMENSION}], got {dimension:g}')
    return int(dimension)


def _parse_numbers(fields: dict[str, Any], name: str, *allowed_counts: int) -> tuple[float, ...]:
    entry = fields.get(name)
    entry = entry.get('data') if isinstance(entry, dict) else entry
    if not entry:
        raise InputError(f'{name} is missing')
    try:
        numbers = tuple(map(float, entry if isinstance(entry, list) else [entry]))
    except (TypeError, ValueError):
        raise InputError(f'{name} contains a value that is not a number') from None
    if not all(map(math.isfinite, numbers)):
        raise InputError(f'{name} contains a value that is not finite')
    if allowed_counts and len(numbers) not in allowed_counts:
        expected = ' or '.join(map(str, allowed_counts))
        raise InputError(f'{name} must have {expected} values, got {len(numbers)}')
    return numbers


def scale_camera_info(info: Any, source_size: Size, output_size: Size) -> None:
    """Update the CameraInfo `info` in place for a resize from `source_size` to `output_size`."""
    if source_size == output_size:
        return
    x_scale = output_size.width / source_size.width
    y_scale = output_size.height / source_size.height
    # Pixel centers have integer coordinates, so the fixed point of the scaling is (-0.5, -0.5).
    transform = np.array(
        [[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]]
    )
    info.k = (transform @ np.reshape(info.k, (3, 3))).ravel()
    info.p = (transform @ np.reshape(info.p, (3, 4))).ravel()
    info.width = round(info.width * x_scale)
    info.height = round(info.height * y_scale)
    roi = info.roi
    roi.x_offset = round(roi.x_offset * x_scale)
    roi.y_offset = round(roi.y_offset * y_scale)
    roi.width = round(roi.width * x_scale)
    roi.height = round(roi.height * y_scale)

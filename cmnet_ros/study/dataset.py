"""Read a VOC, YOLO or Supervisely detection dataset, and split it without leakage."""

import base64
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np
from natsort import natsorted
from numpy.typing import NDArray

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.errors import InputError
from cmnet_ros.media.images.formats import make_rgb8_reader
from cmnet_ros.training.image_files import list_image_names, read_all_or_raise

IMAGE_SIZE = 352, 256
"""The detector's input width and height."""
FOLD_COUNT = 5
# Bounds the run time and the memory. Neighboring frames of a video add little information.
MAX_IMAGE_COUNT = 700
# The AP of a rarer class is mostly noise, yet it has the same weight in mAP.
MIN_BOXES_PER_CLASS = 100

_Label = tuple[str, Floats]
_PARSE_ERRORS = OSError, ValueError, LookupError, TypeError, ElementTree.ParseError, zlib.error

_SEGMENT_COUNT = 25
_GUARD_FRAME_COUNT = 2
_MAX_COSINE_SIMILARITY = 0.8
_MAX_BAR_LEVEL = 16
_PNG_SIZE_OFFSET = 16  # The width and height in the IHDR chunk.
# A site's name is the start of a file name, up to the end of its first number.
_SITE_PATTERN = re.compile(r'\D*\d*')


@dataclass(frozen=True)
class DetectionDataset:
    """Labeled images in natural file name order, which is assumed to be the capture order."""

    name: str
    images: Pixels
    """Shape (N, height, width, 3), of `IMAGE_SIZE`."""
    boxes: list[Floats]
    """Per image, rows of (class, center x, center y, width, height), normalized to [0, 1]."""
    class_count: int
    sites: list[str] | None = None
    """Each image's site or video, or None to split the images into contiguous segments."""


def read_detection_dataset(directory: Path, has_sites: bool = False) -> DetectionDataset:
    """Read evenly spaced labeled images. Published splits are ignored, as they leak."""
    names = natsorted(map(Path, list_image_names(directory)), key=lambda name: name.name)
    samples = [
        (directory / name, label_path)
        for name in names
        if (label_path := _find_label_file(directory, name))
    ]
    if not samples:
        raise InputError(
            f'{directory}: no labeled images found; pass the parent of JPEGImages/ and '
            'Annotations/ (VOC), images/ and labels/ (YOLO), or images/ and annotations/ '
            '(Supervisely)'
        )
    indices = np.linspace(0, len(samples), min(len(samples), MAX_IMAGE_COUNT), False, dtype=int)
    samples = [samples[index] for index in indices]
    labels = read_all_or_raise(_read_labels, [label_path for _, label_path in samples])
    counts = Counter(name for image_labels in labels for name, _ in image_labels)
    classes = sorted(name for name, count in counts.items() if count >= MIN_BOXES_PER_CLASS)
    if not classes:
        raise InputError(
            f'{directory}: no class has at least {MIN_BOXES_PER_CLASS} boxes; label more images'
        )
    boxes = [
        np.reshape(
            [(classes.index(name), *box) for name, box in image_labels if name in classes], (-1, 5)
        )
        for image_labels in labels
    ]
    paths = [path for path, _ in samples]
    read_image = make_rgb8_reader(paths)
    images, boxes_by_image = zip(
        *read_all_or_raise(
            lambda index: _crop_and_resize(read_image(paths[index]), boxes[index]),
            list(range(len(paths))),
        ),
        strict=True,
    )
    sites = [_SITE_PATTERN.findall(path.stem)[0] for path in paths] if has_sites else None
    return DetectionDataset(
        directory.resolve().name, np.stack(images), list(boxes_by_image), len(classes), sites
    )


def _crop_and_resize(image: Pixels, boxes: Floats) -> tuple[Pixels, Floats]:
    """Remove a letterbox, which a degradation would otherwise treat as part of the scene."""
    is_lit = image.max(axis=(1, 2)) > _MAX_BAR_LEVEL
    height = len(image)
    bar_height = int(min(is_lit.argmax(), is_lit[::-1].argmax()))
    image = image[bar_height : height - bar_height]
    scale = height / len(image)
    boxes = boxes * (1, 1, scale, 1, scale) - (0, 0, bar_height / len(image), 0, 0)
    return cv2.resize(image, IMAGE_SIZE, interpolation=cv2.INTER_AREA), boxes


def _find_label_file(directory: Path, name: Path) -> Path | None:
    for suffix, layout in _LAYOUTS.items():
        parts = (
            layout.label_directory if part == layout.image_directory else part
            for part in name.parent.parts
        )
        label_name = (name.name if layout.keeps_image_suffix else name.stem) + suffix
        label_path = directory.joinpath(*parts, label_name)
        if layout.image_directory in name.parts and label_path.is_file():
            return label_path
    return None


def _read_labels(label_path: Path) -> list[_Label]:
    try:
        labels = list(_LAYOUTS[label_path.suffix].parse_labels(label_path))
    except _PARSE_ERRORS as error:
        raise InputError(f'{label_path}: invalid label file ({error}); fix or remove it') from error
    if not all(np.isfinite(box).all() and 0 <= min(box) <= max(box[:2]) <= 1 for _, box in labels):
        raise InputError(
            f'{label_path}: a box is outside the image or has a negative size; fix or remove it'
        )
    return [(name, box) for name, box in labels if min(box[2:]) > 0]


def _parse_voc_labels(label_path: Path) -> Iterator[_Label]:
    root = ElementTree.parse(label_path).getroot()
    size = [float(root.findtext(f'size/{tag}', '')) for tag in ('width', 'height')]
    for element in root.iterfind('object'):
        top_left, bottom_right = (
            np.divide([float(element.findtext(f'bndbox/{axis}{end}', '')) for axis in 'xy'], size)
            for end in ('min', 'max')
        )
        yield (
            element.findtext('name', '').strip(),
            np.r_[(top_left + bottom_right) / 2, bottom_right - top_left],
        )


def _parse_yolo_labels(label_path: Path) -> Iterator[_Label]:
    for row in filter(None, map(str.split, label_path.read_text('utf-8-sig').splitlines())):
        name, x, y, width, height = row
        yield name, np.array([x, y, width, height], float)


def _parse_supervisely_labels(label_path: Path) -> Iterator[_Label]:
    """Yield the box of each bitmap mask, which is a zlib-compressed PNG cropped to its object."""
    annotation = json.loads(label_path.read_bytes())
    image_size = np.array([annotation['size']['width'], annotation['size']['height']], float)
    for entry in annotation['objects']:
        png = zlib.decompress(base64.b64decode(entry['bitmap']['data']))
        size = np.frombuffer(png, '>u4', count=2, offset=_PNG_SIZE_OFFSET) / image_size
        center = np.divide(entry['bitmap']['origin'], image_size) + size / 2
        yield str(entry['classTitle']), np.r_[center, size]


class _Layout(NamedTuple):
    image_directory: str
    label_directory: str
    parse_labels: Callable[[Path], Iterator[_Label]]
    keeps_image_suffix: bool = False


_LAYOUTS = {
    '.xml': _Layout('JPEGImages', 'Annotations', _parse_voc_labels),
    '.txt': _Layout('images', 'labels', _parse_yolo_labels),
    '.json': _Layout('images', 'annotations', _parse_supervisely_labels, keeps_image_suffix=True),
}


class Split(NamedTuple):
    """Image indices of the training and test sets."""

    train: NDArray[Any]
    test: NDArray[Any]


def split_by_site(sites: list[str]) -> list[Split]:
    """Return the folds of a cross-validation in which no site is in both sets."""
    folds = _assign_folds(np.unique(sites, return_inverse=True)[1])
    return [
        Split(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in range(FOLD_COUNT)
    ]


def split_by_segment(embeddings: Floats) -> list[Split]:
    """Return folds that test on contiguous segments, and train on no adjacent or similar image.

    `embeddings` has shape (N, C), in capture order.
    """
    indices = np.arange(len(embeddings))
    folds = _assign_folds(indices * _SEGMENT_COUNT // len(indices))
    centered = embeddings - embeddings.mean(axis=0)
    unit_vectors = centered / np.linalg.norm(centered, axis=1, keepdims=True).clip(1e-9)
    is_adjacent = np.abs(indices[:, None] - indices) <= _GUARD_FRAME_COUNT
    # A camera can revisit a location much later, so adjacency alone is not enough.
    is_related = is_adjacent | (unit_vectors @ unit_vectors.T > _MAX_COSINE_SIMILARITY)
    return [
        Split(indices[~is_related[:, folds == fold].any(axis=1)], indices[folds == fold])
        for fold in range(FOLD_COUNT)
    ]


def _assign_folds(groups: NDArray[Any]) -> NDArray[Any]:
    """Distribute the groups over the folds, in a fixed random order."""
    return np.asarray(np.random.default_rng(0).permutation(groups.max() + 1)[groups] % FOLD_COUNT)

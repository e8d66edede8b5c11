"""Read pairs of raw and reference images from a dataset directory."""

import os
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.images.formats import make_rgb8_reader
from cmnet_ros.training.image_files import (
    StemIndex,
    list_image_names,
    read_all_or_raise,
)

TRAINING_SIZE_PX = 256
# Names of the raw and reference subdirectories.
_LAYOUTS = (
    ('input', 'GT'),  # LSUI
    ('input', 'target'),
    ('raw', 'ref'),
    ('raw-890', 'reference-890'),  # UIEB
    ('trainA', 'trainB'),  # Each of EUVP's paired sets
    ('Inp', 'GTr'),  # EUVP's test samples
)


@dataclass(frozen=True)
class ImagePair:
    """Two 8-bit RGB images, resized to 256x256 with area interpolation."""

    raw: Pixels
    reference: Pixels

    @cached_property
    def is_photograph(self) -> bool:
        """Whether the two images are identical, which marks a photograph taken in air."""
        return np.array_equal(self.raw, self.reference)


def find_pair_directories(directory: Path) -> tuple[Path, Path] | None:
    """Return the raw and reference subdirectories, or None if no known layout matches."""
    candidates = ((directory / raw, directory / reference) for raw, reference in _LAYOUTS)
    return next((paths for paths in candidates if all(map(os.path.isdir, paths))), None)


def list_pair_names(directory: Path, legacy_decoding: bool = False) -> list[str]:
    """List all pair names, including unpaired images so that `read_pairs` reports them."""
    raw, references = (
        StemIndex(path, list_image_names(path, legacy_decoding))
        for path in require_pair_directories(directory)
    )
    return raw.names + [name for name in references.names if not raw.has_match(name)]


def read_pairs(directory: Path, names: list[str], legacy_decoding: bool = False) -> list[ImagePair]:
    """Read the named pairs, or raise one InputError that lists every invalid file."""
    raw_directory, reference_directory = require_pair_directories(directory)
    reference_names = list_image_names(reference_directory, legacy_decoding)
    references = StemIndex(reference_directory, reference_names)
    read_raw = make_rgb8_reader((raw_directory / name for name in names), not legacy_decoding)
    read_reference = make_rgb8_reader(
        (reference_directory / name for name in reference_names), not legacy_decoding
    )

    def read_pair(name: str) -> ImagePair:
        reference_path = references.find_match(name) or reference_directory / name
        readers = [partial(read_raw, raw_directory / name), partial(read_reference, reference_path)]
        raw, reference = read_all_or_raise(lambda read: read(), readers)
        if raw.shape != reference.shape:
            raise InputError(
                f'{raw_directory / name}: size {ImageBuffer(raw).size} differs from the reference '
                f'size {ImageBuffer(reference).size}; both must have the same view and size'
            )
        return ImagePair(resize_to_training_size(raw), resize_to_training_size(reference))

    return read_all_or_raise(read_pair, names)


def resize_to_training_size(image: Pixels) -> Pixels:
    return cv2.resize(image, (TRAINING_SIZE_PX, TRAINING_SIZE_PX), interpolation=cv2.INTER_AREA)


def require_pair_directories(directory: Path) -> tuple[Path, Path]:
    if directories := find_pair_directories(directory):
        return directories
    layouts = ', or '.join(f'{raw}/ and {reference}/' for raw, reference in _LAYOUTS)
    raise InputError(f'{directory}: no image pairs found; expected the subdirectories {layouts}')

"""Load the training and validation splits from image pairs or from clear images."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.atomic_write import get_file_ids
from cmnet_ros.errors import InputError
from cmnet_ros.media.images.formats import make_rgb8_reader
from cmnet_ros.training.augmentation import make_submerged_example
from cmnet_ros.training.image_files import (
    get_stem,
    list_image_names,
    read_all_or_raise,
    read_file_list,
)
from cmnet_ros.training.pairs import (
    ImagePair,
    list_pair_names,
    read_pairs,
    require_pair_directories,
    resize_to_training_size,
)


@dataclass(frozen=True)
class Dataset:
    """Disjoint training and validation splits."""

    training: list[ImagePair]
    validation: list[ImagePair]


def read_dataset(
    directory: Path,
    training_list: Path | None,
    validation_list: Path | None,
    simulate_water: bool,
    legacy_decoding: bool = False,
) -> Dataset:
    """Read both splits. Without `training_list`, train on every image not in `validation_list`.

    With `simulate_water`, the directory contains clear images instead of pairs.
    `legacy_decoding` ignores color profiles, bit depths and HEIF files, as release 0.2.0 did.
    """
    list_names = _list_clear_images if simulate_water else list_pair_names
    read_images = _simulate_pairs if simulate_water else read_pairs
    held_out = read_file_list(validation_list) if validation_list else []
    raw_directory = directory if simulate_water else require_pair_directories(directory)[0]
    held_out_stems = set(map(_normalize_stem, held_out))
    held_out_ids = get_file_ids(raw_directory / name for name in held_out)

    def is_held_out(name: str) -> bool:
        is_same_file = not held_out_ids.isdisjoint(get_file_ids([raw_directory / name]))
        return is_same_file or _normalize_stem(name) in held_out_stems

    names = (
        read_file_list(training_list) if training_list else list_names(directory, legacy_decoding)
    )
    if training_list and (overlap := list(filter(is_held_out, names))):
        raise InputError(
            f'{", ".join(overlap)}: is in both --files and --validation, by name or through '
            'a link; remove it from one list'
        )
    names = [name for name in names if not is_held_out(name)]
    if not names:
        raise InputError(f'{directory}: no training images found; check the path and the lists')
    pairs = read_images(directory, names + held_out, legacy_decoding)
    return Dataset(pairs[: len(names)], pairs[len(names) :])


def _normalize_stem(name: str) -> str:
    """Remove the suffix, and the differences in case that a file system may ignore."""
    return get_stem(name).casefold()


def _list_clear_images(directory: Path, legacy_decoding: bool) -> list[str]:
    names = list_image_names(directory, legacy_decoding)
    # Subdirectories may be pairs in an unknown layout, whose raw images must not become targets.
    if nested := [name for name in names if '/' in name]:
        raise InputError(
            f'{directory}: expected pairs or a flat directory of clear images, found {nested[0]}; '
            'put pairs in raw/ and ref/, or list the clear images with --files'
        )
    return names


def _simulate_pairs(directory: Path, names: list[str], legacy_decoding: bool) -> list[ImagePair]:
    paths = [directory / name for name in names]
    read_image = make_rgb8_reader(paths, not legacy_decoding)
    return read_all_or_raise(lambda path: _simulate_pair(read_image(path)), paths)


def _simulate_pair(image: Pixels) -> ImagePair:
    """Simulate water with a seed derived from the pixels, so that scores compare across runs."""
    clear = resize_to_training_size(image)
    views = clear[None].astype(np.float32) / 255
    rng = np.random.default_rng(zlib.crc32(clear.tobytes()))
    raw, _ = make_submerged_example(views, views, rng)
    return ImagePair((raw[0].clip(0, 1) * 255).round().astype(np.uint8), clear)

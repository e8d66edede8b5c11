"""Deterministic batch sampling: a batch depends only on the seed, the step and the rank."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from cmnet_ros.color.baselines import LEVELS_SIZE
from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.training.augmentation import SCENES, clamp_target, limit_target_casts
from cmnet_ros.training.camera_effects import add_overlay, add_sensor_noise
from cmnet_ros.training.pairs import TRAINING_SIZE_PX, ImagePair
from cmnet_ros.training.recipe import Recipe

_Key = TypeVar('_Key')
_Example = tuple[Floats, Floats, Floats]
"""The fields of a `Batch` for one pair, in (H, W, 3) layout."""
_NO_CROP_PROBABILITY = 0.3
_MIN_CROP_FRACTION = 0.55
# The correction is smooth, so a quarter of the pixels is enough for the loss.
_LOSS_PIXELS = np.s_[::2, ::2]
# How often a scene is built on a photograph taken in air, which has true and saturated colors.
_PHOTOGRAPH_PROBABILITIES = {'photograph': 1.0, 'silt': 0.35, 'submerged': 0.35, 'night': 0.1}


class Batch(NamedTuple):
    """Tensors (B, 3, S, S) in [0, 1]. `thumbnail` may differ in size from the other two."""

    thumbnail: Tensor
    pixels: Tensor
    target: Tensor
    noise: Tensor | None = None
    """(B, 1, 32, 32), the network's noise input. This and the rest exist for `dives` only."""
    coverage: Tensor | None = None
    """(B, 1, 32, 32): the opacity of the overlay in each cell."""
    sources: Tensor | None = None
    """(N, S * S). The last N examples repeat the first N under an overlay. For each of their
    pixels, this is the index of the same scene point in the original, or -1 if it is covered."""


def count_steps_per_epoch(pairs: list[ImagePair], recipe: Recipe) -> int:
    return max(1, len(pairs) // recipe.batch_size)


def make_batch(
    pairs: list[ImagePair], recipe: Recipe, step: int, rank: int = 0, world_size: int = 1
) -> Batch:
    """Build this rank's shard of the batch for `step`."""
    epoch, batch_index = divmod(step, count_steps_per_epoch(pairs, recipe))
    order = np.random.default_rng([recipe.seed, epoch]).permutation(len(pairs))
    rng = np.random.default_rng([recipe.seed, epoch, batch_index + 1])
    size = _sample_key(recipe.resolutions, rng)
    if world_size > 1:
        rng = np.random.default_rng([recipe.seed, epoch, batch_index + 1, rank + 1])
    indices = order[batch_index * recipe.batch_size :][rank : recipe.batch_size : world_size]
    if recipe.examples == 'dives':
        return _make_dive_batch(pairs, indices, recipe, rng)
    build_example = _EXAMPLE_BUILDERS[recipe.examples]
    return Batch(*_stack_fields([build_example(pairs[i], size, recipe, rng) for i in indices]))


def _stack_fields(examples: Sequence[Sequence[Floats]]) -> list[Tensor]:
    fields = (np.array(field, np.float32) for field in zip(*examples, strict=True))
    return [torch.from_numpy(field).permute(0, 3, 1, 2).contiguous() for field in fields]


def _make_dive_batch(
    pairs: list[ImagePair], indices: Iterable[int], recipe: Recipe, rng: Generator
) -> Batch:
    """Add photographs, a camera's noise and overlays to the scene augmentations."""
    photographs = [pair for pair in pairs if pair.is_photograph]
    examples = []
    for index in indices:
        scene = _sample_key(recipe.scenes, rng)
        pair = pairs[index]
        if photographs and rng.random() < _PHOTOGRAPH_PROBABILITIES.get(scene, 0):
            pair = photographs[rng.integers(len(photographs))]
        elif pair.is_photograph:
            scene = 'photograph'
        elif scene == 'photograph':
            scene = 'air'
        example = _apply_scene(scene, pair, LEVELS_SIZE, rng)
        examples.append(add_sensor_noise(*example, rng))
    overlay_count = math.ceil(len(examples) * recipe.overlay_fraction)
    overlaid = [add_overlay(example, rng) for example in examples[:overlay_count]]
    sources = np.array([source for _, source in overlaid], np.int64)
    fields = _stack_fields(examples + [example for example, _ in overlaid])
    return Batch._make([*fields, torch.from_numpy(sources)])


def _build_scene_example(pair: ImagePair, size: int, recipe: Recipe, rng: Generator) -> _Example:
    """Apply a randomly chosen scene augmentation to a random crop."""
    return _apply_scene(_sample_key(recipe.scenes, rng), pair, size, rng)


def _apply_scene(scene: str, pair: ImagePair, size: int, rng: Generator) -> _Example:
    image, target = SCENES[scene](*_crop_and_flip(pair, size, rng), rng)
    thumbnail = image[0].clip(0, 1)
    pixels = image[1][_LOSS_PIXELS].clip(0, 1)
    target = limit_target_casts(pixels, target[1][_LOSS_PIXELS])
    return thumbnail, pixels, clamp_target(pixels, target)


def _build_full_example(pair: ImagePair, size: int, *_: object) -> _Example:
    """Use the pair without augmentation, with the loss on every pixel."""
    pixels, target = np.array([pair.raw, pair.reference], np.float32) / 255
    return _make_views(pair.raw, size)[0], pixels, target


def _build_sampled_example(pair: ImagePair, size: int, *_: object) -> _Example:
    """Use the pair without augmentation, with the loss on one sample per thumbnail pixel."""
    thumbnail, pixels = _make_views(pair.raw, size)
    return thumbnail, pixels, _make_views(pair.reference, size)[1]


def _build_cropped_example(pair: ImagePair, size: int, _: Recipe, rng: Generator) -> _Example:
    """Apply a random crop and flip against overfitting, and no color augmentation."""
    raw, reference = _crop_and_flip(pair, size, rng)
    return raw[0], raw[1][_LOSS_PIXELS], reference[1][_LOSS_PIXELS]


_EXAMPLE_BUILDERS: dict[str, Callable[[ImagePair, int, Recipe, Generator], _Example]] = {
    'scenes': _build_scene_example,
    'pairs': _build_full_example,
    'sampled_pairs': _build_sampled_example,
    'cropped_pairs': _build_cropped_example,
}
EXAMPLE_TYPES = 'dives', *_EXAMPLE_BUILDERS


def _sample_key(weights: dict[_Key, float], rng: Generator) -> _Key:
    values = np.array(list(weights.values()))
    return list(weights)[rng.choice(len(values), p=values / values.sum())]


def _crop_and_flip(pair: ImagePair, size: int, rng: Generator) -> tuple[Floats, Floats]:
    min_size = (
        TRAINING_SIZE_PX
        if rng.random() < _NO_CROP_PROBABILITY
        else _MIN_CROP_FRACTION * TRAINING_SIZE_PX
    )
    height, width = rng.integers(int(min_size), TRAINING_SIZE_PX + 1, 2)
    top = rng.integers(TRAINING_SIZE_PX - height + 1)
    left = rng.integers(TRAINING_SIZE_PX - width + 1)
    column_step = rng.choice([1, -1])
    window = np.s_[top : top + height, left : left + width]
    # INTER_AREA is fast only for integer scale factors.
    sample_grid_size = (size * math.ceil(TRAINING_SIZE_PX / 2 / size),) * 2
    raw, reference = (
        _make_views(crop, size, cv2.resize(crop, sample_grid_size))[:, :, ::column_step]
        for crop in (pair.raw[window], pair.reference[window])
    )
    return raw, reference


def _make_views(image: Pixels, size: int, samples: Pixels | None = None) -> Floats:
    """Stack an area-averaged thumbnail (of `samples`, if given) and a point-sampled one."""
    averaged = image if samples is None else samples
    views = [
        cv2.resize(averaged, (size, size), interpolation=cv2.INTER_AREA),
        cv2.resize(image, (size, size), interpolation=cv2.INTER_NEAREST_EXACT),
    ]
    # Per-channel multiplication is several times faster with a planar memory layout.
    planes = np.multiply(np.moveaxis(np.array(views), -1, 0), np.float32(1 / 255), order='C')
    return np.moveaxis(planes, 0, -1)

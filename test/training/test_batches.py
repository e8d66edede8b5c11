from dataclasses import replace

import numpy as np
import pytest
import torch

from cmnet_ros.training.augmentation import SCENES
from cmnet_ros.training.batches import make_batch
from cmnet_ros.training.pairs import ImagePair
from cmnet_ros.training.recipe import Recipe

RECIPE = Recipe(batch_size=4, examples='scenes', resolutions={64: 1})
REAL_SCENE_RECIPE = replace(RECIPE, scenes={'real': 1})


@pytest.mark.parametrize('examples', ['scenes', 'dives'])
def test_batch_depends_only_on_seed_and_step(pairs, examples):
    recipe = replace(RECIPE, examples=examples)
    first = make_batch(pairs, recipe, 3)
    assert not torch.equal(make_batch(pairs, recipe, 5).pixels, first.pixels)
    assert not torch.equal(make_batch(pairs, replace(recipe, seed=1), 3).pixels, first.pixels)
    torch.testing.assert_close(make_batch(pairs, recipe, 3), first, rtol=0, atol=0)


def test_each_epoch_samples_every_pair_once_in_a_new_order():
    flat_pairs = [ImagePair(*np.full((2, 256, 256, 3), level, np.uint8)) for level in range(8)]
    corners = torch.cat(
        [make_batch(flat_pairs, REAL_SCENE_RECIPE, step).pixels[:, 0, 0, 0] for step in range(4)]
    )
    first, second = (corners * 255).round().reshape(2, 8).tolist()
    assert sorted(first) == sorted(second) == list(range(8))
    assert first != second


def test_ranks_partition_the_batch():
    flat_pairs = [ImagePair(*np.full((2, 256, 256, 3), level, np.uint8)) for level in range(8)]
    full_batch, *shards = (
        make_batch(flat_pairs, REAL_SCENE_RECIPE, 1, *rank_and_world_size)
        .pixels[:, 0, 0, 0]
        .tolist()
        for rank_and_world_size in [(0, 1), (0, 2), (1, 2)]
    )
    assert shards == [full_batch[::2], full_batch[1::2]]


def test_input_and_target_share_crop_and_flip(pairs):
    batch = make_batch(
        [ImagePair(pair.reference, pair.reference) for pair in pairs], REAL_SCENE_RECIPE, 0
    )
    for pixels, target in zip(batch.pixels[:, 1], batch.target[:, 1], strict=True):
        assert np.corrcoef(pixels.ravel(), target.ravel())[0, 1] > 0.99


@pytest.mark.parametrize('scene', SCENES)
@pytest.mark.parametrize('size', [64, 96])
def test_every_scene_stays_in_unit_range_for_black_and_white_inputs(pairs, scene, size):
    flat_pairs = [ImagePair(*np.full((2, 256, 256, 3), level, np.uint8)) for level in (0, 255)]
    recipe = replace(RECIPE, scenes={scene: 1}, resolutions={size: 1})
    batch = make_batch(flat_pairs + pairs[:2], recipe, 0)
    assert [tensor.shape for tensor in batch[:3]] == [
        (4, 3, n, n) for n in (size, size // 2, size // 2)
    ]
    for tensor in batch[:3]:
        assert tensor.dtype == torch.float32
        assert 0 <= tensor.min() <= tensor.max() <= 1


@pytest.mark.parametrize(('examples', 'step'), [('pairs', 1), ('sampled_pairs', 4)])
def test_unaugmented_examples_keep_their_pixel_values(pairs, examples, step):
    batch = make_batch(pairs[:1], replace(RECIPE, examples=examples), 0)
    thumbnail, pixels, target = (tensor[0].permute(1, 2, 0).numpy() * 255 for tensor in batch[:3])
    # A block of four has two center pixels, and OpenCV versions differ in which they sample.
    candidates = (np.s_[first::step, first::step] for first in {(step - 1) // 2, step // 2})
    [sampled] = [
        candidate
        for candidate in candidates
        if np.array_equal(pixels.round(), pairs[0].raw[candidate])
    ]
    np.testing.assert_array_equal(target.round(), pairs[0].reference[sampled])
    means = pairs[0].raw.reshape(64, 4, 64, 4, 3).mean((1, 3))
    np.testing.assert_allclose(thumbnail, means, atol=0.501)


def test_cropped_pairs_vary_without_color_augmentation(pairs):
    recipe = replace(RECIPE, examples='cropped_pairs')
    inverted_pairs = [ImagePair(pairs[0].raw, 255 - pairs[0].raw)] * 4
    batch = make_batch(inverted_pairs, recipe, 0)
    torch.testing.assert_close(batch.target, 1 - batch.pixels)
    assert len(batch.pixels.unique(dim=0)) > 1


@pytest.mark.parametrize(('overlay_fraction', 'overlay_count'), [(0, 0), (0.3, 2), (1, 4)])
def test_dive_batch_repeats_its_first_examples_under_overlays(
    pairs, overlay_fraction, overlay_count
):
    recipe = replace(RECIPE, examples='dives', overlay_fraction=overlay_fraction)
    batch = make_batch(pairs, recipe, 0)
    assert batch.thumbnail.shape == (4 + overlay_count, 3, 64, 64)
    assert batch.noise.shape == batch.coverage.shape == (4 + overlay_count, 1, 32, 32)
    assert batch.coverage.flatten(1).any(1).tolist() == [False] * 4 + [True] * overlay_count
    assert len(batch.sources) == overlay_count
    targets = batch.target.flatten(2)
    for index, sources in enumerate(batch.sources):
        is_visible = sources >= 0
        assert torch.equal(
            targets[4 + index][:, is_visible], targets[index][:, sources[is_visible]]
        )


def make_flat_pair(raw_color, reference_color):
    return ImagePair(*(np.full((256, 256, 3), c, np.uint8) for c in (raw_color, reference_color)))


@pytest.mark.parametrize(('scene', 'expected_count'), [('real', 1), ('photograph', 4)])
def test_pair_of_identical_images_is_a_photograph_that_stays_unchanged(scene, expected_count):
    underwater = make_flat_pair((20, 140, 110), (90, 140, 110))
    photograph = make_flat_pair((200, 60, 40), (200, 60, 40))
    recipe = replace(RECIPE, examples='dives', scenes={scene: 1}, overlay_fraction=0)
    batch = make_batch([underwater] * 3 + [photograph], recipe, 0)
    red, green, _ = batch.pixels.mean((2, 3)).T
    assert (red > green).sum() == expected_count
    assert (batch.pixels - batch.target)[red > green].abs().mean() < 2 / 255


def test_photograph_scene_is_simulated_from_references_if_there_are_no_photographs(pairs):
    recipe = replace(RECIPE, examples='dives', scenes={'photograph': 1}, overlay_fraction=0)
    photograph_batch = make_batch(pairs, recipe, 0)
    air_batch = make_batch(pairs, replace(recipe, scenes={'air': 1}), 0)
    assert torch.equal(photograph_batch.target, air_batch.target)

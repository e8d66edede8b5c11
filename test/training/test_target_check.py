from pathlib import Path

import numpy as np
import pytest

from cmnet_ros.errors import InputError
from cmnet_ros.training.dataset import read_dataset
from cmnet_ros.training.pairs import ImagePair
from cmnet_ros.training.target_check import check_training_targets


def check_clear_images(images):
    pairs = [ImagePair(image, image) for image in images]
    check_training_targets(Path('clear'), pairs, simulate_water=True)


def make_tinted_image(gain, offset=0):
    levels = np.random.default_rng(0).uniform(0, 255, (32, 32, 1))
    return (levels * gain + offset).astype(np.uint8)


@pytest.mark.parametrize(
    ('gain', 'offset'),
    [((0.2, 0.6, 0.9), 0), ((0.4, 0.9, 0.5), 0), (0.15, (120, 115, 50))],
    ids=['blue water', 'green water', 'yellow haze'],
)
def test_water_cast_is_refused(gain, offset):
    with pytest.raises(InputError, match=r'^clear: expected clear images, but 1 of 1 have'):
        check_clear_images([make_tinted_image(gain, offset)])


@pytest.mark.parametrize('gain', [(1, 0.6, 0.2), (1, 0.2, 0.2), (0.7, 0.85, 0.3), 1, 0])
def test_warm_grass_gray_and_black_scenes_are_accepted(gain):
    check_clear_images([make_tinted_image(np.ones(3) * gain)])


def test_limit_is_40_percent_of_the_images(pairs):
    check_clear_images([pairs[0].raw] * 2 + [pairs[0].reference] * 3)
    with pytest.raises(InputError, match='3 of 6'):
        check_clear_images([pairs[0].raw, pairs[0].reference] * 3)


def test_references_with_a_cast_are_refused_only_if_swapped(pairs):
    check_training_targets(Path('dive'), [ImagePair(pairs[0].raw, pairs[1].raw)], False)
    with pytest.raises(InputError, match='directories are swapped'):
        check_training_targets(Path('dive'), [ImagePair(pairs[0].reference, pairs[0].raw)], False)


def test_lsui_references_are_accepted_and_raw_images_refused(data_directory):
    pairs = read_dataset(data_directory / 'lsui_sample', None, None, False).training
    check_clear_images(pair.reference for pair in pairs)
    with pytest.raises(InputError, match='raw underwater frames'):
        check_clear_images(pair.raw for pair in pairs)

import os

import cv2
import numpy as np
import pytest

from cmnet_ros.errors import InputError
from cmnet_ros.training.dataset import read_dataset


@pytest.fixture
def validation_list(tmp_path):
    (tmp_path / 'val.txt').write_text('1.png\n')
    return tmp_path / 'val.txt'


def get_reference_bytes(pairs):
    return [pair.reference.tobytes() for pair in pairs]


@pytest.mark.parametrize(('subdirectory', 'simulate_water'), [('', False), ('GT', True)])
def test_default_training_split_excludes_validation_and_non_image_files(
    dataset_directory, pairs, validation_list, subdirectory, simulate_water
):
    for stray in 'GT/Thumbs.db', 'GT/._0.png', 'input/notes.txt', 'GT/@eaDir/0.png/small.jpg':
        (dataset_directory / stray).parent.mkdir(parents=True, exist_ok=True)
        (dataset_directory / stray).write_text('stray')
    dataset = read_dataset(dataset_directory / subdirectory, None, validation_list, simulate_water)
    assert get_reference_bytes(dataset.training) == get_reference_bytes(
        [pairs[0], pairs[2], pairs[3]]
    )
    assert get_reference_bytes(dataset.validation) == get_reference_bytes([pairs[1]])


def test_one_error_lists_invalid_files_of_both_splits(dataset_directory, validation_list):
    (dataset_directory / 'GT/0.png').unlink()
    (dataset_directory / 'input/1.png').write_text('not an image')
    (dataset_directory / 'GT/1.png').write_bytes(b'')
    cv2.imwrite(str(dataset_directory / 'GT/2.png'), np.zeros((20, 30), np.uint8))
    (dataset_directory / 'input/3.png').unlink()
    with pytest.raises(InputError) as raised:
        read_dataset(dataset_directory, None, validation_list, False)
    lines = str(raised.value).splitlines()
    assert [line.partition(': ')[0] for line in lines] == [
        f'{dataset_directory}/{name}.png'
        for name in ('GT/0', 'input/2', 'input/3', 'input/1', 'GT/1')
    ]
    assert 'No such file' in lines[0]
    assert 'size 256x256 differs from the reference size 30x20' in lines[1]
    assert 'No such file' in lines[2]
    assert 'JPEG, PNG, TIFF or HEIF' in lines[3]
    assert 'empty' in lines[4]


def test_reference_may_have_another_format(dataset_directory, pairs):
    (dataset_directory / 'GT/0.png').unlink()
    cv2.imwrite(str(dataset_directory / 'GT/0.TIF'), pairs[0].reference[..., ::-1])
    assert get_reference_bytes(
        read_dataset(dataset_directory, None, None, False).training
    ) == get_reference_bytes(pairs[:4])


def test_simulated_water_is_deterministic_and_attenuates_red(dataset_directory):
    first, second = (
        read_dataset(dataset_directory / 'GT', None, None, True).training for _ in range(2)
    )
    np.testing.assert_array_equal([p.raw for p in first], [p.raw for p in second])
    red, green, _ = np.mean([pair.raw for pair in first], (0, 1, 2))
    assert red < 0.9 * green


def test_unknown_pair_layout_is_not_read_as_clear_images(dataset_directory):
    (dataset_directory / 'GT').rename(dataset_directory / 'good')
    with pytest.raises(InputError, match='put pairs in raw/ and ref/'):
        read_dataset(dataset_directory, None, None, True)


def test_missing_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match='absent: no training images'):
        read_dataset(tmp_path / 'absent', None, None, True)


def test_linked_directories_are_read_once_despite_cycles(dataset_directory, pairs, tmp_path):
    linked = tmp_path / 'linked'
    for image_directory, original in ('raw', 'input'), ('ref', 'GT'):
        (linked / image_directory).mkdir(parents=True)
        for name in 'a', 'b':
            (linked / image_directory / name).symlink_to(dataset_directory / original)
        (dataset_directory / original / 'back').symlink_to(linked)
    assert get_reference_bytes(
        read_dataset(linked, None, None, False).training
    ) == get_reference_bytes(pairs[:4])


@pytest.mark.parametrize('link', [os.symlink, os.link])
@pytest.mark.parametrize(('subdirectory', 'simulate_water'), [('', False), ('GT', True)])
def test_link_to_a_validation_image_is_excluded_from_training(
    dataset_directory, pairs, validation_list, tmp_path, link, subdirectory, simulate_water
):
    for image_directory in 'input', 'GT':
        link(
            dataset_directory / image_directory / '1.png',
            dataset_directory / image_directory / 'best.png',
        )
    training = read_dataset(
        dataset_directory / subdirectory, None, validation_list, simulate_water
    ).training
    assert get_reference_bytes(training) == get_reference_bytes([pairs[0], pairs[2], pairs[3]])
    (tmp_path / 'train.txt').write_text('0.png\nbest.png')
    with pytest.raises(InputError, match=r'^best\.png: is in both --files and --validation'):
        read_dataset(
            dataset_directory / subdirectory,
            tmp_path / 'train.txt',
            validation_list,
            simulate_water,
        )


def test_validation_image_listed_through_a_directory_link_is_excluded_from_training(
    dataset_directory, validation_list
):
    for image_directory in 'input', 'GT':
        (dataset_directory / image_directory / 'latest').symlink_to('.')
    validation_list.write_text('latest/1.png')
    dataset = read_dataset(dataset_directory, None, validation_list, False)
    assert len(dataset.training) == 3
    assert get_reference_bytes(dataset.validation)[0] not in get_reference_bytes(dataset.training)

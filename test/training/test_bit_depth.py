"""Training and evaluation scale 16-bit files from the bit depth of their directory."""

import imagecodecs
import numpy as np
import pytest
from offline.video_helpers import RecordingProgress

from cmnet_ros.evaluation.cases import match_cases, resolve_directories
from cmnet_ros.evaluation.run import write_evaluation
from cmnet_ros.training.dataset import read_dataset

# The second image alone would fit into two bits fewer.
LEVELS = [200, 40]


@pytest.fixture
def dataset_directory(tmp_path):
    for name, max_value in ('raw', 4095), ('ref', 65535):
        (tmp_path / name).mkdir()
        for index, level in enumerate(LEVELS):
            samples = np.full((8, 8, 3), round(level / 255 * max_value), np.uint16)
            (tmp_path / name / f'{index}.png').write_bytes(imagecodecs.png_encode(samples))
    return tmp_path


def test_raw_and_reference_directories_each_get_one_bit_depth(dataset_directory):
    pairs = read_dataset(dataset_directory, None, None, False).training
    assert [pair.raw.mean() for pair in pairs] == LEVELS
    assert [pair.reference.mean() for pair in pairs] == LEVELS


def test_clear_images_get_one_bit_depth(dataset_directory):
    pairs = read_dataset(dataset_directory / 'raw', None, None, True).training
    assert [pair.reference.mean() for pair in pairs] == LEVELS


def test_legacy_decoding_keeps_the_upper_byte(dataset_directory):
    pairs = read_dataset(dataset_directory, None, None, False, legacy_decoding=True).training
    assert [pair.raw.mean() for pair in pairs] == [12, 2]


def test_evaluation_scales_raw_images(dataset_directory):
    cases = match_cases(resolve_directories(dataset_directory, None, None), None).cases
    evaluation = write_evaluation(cases, dataset_directory / 'scores', None, RecordingProgress())
    assert [row.images['raw'].mean() for row in evaluation.sheet_rows.values()] == LEVELS

import pickle

import numpy as np
import pytest
from offline.image_helpers import (
    FRAMES,
    JOB,
    RGB,
    compute_mean_difference,
    make_image_job,
    read_samples,
    run_image_job,
    write_with_pillow,
)

from cmnet_ros.errors import InputError
from cmnet_ros.media.images.formats import read_image_file
from cmnet_ros.offline.images import compute_shared_correction


@pytest.fixture
def image_paths(tmp_path):
    return [
        write_with_pillow(tmp_path / f'{index}.png', frame) for index, frame in enumerate(FRAMES)
    ]


def test_equal_input_colors_map_to_equal_output_colors(image_paths):
    image_paths.append(
        write_with_pillow(image_paths[0].with_name('mixed.png'), np.hstack([RGB, RGB // 3]))
    )
    correction = pickle.loads(pickle.dumps(compute_shared_correction(image_paths, JOB)))
    before = np.vstack([read_samples(path).reshape(-1, 3) for path in image_paths])
    after = np.vstack(
        [
            read_samples(run_image_job(path, mapping=correction)).reshape(-1, 3)
            for path in image_paths
        ]
    )
    assert len(np.unique(np.hstack([before, after]), axis=0)) == len(np.unique(before, axis=0))


def test_shared_correction_approximates_individual_correction(image_paths):
    shared = read_samples(
        run_image_job(image_paths[0], mapping=compute_shared_correction(image_paths, JOB))
    )
    individual = read_samples(run_image_job(image_paths[0], job=make_image_job(hold=True)))
    assert compute_mean_difference(shared, individual) < compute_mean_difference(shared, RGB) / 2


def test_correction_is_small_and_independent_of_path_order(image_paths):
    pickled = pickle.dumps(compute_shared_correction(image_paths, JOB))
    assert pickled == pickle.dumps(compute_shared_correction(image_paths[::-1], JOB))
    assert len(pickled) < 500_000


def test_outliers_and_unreadable_images_are_ignored(image_paths, tmp_path):
    outliers = [write_with_pillow(tmp_path / f'black{index}.png', RGB * 0) for index in range(8)]
    outliers += [
        write_with_pillow(tmp_path / 'deck.png', 255 - RGB),
        tmp_path / 'truncated.png',
        tmp_path / 'missing.png',
    ]
    (tmp_path / 'truncated.png').write_bytes(image_paths[0].read_bytes()[:200])
    clean, mixed = (
        read_samples(run_image_job(image_paths[0], mapping=compute_shared_correction(paths, JOB)))
        for paths in (image_paths, image_paths + outliers)
    )
    assert compute_mean_difference(clean, mixed) < 1


def test_underexposed_images_are_ignored(image_paths, tmp_path):
    mostly_black = np.vstack([RGB, *[RGB * 0] * 12])  # 92% black.
    dark = [write_with_pillow(tmp_path / f'dark{index}.png', mostly_black) for index in range(8)]
    clean, mixed = (
        pickle.dumps(compute_shared_correction(paths, JOB))
        for paths in (image_paths, image_paths + dark)
    )
    assert clean == mixed


def test_sample_is_32_evenly_spaced_images(image_paths, tmp_path, monkeypatch):
    read_indices = []
    image_file = read_image_file(image_paths[0])
    monkeypatch.setattr(
        'cmnet_ros.offline.bit_depths.read_image_file',
        lambda path: read_indices.append(int(path.stem)) or image_file,
    )
    compute_shared_correction([tmp_path / f'{index:04}.png' for index in range(3200)], JOB)
    assert read_indices == list(range(0, 3200, 100))


def test_no_readable_image_raises_input_error(tmp_path):
    with pytest.raises(InputError, match='no readable image'):
        compute_shared_correction([tmp_path / 'missing.png'], JOB)

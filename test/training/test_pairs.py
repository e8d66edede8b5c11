import errno
from pathlib import Path

import cv2
import numpy as np
import pytest
from cli.cli_helpers import write_file

from cmnet_ros.errors import InputError
from cmnet_ros.training.image_files import list_image_names
from cmnet_ros.training.pairs import list_pair_names, read_pairs


@pytest.mark.parametrize(
    'layout',
    [
        ('input', 'GT'),
        ('input', 'target'),
        ('raw', 'ref'),
        ('raw-890', 'reference-890'),
        ('trainA', 'trainB'),
        ('Inp', 'GTr'),
    ],
)
def test_named_pairs_are_read_as_rgb_in_every_layout(dataset_directory, pairs, layout):
    (dataset_directory / 'input/0.png').write_text('not on the list')
    for old, new in zip(('input', 'GT'), layout, strict=True):
        (dataset_directory / old).rename(dataset_directory / new)
    (pair,) = read_pairs(dataset_directory, ['2.png'])
    np.testing.assert_array_equal(pair.raw, pairs[2].raw)
    np.testing.assert_array_equal(pair.reference, pairs[2].reference)


def test_gray_image_is_area_resized_to_training_size(dataset_directory):
    for name in 'input/0.png', 'GT/0.png':
        cv2.imwrite(str(dataset_directory / name), np.tile(np.uint8([0, 0, 240]), (512, 256)))
    np.testing.assert_array_equal(
        read_pairs(dataset_directory, ['0.png'])[0].raw, np.full((256, 256, 3), 80)
    )


@pytest.mark.parametrize('fraction', [0, 0.01, 0.6])
def test_truncated_jpeg_is_rejected(dataset_directory, pairs, fraction):
    jpeg = cv2.imencode('.jpg', pairs[0].raw)[1].tobytes()
    (dataset_directory / 'input/0.png').write_bytes(jpeg[: int(len(jpeg) * fraction)])
    with pytest.raises(InputError, match=r'input/0\.png: .*(empty|truncated|cut short)'):
        read_pairs(dataset_directory, ['0.png'])


def test_only_hidden_and_system_files_are_skipped(tmp_path):
    for name in '@12m.jpg', '._a.jpg', '.git/a.jpg', '@eaDir/x/a.jpg', '$RECYCLE.BIN/x/a.jpg':
        write_file(tmp_path / name, b'')
    assert list_image_names(tmp_path) == ['@12m.jpg']


def test_missing_reference_is_rejected(dataset_directory):
    (dataset_directory / 'GT/1.png').unlink()
    with pytest.raises(InputError, match=r'GT/1\.png: .*No such file'):
        read_pairs(dataset_directory, ['0.png', '1.png'])


def test_names_match_across_unicode_normalization_forms(dataset_directory, pairs):
    (dataset_directory / 'input/0.png').rename(dataset_directory / 'input/r\u00e9cif.png')
    (dataset_directory / 'GT/0.png').rename(dataset_directory / 'GT/re\u0301cif.png')
    *_, last = read_pairs(dataset_directory, list_pair_names(dataset_directory))
    np.testing.assert_array_equal(last.reference, pairs[0].reference)


def test_ambiguous_reference_error_lists_both_candidates(dataset_directory):
    (dataset_directory / 'GT/0.png').rename(dataset_directory / 'GT/0.tif')
    (dataset_directory / 'GT/0.jpg').touch()
    with pytest.raises(InputError, match=r'0\.png matches 0\.jpg and 0\.tif'):
        read_pairs(dataset_directory, ['0.png'])


def test_unknown_layout_error_lists_supported_layouts(tmp_path):
    with pytest.raises(InputError, match='expected the subdirectories input/ and GT/'):
        read_pairs(tmp_path, ['0.png'])


def test_unreadable_subdirectory_is_reported(dataset_directory, monkeypatch):
    def iterdir(path, original=Path.iterdir):
        if path.name == 'locked':
            raise PermissionError(errno.EACCES, 'Permission denied')
        return original(path)

    (dataset_directory / 'input/locked').mkdir()
    monkeypatch.setattr(Path, 'iterdir', iterdir)
    with pytest.raises(InputError, match=r'locked: cannot be read \(Permission denied'):
        list_pair_names(dataset_directory)

"""Compare `read_rgb8` with cv2.imread, whose pixels released checkpoints store as a digest."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from cmnet_ros.errors import InputError
from cmnet_ros.media.images.formats import read_image_file, read_rgb8

RGB = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)
IMAGE = Image.fromarray(RGB)


def assert_matches_opencv(path):
    pixels = read_rgb8(path)
    assert pixels.dtype == np.uint8
    np.testing.assert_array_equal(pixels, cv2.imread(str(path))[..., ::-1])


@pytest.mark.parametrize(
    ('name', 'mode', 'options'),
    [
        *(('a.jpg', 'RGB', {'subsampling': subsampling}) for subsampling in range(3)),
        ('a.jpg', 'RGB', {'progressive': True}),
        ('a.jpg', 'L', {}),
        ('a.jpg', 'RGB', {'format': 'WEBP'}),
        *(('a.png', mode, {}) for mode in ('RGB', 'RGBA', 'L', 'LA', 'P', '1')),
        ('a.png', 'RGB', {'save_all': True, 'append_images': [IMAGE.rotate(180)]}),
        ('a.tif', 'RGB', {}),
        ('a.tif', 'RGB', {'save_all': True, 'append_images': [IMAGE.rotate(180)]}),
        ('a.bmp', 'RGB', {}),
        ('a.bmp', 'P', {}),
        ('a.webp', 'RGB', {}),
        ('a.webp', 'RGB', {'lossless': True}),
    ],
)
def test_pixels_match_opencv(tmp_path, name, mode, options):
    IMAGE.convert(mode).save(tmp_path / name, **options)
    assert_matches_opencv(tmp_path / name)


@pytest.mark.parametrize('name', ['a.png', 'a.tif'])
@pytest.mark.parametrize('shape', [(37, 53), (37, 53, 3)])
def test_16_bit_pixels_match_opencv(tmp_path, name, shape):
    cv2.imwrite(str(tmp_path / name), np.random.default_rng(0).integers(0, 65536, shape, np.uint16))
    assert_matches_opencv(tmp_path / name)


@pytest.mark.parametrize('name', ['a.jpg', 'a.png', 'a.webp'])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6  # Rotate clockwise by 90 degrees.
    IMAGE.save(tmp_path / name)
    expected = np.rot90(read_rgb8(tmp_path / name), -1)
    IMAGE.save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(read_rgb8(tmp_path / name), expected)


@pytest.mark.parametrize('name', ['a.jpg', 'a.png', 'a.tif', 'a.bmp', 'a.webp'])
def test_truncated_file_is_rejected(tmp_path, name):
    path = tmp_path / name
    IMAGE.save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f'{name}: .*truncated'):
        read_rgb8(path)


def test_floating_point_tiff_is_rejected(tmp_path):
    IMAGE.convert('F').save(tmp_path / 'a.tif')
    with pytest.raises(InputError, match='float32'):
        read_rgb8(tmp_path / 'a.tif')


def test_jpeg_reader_ignores_pillow_pixel_limit(tmp_path, monkeypatch):
    IMAGE.save(tmp_path / 'a.jpg')
    monkeypatch.setattr(Image, 'MAX_IMAGE_PIXELS', 10)
    assert read_image_file(tmp_path / 'a.jpg').image.size == IMAGE.size


def test_import_does_not_change_pillow_pixel_limit():
    script = (
        'from PIL import Image; limit = Image.MAX_IMAGE_PIXELS; '
        'import cmnet_ros.media.images.formats; print(Image.MAX_IMAGE_PIXELS == limit)'
    )
    assert subprocess.check_output([sys.executable, '-c', script], text=True) == 'True\n'

import numpy as np
import pillow_heif
import pytest
from offline.image_helpers import (
    GPS,
    RGB,
    RGB_16_BIT,
    compute_mean_difference,
    make_camera_exif,
    read_samples,
    run_image_job,
    run_passthrough_job,
    write_with_pillow,
)
from offline.video_helpers import RecordingProgress
from PIL import ExifTags, Image, ImageOps

from cmnet_ros.errors import InputError
from cmnet_ros.offline.inputs import scan_directory
from cmnet_ros.offline.labels import read_image_size


def write_heif(path, mode='RGB', samples=RGB, **options):
    pillow_heif.encode(mode, (96, 64), samples.tobytes(), path, quality=-1, chroma=444, **options)
    return path


@pytest.mark.parametrize('orientation', [1, 3, 6, 7])
def test_heif_is_rotated_once_and_keeps_exif(tmp_path, orientation):
    exif = make_camera_exif(orientation)
    with Image.open(write_with_pillow(tmp_path / 'a.png', exif=exif)) as image:
        expected = np.array(ImageOps.exif_transpose(image))
    source = write_heif(tmp_path / 'a.HEIC', exif=exif)
    with Image.open(run_passthrough_job(source, '.png')) as image:
        assert compute_mean_difference(ImageOps.exif_transpose(image), expected) < 1
        assert image.getexif().get_ifd(ExifTags.IFD.GPSInfo) == GPS
        assert image.getexif().get_ifd(ExifTags.IFD.Exif)[40962] == image.width
    for path in source, tmp_path / 'a.png':
        output = pillow_heif.open_heif(run_passthrough_job(path, '.heic'))
        assert compute_mean_difference(output, expected) < 3
        assert b'Nautilus' in output.info['exif']


def test_10_bits_are_preserved(tmp_path):
    source = write_heif(tmp_path / 'a.hif', 'RGB;16', RGB_16_BIT)
    assert (
        compute_mean_difference(read_samples(run_passthrough_job(source, '.png')), RGB_16_BIT) < 64
    )
    assert pillow_heif.open_heif(run_image_job(source)).info['bit_depth'] == 10


@pytest.mark.parametrize(
    ('mode', 'samples'),
    [('L', RGB[..., 1]), ('I;16', RGB_16_BIT[..., 1]), ('RGBA', np.dstack([RGB, RGB[..., 1]]))],
)
def test_gray_and_alpha_are_preserved(tmp_path, mode, samples):
    target = run_passthrough_job(write_heif(tmp_path / 'a.heic', mode, samples))
    output = pillow_heif.open_heif(target, convert_hdr_to_8bit=False)
    assert compute_mean_difference(output, samples) < np.iinfo(samples.dtype).max / 100


def test_additional_images_are_named_in_a_warning(tmp_path):
    heif = pillow_heif.from_pillow(Image.fromarray(RGB))
    heif.add_from_pillow(Image.fromarray(255 - RGB))
    heif.save(tmp_path / 'a.heic')
    progress = RecordingProgress()
    run_image_job(tmp_path / 'a.heic', '.jpg', progress=progress)
    [warning] = progress.warnings
    assert warning.endswith('the additional images of this HEIF')


def test_directory_scan_finds_heif_and_truncation_is_rejected(tmp_path):
    source = write_heif(tmp_path / 'a.HEIC')
    assert [item.path for item in scan_directory(tmp_path).inputs] == [source]
    assert read_image_size(source) == (96, 64)
    source.write_bytes(source.read_bytes()[:-500])
    with pytest.raises(InputError, match=r'a\.HEIC: the HEIF data is corrupt or truncated'):
        run_image_job(source)

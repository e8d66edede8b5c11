"""Encode a known sRGB image in other color spaces with published matrices, and read it back."""

import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from offline import image_helpers
from offline.image_helpers import (
    ICC,
    RGB,
    compute_mean_difference,
    make_image_job,
    make_png_chunk,
    read_samples,
    run_image_job,
    run_passthrough_job,
    write_16_bit_png,
    write_with_pillow,
)
from offline.video_helpers import RecordingProgress
from PIL import ExifTags, Image
from skimage.color import deltaE_ciede2000, rgb2lab

from cmnet_ros.media.images.formats import read_rgb8
from cmnet_ros.offline.images import read_image_frames

LINEAR = np.where(RGB <= 10, RGB / 255 / 12.92, ((RGB / 255 + 0.055) / 1.055) ** 2.4)
TO_ADOBE = [[0.71513, 0.28487, 0], [0, 1, 0], [0, 0.04116, 0.95884]]
TO_P3 = [[0.82246, 0.17754, 0], [0.03319, 0.96681, 0], [0.01708, 0.07240, 0.91052]]
TO_PROPHOTO = [[0.5293, 0.3301, 0.1406], [0.0984, 0.8735, 0.0281], [0.0169, 0.1177, 0.8654]]
D65 = 0.3127, 0.329
SRGB_XY = *D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06
ADOBE_XY = *D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06
P3_XY = *D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06
PROPHOTO_XY = 0.3457, 0.3585, 0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001
ADOBE = (LINEAR @ np.transpose(TO_ADOBE)) ** (1 / 2.2)
P3_LINEAR = LINEAR @ np.transpose(TO_P3)
P3 = np.where(P3_LINEAR <= 0.0031308, 12.92 * P3_LINEAR, 1.055 * P3_LINEAR ** (1 / 2.4) - 0.055)


def quantize(signal, dtype=np.uint16):
    return np.rint(signal * np.iinfo(dtype).max).astype(dtype)


def make_profile(xy, gamma):
    xyy = np.column_stack([np.reshape(xy, (4, 2)), np.ones(4)]).ravel().tolist()
    return imagecodecs.cms_profile('rgb', whitepoint=xyy[:3], primaries=xyy[3:], gamma=gamma)


def make_gamma_chunks(gamma, xy):
    chromaticities = struct.pack('>8I', *(round(value * 1e5) for value in xy))
    exponent = struct.pack('>I', round(1e5 / gamma))
    return make_png_chunk(b'gAMA', exponent), make_png_chunk(b'cHRM', chromaticities)


def make_adobe_exif(color_space):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {40961: color_space, ExifTags.IFD.Interop: {1: 'R03'}}
    return exif.tobytes()


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ('signal', 'xy', 'gamma'),
    [
        (LINEAR, SRGB_XY, 1.0),
        (ADOBE, ADOBE_XY, 2.2),
        ((LINEAR @ np.transpose(TO_PROPHOTO)) ** (1 / 1.8), PROPHOTO_XY, 1.8),
        (P3_LINEAR ** (1 / 2.4), P3_XY, 2.4),
    ],
)
def test_icc_profile_is_converted_and_replaced(tmp_path, signal, xy, gamma, dtype):
    source = tmp_path / 'a.tif'
    tifffile.imwrite(source, quantize(signal, dtype), iccprofile=make_profile(xy, gamma))
    target = run_passthrough_job(source)
    samples = tifffile.imread(target)
    tolerance = 1 if dtype is np.uint8 else 0.1
    assert samples.dtype == dtype
    assert compute_mean_difference(samples / np.iinfo(dtype).max * 255, RGB) < tolerance
    assert np.array_equal(tifffile.imread(run_passthrough_job(target)), samples)
    (frame,) = read_image_frames(source, image_helpers.JOB, RecordingProgress())
    assert compute_mean_difference(frame.load().to_uint8().rgb, RGB) < tolerance
    assert compute_mean_difference(read_rgb8(source), RGB) < tolerance
    assert compute_mean_difference(read_rgb8(source, use_profile=False), signal * 255) < 0.5


@pytest.mark.parametrize(
    ('signal', 'chunks'),
    [
        (LINEAR, make_gamma_chunks(1, SRGB_XY)[:1]),
        (ADOBE, make_gamma_chunks(2.2, ADOBE_XY)),
        (P3, [make_png_chunk(b'cICP', bytes([12, 13, 0, 1])), *make_gamma_chunks(1, SRGB_XY)]),
        (LINEAR, [make_png_chunk(b'cICP', bytes([1, 8, 0, 1]))]),
    ],
)
def test_png_color_chunks_are_converted_and_removed(tmp_path, signal, chunks):
    target = run_passthrough_job(write_16_bit_png(tmp_path / 'a.png', quantize(signal), *chunks))
    assert compute_mean_difference(read_samples(target) / 257, RGB) < 0.1
    assert not any(chunk in target.read_bytes() for chunk in chunks)


@pytest.mark.parametrize(
    ('signal', 'code_points'), [(RGB / 255, (1, 13)), (P3, (12, 13)), (RGB[..., 1] / 255, (1, 13))]
)
@pytest.mark.parametrize(('dtype', 'level'), [(np.uint8, 1), (np.uint16, 256)])
def test_narrow_range_png_is_expanded_to_full_range(tmp_path, signal, code_points, dtype, level):
    chunk = make_png_chunk(b'cICP', bytes([*code_points, 0, 0]))
    encoded = imagecodecs.png_encode(np.rint((219 * signal + 16) * level).astype(dtype))
    source = tmp_path / 'a.png'
    source.write_bytes(encoded[:33] + chunk + encoded[33:])
    target = run_passthrough_job(source)
    expected = RGB if signal.ndim == 3 else RGB[..., 1:2]
    assert b'cICP' not in target.read_bytes()
    for path in source, target:
        assert np.abs(read_rgb8(path) - expected.astype(float)).mean() < 0.7


@pytest.mark.parametrize(
    'chunks',
    [
        make_gamma_chunks(2.2, SRGB_XY),
        # FFmpeg 4 writes these for frames of BT.709 and BT.601 video.
        make_gamma_chunks(1.961, SRGB_XY),
        make_gamma_chunks(1.961, (0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
        make_gamma_chunks(1, [0] * 8),
        [make_png_chunk(b'sRGB', b'\0'), make_png_chunk(b'eXIf', make_adobe_exif(65535)[6:])],
        [make_png_chunk(b'eXIf', make_adobe_exif(1)[6:])],
    ],
)
def test_srgb_or_invalid_tags_leave_pixels_unchanged(tmp_path, chunks):
    target = run_passthrough_job(write_16_bit_png(tmp_path / 'a.png', RGB, *chunks))
    assert np.array_equal(read_samples(target), RGB)


def test_corrupt_profiles_do_not_prevent_reading(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(30):
        profile = np.frombuffer(ICC, np.uint8).copy()
        profile[rng.integers(len(ICC), size=5)] = rng.integers(256, size=5)
        source = write_with_pillow(tmp_path / 'a.png', icc_profile=profile.tobytes())
        assert read_rgb8(source).shape == RGB.shape


@pytest.mark.parametrize('color_space', [65535, 2])
def test_exif_adobe_rgb_flag_is_converted_and_reset(tmp_path, color_space):
    xmp = b'<a xmlns:p="http://ns.adobe.com/photoshop/1.0/" p:ICCProfile="Adobe RGB (1998)"/>'
    options = {'exif': make_adobe_exif(color_space), 'xmp': xmp, 'quality': 100, 'subsampling': 0}
    source = write_with_pillow(tmp_path / 'a.jpg', quantize(ADOBE, np.uint8), **options)
    with Image.open(run_passthrough_job(source, '.png')) as image:
        assert compute_mean_difference(image, RGB) < 1.5
        assert image.getexif().get_ifd(ExifTags.IFD.Exif)[40961] == 1
        assert image.getexif().get_ifd(ExifTags.IFD.Interop)[1] == 'R98'
        assert b'ICCProfile="sRGB' in image.info['xmp']


def test_gray_profile_is_converted_and_stays_gray(tmp_path):
    profile = imagecodecs.cms_profile('gray', gamma=1.0)
    tifffile.imwrite(tmp_path / 'a.tif', quantize(LINEAR[..., 1]), iccprofile=profile)
    target = run_passthrough_job(tmp_path / 'a.tif')
    assert compute_mean_difference(tifffile.imread(target) / 257, RGB[..., 1]) < 0.05
    assert np.array_equal(read_rgb8(target), read_rgb8(target, use_profile=False))
    with Image.open(target) as image:
        assert image.info['icc_profile'][16:20] == b'GRAY'


def test_heif_nclx_color_space_is_converted(tmp_path):
    options = {'color_primaries': 12, 'transfer_characteristics': 13, 'quality': -1, 'chroma': 444}
    pillow_heif.encode('RGB;16', (96, 64), quantize(P3).tobytes(), tmp_path / 'a.heic', **options)
    samples = read_samples(run_passthrough_job(tmp_path / 'a.heic', '.png'))
    assert compute_mean_difference(samples / 257, RGB) < 0.5


@pytest.mark.parametrize(('transfer', 'relative_light'), [(16, 26 / 203), (18, 0.18)])
def test_hdr_gray_card_becomes_middle_gray(tmp_path, transfer, relative_light):
    """ITU-R BT.2408 puts an 18% gray card at 38% of both signals, which is 26 cd/m2 in PQ."""
    samples = quantize(np.full((64, 64, 3), 0.38))
    options = {'color_primaries': 9, 'transfer_characteristics': transfer}
    pillow_heif.encode('RGB;16', (64, 64), samples.tobytes(), tmp_path / 'a.hif', **options)
    expected = 255 * relative_light ** (1 / 2.2)
    for path in tmp_path / 'a.hif', run_passthrough_job(tmp_path / 'a.hif'):
        assert np.abs(read_rgb8(path) - expected).max() < 2


@pytest.mark.parametrize('options', [{}, {'compare': True}, {'output_width': 48}])
def test_enhanced_result_does_not_depend_on_color_space(tmp_path, options):
    job = make_image_job(**options)
    expected = read_rgb8(run_image_job(write_with_pillow(tmp_path / 'a.png'), job=job))
    source = write_with_pillow(
        tmp_path / 'b.png', quantize(ADOBE, np.uint8), icc_profile=make_profile(ADOBE_XY, 2.2)
    )
    assert compute_mean_difference(read_rgb8(run_image_job(source, job=job)), expected) < 2


@pytest.mark.parametrize('name', ['icc_linear.tif', 'icc_adobe_rgb.tif'])
def test_field_profiles_match_the_srgb_reference(tmp_path, data_directory, name):
    results = []
    for file_name in name, 'reference_srgb.png':
        (tmp_path / file_name).symlink_to(data_directory / 'field' / file_name)
        results.append(rgb2lab(read_rgb8(run_image_job(tmp_path / file_name))))
    assert deltaE_ciede2000(*results).mean() < 2

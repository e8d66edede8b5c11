import io
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from offline import image_helpers
from offline.image_helpers import (
    JOB,
    RGB,
    RGB_16_BIT,
    compute_mean_difference,
    make_image_job,
    read_samples,
    run_image_job,
    run_passthrough_job,
    write_with_pillow,
)
from offline.video_helpers import RecordingProgress
from PIL import Image, JpegImagePlugin

from cmnet_ros.errors import InputError
from cmnet_ros.offline.images import enhance_image_file

SUFFIXES = '.jpg', '.png', '.tif'
GROUP_4 = 4
REQUIRES_FAX_CODEC = pytest.mark.skipif(
    GROUP_4 not in tifffile.TIFF.DECOMPRESSORS,
    reason='this imagecodecs has no fax codec',
)


@pytest.mark.parametrize('suffix', ['.png', '.tif'])
@pytest.mark.parametrize('rgb', [RGB, RGB_16_BIT], ids=['8', '16'])
@pytest.mark.parametrize('layout_name', ['gray', 'rgb', 'rgba'])
def test_bit_depth_channel_count_and_alpha_are_preserved(tmp_path, suffix, rgb, layout_name):
    colors = rgb[..., 1] if layout_name == 'gray' else rgb
    alpha = [rgb[..., 2] | 1] if layout_name == 'rgba' else []
    samples = np.dstack([colors, *alpha]).squeeze()
    source = tmp_path / f'a{suffix}'
    if suffix == '.png':
        image_helpers.write_16_bit_png(source, samples)
    else:
        tifffile.imwrite(source, samples, compression='lzw')
    result = (read_samples if suffix == '.png' else tifffile.imread)(run_image_job(source))
    assert result.dtype == rgb.dtype
    assert np.array_equal(result, np.dstack([JOB.enhancer.enhance(colors), *alpha]).squeeze())


@pytest.mark.parametrize(
    ('name', 'mode', 'options', 'expected_mode'),
    [
        ('a.jpg', 'L', {}, 'L'),
        ('a.jpg', 'CMYK', {}, 'RGB'),
        ('a.jpg', 'RGB', {'progressive': True}, 'RGB'),
        ('a.png', '1', {}, 'L'),
        ('a.png', 'P', {}, 'RGB'),
        ('a.png', 'P', {'transparency': 0}, 'RGBA'),
        ('a.png', 'LA', {}, 'LA'),
        pytest.param('a.tif', '1', {'compression': 'group4'}, 'L', marks=REQUIRES_FAX_CODEC),
        ('a.tif', 'P', {'compression': 'packbits'}, 'RGB'),
        ('a.tif', 'LA', {}, 'LA'),
        ('a.tif', 'CMYK', {'compression': 'tiff_lzw'}, 'RGB'),
        ('a.tif', 'RGB', {'compression': 'jpeg'}, 'RGB'),
        ('a.tif', 'YCbCr', {'compression': 'jpeg'}, 'RGB'),
    ],
)
def test_other_color_modes_match_pillow(tmp_path, name, mode, options, expected_mode):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name, **options)
    with (
        Image.open(tmp_path / name) as source,
        Image.open(run_passthrough_job(tmp_path / name)) as result,
    ):
        assert result.mode == expected_mode
        assert compute_mean_difference(result, source.convert(expected_mode)) < (
            1.5 if name == 'a.jpg' else 0.1
        )


@pytest.mark.parametrize(
    ('stored', 'options', 'expected'),
    [
        (
            np.moveaxis(RGB_16_BIT, 2, 0),
            {'planarconfig': 'separate', 'photometric': 'rgb'},
            RGB_16_BIT,
        ),
        (RGB_16_BIT, {'tile': (32, 48), 'compression': 'zstd', 'predictor': True}, RGB_16_BIT),
        (RGB_16_BIT, {'byteorder': '>', 'compression': 'zlib'}, RGB_16_BIT),
        (255 - RGB[..., 1], {'photometric': 'miniswhite'}, RGB[..., 1]),
        (
            np.full((4, 5, 4), (10, 20, 30, 51), np.uint8),
            {'extrasamples': ['assocalpha'], 'photometric': 'rgb'},
            np.full((4, 5, 4), (50, 100, 150, 51)),
        ),
    ],
    ids=['planar', 'tiled', 'big-endian', 'inverted', 'premultiplied'],
)
def test_tiff_storage_layouts_decode_identically(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / 'a.tif', stored, **options)
    assert np.array_equal(tifffile.imread(run_passthrough_job(tmp_path / 'a.tif')), expected)


def test_tiff_overviews_are_ignored_and_mask_becomes_alpha(tmp_path):
    is_valid = RGB[..., 1] > RGB[..., 1].mean()
    with tifffile.TiffWriter(tmp_path / 'a.tif') as tiff:
        tiff.write(RGB)
        tiff.write(is_valid, subfiletype=4, photometric='mask')
        tiff.write(RGB[::2, ::2], subfiletype=1)
    assert np.array_equal(
        tifffile.imread(run_passthrough_job(tmp_path / 'a.tif')), np.dstack([RGB, is_valid * 255])
    )


def test_mpo_yields_first_image_with_warning(tmp_path):
    progress = RecordingProgress()
    second = Image.fromarray(255 - RGB)
    source = write_with_pillow(
        tmp_path / 'a.jpg', format='MPO', save_all=True, append_images=[second]
    )
    with Image.open(
        run_image_job(source, job=make_image_job(enabled=False), progress=progress)
    ) as image:
        assert image.format == 'JPEG'
        assert compute_mean_difference(image, RGB) < 6
    [warning] = progress.warnings
    assert warning.startswith(f'{source}: ')
    assert warning.endswith(' the additional images of this MPO')


@pytest.mark.parametrize('mask_type', ['alpha', 'no data'])
def test_masked_pixels_are_preserved_and_do_not_affect_enhancement(tmp_path, mask_type):
    results = []
    for masked_value in 0, 255:
        samples = np.dstack([RGB.clip(1, 254), np.full(RGB.shape[:2], 255, np.uint8)])
        samples[:, :40] = masked_value, masked_value, masked_value, 0
        samples = samples if mask_type == 'alpha' else samples[..., :3]
        tags = [(42113, 's', 0, str(masked_value))] * (mask_type == 'no data')
        tifffile.imwrite(tmp_path / 'a.tif', samples, extratags=tags)
        result = tifffile.imread(run_image_job(tmp_path / 'a.tif'))
        assert np.array_equal(result[:, :40], samples[:, :40])
        assert not tags or masked_value not in result[:, 40:]
        results.append(result[:, 40:].clip(1, 254))
    assert np.array_equal(*results)


@pytest.mark.parametrize('no_data', [0, 4095, 65535])
def test_12_bit_no_data_mask_is_unchanged(tmp_path, no_data):
    samples = (RGB_16_BIT >> 4).clip(1, 4094)
    samples[:, 10] = 4094 if no_data == 4095 else 4095
    samples[:, :10] = no_data
    tifffile.imwrite(tmp_path / 'a.tif', samples, extratags=[(42113, 's', 0, str(no_data))])
    result = tifffile.imread(run_image_job(tmp_path / 'a.tif', job=make_image_job(bit_depth=12)))
    assert np.array_equal(result == no_data, samples == no_data)


@pytest.mark.parametrize(
    ('quality', 'subsampling'), [(60, 2), (97, 1), (100, 0), ('web_very_high', -1)]
)
def test_jpeg_quantization_is_no_coarser_than_source(tmp_path, quality, subsampling):
    path = write_with_pillow(tmp_path / 'a.jpg', quality=quality, subsampling=subsampling)
    with Image.open(path) as source, Image.open(run_image_job(path)) as result:
        assert JpegImagePlugin.get_sampling(result) == JpegImagePlugin.get_sampling(source)
        for table in 0, 1:
            assert np.less_equal(result.quantization[table], source.quantization[table]).all()


@pytest.mark.parametrize('name', ['REEF.JPG', 'récif 1.TIFF', os.fsdecode(b'r\xe9cif.png')])
@pytest.mark.parametrize('content', ['PNG', 'TIFF'])
def test_input_format_is_detected_regardless_of_file_name(tmp_path, name, content):
    with Image.open(
        run_passthrough_job(write_with_pillow(tmp_path / name, format=content))
    ) as image:
        assert image.format == Image.registered_extensions()[name[name.index('.') :].lower()]
        assert compute_mean_difference(image, RGB) < 2


def test_comparison_is_oriented_with_input_on_left(tmp_path):
    source = write_with_pillow(
        tmp_path / 'a.png', exif=image_helpers.make_camera_exif(orientation=6)
    )
    with Image.open(run_image_job(source, job=make_image_job(compare=True))) as image:
        assert 274 not in image.getexif()
        expected = np.hstack([np.rot90(pixels, -1) for pixels in (RGB, JOB.enhancer.enhance(RGB))])
        assert np.array_equal(np.asarray(image)[30:], expected[30:])


def test_job_is_thread_safe(tmp_path):
    sources = [
        write_with_pillow(tmp_path / f'{i}.png', frame)
        for i, frame in enumerate(image_helpers.FRAMES * 2)
    ]
    with ThreadPoolExecutor(4) as pool:
        for frame, target in zip(
            image_helpers.FRAMES * 2, pool.map(run_image_job, sources), strict=True
        ):
            assert np.array_equal(read_samples(target), JOB.enhancer.enhance(frame))


@pytest.mark.parametrize(
    ('name', 'options'),
    [
        ('a.jpg', {}),
        ('a.jpg', {'progressive': True}),
        ('a.png', {}),
        ('a.tif', {}),
        ('a.tif', {'compression': 'tiff_lzw'}),
    ],
)
def test_truncated_file_is_rejected(tmp_path, name, options):
    data = write_with_pillow(tmp_path / name, **options).read_bytes()
    for length in 0, 3, 30, *np.random.default_rng(0).integers(len(data) - 8, size=20):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(InputError, match=name):
            run_image_job(tmp_path / name)
    assert not (tmp_path / 'out').exists()


@pytest.mark.parametrize('suffix', SUFFIXES)
def test_corrupt_file_yields_image_or_input_error(tmp_path, suffix):
    source = tmp_path / f'a{suffix}'
    rng = np.random.default_rng(1)
    data = write_with_pillow(
        source, RGB[:8, :8], exif=image_helpers.make_camera_exif(), dpi=(72, 72)
    ).read_bytes()
    rejected_count = 0
    for _ in range(80):
        corrupted = np.frombuffer(data, np.uint8).copy()
        corrupted[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        source.write_bytes(corrupted.tobytes())
        try:
            assert run_passthrough_job(source, rng.choice(SUFFIXES)).stat().st_size
        except InputError:
            rejected_count += 1
    assert 0 < rejected_count < 80


@pytest.mark.parametrize(
    ('samples', 'options', 'expected_error'),
    [
        (np.stack([RGB, RGB]), {}, 'multiple images'),
        (RGB.astype(np.float32), {'photometric': 'rgb'}, 'float32'),
        (RGB[..., 0].astype(np.int16), {}, 'int16'),
        (np.dstack([RGB, RGB]), {'photometric': 'minisblack', 'planarconfig': 'contig'}, '6 bands'),
        (RGB, {'photometric': 'cielab'}, 'CIELAB'),
    ],
)
def test_unsupported_tiff_is_rejected(tmp_path, samples, options, expected_error):
    tifffile.imwrite(tmp_path / 'a.tif', samples, **options)
    with pytest.raises(InputError, match=expected_error):
        run_image_job(tmp_path / 'a.tif')


def test_animated_png_is_rejected(tmp_path):
    source = write_with_pillow(
        tmp_path / 'a.png', save_all=True, append_images=[Image.fromarray(255 - RGB)]
    )
    with pytest.raises(InputError, match='animation'):
        run_image_job(source)


@pytest.mark.parametrize(('format_name', 'layout'), [('JPEG', '>H'), ('PNG', '>I'), ('TIFF', '<I')])
def test_pixel_limit_is_checked_from_header(tmp_path, format_name, layout):
    data = write_with_pillow(
        io.BytesIO(), np.zeros((333, 333), np.uint8), format=format_name
    ).getvalue()
    data = data.replace(struct.pack(layout, 333), struct.pack(layout, 11314))
    (tmp_path / 'a.png').write_bytes(data)
    with pytest.raises(InputError, match='11314x11314 image exceeds the limit of 128'):
        run_image_job(tmp_path / 'a.png')


def test_unknown_suffix_and_output_equal_to_input_are_rejected(tmp_path):
    source = write_with_pillow(tmp_path / 'a.png')
    with pytest.raises(InputError, match=r'a\.gif: unsupported image suffix'):
        run_image_job(source, '.gif')
    with pytest.raises(InputError, match='this is the input'):
        enhance_image_file(source, source, JOB, RecordingProgress())
    assert np.array_equal(read_samples(source), RGB)


def test_unspecified_extra_sample_is_not_treated_as_alpha(tmp_path):
    band = RGB[..., 1] * (RGB[..., 1] > RGB[..., 1].mean())
    tifffile.imwrite(
        tmp_path / 'a.tif', np.dstack([RGB, band]), photometric='rgb', extrasamples=[0]
    )
    with tifffile.TiffFile(run_image_job(tmp_path / 'a.tif')) as tiff:
        assert tiff.pages[0].extrasamples == (0,)
        assert np.array_equal(tiff.asarray(), np.dstack([JOB.enhancer.enhance(RGB), band]))


def test_jpeg_output_warns_about_dropped_alpha(tmp_path):
    progress = RecordingProgress()
    source = write_with_pillow(tmp_path / 'a.png', np.dstack([RGB, RGB[..., 1]]))
    target = run_image_job(source, '.jpg', progress=progress)
    assert progress.warnings == [f'{target}: JPEG has no transparency; PNG and TIFF keep it']

import struct
import zlib

import numpy as np
import pytest
import tifffile
from offline import image_helpers
from offline.image_helpers import (
    GPS,
    ICC,
    MAKER_NOTE,
    RGB,
    RGB_16_BIT,
    XMP,
    make_camera_exif,
    run_image_job,
    write_with_pillow,
)
from offline.video_helpers import RecordingProgress
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from cmnet_ros.offline.images import read_image_frames

SUFFIXES = '.jpg', '.png', '.tif'


def write_image_with_metadata(path):
    options = {'exif': make_camera_exif(), 'icc_profile': ICC, 'dpi': (300, 150), 'xmp': XMP}
    options['pnginfo'] = PngImagePlugin.PngInfo()
    options['pnginfo'].add_itxt('XML:com.adobe.xmp', XMP.decode(), zip=True)
    if path.suffix == '.tif':
        exif = options['exif'] = Image.Exif()
        exif.load(make_camera_exif())
        exif[700] = XMP
    return write_with_pillow(path, **options)


@pytest.mark.parametrize('source', SUFFIXES)
@pytest.mark.parametrize('target', SUFFIXES)
def test_metadata_is_preserved_between_all_formats(tmp_path, source, target):
    with Image.open(
        run_image_job(write_image_with_metadata(tmp_path / f'a{source}'), target)
    ) as image:
        exif = image.getexif()
        assert image.format == Image.registered_extensions()[target]
        assert (exif[271], exif[274]) == ('Nautilus', 6)
        assert exif.get_ifd(ExifTags.IFD.GPSInfo) == GPS
        assert exif.get_ifd(ExifTags.IFD.Exif)[37500] == MAKER_NOTE
        assert (image.info['icc_profile'], image.info['xmp']) == (ICC, XMP)
        assert image.info['dpi'] == pytest.approx((300, 150), abs=0.02)


@pytest.mark.parametrize('order', '<>')
@pytest.mark.parametrize('suffix', ['.png', '.tif'])
def test_maker_note_offset_survives_format_round_trip(tmp_path, suffix, order):
    block = make_camera_exif(order=order)
    source = write_with_pillow(tmp_path / 'a.jpg', exif=block)
    with Image.open(run_image_job(source)) as image:
        assert image.info['exif'] == block
    with Image.open(run_image_job(run_image_job(source, suffix), '.jpg')) as image:
        assert image.info['exif'].index(MAKER_NOTE) == block.index(MAKER_NOTE)


@pytest.mark.parametrize('chunk', ['eXIf', 'zTXt'])
def test_16_bit_png_and_tiff_preserve_exif(tmp_path, chunk):
    block = make_camera_exif(orientation=1)
    text = f'\nexif\n{len(block):8}\n{block.hex()}\n'.encode()
    data = {'eXIf': block[6:], 'zTXt': b'Raw profile type exif\0\0' + zlib.compress(text)}[chunk]
    png = image_helpers.write_16_bit_png(
        tmp_path / 'a.png', RGB_16_BIT, image_helpers.make_png_chunk(chunk.encode(), data)
    )
    tiff = image_helpers.run_passthrough_job(png, '.tif')
    for path in (
        image_helpers.run_passthrough_job(png),
        tiff,
        image_helpers.run_passthrough_job(tiff),
        image_helpers.run_passthrough_job(tiff, '.png'),
    ):
        assert np.array_equal(image_helpers.read_samples(path), RGB_16_BIT)
        with Image.open(path) as image:
            assert image.getexif().get_ifd(ExifTags.IFD.GPSInfo) == GPS


def test_exif_thumbnail_is_removed(tmp_path):
    thumbnail = write_with_pillow(tmp_path / 'small.jpg', RGB[::8, ::8]).read_bytes()
    ifd0 = struct.pack('<HHHIII', 1, 274, 3, 1, 3, 26)
    ifd1 = struct.pack('<HHHIIHHIII', 2, 513, 4, 1, 56, 514, 4, 1, len(thumbnail), 0)
    source = write_with_pillow(
        tmp_path / 'a.jpg', exif=b'Exif\0\0II*\0\x08\0\0\0' + ifd0 + ifd1 + thumbnail
    )
    for path, is_present in (source, True), (run_image_job(source), False):
        assert (thumbnail in path.read_bytes()) == is_present
        with Image.open(path) as image:
            assert bool(image.getexif().get_ifd(ExifTags.IFD.IFD1)) == is_present
            assert image.getexif()[274] == 3


def test_comments_app_segments_and_multi_segment_icc_are_preserved(tmp_path):
    segment = b'\xff\xe6\0\x0bGoPro\0abc'
    profile = ICC + bytes(range(256)) * 300
    target = run_image_job(
        write_with_pillow(tmp_path / 'a.jpg', comment='7', extra=segment, icc_profile=profile)
    )
    assert segment in target.read_bytes()
    with Image.open(target) as image:
        assert (image.info['comment'], image.info['icc_profile']) == (b'7', profile)
    png = image_helpers.write_16_bit_png(
        tmp_path / 'b.png', RGB, image_helpers.make_png_chunk(b'tEXt', b'Site\0reef 7')
    )
    with Image.open(run_image_job(png)) as image:
        assert image.text == {'Site': 'reef 7'}


@pytest.mark.parametrize('orientation', range(1, 9))
def test_exif_orientation_applies_to_frames_but_not_to_written_pixels(tmp_path, orientation):
    source = write_with_pillow(tmp_path / 'a.png', exif=make_camera_exif(orientation))
    (frame,) = read_image_frames(source, image_helpers.JOB, RecordingProgress())
    assert (frame.camera, frame.time_s, frame.name) == (tmp_path.name, None, 'a.png')
    with Image.open(source) as image:
        assert np.array_equal(frame.load().rgb, ImageOps.exif_transpose(image))
    assert np.array_equal(
        tifffile.imread(
            image_helpers.run_passthrough_job(image_helpers.run_passthrough_job(source, '.tif'))
        ),
        RGB,
    )


def test_resize_rescales_exif_dimensions_and_focal_plane_resolution(tmp_path):
    target = run_image_job(
        write_image_with_metadata(tmp_path / 'a.jpg'),
        job=image_helpers.make_image_job(output_width=24),
    )
    with Image.open(target) as image:
        exif_ifd = image.getexif().get_ifd(ExifTags.IFD.Exif)
        assert image.size == (exif_ifd[40962], exif_ifd[40963]) == (24, 16)
        assert float(exif_ifd[41486]) == pytest.approx(3000 / 4)


@pytest.mark.parametrize(
    ('width', 'raster_type', 'step', 'corner'), [(0, 1, 0.5, 0), (24, 1, 2, 0), (24, 2, 2, -0.375)]
)
def test_resize_preserves_geotiff_extent(tmp_path, width, raster_type, step, corner):
    keys = 1, 1, 0, 2, 1025, 0, 1, raster_type, 3072, 0, 1, 32755
    geo_tags = [
        (33550, 'd', 3, (0.5, 0.5, 0)),
        (33922, 'd', 6, (0, 0, 0, 3e5, 8e6, 0)),
        (34735, 'H', len(keys), keys),
    ]
    tifffile.imwrite(tmp_path / 'a.tif', RGB, extratags=geo_tags, bigtiff=True, byteorder='>')
    with Image.open(
        run_image_job(tmp_path / 'a.tif', job=image_helpers.make_image_job(output_width=width))
    ) as image:
        assert image.tag_v2[33550] == (step, step, 0)
        assert image.tag_v2[33922] == (corner, corner, 0, 3e5, 8e6, 0)
        assert image.tag_v2[34735] == keys


def test_corrupt_exif_does_not_prevent_output(tmp_path):
    rng = np.random.default_rng(0)
    job = image_helpers.make_image_job(enabled=False, output_width=48)
    for _ in range(60):
        block = np.frombuffer(make_camera_exif()[6:], np.uint8).copy()
        block[rng.integers(len(block), size=6)] = rng.choice([0, 1, 2, 5, 11, 12, 200, 255], 6)
        chunk = image_helpers.make_png_chunk(
            b'eXIf', block[: rng.integers(2 * len(block))].tobytes()
        )
        source = image_helpers.write_16_bit_png(tmp_path / 'a.png', RGB, chunk)
        assert tifffile.imread(run_image_job(source, '.tif', job)).shape == (32, 48, 3)

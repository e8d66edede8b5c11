"""`bit_depth: auto` for image files, directories, bags and reports."""

import numpy as np
import pytest
import tifffile
from media.bags.bag_builders import BagBuilder, read_bag_contents
from offline.bag_helpers import make_job, run_bag_job
from offline.image_helpers import (
    ICC,
    RGB_16_BIT,
    make_image_job,
    make_png_chunk,
    read_samples,
    run_image_job,
    write_16_bit_png,
)
from offline.video_helpers import RecordingProgress

from cmnet_ros.offline.inputs import scan_directory
from cmnet_ros.offline.runner import DirectoryJob, enhance_directory
from cmnet_ros.report.sources import read_input_frames

DARK = (RGB_16_BIT >> 7).clip(1)  # Fits in 9 bits.


def write_png_with_sbit(path, samples, bit_depth):
    data = write_16_bit_png(path, samples).read_bytes()
    path.write_bytes(data[:33] + make_png_chunk(b'sBIT', bytes([bit_depth] * 3)) + data[33:])
    return path


def assert_is_scaled_from(bit_depth, source, samples):
    progress = RecordingProgress()
    output = run_image_job(source, job=make_image_job(enabled=False), progress=progress)
    assert np.abs(read_samples(output) - samples / (2**bit_depth - 1) * 65535).max() <= 1
    return progress.warnings


@pytest.mark.parametrize('bit_depth', [10, 12, 14, 16])
def test_file_without_metadata_is_scaled_and_the_choice_is_reported(tmp_path, bit_depth):
    samples = RGB_16_BIT >> (16 - bit_depth)
    [note] = assert_is_scaled_from(
        bit_depth, write_16_bit_png(tmp_path / 'a.png', samples), samples
    )
    assert f'detected bit depth {bit_depth};' in note


@pytest.mark.parametrize(
    ('samples', 'sbit', 'expected'),
    [
        (DARK, 12, 12),
        (DARK, 16, 16),
        (np.rint((DARK >> 1) * (65535 / 4095)).astype(np.uint16), 12, 16),
        (RGB_16_BIT, 12, 16),
    ],
    ids=['unscaled', 'dark 16-bit', 'dark and scaled', 'bright and scaled'],
)
def test_png_sbit_gives_the_bit_depth(tmp_path, samples, sbit, expected):
    assert_is_scaled_from(expected, write_png_with_sbit(tmp_path / 'a.png', samples, sbit), samples)


@pytest.mark.parametrize(
    ('options', 'expected'),
    [
        ({'extratags': [(281, 'H', 3, (16383,) * 3)]}, 14),
        ({'extratags': [(281, 'H', 3, (65535,) * 3)]}, 16),
        ({'extratags': [(281, 'H', 3, (500,) * 3)]}, 10),
        ({'extratags': [(341, 'd', 1, 4095.0)]}, 12),
        ({'iccprofile': ICC}, 16),
    ],
)
def test_tiff_tags_give_the_bit_depth(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / 'a.tif', DARK, **options)
    assert_is_scaled_from(expected, tmp_path / 'a.tif', DARK)


@pytest.mark.parametrize('bit_depth', [None, 12])
def test_packed_12_bit_tiff_is_scaled_once(tmp_path, bit_depth):
    tifffile.imwrite(tmp_path / 'a.tif', np.full((8, 8), 91, np.uint16), bitspersample=12)
    job = make_image_job(enabled=False, bit_depth=bit_depth)
    assert (read_samples(run_image_job(tmp_path / 'a.tif', job=job)) == 1456).all()


def test_no_data_pixels_do_not_count_and_12_bit_alpha_stays_opaque(tmp_path):
    samples = np.full((16, 16, 4), (1365, 1365, 1365, 4095), np.uint16)
    samples[:, :4, :3] = 65535
    tags = [(42113, 's', 0, '65535')]
    tifffile.imwrite(tmp_path / 'a.tif', samples, extrasamples=['unassalpha'], extratags=tags)
    output = tifffile.imread(run_image_job(tmp_path / 'a.tif', job=make_image_job(enabled=False)))
    assert (output[:, 4:] == (21845, 21845, 21845, 65535)).all()
    assert (output[:, :4] == 65535).all()


def test_explicit_bit_depth_overrides_the_metadata(tmp_path):
    source = write_png_with_sbit(tmp_path / 'a.png', DARK, 12)
    output = run_image_job(source, job=make_image_job(enabled=False, bit_depth=16))
    assert np.array_equal(read_samples(output), DARK)


def write_dark_and_bright_images(directory):
    """Write 12-bit images, of which the first fits in 10 bits."""
    (directory / 'sub').mkdir(parents=True)
    write_16_bit_png(directory / 'a.png', DARK)
    tifffile.imwrite(directory / 'sub/b.tif', RGB_16_BIT >> 4)
    return directory


def run_directory_job(source, target, consistent=False, **settings):
    batch = DirectoryJob(source, target, consistent=consistent)
    progress = RecordingProgress()
    counts = enhance_directory(batch, scan_directory(source), make_image_job(**settings), progress)
    return counts, progress.warnings


@pytest.mark.parametrize('consistent', [False, True])
def test_directory_gets_one_bit_depth(tmp_path, consistent):
    source = write_dark_and_bright_images(tmp_path / 'in')
    _, notes = run_directory_job(source, tmp_path / 'auto', consistent)
    run_directory_job(source, tmp_path / 'explicit', consistent, bit_depth=12)
    assert notes == [f'{source}: detected bit depth 12; --bit-depth overrides it']
    for name in 'a.png', 'sub/b.tif':
        expected = read_samples(tmp_path / 'explicit' / name)
        assert np.array_equal(read_samples(tmp_path / 'auto' / name), expected)


def test_rerun_keeps_the_bit_depth_and_lists_outputs_as_stale_if_it_changes(tmp_path):
    source = write_dark_and_bright_images(tmp_path / 'in')
    run_directory_job(source, tmp_path / 'out')
    expected = read_samples(tmp_path / 'out/a.png')
    (tmp_path / 'out/a.png').unlink()
    counts, _ = run_directory_job(source, tmp_path / 'out')
    assert (counts.enhanced, counts.skipped) == (1, 1)
    assert np.array_equal(read_samples(tmp_path / 'out/a.png'), expected)
    write_16_bit_png(source / 'c.png', RGB_16_BIT >> 2)
    counts, _ = run_directory_job(source, tmp_path / 'out')
    assert (counts.enhanced, counts.stale) == (1, 2)


@pytest.mark.parametrize(('stereo', 'expected_right'), [(False, 85), (True, 21)])
def test_bag_camera_or_stereo_pair_gets_one_bit_depth(tmp_path, stereo, expected_right):
    builder = BagBuilder()
    for index, left_value in enumerate((341, 4095, 0)):
        for topic, value in ('/left/image_raw', left_value), ('/right/image_raw', 341):
            builder.add_image(index, topic, np.full((8, 8), value, np.uint16), 'mono16')
    notes = ['left/image_raw: detected bit depth 12', f'bit depth {12 if stereo else 10}']
    source = builder.write_bag(tmp_path)
    job = make_job(enabled=False, stereo=stereo)
    after = read_bag_contents(run_bag_job(source, bag_job=job, expected_warnings=notes))
    assert [image.mean() for image in after.get_images('/left/enhanced/image')] == [21, 255, 0]
    assert np.unique(after.get_images('/right/enhanced/image')) == [expected_right]


def test_report_reads_a_directory_and_its_bag_at_their_bit_depths(tmp_path):
    source = write_dark_and_bright_images(tmp_path / 'in')
    builder = BagBuilder()
    for index, samples in enumerate((DARK, RGB_16_BIT >> 4)):
        builder.add_image(index, pixels=samples, encoding='rgb16')
    builder.write_bag(source)
    frames = read_input_frames(source, make_job(), RecordingProgress())
    maxima = sorted(frame.load().pixels.max() / 65535 * 4095 for frame in frames)
    assert maxima == pytest.approx([DARK.max()] * 2 + [RGB_16_BIT.max() >> 4] * 2, abs=0.1)

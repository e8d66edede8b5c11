import csv
import errno
import sys
from pathlib import Path

import numpy as np
import pytest
from cli.cli_helpers import (
    list_relative_paths,
    snapshot_directory,
    write_file,
    write_test_bag,
    write_test_image,
    write_test_video,
)
from media.bags.bag_builders import BagBuilder
from offline.bag_helpers import get_shared_enhancer
from typer.testing import CliRunner
from version_markers import MIN_IMAGE_SHAPE

from cmnet_ros.cli.main import app
from cmnet_ros.errors import InputError
from cmnet_ros.offline import job


@pytest.fixture(autouse=True)
def _reuse_shared_enhancer(monkeypatch):
    monkeypatch.setattr(job, 'create_enhancer', lambda _: get_shared_enhancer())


def run_report(source, *options, page='report.html'):
    arguments = ['report', str(source), '-o', page, *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def generate_report(source, *options, exit_status=0):
    """Run the command, check its exit status, and return the HTML and the CSV rows."""
    assert run_report(source, *options).exit_code == exit_status
    with Path('report.csv').open(encoding='utf-8-sig', newline='') as file:
        return Path('report.html').read_text('utf-8'), list(csv.DictReader(file))


def test_directory_report_separates_cameras_and_lists_corrupt_files(working_directory):
    dive = working_directory / 'dive'
    write_test_video(dive / 'a.mp4', frame_count=20)
    write_test_bag(dive / 'b', frame_count=2)
    write_test_image(dive / 'survey' / 'é.jpg')
    write_file(dive / 'corrupt.mp4', b'junk')
    write_file(dive / 'corrupt.png', b'junk')
    before = snapshot_directory(dive)
    page, rows = generate_report('dive', exit_status=1)
    assert [(row['camera'], row['time_s'], row['file']) for row in rows] == [
        ('a.mp4', '0.000', ''),
        ('a.mp4', '0.500', ''),
        ('b: /camera/image_raw', '0.000', ''),
        ('b: /camera/image_raw', '1.000', ''),
        ('dive/survey', '', 'survey/é.jpg'),
    ]
    assert page.count('<section') == 3
    assert page.count('alt="CIE xy diagram') == page.count('along the dive, before and after') == 6
    for text in 'corrupt.mp4', 'corrupt.png', 'Measured 2 frames, at most one in each 0.5 s':
        assert text in page
    assert snapshot_directory(dive) == before


@pytest.mark.parametrize(('name', 'exit_status'), [('x.mp4', 1), ('x.png', 1), ('x.txt', 0)])
def test_unreadable_input_sets_exit_status(working_directory, name, exit_status):
    write_test_image(working_directory / 'dive/black.png', np.zeros((8, 8), np.uint8))
    write_file(working_directory / 'dive' / name, b'junk')
    assert len(generate_report('dive', exit_status=exit_status)[1]) == 1


def test_corrected_dive_has_no_issues_and_names_skipped_topics(working_directory):
    builder = BagBuilder().add_image(0).add_image(0, '/sensor_0/Depth_0/image')
    page, [row] = generate_report(builder.write_bag(working_directory))
    assert float(row['severity_before']) > 0.6 > float(row['severity_after'])
    assert row['trouble'] == ''
    assert 'without issues</dt><dd>100%' in page
    assert '/sensor_0/Depth_0/image is skipped: its name denotes depth' in page


def test_black_input_is_flagged_and_has_no_slider(working_directory):
    page, [row] = generate_report(
        write_test_image(working_directory / 'black.png', np.zeros((48, 64, 3), np.uint8))
    )
    assert row['trouble'] == 'Too dark'
    assert 'Every measured image is almost entirely black or white' in page
    assert 'type="range"' not in page


def test_mono_input_has_contrast_chart_and_no_chromaticity_diagram(working_directory):
    ramp = np.linspace(20_000, 50_000, 48 * 64).reshape(48, 64).astype(np.uint16)
    page, _ = generate_report(write_test_image(working_directory / 'mono.png', ramp))
    assert 'monochrome' in page
    assert 'alt="Contrast along' in page
    assert 'CIE xy' not in page


@pytest.mark.parametrize('shape', [(*MIN_IMAGE_SHAPE, 3), (1, 3000, 3), (3000, 1, 3)])
def test_extreme_image_shapes_are_measured(working_directory, shape):
    _, [row] = generate_report(
        write_test_image(working_directory / 'thin.png', np.full(shape, (30, 200, 30), np.uint8))
    )
    assert row['hue_before'] == 'green'


def test_existing_report_requires_overwrite(working_directory):
    generate_report(write_test_image(working_directory / 'a.png', np.zeros((8, 8), np.uint8)))
    write_test_image(working_directory / 'b.png', np.zeros((8, 8), np.uint8))
    with pytest.raises(InputError, match=r'report\.html: exists.*--overwrite'):
        run_report('b.png')
    assert generate_report('b.png', '--overwrite')[1][0]['file'] == 'b.png'


@pytest.mark.parametrize(
    ('source', 'page', 'options', 'error_pattern'),
    [
        ('dive', 'log.html', ['--overwrite'], "log.csv: exists and is not a report's"),
        ('dive', 'dive/report.html', [], 'lies inside the input'),
        ('dive/a.mp4', 'link.html', ['--overwrite'], 'is the input'),
        ('dive', 'dive/a.mp4', ['--overwrite'], 'such as report.html'),
        ('dive', '', [], 'such as report.html'),
        ('dive', 'log.csv/report.html', [], 'cannot be written'),
        ('dive', 'report.html', ['--topic', '/front'], 'does not apply'),
        ('absent', 'report.html', [], 'absent: cannot be read'),
        ('corrupt.png', 'new/report.html', [], 'contains no readable frame'),
    ],
)
def test_invalid_argument_is_rejected_without_writing(
    working_directory, source, page, options, error_pattern
):
    (working_directory / 'link.html').symlink_to(
        write_test_video(working_directory / 'dive' / 'a.mp4')
    )
    write_file(working_directory / 'log.csv', b'time,depth\n')
    write_file(working_directory / 'corrupt.png', b'junk')
    before = snapshot_directory(working_directory)
    with pytest.raises(InputError, match=error_pattern):
        run_report(source, *options, page=page)
    assert snapshot_directory(working_directory) == before


def test_full_disk_leaves_no_output(working_directory, monkeypatch):
    def write_bytes(path, content):
        if path.suffix == '.html':
            raise OSError(errno.ENOSPC, 'No space left on device')
        return original_write_bytes(path, content)

    write_test_image(working_directory / 'a.png', np.zeros((8, 8), np.uint8))
    original_write_bytes = Path.write_bytes
    monkeypatch.setattr(Path, 'write_bytes', write_bytes)
    with pytest.raises(InputError, match='the disk is full'):
        run_report('a.png')
    assert list_relative_paths(working_directory) == ['a.png']


@pytest.mark.parametrize('package', ['jinja2', 'matplotlib'])
def test_missing_extra_error_gives_install_command(working_directory, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match='pip install jinja2 matplotlib'):
        run_report('dive')


def test_reef_video_has_several_comparisons_and_reduced_cast(working_directory, data_directory):
    page, rows = generate_report(data_directory / 'video' / 'reef_720p.mp4')
    assert len(rows) == 19  # 9.1 s.
    assert float(rows[0]['severity_after']) < float(rows[0]['severity_before'])
    assert page.count('type="range"') >= 3
    assert len(page) < 3_000_000

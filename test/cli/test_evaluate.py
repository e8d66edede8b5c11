import csv
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from cli.cli_helpers import snapshot_directory, write_file, write_test_image
from typer.testing import CliRunner

from cmnet_ros.cli.main import app
from cmnet_ros.errors import InputError
from cmnet_ros.evaluation import run
from cmnet_ros.evaluation.quality_metrics.methods import BASELINES
from cmnet_ros.media.video.frames import write_video


def run_evaluate(*arguments, output='out'):
    return CliRunner().invoke(app, ['evaluate', *arguments, '-o', output], catch_exceptions=False)


def read_output_csv(name):
    with Path('out', name).open(encoding='utf-8-sig', newline='') as file:
        return list(csv.DictReader(file))


def write_flat_image(path, color, size=32):
    write_test_image(Path(path), np.full((size, size, 3), color, np.uint8))


def test_results_and_baselines_are_scored_and_invalid_files_are_reported(working_directory):
    for name, level in ('=1+1', 110), ('$^$', 200), ('corrupt', 0):
        write_flat_image(f'set/input/{name}.png', 50)
        write_flat_image(f'set/GT/{name}.png', 100)
        write_flat_image(f'external/{name}.bmp', level, size=300)
    write_file(working_directory / 'external' / 'corrupt.bmp', b'junk')
    write_flat_image('set/input/alone.png', 50)
    result = run_evaluate('set', '--results', 'external')
    assert result.exit_code == 1
    for message in 'corrupt.bmp', 'alone.png', '2 scored, 2 skipped', 'Against leveled references':
        assert message in result.output
    assert [(row['file'], row['method']) for row in read_output_csv('scores.csv')] == [
        (name, method)
        for name in ('$^$.png', "'=1+1.png")
        for method in ('raw', 'levels', 'classic', 'results')
    ]
    raw, leveled, _, external = read_output_csv('means.csv')
    for row, column, errors in (
        (raw, 'psnr_db_vs_reference', [50]),
        (external, 'psnr_db_vs_reference', [10, 100]),
        # Auto levels map any flat image to 0.03, which is level 8.
        (external, 'psnr_db_vs_leveled_reference', [102, 192]),
        (leveled, 'psnr_db_vs_reference', [92]),
    ):
        assert float(row[column]) == pytest.approx(np.mean(20 * np.log10(np.divide(255, errors))))


def test_network_scores_only_listed_files_with_the_given_settings(working_directory):
    write_test_image(working_directory / 'dive' / 'a.png')
    write_file(working_directory / 'dive' / 'reserved.png', b'junk')
    write_file(working_directory / 'list.txt', b'a.png\n')
    assert run_evaluate('dive', '--files', 'list.txt', '--strength', '0').exit_code == 0
    raw, *_, enhanced = read_output_csv('scores.csv')
    assert list(enhanced) == ['file', 'method', 'uciqe', 'uiqm']
    assert enhanced == raw | {'method': 'cmnet'}
    run_evaluate('dive', '--files', 'list.txt', '--overwrite')
    assert read_output_csv('scores.csv')[-1]['uciqe'] != raw['uciqe']


def test_contact_sheet_samples_images_evenly_and_keeps_their_pixels(working_directory, monkeypatch):
    monkeypatch.setattr(run, 'MAX_SHEET_ROWS', 2)
    for index in range(4):
        write_flat_image(f'dive/{index}.png', (index, 90, 200))
    write_file(working_directory / 'out' / 'notes.txt', b'unrelated')
    write_file(working_directory / 'out' / 'contact_sheet.png', b'old')
    run_evaluate('dive', '--results', 'dive', '--overwrite')
    sheet = cv2.imread('out/contact_sheet.png')
    areas = [(sheet == (index, 90, 200)).all(axis=2).sum() for index in range(4)]
    assert areas == [2 * 256**2, 0, 2 * 256**2, 0]
    assert (working_directory / 'out' / 'notes.txt').read_bytes() == b'unrelated'


@pytest.mark.filterwarnings('error::UserWarning')
def test_missing_glyphs_cause_no_warning(working_directory):
    write_test_image(working_directory / 'dive' / '珊瑚.png')
    assert '1 scored' in run_evaluate('dive', '--results', 'dive').output


def test_linked_directory_is_scored_and_protected_from_writes(working_directory):
    write_test_image(working_directory / 'dive' / 'a.png')
    write_test_image(working_directory / 'card' / 'day' / 'b.png')
    (working_directory / 'dive' / 'card').symlink_to('../card')
    assert '2 scored, 0 skipped' in run_evaluate('dive', '--results', 'dive').output
    with pytest.raises(InputError, match='lies inside the input'):
        run_evaluate('dive', output='card/scores')


@pytest.mark.parametrize(
    ('options', 'output', 'message'),
    [
        (['--overwrite'], 'dive/scores', 'lies inside the input'),
        (['--results', 'corrupt', '--overwrite'], 'corrupt', 'lies inside the input'),
        (['--files', 'old/means.csv', '--overwrite'], 'old', 'is the input'),
        ([], 'old', 'pass --overwrite'),
        ([], 'old/means.csv', 'cannot be written'),
        (['--results', 'corrupt', '--strength', '0'], 'out', '--strength: cannot be combined'),
        (['--results', 'corrupt'], 'out', 'no image could be scored'),
    ],
)
def test_rejected_command_changes_no_files(working_directory, options, output, message):
    write_test_image(working_directory / 'dive' / 'a.png')
    write_file(working_directory / 'corrupt' / 'a.png', b'junk')
    write_file(working_directory / 'old' / 'means.csv', b'a.png')
    before = snapshot_directory(working_directory)
    with pytest.raises(InputError, match=message):
        run_evaluate('dive', *options, output=output)
    assert snapshot_directory(working_directory) == before


@pytest.mark.parametrize('module', ['skimage', 'matplotlib'])
def test_missing_library_error_includes_the_install_command(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match='pip install scikit-image matplotlib'):
        run_evaluate('dive')


def test_quality_metrics_are_printed_and_written_for_each_method(working_directory, monkeypatch):
    monkeypatch.setattr(run, 'BASELINES', {'raw': BASELINES['raw']})
    write_test_image(working_directory / 'dive' / 'a.png')
    write_file(working_directory / 'dive' / 'corrupt.png', b'junk')
    frame = np.full((48, 64, 3), 40, np.uint8)
    frame[:16] = 0
    write_video(Path('night.mp4'), [(index / 30, frame) for index in range(3)], 30)
    result = run_evaluate('dive', '--night', 'night.mp4', '--clip', 'night.mp4')
    assert '1 scored, 1 skipped' in result.output
    raw, enhanced = read_output_csv('quality_metrics.csv')
    assert (raw['method'], enhanced['method']) == ('raw', 'cmnet')
    for column, expected in {'dim_gain': 1, 'noise_gain': 1, 'text_shift': 0, 'trail': 0}.items():
        assert float(raw[column]) == expected
        assert column in result.output
    assert 'milk_ssim' not in raw
    assert enhanced['turbid_contrast_growth'] != raw['turbid_contrast_growth']


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (('--milk', 'dive'), 'expected the images 1 to 19 of the milk series'),
        (('--night', 'absent.mp4'), r'absent\.mp4'),
        (('--clip', 'junk.mp4'), r'junk\.mp4'),
        (
            ('--quality-metrics', '--results', 'dive'),
            '--quality-metrics: cannot be combined with --results',
        ),
    ],
)
def test_invalid_quality_metric_input_is_rejected_before_scoring(
    working_directory, options, message
):
    write_test_image(working_directory / 'dive' / 'a.png')
    write_file(working_directory / 'junk.mp4', b'junk')
    with pytest.raises(InputError, match=message):
        run_evaluate('dive', *options)
    assert not Path('out').exists()

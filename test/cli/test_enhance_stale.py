import os
import re
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from cli.cli_helpers import (
    make_underwater_pixels,
    run_enhance,
    snapshot_directory,
    write_file,
    write_test_bag,
    write_test_image,
    write_test_video,
)
from custom_weights import write_custom_weights

from cmnet_ros.model.weights_file import read_weights
from cmnet_ros.offline import journal, tasks

pytestmark = pytest.mark.usefixtures('working_directory')
JOURNAL_PATH = Path('out/.cmnet-outputs.jsonl')


def find_stale_outputs(*options, source='dive'):
    """Rerun the command, and return the names of the outputs that it lists as stale."""
    result = run_enhance(source, '-o', 'out', *options)
    names = set(re.findall(r'^out/(.+): is stale', result.output, re.M))
    assert result.exit_code == (1 if names else 0)
    return names


def write_dive():
    write_test_image(Path('dive/a.png'))
    write_test_image(Path('dive/deep.png'), make_underwater_pixels().astype(np.uint16) * 16)
    write_test_video(Path('dive/v.mp4'))
    write_test_bag(Path('dive/bag'))
    write_file(Path('dive/v.srt'), b'depth 1')


def test_setting_makes_only_the_affected_outputs_stale():
    write_dive()
    bundled = read_weights()
    shutil.copy(bundled.file, 'same.safetensors')
    write_custom_weights(Path('other.safetensors'))
    run_enhance('dive', '-o', 'out')
    before = snapshot_directory(Path('out'))
    images = {'a.png', 'deep.png'}
    everything = {*images, 'v.mp4', 'bag'}
    expected = {
        '': set(),
        '--threads 1 --device cpu --weights same.safetensors': set(),
        f'--resolution {bundled.preset.resolution}': set(),
        '--strength 0.5': everything,
        '--clarity 2': everything,
        '--resolution 200': everything,
        '--output-width 32': everything,
        '--weights other.safetensors': everything,
        '--compare': {*images, 'v.mp4'},
        '--consistent': images,
        '--hold': {'v.mp4', 'bag'},
        '--bit-depth 14': {'deep.png', 'bag'},
        '--quality 50': {'bag'},
        '--detector-weights other.safetensors': {'bag'},
    }
    assert {options: find_stale_outputs(*options.split()) for options in expected} == expected
    assert snapshot_directory(Path('out')) == before


def test_changed_inputs_are_stale_until_overwritten_but_copied_inputs_are_not(monkeypatch):
    write_dive()
    run_enhance('dive', '-o', 'out')
    shutil.copytree('dive', 'copy', copy_function=shutil.copyfile)
    assert find_stale_outputs(source='copy') == set()
    with monkeypatch.context() as patch:
        patch.delattr(journal, 'compute_digest')  # Unchanged inputs must not be read again.
        assert find_stale_outputs(source='copy') == set()

    status = Path('copy/v.srt').stat()
    write_file(Path('copy/v.srt'), b'depth 2')
    os.utime('copy/v.srt', ns=(status.st_atime_ns, status.st_mtime_ns))
    write_test_image(Path('copy/a.png'), make_underwater_pixels(1))
    write_test_image(Path('copy/added.png'))
    shutil.rmtree('copy/bag')
    write_test_bag(Path('copy/bag'), frame_count=2)
    assert find_stale_outputs(source='copy') == {'a.png', 'v.srt', 'bag'}
    assert Path('out/added.png').exists()
    Path('out/a.png').unlink()
    assert find_stale_outputs(source='copy') == {'v.srt', 'bag'}
    run_enhance('copy', '-o', 'out', '--overwrite')
    assert find_stale_outputs(source='copy') == set()


def test_interrupted_overwrite_distinguishes_old_and_new_outputs(monkeypatch):
    enhance_image_file = tasks.enhance_image_file

    def enhance_then_interrupt(source, *arguments):
        if source.name == 'a.png':
            enhance_image_file(source, *arguments)
        raise KeyboardInterrupt

    for name in 'a.png', 'b.png':
        write_test_image(Path('dive', name))
    run_enhance('dive', '-o', 'out')
    with monkeypatch.context() as patch:
        patch.setattr(tasks, 'enhance_image_file', enhance_then_interrupt)
        run_enhance('dive', '-o', 'out', '--strength', 0.5, '--overwrite')
    with JOURNAL_PATH.open('ab') as file:
        file.write(b'\n{"name": "trunc\0\xff')
    Path('dive/a.png').touch()
    assert find_stale_outputs() == {'a.png'}
    assert find_stale_outputs('--strength', 0.5) == {'b.png'}


def test_outputs_without_records_are_checked_by_content():
    write_dive()
    write_test_image(Path('dive/a_mask.png'))
    run_enhance('dive', '-o', 'out', '--consistent')
    JOURNAL_PATH.unlink()
    for path in Path('dive').iterdir():
        path.touch()
    assert find_stale_outputs('--consistent') == set()
    assert (
        '4 existing outputs have no record'
        in run_enhance('dive', '-o', 'out', '--consistent').output
    )
    assert find_stale_outputs() == {'a.png', 'deep.png'}
    assert find_stale_outputs('--consistent', '--strength', 0.5) == {'a.png', 'deep.png'}

    write_test_image(Path('dive/a.png'), make_underwater_pixels(1))
    # Release 0.2.0 enhanced such masks.
    write_test_image(Path('out/a_mask.png'), make_underwater_pixels(1))
    assert find_stale_outputs('--consistent') == {'a.png', 'a_mask.png'}


@pytest.mark.parametrize('options', [['--output-width', 32], ['--compare']])
def test_output_without_record_is_stale_if_its_size_is_unexpected(options):
    write_test_image(Path('dive/a.png'))
    write_test_image(Path('out/a.png'))
    assert find_stale_outputs(*options) == {'a.png'}


def test_bit_depth_is_stale_only_if_it_changes_the_samples():
    pixels = make_underwater_pixels().astype(np.uint16)
    write_test_image(Path('survey/a.png'), pixels * 16)
    assert run_enhance('survey', '-o', 'out').exit_code == 0
    assert run_enhance('survey', '-o', 'out', '--bit-depth', 12).exit_code == 0
    profile = imagecodecs.cms_profile('srgb')
    tifffile.imwrite('survey/profile.tif', pixels * 257, iccprofile=profile)
    assert run_enhance('survey', '-o', 'out').exit_code == 0

    write_test_image(Path('survey/b.png'), pixels * 64)
    output = run_enhance('survey', '-o', 'out').output
    assert 'a.png: is stale: --bit-depth was auto (12) and is now auto (14)' in output
    assert 'profile.tif: is stale' not in output

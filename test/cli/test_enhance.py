import subprocess
import sys

import cv2
import numpy as np
import pytest
from cli.cli_helpers import (
    count_video_frames,
    list_relative_paths,
    make_underwater_pixels,
    run_enhance,
    snapshot_directory,
    write_file,
    write_test_bag,
    write_test_image,
    write_test_video,
)
from rosbags.rosbag2 import Reader

from cmnet_ros import Enhancer
from cmnet_ros.errors import InputError


@pytest.fixture
def dive(working_directory):
    write_test_image(working_directory / 'dive/x.png')
    write_test_video(working_directory / 'dive/v.avi')
    write_test_bag(working_directory / 'dive/bag')
    return working_directory / 'dive'


# Typer itself imports pydantic once it has a subcommand's options to parse.
@pytest.mark.parametrize(
    ('arguments', 'allowed'), [(['--help'], set()), (['enhance', '--help'], {'pydantic'})]
)
def test_help_imports_no_slow_library(arguments, allowed):
    command = [sys.executable, '-X', 'importtime', '-m', 'cmnet_ros', *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition('|')[2].strip() for line in result.stderr.splitlines()}
    assert 'typer' in imported
    slow_imports = {'numpy', 'pydantic', 'cv2', 'av', 'torch', 'numba', 'rosbags', 'distributed'}
    assert imported & slow_imports <= allowed


def test_setting_options_configure_the_enhancer(dive):
    run_enhance('dive/x.png', '-o', 'out.png', '--strength', '0.5', '--resolution', 'auto')
    rgb = make_underwater_pixels()[..., ::-1].copy()
    expected = Enhancer(device='cpu', strength=0.5).enhance(rgb)
    assert np.array_equal(cv2.imread('out.png')[..., ::-1], expected)


@pytest.mark.parametrize(
    ('arguments', 'error_pattern'),
    [
        ('dive/x.png --strength 2', r'--strength must be in \[0, 1\], got 2'),
        ('dive/x.png --strength nan', '--strength must be in .*, got nan'),
        ('dive/x.png --output-width wide', '--output-width must be an integer'),
        ('dive/x.png --resolution 1280x720', 'to resize the output'),
        ('dive/x.png --device gpu', 'device must be auto, cpu'),
        ('dive --weights absent.safetensors', 'absent.safetensors: not a readable'),
        ('dive/x.png --topic /camera', '--topic: does not apply'),
        ('dive/x.png --hold', '--hold: does not apply'),
        ('dive/x.png --consistent', '--consistent: does not apply'),
        ('dive/x.png --quality 90', 'keeps its own quality'),
        ('dive/v.avi --stereo', '--stereo: does not apply'),
        ('dive/v.avi --quality 85', '--quality: does not apply'),
        ('dive/v.avi --bit-depth 12', '--bit-depth: does not apply'),
        ('dive/bag --compare', '--compare: does not apply'),
        ('dive/bag --scheduler tcp://127.0.0.1:1', '--scheduler: does not apply'),
        ('dive/absent.jpg', 'absent.jpg: cannot be read .No such file'),
        ('dive/bag/metadata.yaml/x', 'cannot be read .Not a directory'),
    ],
)
def test_invalid_argument_is_rejected_without_writing(
    dive, working_directory, arguments, error_pattern
):
    before = snapshot_directory(working_directory)
    with pytest.raises(InputError, match=error_pattern):
        run_enhance(*arguments.split(), '-o', 'new/out')
    assert snapshot_directory(working_directory) == before


def test_unsupported_suffix_error_lists_supported_suffixes(working_directory):
    with pytest.raises(InputError, match=r'notes.txt: is not an image.* \.jpg'):
        run_enhance(write_file(working_directory / 'notes.txt', b'calm sea'), '-o', 'out')


def test_empty_output_argument_is_rejected(dive):
    with pytest.raises(InputError, match='--output: is empty'):
        run_enhance('dive/x.png', '-o', '')


def test_video_suffix_converts_bag_to_video(dive):
    run_enhance('dive/bag', '-o', 'OUT.MP4', '--compare')
    assert count_video_frames('OUT.MP4') == 3


@pytest.mark.parametrize(
    ('name', 'expected_name'), [('x.png', 'x.png'), ('v.avi', 'v.avi.mp4'), ('bag', 'bag')]
)
def test_output_is_written_into_existing_directory(dive, working_directory, name, expected_name):
    write_file(working_directory / 'out/notes.txt', b'user data')
    run_enhance(dive / name, '-o', 'out', '--overwrite')
    assert {path.name for path in (working_directory / 'out').iterdir()} == {
        expected_name,
        'notes.txt',
    }


def test_directory_without_bag_metadata_is_not_replaced(dive, working_directory):
    existing_file = write_file(
        working_directory / 'out/monday.db3', (dive / 'bag/bag.db3').read_bytes()
    )
    run_enhance('dive/bag/bag.db3', '-o', 'out', '--overwrite')
    assert list_relative_paths(working_directory / 'out') == ['bag.db3', existing_file.name]


def test_trailing_slash_creates_output_directory(dive, working_directory):
    run_enhance('dive/x.png', '-o', 'out/')
    assert list_relative_paths(working_directory / 'out') == ['x.png']


def test_existing_file_requires_overwrite(dive, working_directory):
    existing_output = write_file(working_directory / 'out.png', b'old')
    with pytest.raises(InputError, match='pass --overwrite'):
        run_enhance('dive/x.png', '-o', existing_output)
    assert existing_output.read_bytes() == b'old'
    run_enhance('dive/x.png', '-o', existing_output, '--overwrite')
    assert cv2.imread('out.png').shape == (48, 64, 3)


def test_existing_bag_requires_overwrite(dive, working_directory):
    existing_output = write_test_bag(working_directory / 'out', frame_count=1)
    with pytest.raises(InputError, match='pass --overwrite'):
        run_enhance('dive/bag', '-o', existing_output)
    run_enhance('dive/bag', '-o', existing_output, '--overwrite')
    with Reader(existing_output) as reader:
        assert reader.topics['/camera/enhanced/image'].msgcount == 3


@pytest.mark.parametrize(
    ('user_file', 'error_pattern'),
    [('out/bag/log.txt', 'is a directory'), ('out/other.db3', 'contains other.db3')],
)
def test_overwrite_rejects_directory_with_unrelated_files(
    dive, working_directory, user_file, error_pattern
):
    if user_file == 'out/other.db3':
        write_test_bag(working_directory / 'out')
    write_file(working_directory / user_file, b'user data')
    before = snapshot_directory(working_directory)
    with pytest.raises(InputError, match=error_pattern):
        run_enhance('dive/bag', '-o', 'out', '--overwrite')
    assert snapshot_directory(working_directory) == before


@pytest.mark.parametrize(
    ('source', 'output'),
    [
        ('dive/x.png', 'dive/x.png'),
        ('dive/x.png', 'dive'),
        ('dive/x.png', 'dive/bag/../x.png'),
        ('dive/x.png', 'symlink.png'),
        ('dive/x.png', 'hardlink.png'),
        ('symlink.png', 'dive/x.png'),
        ('dive/x.png', 'alias/x.png'),
        ('dive/bag', 'dive/bag'),
        ('dive/bag', 'dive'),
        ('dive/bag', 'dive/bag/enhanced'),
        ('dive/bag', 'dive/bag/video.mp4'),
        ('dive/bag/bag.db3', 'dive/bag'),
        ('dive', 'dive'),
        ('dive', 'alias'),
        ('dive', '.'),
        ('dive', 'dive/enhanced'),
        ('dive', 'alias/new/enhanced'),
        ('dive', 'linked'),
    ],
)
def test_output_overlapping_input_is_rejected(dive, working_directory, source, output):
    (working_directory / 'symlink.png').symlink_to('dive/x.png')
    (working_directory / 'hardlink.png').hardlink_to('dive/x.png')
    (working_directory / 'alias').symlink_to('dive')
    (working_directory / 'linked').mkdir()
    (working_directory / 'linked/bag').symlink_to('../dive/bag')
    before = snapshot_directory(working_directory)
    with pytest.raises(InputError, match='the input, which is never changed'):
        run_enhance(source, '-o', output, '--overwrite')
    assert snapshot_directory(working_directory) == before


def test_output_below_regular_file_is_rejected(dive, working_directory):
    write_file(working_directory / 'notes.txt', b'')
    for source in 'dive/x.png', 'dive':
        with pytest.raises(InputError, match='cannot be written'):
            run_enhance(source, '-o', 'notes.txt/out.png')


def test_all_input_types_work_without_ros_or_extras(working_directory):
    write_test_image(working_directory / 'dive/x.jpg')
    write_test_video(working_directory / 'dive/v.avi')
    write_test_bag(working_directory / 'dive/bag')
    blocked_modules = (
        'rclpy',
        'sensor_msgs',
        'jinja2',
        'matplotlib',
        'distributed',
        'scipy',
        'skimage',
    )
    program = (
        f'import sys; sys.modules.update(dict.fromkeys({blocked_modules}));'
        'from cmnet_ros.cli.main import main; main()'
    )
    command = sys.executable, '-c', program, 'enhance', 'dive', '-o', 'out', '--consistent'
    assert subprocess.check_output(command, text=True) == 'out: 3 enhanced\n'

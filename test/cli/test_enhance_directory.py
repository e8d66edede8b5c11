import os
import random
import threading
from pathlib import Path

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

from cmnet_ros.common.progress import WarningCollector
from cmnet_ros.errors import InputError
from cmnet_ros.offline import outputs, tasks
from cmnet_ros.offline.inputs import Input, InputType
from cmnet_ros.offline.job import Job
from cmnet_ros.report.sources import read_input_frames

UNUSUAL_NAME = 'jour [1]/récif [red] :smile:.JPG'


def test_directory_tree_is_mirrored_and_skipped_files_are_counted(working_directory):
    dive = working_directory / 'dive'
    write_test_image(dive / UNUSUAL_NAME)
    write_test_video(dive / 'GOPR.MOV')
    write_test_bag(dive / 'rov/bag')
    write_test_image(dive / '.hidden/x.jpg')
    write_test_image(dive / '.partial-0.x/x.jpg')
    for skipped_name in '._x.jpg', '.DS_Store', 'notes.txt', 'Thumbs.db':
        write_file(dive / skipped_name, b'\0')
    os.mkfifo(dive / 'pipe.jpg')
    before = snapshot_directory(dive)
    result = run_enhance('dive', '-o', 'out')
    assert result.exit_code == 0
    output_names = [
        name
        for name in list_relative_paths(working_directory / 'out')
        if not name.startswith('rov/bag/')
    ]
    assert output_names == ['GOPR.MOV', 'jour [1]', UNUSUAL_NAME, 'rov', 'rov/bag']
    assert result.output.count('skipped: 4 hidden, 1 .db, 1 .txt, 1 .jpg\n') == 1
    assert 'out: 3 enhanced\n' in result.output
    assert snapshot_directory(dive) == before


def test_symlinked_directories_are_visited_once(working_directory):
    write_test_image(working_directory / 'dive/day/x.png')
    write_test_image(working_directory / 'card/y.png')
    links = {'dive/day/up': '..', 'dive/all': '..', 'dive/a': 'day', 'dive/self': 'self'}
    links |= {'dive/card': '../card', 'dive/card2': '../card', 'card/back': '../dive'}
    for link, destination in links.items():
        (working_directory / link).symlink_to(destination)
    assert run_enhance('dive', '-o', 'out').exit_code == 0
    assert list_relative_paths(Path('out')) == ['card', 'card/y.png', 'day', 'day/x.png']


@pytest.mark.parametrize('is_added_later', [False, True])
def test_videos_with_same_stem_get_separate_outputs(working_directory, is_added_later):
    write_test_video(working_directory / 'dive/x.avi', frame_count=2)
    if is_added_later:
        run_enhance('dive', '-o', 'out')
    write_test_video(working_directory / 'dive/x.mp4', frame_count=4)
    run_enhance('dive', '-o', 'out')
    counts = {path.name: count_video_frames(path) for path in Path('out').glob('[!.]*')}
    assert counts == {'x.avi.mp4': 2, 'x.mp4': 4}


@pytest.mark.parametrize('ignores_case', [False, True])
def test_output_names_are_unique(monkeypatch, ignores_case):
    monkeypatch.setattr(outputs, '_is_case_insensitive', lambda _: ignores_case)
    normalize = str.lower if ignores_case else str
    rng = random.Random(0)
    suffixes = '.avi', '.AVI', '.mp4', '.MP4', '.mts'
    for _ in range(200):
        files = {
            rng.choice('xX') + ''.join(rng.choices(suffixes, k=rng.randint(1, 2))) for _ in range(9)
        }
        inputs = [Input(Path('in', name), InputType.VIDEO, 1) for name in sorted(files)]
        output_names = [
            task.target.name
            for task in outputs.create_directory_tasks(Path('in'), inputs, Path('out'))
        ]
        assert len({normalize(name) for name in output_names}) == len(files)
        assert {Path(name).suffix.lower() for name in output_names} == {'.mp4'}


def test_active_bag_does_not_collide_with_finished_bag(working_directory):
    inputs = [
        Input(write_file(working_directory / name, b''), InputType.BAG, 1)
        for name in ('a.bag.active', 'b.bag.active', 'b.bag')
    ]
    output_names = [
        task.target.name
        for task in outputs.create_directory_tasks(
            working_directory, inputs, working_directory / 'out'
        )
    ]
    assert output_names == ['a.bag.active.bag', 'b.bag.active.bag', 'b.bag']


def test_corrupt_files_are_reported_and_rerun_processes_only_them(working_directory):
    corrupt_files = (
        write_file(working_directory / 'dive' / UNUSUAL_NAME, b'\xff\xd8\xff cut'),
        write_file(working_directory / 'dive/v.mp4', b''),
    )
    (working_directory / 'dive/broken_link.jpg').symlink_to('../unplugged.jpg')
    write_test_image(working_directory / 'dive/z.png')
    first = run_enhance('dive', '-o', 'out')
    assert first.exit_code == 1
    assert [
        name for name in (UNUSUAL_NAME, 'v.mp4', 'broken_link.jpg') if name not in first.output
    ] == []
    assert '1 enhanced, 3 failed' in first.output
    assert list_relative_paths(working_directory / 'out') == ['z.png']

    existing_output = write_file(working_directory / 'out/z.png', b'not written again')
    write_test_image(corrupt_files[0])
    write_test_video(corrupt_files[1])
    write_test_image(working_directory / 'dive/broken_link.jpg')
    second = run_enhance('dive', '-o', 'out')
    assert second.exit_code == 0
    assert existing_output.read_bytes() == b'not written again'
    assert '3 enhanced, 1 already done' in second.output
    assert '4 enhanced' in run_enhance('dive', '-o', 'out', '--overwrite').output
    assert cv2.imread(str(existing_output)).shape == (48, 64, 3)


def test_directory_at_output_path_fails_and_is_preserved(working_directory):
    write_test_image(working_directory / 'dive/x.png')
    write_test_image(working_directory / 'dive/y.png')
    write_file(working_directory / 'out/x.png/user_file', b'')
    assert run_enhance('dive', '-o', 'out', '--overwrite').exit_code == 1
    assert list_relative_paths(working_directory / 'out') == ['x.png', 'x.png/user_file', 'y.png']


@pytest.mark.parametrize('source', ['dive', 'dive/bag'])
def test_unrelated_files_in_bag_directory_cause_warning(working_directory, source):
    (working_directory / 'dive').mkdir()
    write_test_bag(working_directory / 'dive/bag')
    write_test_video(working_directory / 'dive/bag/gopro.mp4')
    write_test_image(working_directory / 'dive/bag/images/x.png')
    write_file(working_directory / 'dive/bag/notes.txt', b'')
    assert 'bag: skipped gopro.mp4 and 1 more' in run_enhance(source, '-o', 'out').output


def test_directory_output_with_video_suffix_is_rejected(working_directory):
    write_test_image(working_directory / 'dive/x.png')
    with pytest.raises(InputError, match='pass a directory'):
        run_enhance('dive', '-o', 'dive.mp4')


def test_directory_without_inputs_is_rejected(working_directory):
    write_file(working_directory / 'dive/notes.txt', b'')
    with pytest.raises(InputError, match='contains no images, videos or bags'):
        run_enhance('dive', '-o', 'out')


def test_images_run_concurrently_on_at_most_four_threads(working_directory, monkeypatch):
    barrier = threading.Barrier(2, timeout=60)
    threads = set()

    def wait_for_second_thread(*_):
        threads.add(threading.get_ident())
        barrier.wait()

    monkeypatch.setattr(tasks, 'enhance_image_file', wait_for_second_thread)
    for index in range(40):
        write_test_image(working_directory / f'dive/{index}.png')
    assert run_enhance('dive', '-o', 'out', '--threads', 16).exit_code == 0
    assert 2 <= len(threads) <= 4


def write_image_with_patch(path, seed):
    """Write an image whose cast depends on `seed` and whose corner patch has a fixed color."""
    pixels = make_underwater_pixels(seed)
    pixels[:8, :8] = 140, 130, 60
    write_test_image(path, pixels)


def measure_patch_range(directory):
    """Return how much the corner patch varies between the images, in 8-bit levels."""
    return np.ptp([cv2.imread(str(path))[4, 4] for path in directory.glob('*.png')], axis=0).max()


def test_rerun_applies_stored_correction_to_added_images(working_directory):
    for seed in range(3):
        write_image_with_patch(working_directory / f'dive/{seed}.png', seed)
    run_enhance('dive', '-o', 'out', '--consistent')
    for seed in range(3, 8):
        write_image_with_patch(working_directory / f'dive/{seed}.png', seed)
    assert '5 enhanced' in run_enhance('dive', '-o', 'out', '--consistent').output
    assert measure_patch_range(working_directory / 'out') == 0
    run_enhance('dive', '-o', 'out', '--overwrite')
    assert measure_patch_range(working_directory / 'out') > 2
    assert list_relative_paths(Path('out')) == list_relative_paths(Path('dive'))


def test_consistent_output_is_independent_of_clarity(working_directory):
    write_test_image(working_directory / 'dive/a.png')
    for clarity in '0', '2':
        run_enhance('dive', '-o', f'consistent_{clarity}', '--consistent', '--clarity', clarity)
        run_enhance('dive', '-o', f'adaptive_{clarity}', '--clarity', clarity)
    assert Path('consistent_0/a.png').read_bytes() == Path('consistent_2/a.png').read_bytes()
    assert Path('adaptive_0/a.png').read_bytes() != Path('adaptive_2/a.png').read_bytes()


@pytest.mark.parametrize(
    ('first', 'second', 'error_pattern'),
    [
        ('', '--consistent', 'were not all written with one'),
        ('--consistent', '', 'were all written with one'),
        (
            '--consistent',
            '--consistent --strength 0.5',
            'written with --strength 1.0, but --strength is 0.5',
        ),
    ],
)
def test_rerun_with_different_correction_is_rejected(
    working_directory, first, second, error_pattern
):
    write_test_image(working_directory / 'dive/a.png')
    run_enhance('dive', '-o', 'out', *first.split())
    write_test_image(working_directory / 'dive/b.png')
    with pytest.raises(InputError, match=error_pattern):
        run_enhance('dive', '-o', 'out', *second.split())


def test_interrupted_overwrite_invalidates_stored_correction(working_directory, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    write_test_image(working_directory / 'dive/a.png')
    run_enhance('dive', '-o', 'out', '--consistent')
    write_test_image(working_directory / 'dive/b.png')
    with monkeypatch.context() as patch:
        patch.setattr(tasks, 'enhance_image_file', raise_interrupt)
        run_enhance('dive', '-o', 'out', '--consistent', '--overwrite')
    with pytest.raises(InputError, match='pass --overwrite'):
        run_enhance('dive', '-o', 'out', '--consistent')
    run_enhance('dive', '-o', 'out', '--consistent', '--overwrite')
    write_test_image(working_directory / 'dive/c.png')
    assert '1 enhanced' in run_enhance('dive', '-o', 'out', '--consistent').output


def test_directory_frames_have_distinct_cameras_and_skip_corrupt_files(working_directory):
    write_test_image(working_directory / 'dive/a/x.png')
    write_file(working_directory / 'dive/a/bad.mp4', b'')
    write_test_video(working_directory / 'dive/b/v.avi', frame_count=1)
    write_test_bag(working_directory / 'dive/c/bag', frame_count=1)
    collector = WarningCollector()
    frame_names = [
        (frame.camera, frame.name)
        for frame in read_input_frames(working_directory / 'dive', Job(), collector)
    ]
    assert frame_names == [('dive', 'a/x.png'), ('b/v.avi', ''), ('c/bag: /camera/image_raw', '')]
    assert ['bad.mp4' in warning for warning in collector.warnings] == [True]


@pytest.mark.parametrize(
    ('directories', 'cameras'),
    [
        (['.', 'left', 'right'], ['dive', 'dive/left', 'dive/right']),
        (['DCIM/100GOPRO', 'DCIM/101GOPRO', 'DCIM/102_PANA'], ['dive']),
        (['a/100GOPRO', 'a/101GOPRO', 'b/100GOPRO'], ['dive/a', 'dive/b']),
        (['20260101', '20260102'], ['dive/20260101', 'dive/20260102']),
        ([f'{side}/{n}' for side in 'ab' for n in range(7)], ['dive/a', 'dive/b']),
        ([str(n) for n in range(13)], ['dive']),
    ],
)
def test_images_are_grouped_by_directory_up_to_group_limit(working_directory, directories, cameras):
    for directory in directories:
        write_file(working_directory / 'dive' / directory / 'x.png', b'')
    frames = read_input_frames(working_directory / 'dive', Job(), WarningCollector())
    assert sorted({frame.camera for frame in frames}) == cameras

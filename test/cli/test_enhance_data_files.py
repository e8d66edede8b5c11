from pathlib import Path

import numpy as np
import pytest
from cli.cli_helpers import (
    list_relative_paths,
    make_underwater_pixels,
    run_enhance,
    write_file,
    write_test_image,
    write_test_video,
)
from PIL import Image

from cmnet_ros.common.progress import WarningCollector
from cmnet_ros.errors import InputError
from cmnet_ros.offline.job import Job
from cmnet_ros.report.sources import read_input_frames

PHOTOGRAPH = make_underwater_pixels()
DEPTH = np.random.default_rng(0).integers(500, 9000, (48, 64), np.uint16)
CLASS_INDICES = np.zeros((48, 64), np.uint8)
CLASS_INDICES[8:24, 8:32] = 1
CLASS_INDICES[30:, 40:] = 2
CLASS_COLORS = np.uint8([(0, 0, 0), (70, 70, 70), (35, 142, 107)])[CLASS_INDICES]
DATA_IMAGES = {
    'Depth/1305031102.16.png': DEPTH,
    'depth_maps/float.tif': DEPTH.astype(np.float32),
    'cam/Depth_0/7.png': DEPTH,
    'seg/train/other.png': CLASS_COLORS,
    'GT/reference.jpg': PHOTOGRAPH,
    'ground-truth/reference.png': PHOTOGRAPH,
    'masks/x.jpg.png': CLASS_INDICES * 0,
    'images/x.jpg.png': PHOTOGRAPH[..., 0],
    'images/x_mask.png': PHOTOGRAPH[..., 0],
    'images/x-Depth.jpg': PHOTOGRAPH,
    'images/disparity_0001.png': PHOTOGRAPH,
    'images/aachen_gtFine_color.png': CLASS_COLORS,
    'depth_1/x.png': PHOTOGRAPH[..., 0],
    'depth_1/other.png': DEPTH,
    'seg_01/indices.png': CLASS_INDICES,
    'GT/images/reference.jpg': PHOTOGRAPH,
    'fish_segmentation/masks/frame_1.png': PHOTOGRAPH[..., 0],
    'unnamed/indices.png': CLASS_INDICES,
    'unnamed/colors.png': CLASS_COLORS,
}
COLOR_IMAGES = {
    'images/x.jpg': PHOTOGRAPH,
    'depth_30m/x.jpg': PHOTOGRAPH,
    'depth_30/x.jpg': PHOTOGRAPH,
    'depth_30m/mono.png': PHOTOGRAPH[..., 0],
    'depth_30m/mono16.png': DEPTH * 7,
    'depth_10/left_71.png': PHOTOGRAPH[..., 0],
    'depth_05/x.jpg': PHOTOGRAPH,
    'seg_01/x.jpg': PHOTOGRAPH,
    'seg_01/left_71.jpg': PHOTOGRAPH[..., 0],
    'segmentation/images/x.jpg': PHOTOGRAPH,
    'fish_segmentation/images/x.jpg': PHOTOGRAPH,
    'fish_segmentation/images/frame_1.png': PHOTOGRAPH[..., 0],
    'Segara/x.png': PHOTOGRAPH,
    'images/mask_squeeze.jpg': PHOTOGRAPH,
    'images/diver_mask.jpg': PHOTOGRAPH,
    'images/converted.jpg.png': PHOTOGRAPH,
    'images/chart.png': CLASS_COLORS + np.uint8((90, 60, 10)),
}


def test_data_files_are_copied_and_reported_and_excluded_from_reports(working_directory):
    for name, pixels in (DATA_IMAGES | COLOR_IMAGES).items():
        write_test_image(Path('set', name), pixels)
    palette_image = Image.fromarray(CLASS_INDICES)
    palette_image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    palette_image.save('set/unnamed/palette.png')
    Image.fromarray(PHOTOGRAPH).quantize(16).save('set/images/quantized.png')
    write_file(Path('set/images/x_depth.npy'), b'array')
    write_test_video(Path('set/Depth/clip.avi'))
    data_names = [*DATA_IMAGES, 'unnamed/palette.png', 'images/x_depth.npy', 'Depth/clip.avi']
    color_names = {*COLOR_IMAGES, 'images/quantized.png'}

    result = run_enhance('set', '-o', 'out')
    assert f'{len(color_names)} enhanced, {len(data_names)} label files copied\n' in result.output
    for name in data_names:
        assert Path('out', name).read_bytes() == Path('set', name).read_bytes()
        prefix = f'{Path("set", name).parent}: depth, mask or label data'
        [line] = [line for line in result.output.splitlines() if line.startswith(prefix)]
        assert Path(name).name in line
    frames = read_input_frames(Path('set'), Job(), WarningCollector())
    assert {frame.name for frame in frames} == color_names


def test_data_passed_directly_is_copied(working_directory):
    source = write_test_image(Path('depth/0.png'), DEPTH)
    assert 'not enhanced: 0.png' in run_enhance(source, '-o', 'copy.png').output
    assert run_enhance('depth', '-o', 'out').exit_code == 0
    assert Path('copy.png').read_bytes() == Path('out/0.png').read_bytes() == source.read_bytes()
    with pytest.raises(InputError, match=r'choose an output with the suffix \.png'):
        run_enhance(source, '-o', 'copy.jpg')


@pytest.mark.parametrize('name', ['fish_segmentation/images/0.png', 'depth_10/0.png'])
def test_input_directory_name_does_not_make_mono_frames_data(working_directory, name):
    source = write_test_image(Path(name), PHOTOGRAPH[..., 0])
    assert 'out: 1 enhanced\n' in run_enhance(source.parts[0], '-o', 'out').output


def test_sidecars_are_copied_under_names_that_match_their_videos(working_directory):
    for name in 'a.mkv', 'b.avi', 'b.mp4', 'C0001.ts':
        write_test_video(Path('dive', name))
    expected_sources = {
        'a.ass': 'a.ass',
        'A.en.SRT': 'A.en.SRT',
        'b.srt': 'b.srt',
        'b.avi.srt': 'b.srt',
        'b.avi.mp4.json': 'b.avi.json',
        'C0001.tsM01.XML': 'C0001M01.XML',
        'unpaired.ass': 'unpaired.ass',
    }
    for name in (*expected_sources.values(), 'notes.txt'):
        write_file(Path('dive', name), f'{working_directory}/dive/{name}\r\n'.encode())
    result = run_enhance('dive', '-o', 'out', '--output-width', 32)
    assert '4 enhanced, 7 sidecar files copied\n' in result.output
    assert 'skipped: 1 .txt\n' in result.output
    videos = {'a.mkv', 'b.avi.mp4', 'b.mp4', 'C0001.ts.mp4'}
    assert set(list_relative_paths(Path('out'))) == videos | set(expected_sources)
    for name, source_name in expected_sources.items():
        assert Path('out', name).read_bytes() == Path('dive', source_name).read_bytes()

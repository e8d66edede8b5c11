import cv2
import numpy as np
import pytest
from cli.cli_helpers import write_test_video
from typer.testing import CliRunner

from cmnet_ros.cli.main import app
from cmnet_ros.errors import InputError
from cmnet_ros.media.video.frames import write_video
from cmnet_ros.study import feature_matching
from cmnet_ros.study.feature_matching import (
    FEATURE_DETECTORS,
    count_verified_matches,
    read_frame_pairs,
)


def make_texture(seed):
    coarse = np.random.default_rng(seed).integers(256, size=(30, 40, 3), dtype=np.uint8)
    return cv2.resize(coarse, (160, 120), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize('name', FEATURE_DETECTORS)
def test_only_views_of_the_same_texture_match(name):
    detector = FEATURE_DETECTORS[name]()
    view = make_texture(0)
    assert count_verified_matches(detector, view, np.roll(view, 5, axis=1)) > 50
    assert count_verified_matches(detector, view, make_texture(1)) == 0
    assert count_verified_matches(detector, view, np.zeros_like(view)) == 0


def test_geometrically_inconsistent_matches_are_not_counted():
    view = make_texture(0)
    tiles = view.reshape(3, 40, 4, 40, 3).swapaxes(1, 2).reshape(12, 40, 40, 3)
    shuffled = np.random.default_rng(0).permutation(tiles).reshape(3, 4, 40, 40, 3)
    detector = FEATURE_DETECTORS['SIFT']()
    translated_count = count_verified_matches(detector, view, np.roll(view, 5, axis=1))
    assert (
        count_verified_matches(detector, view, shuffled.swapaxes(1, 2).reshape(view.shape))
        < translated_count / 3
    )


def test_frame_pairs_have_the_minimum_interval_and_span_the_clip(tmp_path):
    frames = ((index / 10, np.full((48, 64, 3), 8 * index, np.uint8)) for index in range(30))
    write_video(tmp_path / 'a.mp4', frames, 10)
    first, second = np.rint(read_frame_pairs(tmp_path / 'a.mp4').mean(axis=(2, 3, 4)) / 8).T
    assert (first[0], second[-1], set(second - first)) == (0, 29, {3})


def test_short_clip_is_rejected(tmp_path):
    with pytest.raises(InputError, match='pass a longer clip'):
        read_frame_pairs(write_test_video(tmp_path / 'a.mp4'))


def test_command_prints_a_table_and_reuses_the_cache(tmp_path, monkeypatch):
    write_video(
        tmp_path / 'pan.mp4', [(0, make_texture(0)), (1, np.roll(make_texture(0), 5, axis=1))], 1
    )
    command = ['study', '--clip', f'{tmp_path}/pan.mp4', '--cache', f'{tmp_path}/cache']
    table = CliRunner().invoke(app, command, catch_exceptions=False).stdout
    assert '| Clip | Feature | raw | classic | strength 0.5 | strength 1 |' in table
    assert table.count('| pan |') == 4
    monkeypatch.delattr(feature_matching, 'count_verified_matches')
    assert CliRunner().invoke(app, command, catch_exceptions=False).stdout == table

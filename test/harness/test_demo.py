import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import cv2
import numpy as np
import pytest

from cmnet_ros.cli.demo import demo
from cmnet_ros.errors import InputError
from cmnet_ros.harness.clip import ENCODERS, read_clip
from cmnet_ros.media.video.frames import read_video, write_video

pytest.importorskip('rclpy', reason='rclpy is not installed')

FRAME_BYTES = 96 * 128 * 3


@pytest.fixture
def video(tmp_path):
    """One second at 60 Hz: a bright bar crosses green water, at two pixels per frame."""
    frames = np.full((60, 96, 128, 3), (20, 120, 90), np.uint8)
    for index, frame in enumerate(frames):
        frame[48:, 2 * index : 2 * index + 4] = 120, 220, 190
    path = tmp_path / 'dive: "1".mp4'
    write_video(path, ((index / 60, frame) for index, frame in enumerate(frames)), 60)
    return path


def test_comparison_video_pairs_each_input_frame_with_its_output(video, tmp_path):
    output_directory = tmp_path / 'out'
    command = (
        sys.executable,
        '-m',
        'cmnet_ros',
        'demo',
        video,
        '-o',
        output_directory,
        '--seconds',
        '2',
    )
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300)
    assert re.search(
        r'128x96\n +rate .* Hz .*\n +latency .* ms.*\n +before +\S*green', result.stdout
    )
    assert cv2.imread(str(output_directory / 'side_by_side.jpg')).shape == (96, 256, 3)
    for _, pair in read_video(output_directory / 'side_by_side.mp4'):
        rows = pair[70].sum(axis=1).reshape(2, 128)
        before, after = (
            np.flatnonzero(row > (row.max() + np.median(row)) / 2).mean() for row in rows
        )
        assert after == pytest.approx(before, abs=2)


def test_sigterm_stops_all_nodes(video, tmp_path):
    command = sys.executable, '-m', 'cmnet_ros', 'demo', video, '-o', tmp_path, '--seconds', '30'
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert any(b'[cmnet]' in line for line in process.stderr)
            process.terminate()
            assert process.wait(120) == -signal.SIGTERM
            with pytest.raises(ProcessLookupError):
                os.killpg(process.pid, 0)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)


@pytest.mark.parametrize(
    ('content', 'message'),
    [(None, 'no such file'), (b'', 'as video'), (b'dive log\n' * 99, 'as video')],
)
def test_invalid_video_is_rejected_before_any_output(tmp_path, content, message):
    path = tmp_path / 'dive.mp4'
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        demo(path, tmp_path / 'out')
    assert not (tmp_path / 'out').exists()


def test_unwritable_home_is_reported_before_any_output(video, tmp_path, monkeypatch):
    monkeypatch.setenv('HOME', '/dev/null')
    for name in 'ROS_HOME', 'ROS_LOG_DIR':
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match=r'/dev/null/\.ros/log is not writable.*set ROS_LOG_DIR'):
        demo(video, tmp_path / 'out')
    assert not (tmp_path / 'out').exists()


def test_input_video_is_never_overwritten(video, tmp_path):
    with pytest.raises(InputError, match=r'side_by_side\.mp4.*--output'):
        demo(video.rename(tmp_path / 'side_by_side.mp4'), tmp_path)


def test_clip_is_limited_to_its_duration_and_30_hz(video):
    times_s = [time_s for time_s, _ in read_clip(video, 0.49)]
    assert times_s == pytest.approx(np.arange(15) / 30, abs=0.002)


@pytest.mark.parametrize(('max_bytes', 'frame_count'), [(1, 1), (3 * FRAME_BYTES + 1, 3)])
def test_clip_respects_max_bytes_but_has_at_least_one_frame(video, max_bytes, frame_count):
    assert len(list(read_clip(video, 10, max_bytes))) == frame_count


def test_opencv_decodes_the_bayer_and_jpeg_encodings():
    rgb = np.full((16, 16, 3), (200, 100, 30), np.uint8)
    mosaic, jpeg = ENCODERS['bayer_rggb8'](rgb), ENCODERS['jpeg'](rgb)
    assert np.array_equal(cv2.cvtColor(mosaic, cv2.COLOR_BayerBG2RGB), rgb)
    bgr = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)[8, 8].tolist()
    assert bgr == pytest.approx((30, 100, 200), abs=3)

import signal
import subprocess
import sys
from contextlib import contextmanager

import av
import pytest
from background_thread import run_in_thread
from cli.cli_helpers import write_test_video
from live.output_helpers import RtpReceiver, is_no_signal
from media.capture.stream_senders import LOOPBACK, SAND, TEAL, RtpSender, find_free_port, has_color
from polling import TIMEOUT_S, wait_until
from typer.testing import CliRunner

from cmnet_ros.cli.main import app
from cmnet_ros.engine.stream import Stream
from cmnet_ros.errors import InputError
from cmnet_ros.live.session import LiveSession
from cmnet_ros.settings.definitions import CameraSettings, Settings


@contextmanager
def run_session(source, output_url, record_path=None):
    settings = Settings(video__output=output_url, video__width=160, threads=1)
    session = LiveSession(CameraSettings(source=source), settings, record_path, log=str)
    with run_in_thread(session.run):
        yield session


def is_enhanced(pixels):
    return not (is_no_signal(pixels) or has_color(pixels, TEAL))


@pytest.mark.parametrize(
    ('owner', 'name'),
    [(Stream, 'enhance_yuv'), (LiveSession, '_enhance_frame')],
    ids=['engine', 'conversion'],
)
def test_the_raw_video_goes_on_while_enhancement_fails(monkeypatch, owner, name):
    def raise_error(*_):
        raise RuntimeError('injected')

    port = find_free_port()
    with (
        RtpReceiver() as receiver,
        RtpSender(port),
        run_session(f'udp://{LOOPBACK}:{port}', receiver.url) as session,
    ):
        receiver.wait_for_image(is_enhanced)
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, raise_error)
            receiver.wait_for_image(lambda pixels: has_color(pixels, TEAL))
            expected = 'enhancement failed, so the video is unchanged: injected'
            wait_until(lambda: expected in session.get_warnings())
        receiver.wait_for_image(is_enhanced)
        session.change_setting('strength', 0)
        receiver.wait_for_image(lambda pixels: has_color(pixels, TEAL))


def test_a_failed_recording_is_a_warning_and_the_video_goes_on(tmp_path):
    port = find_free_port()
    (directory := tmp_path / 'card').mkdir()
    with (
        RtpReceiver() as receiver,
        run_session(f'udp://{LOOPBACK}:{port}', receiver.url, directory / 'dive.mkv') as session,
    ):
        directory.rmdir()
        with RtpSender(port):
            wait_until(lambda: any('recording stopped' in text for text in session.get_warnings()))
            receiver.wait_for_image(is_enhanced)


def test_the_command_survives_an_outage_records_the_raw_stream_and_stops_cleanly(tmp_path):
    port = find_free_port()
    path = tmp_path / 'dive.mp4'
    with RtpReceiver() as receiver:
        command = [sys.executable, '-m', 'cmnet_ros', 'live', f'udp://{LOOPBACK}:{port}']
        options = f'--port 0 --video-width 160 --output {receiver.url} --record'.split()
        with subprocess.Popen([*command, *options, path], stderr=subprocess.PIPE) as process:
            try:
                with RtpSender(port):
                    receiver.wait_for_image(is_enhanced)
                receiver.wait_for_image(is_no_signal)
                with RtpSender(port, color=SAND):
                    receiver.wait_for_image(lambda pixels: not is_no_signal(pixels))
                    process.terminate()
                    _, log = process.communicate(timeout=TIMEOUT_S)
            finally:
                process.kill()
        wait_until(lambda: is_no_signal(receiver.images[-1]))
    assert process.returncode == -signal.SIGTERM
    assert f'recording to {path}' in log.decode()
    assert b'Traceback' not in log
    with av.open(path) as container:
        first, *_, last = (frame.to_ndarray(format='rgb24') for frame in container.decode())
    assert has_color(first, TEAL)
    assert has_color(last, SAND)


@pytest.mark.parametrize(
    ('arguments', 'cause'),
    [
        ('missing.mp4', 'no such file'),
        ('{udp} --output dive.mp4', 'not a supported URL'),
        ('{udp} --output {udp}', 'is also the source'),
        ('{udp} --video-bitrate-kbps 6', r'must be in \[100, 100000\]'),
        ('{udp} --record {directory}/dive.avi', 'use one of .mkv, .mp4, .ts'),
        ('{udp} --record {directory}/missing/dive.mkv', 'not a writable directory'),
        ('{video} --record {directory}/dive.mkv', 'is already a file'),
    ],
)
def test_invalid_arguments_are_rejected_before_anything_starts(tmp_path, arguments, cause):
    values = {
        'udp': f'udp://{LOOPBACK}:{find_free_port()}',
        'directory': tmp_path,
        'video': write_test_video(tmp_path / 'input.mp4'),
    }
    command = ['live', '--port', '0', *arguments.format(**values).split()]
    with pytest.raises(InputError, match=cause):
        CliRunner().invoke(app, command, catch_exceptions=False)

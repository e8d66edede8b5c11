"""`cmnet enhance` when it receives a signal or runs out of disk space."""

import errno
import os
import resource
import signal
import sqlite3
import subprocess
import time
from contextlib import contextmanager
from functools import partial

import pytest
from cli.cli_helpers import (
    ENHANCE_COMMAND,
    count_video_frames,
    list_relative_paths,
    make_underwater_pixels,
    run_enhance,
    write_file,
    write_test_bag,
    write_test_image,
    write_test_video,
)
from rosbags.rosbag2 import StoragePlugin

from cmnet_ros.errors import InputError

FRAME_COUNT = 300


@pytest.fixture(scope='module')
def long_video(tmp_path_factory):
    return write_test_video(tmp_path_factory.mktemp('long') / 'long.avi', FRAME_COUNT)


def send_signal_during_write(source, output, stop_signal):
    command = [*ENHANCE_COMMAND, source, '-o', output, '--overwrite']
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not any(output.parent.glob('.partial-*')):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)
        process.send_signal(stop_signal)
        return process.wait(120), process.stderr.read()


@pytest.mark.parametrize('stop_signal', [signal.SIGINT, signal.SIGTERM])
def test_stop_signal_keeps_old_output_and_removes_staging_files(long_video, tmp_path, stop_signal):
    old_output = write_file(tmp_path / 'out.mp4', b'old')
    exit_status, stderr = send_signal_during_write(long_video, old_output, stop_signal)
    assert exit_status == -stop_signal
    assert stderr.startswith('cmnet: stopped')
    assert list_relative_paths(tmp_path) == ['out.mp4']
    assert old_output.read_bytes() == b'old'


def test_rerun_after_sigkill_removes_staging_files(long_video, tmp_path):
    output = tmp_path / 'out.mp4'
    send_signal_during_write(long_video, output, signal.SIGKILL)
    assert not output.exists()
    run_enhance(long_video, '-o', output)
    assert list_relative_paths(tmp_path) == ['out.mp4']
    assert count_video_frames(output) == FRAME_COUNT


@contextmanager
def limit_file_size(size_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ('write_input', 'input_name', 'output_name'),
    [
        (write_test_image, 'x.png', 'x.png'),
        (write_test_video, 'v.avi', 'v.mp4'),
        (write_test_bag, 'bag', 'bag'),
        (partial(write_test_bag, storage=StoragePlugin.MCAP), 'bag', 'bag'),
        (write_test_bag, 'bag', 'bag.mp4'),
    ],
)
def test_write_failure_names_output_and_leaves_no_files(
    working_directory, write_input, input_name, output_name
):
    source = write_input(working_directory / input_name)
    run_enhance(source, '-o', f'unlimited/{output_name}')
    before = list_relative_paths(working_directory)
    with (
        pytest.raises(InputError, match=f'{output_name}: cannot be written'),
        limit_file_size(2000),
    ):
        run_enhance(source, '-o', f'limited/{output_name}')
    assert list_relative_paths(working_directory) == before


def test_full_disk_aborts_directory_run(working_directory, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for seed in range(9):
        write_test_image(working_directory / f'dive/{seed}.png', make_underwater_pixels(seed))
    monkeypatch.setattr(os, 'fsync', raise_disk_full)
    with pytest.raises(InputError, match='the disk is full'):
        run_enhance('dive', '-o', 'out')
    assert not (working_directory / 'out').exists()


def test_full_sqlite_database_aborts_directory_run(working_directory, monkeypatch):
    def connect_with_page_limit(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute('PRAGMA max_page_count = 1')
        return database

    (working_directory / 'dive').mkdir()
    write_test_bag(working_directory / 'dive/bag')
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, 'connect', connect_with_page_limit)
    with pytest.raises(InputError, match='the disk is full'):
        run_enhance('dive', '-o', 'out')
    assert not (working_directory / 'out').exists()

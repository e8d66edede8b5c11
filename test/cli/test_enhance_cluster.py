"""`--scheduler`, with a real scheduler and real worker processes on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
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
from custom_weights import write_custom_weights
from polling import TIMEOUT_S

from cmnet_ros.errors import InputError

distributed = pytest.importorskip('distributed')
cluster = pytest.importorskip('cmnet_ros.offline.cluster')

LOOPBACK = '127.0.0.1'


def start_local_scheduler():
    return distributed.LocalCluster(
        n_workers=0,
        host=LOOPBACK,
        dashboard_address=f'{LOOPBACK}:0',
        scheduler_kwargs={'dashboard': False},
    )


@contextmanager
def start_cluster(worker_directory):
    """Yield a client and two worker processes by name, which have their own working directory."""
    worker_directory.mkdir(exist_ok=True)
    with (
        start_local_scheduler() as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        command = [sys.executable, '-m', 'distributed.cli.dask_worker', local.scheduler_address]
        command += ['--host', LOOPBACK, '--no-dashboard', '--dashboard-address', f'{LOOPBACK}:0']
        command += ['--no-nanny', '--nthreads', '2', '--name']
        workers = {name: subprocess.Popen([*command, name], cwd=worker_directory) for name in 'ab'}
        try:
            client.wait_for_workers(2, 120)
            yield client, workers
        finally:
            for process in workers.values():
                process.kill()
                process.wait()


@pytest.fixture(scope='module')
def dask_cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp('workers')) as client_and_workers:
        yield client_and_workers


@pytest.fixture
def options(dask_cluster, working_directory):
    """Return --weights, with a path that the workers cannot resolve, and --scheduler."""
    write_custom_weights(working_directory / 'custom.safetensors')
    return '--weights', 'custom.safetensors', '--scheduler', dask_cluster[0].scheduler.address


def snapshot_relative_paths(root):
    snapshot = snapshot_directory(root)
    return {name: snapshot[root / name] for name in list_relative_paths(root)}


def test_cluster_output_equals_local_output_with_custom_weights(options, working_directory):
    for seed in range(20):
        write_test_image(
            working_directory / f'dive/{seed % 2}/{seed}.png', make_underwater_pixels(seed)
        )
    run_enhance('dive', '-o', 'local', *options[:2])
    run_enhance('dive/0/0.png', '-o', 'bundled.png')
    assert run_enhance('dive', '-o', 'cluster', *options).exit_code == 0
    assert snapshot_relative_paths(Path('cluster')) == snapshot_relative_paths(Path('local'))
    assert (cv2.imread('cluster/0/0.png') != cv2.imread('bundled.png')).any()

    Path('dive/0/0.png').touch()
    write_test_image(Path('dive/1/1.png'), make_underwater_pixels(20))
    rerun = run_enhance('dive', '-o', 'cluster', *options)
    assert rerun.exit_code == 1
    assert 'cluster/1/1.png: is stale' in rerun.output
    assert '19 already done' in rerun.output


def test_cluster_reports_corrupt_file_and_applies_shared_correction(options, working_directory):
    for seed in range(4):
        write_test_image(working_directory / f'dive/{seed}.png', make_underwater_pixels(seed))
    write_file(working_directory / 'dive/bad.jpg', b'')
    write_test_bag(working_directory / 'dive/bag')
    shared_options = '--consistent', '--detector-weights', 'custom.safetensors'
    run_enhance('dive', '-o', 'local', *shared_options, *options[:2])
    result = run_enhance('dive', '-o', 'out', *shared_options, *options)
    assert result.exit_code == 1
    assert 'bad.jpg' in result.output
    assert list_relative_paths(Path('out')) == list_relative_paths(Path('local'))
    assert Path('out/3.png').read_bytes() == Path('local/3.png').read_bytes()


@pytest.mark.skipif(sys.platform != 'linux', reason='needs /proc')
def test_path_not_shared_with_workers_is_rejected(dask_cluster, working_directory):
    write_test_image(working_directory / 'dive/x.png')
    # This path resolves to a different directory in each process.
    process_directory = Path('/proc/self/cwd')
    for source, output, unshared_name in (
        (process_directory / 'dive', 'out', 'dive'),
        ('dive', process_directory / 'out', 'out'),
    ):
        with pytest.raises(InputError, match=f'{unshared_name}: a worker cannot access it'):
            run_enhance(source, '-o', output, '--scheduler', dask_cluster[0].scheduler.address)
    assert list_relative_paths(working_directory) == ['dive', 'dive/x.png']


@pytest.mark.parametrize('name', ['missing.safetensors', 'truncated.safetensors'])
def test_invalid_weights_error_names_the_weights_file(dask_cluster, working_directory, name):
    write_test_image(working_directory / 'dive/a.jpg')
    write_file(working_directory / 'truncated.safetensors', b'truncated')
    with pytest.raises(InputError, match=f'^{name}: '):
        run_enhance(
            'dive', '-o', 'out', '--weights', name, '--scheduler', dask_cluster[0].scheduler.address
        )


def test_tasks_of_killed_worker_are_rescheduled(working_directory):
    videos = [
        write_test_video(working_directory / f'dive/{index}.avi', frame_count=100)
        for index in range(4)
    ]
    write_custom_weights(working_directory / 'custom.safetensors')
    marker_path = working_directory / 'killed'

    def patch_video_writer(dask_worker):
        from cmnet_ros.media.video.writer import VideoWriter

        write_frame = VideoWriter.write

        def write_frame_or_die(writer, time_s, image):
            write_frame(writer, time_s, image)
            if dask_worker.name == 'a':
                marker_path.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            # Worker b blocks on two videos until then, so it cannot take all of them.
            deadline_s = time.monotonic() + TIMEOUT_S
            while not marker_path.exists() and time.monotonic() < deadline_s:
                time.sleep(0.01)

        VideoWriter.write = write_frame_or_die

    # A cluster of its own, because the other tests need both workers.
    with start_cluster(working_directory / 'workers') as (client, workers):
        client.run(patch_video_writer)
        options = '--weights', 'custom.safetensors', '--scheduler', client.scheduler.address
        result = run_enhance('dive', '-o', 'out', *options)
        assert workers['a'].wait(TIMEOUT_S) == -signal.SIGKILL
    assert result.exit_code == 0
    assert list_relative_paths(working_directory / 'out') == [f'{path.name}.mp4' for path in videos]
    assert {count_video_frames(path) for path in Path('out').glob('*.mp4')} == {100}


def test_unreachable_or_empty_cluster_is_reported(working_directory, monkeypatch):
    write_test_image(working_directory / 'dive/x.png')
    monkeypatch.setattr(cluster, 'CLUSTER_TIMEOUT_S', 1.0)
    with socket.socket() as closed_port:
        closed_port.bind((LOOPBACK, 0))
        for address in f'{LOOPBACK}:{closed_port.getsockname()[1]}', f'tcp://{LOOPBACK}:port':
            with pytest.raises(InputError, match='cannot be reached'):
                run_enhance('dive', '-o', 'out', '--scheduler', address)
    # Only the wait for workers may expire, however long the connection takes.
    monkeypatch.setattr(cluster, 'Client', lambda address, **_: distributed.Client(address))
    with start_local_scheduler() as local, pytest.raises(InputError, match='has no workers'):
        run_enhance('dive', '-o', 'out', '--scheduler', local.scheduler_address)
    assert not (working_directory / 'out').exists()


def test_missing_dask_error_gives_install_command(working_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, 'distributed', None)
    with pytest.raises(InputError, match='pip install distributed'):
        run_enhance('dive', '-o', 'out', '--scheduler', f'{LOOPBACK}:1')

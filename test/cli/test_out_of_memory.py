"""A failed allocation is not reported as a corrupt input, and leaves no incomplete output."""

import errno
import sys

import av
import cv2
import numpy as np
import pytest
from cli.cli_helpers import (
    list_relative_paths,
    run_enhance,
    write_file,
    write_test_bag,
    write_test_image,
    write_test_video,
)

from cmnet_ros.cli.main import main
from cmnet_ros.common.memory_errors import OUT_OF_MEMORY_HINT

EXPECTED_MESSAGE = f'out of memory; {OUT_OF_MEMORY_HINT}'
RENDER_KERNEL = 'cmnet_ros.engine.cpu.backend.CpuBackend.render_frame'


def fail_in_opencv(*_, **__):
    cv2.resize(np.zeros((1, 1), np.uint8), (2**29, 2**29))


def fail_in_pyav(*_, **__):
    av.error.err_check(-errno.ENOMEM)


def fail_in_libjpeg(*_, **__):
    raise ValueError('Insufficient memory (case 4)')


@pytest.mark.parametrize(
    ('command', 'write_input', 'name', 'target', 'fail'),
    [
        ('enhance', write_test_image, 'a.jpg', 'simplejpeg.decode_jpeg', fail_in_libjpeg),
        ('enhance', write_test_image, 'a.png', RENDER_KERNEL, fail_in_opencv),
        ('enhance', write_test_video, 'a.mp4', 'av.open', fail_in_pyav),
        ('report', write_test_video, 'a.mp4', 'av.open', fail_in_pyav),
        (
            'enhance',
            write_test_bag,
            'bag',
            'cmnet_ros.media.messages.decoding.RawFrame.read_planes',
            fail_in_opencv,
        ),
    ],
)
def test_command_exits_with_one_message_and_keeps_the_old_output(
    tmp_path, monkeypatch, capsys, command, write_input, name, target, fail
):
    write_input(tmp_path / name)
    suffix = '.html' if command == 'report' else (tmp_path / name).suffix or '.mp4'
    output = write_file(tmp_path / f'out{suffix}', b'old')
    paths = list_relative_paths(tmp_path)
    monkeypatch.setattr(target, fail)
    arguments = command, str(tmp_path / name), '-o', str(output), '--overwrite'
    monkeypatch.setattr(sys, 'argv', ['cmnet', *arguments])
    with pytest.raises(SystemExit) as raised:
        main()
    assert (raised.value.code, capsys.readouterr().err) == (f'cmnet: {EXPECTED_MESSAGE}', '')
    assert output.read_bytes() == b'old'
    assert list_relative_paths(tmp_path) == paths


def test_directory_continues_with_the_other_inputs(tmp_path, monkeypatch):
    write_test_image(tmp_path / 'in/a.jpg')
    write_test_image(tmp_path / 'in/b.png')
    monkeypatch.setattr('simplejpeg.decode_jpeg', fail_in_libjpeg)
    result = run_enhance(tmp_path / 'in', '-o', tmp_path / 'out')
    assert result.exit_code == 1
    assert f'a.jpg was not written: {EXPECTED_MESSAGE}' in result.output
    assert list_relative_paths(tmp_path / 'out') == ['b.png']

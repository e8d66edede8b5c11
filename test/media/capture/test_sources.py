import random
import string

import pytest

from cmnet_ros.errors import InputError
from cmnet_ros.media.capture.sources import (
    RtpSource,
    RtspSource,
    V4l2Source,
    VideoFileSource,
    parse_source,
)

BY_ID = '/dev/v4l/by-id/usb-H264_USB_Camera-video-index0'


@pytest.mark.parametrize(
    ('text', 'expected'),
    [
        ('2', V4l2Source('/dev/video2')),
        ('video2', V4l2Source('/dev/video2')),
        ('v4l2:///dev/video2', V4l2Source('/dev/video2')),
        (BY_ID, V4l2Source(BY_ID)),
        ('udp://:5602', RtpSource('', 5602)),
        ('udp://@:5602', RtpSource('', 5602)),
        ('udp://5602', RtpSource('', 5602)),
        ('udp265://0.0.0.0:5602', RtpSource('0.0.0.0', 5602)),
        ('mpegts://:5602', RtpSource('', 5602)),
        ('udp:5602', RtpSource('', 5602)),
        (' "RTP://0.0.0.0:5602/" ', RtpSource('0.0.0.0', 5602)),
        ('udp://127.0.0.1:5602?reuse=1', RtpSource('127.0.0.1', 5602)),
        ('RTSP://rov:8554/video', RtspSource('rtsp://rov:8554/video')),
        ('rtsp://rov:8554/a@b', RtspSource('rtsp://rov:8554/a@b')),
        ('rtsp://me:a%40b@rov/video', RtspSource('rtsp://me:a%40b@rov/video')),
        ('rtsp://me:a@b#@rov/video', RtspSource('rtsp://me:a%40b%23@rov/video')),
    ],
)
def test_source_spellings_are_parsed(text, expected):
    assert parse_source(text) == expected


def test_a_file_is_found_by_path_url_or_tilde(tmp_path, monkeypatch):
    path = tmp_path / 'dive 1.mp4'
    path.touch()
    monkeypatch.setenv('HOME', str(tmp_path))
    for text in str(path), path.as_uri(), '~/dive 1.mp4':
        assert parse_source(text) == VideoFileSource(path)


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('', 'is not set'),
        ('missing.mp4', 'no such file'),
        ('x' * 300, 'no such file'),
        ('ftp://rov/video', 'not supported'),
        ('udp://rov', 'needs a port'),
        ('udp://:70000', 'needs a port'),
        ('udp://239.0.0.1:5602', 'multicast'),
    ],
)
def test_an_invalid_source_is_rejected(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_source(text)


def test_the_pilot_port_requires_use_pilot_port():
    with pytest.raises(InputError, match=r'RTSP.*BlueOS.*use_pilot_port'):
        parse_source('udp://:5600')
    assert parse_source('udp://:5600', use_pilot_port=True) == RtpSource('', 5600)


@pytest.mark.parametrize(
    'template',
    [
        'rtsp://me:{}@rov/video',
        'rtps://me:{}@rov/video',
        'me:{}@rov/video',
        'udp://me:{}@rov',
        'rtsp://rov/video?user=me&password={}',
        'rtsp://rov/user=me_password={}_channel=1',
    ],
)
def test_passwords_are_fully_redacted(template):
    rng = random.Random(0)
    for _ in range(300):
        password = 'QQ'.join(['', *rng.choices(string.punctuation + ' ', k=3), ''])
        try:
            source = parse_source(template.format(password))
            output = f'{source} {source!r}'
        except InputError as error:
            output = str(error)
        assert 'QQ' not in output

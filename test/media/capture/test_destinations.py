import random
import string

import pytest

from cmnet_ros.errors import InputError
from cmnet_ros.media.capture.destinations import parse_destination


@pytest.mark.parametrize(
    ('text', 'expected'),
    [
        ('udp://192.168.2.1:5600', ('192.168.2.1', 5600, False)),
        ('RTP://topside:5600/', ('topside', 5600, False)),
        ('udp://[::1]:5600', ('::1', 5600, False)),
        ('rtsp://server/enhanced', ('server', 554, True)),
        ('rtsp://me:p@ss/w#rd@server:8554/enhanced', ('server', 8554, True)),
    ],
)
def test_destination_spellings_are_parsed(text, expected):
    destination = parse_destination(text)
    assert (destination.host, destination.port, destination.is_rtsp) == expected


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('dive.mp4', 'not a supported URL'),
        ('file:///tmp/dive.mp4', 'not a supported URL'),
        ('udp://:5600', "receiver's host"),
        ('udp://topside', 'a port in'),
        ('udp://topside:0', 'a port in'),
        ('udp://topside:70000', 'invalid host or port'),
        ('udp://top..side:5600', 'invalid host or port'),
        ('udp://topside:5600?ttl=2', 'no path or options'),
        ('rtsp://server/a\r\nb', 'printable'),
    ],
)
def test_an_invalid_destination_is_rejected(text, cause):
    with pytest.raises(InputError, match=rf'video\.output.*{cause}'):
        parse_destination(text)


@pytest.mark.parametrize('scheme', ['rtsp', 'udp', 'rtps'])
def test_any_password_gives_a_destination_or_an_input_error_without_it(scheme):
    rng = random.Random(0)
    for _ in range(300):
        password = 'QQ'.join(['', *rng.choices(string.punctuation + ' ', k=3), ''])
        try:
            destination = parse_destination(f'{scheme}://me:{password}@server:8554')
            output = f'{destination} {destination!r}'
        except InputError as error:
            output = str(error)
        assert 'QQ' not in output.upper()

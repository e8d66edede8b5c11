import socket
import ssl
import subprocess
import threading
from contextlib import closing

import pytest
from media.capture.stream_senders import LOOPBACK, RtspServer, find_free_port

from cmnet_ros.errors import InputError
from cmnet_ros.media.capture.receiver import open_connection
from cmnet_ros.media.capture.sources import RtspSource, parse_source


def create_certificate(directory):
    certificate = directory / 'camera.pem'
    key = directory / 'camera.key'
    command = 'openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=rov'
    outputs = ['-addext', f'subjectAltName=IP:{LOOPBACK}', '-out', certificate, '-keyout', key]
    subprocess.run([*command.split(), *outputs], check=True, capture_output=True)
    return certificate, key


@pytest.fixture
def url(tmp_path):
    """The URL of a camera whose self-signed certificate is `tmp_path`/camera.pem."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*create_certificate(tmp_path))
    port = find_free_port(socket.SOCK_STREAM)
    with RtspServer(port, 'pilot:hunter#2', tls_context=context):
        yield f'rtsps://pilot:hunter#2@{LOOPBACK}:{port}/video'


def read_first_frame(url):
    with closing(open_connection(parse_source(url), threading.Event())) as connection:
        return next(connection)[1]


def test_a_self_signed_certificate_is_rejected_with_both_hints(url):
    with pytest.raises(OSError, match=r'certificate.*#ca_file=.*#tls_verify=0') as raised:
        read_first_frame(url)
    assert 'hunter' not in str(raised.value)


def test_ca_file_trusts_only_its_own_certificate(url, tmp_path, tmp_path_factory):
    assert read_first_frame(f'{url}#ca_file={tmp_path}/camera.pem').is_keyframe
    other_certificate, _ = create_certificate(tmp_path_factory.mktemp('other'))
    with pytest.raises(OSError, match='certificate'):
        read_first_frame(f'{url}#ca_file={other_certificate}')


def test_tls_verify_0_accepts_any_certificate(url):
    assert read_first_frame(f'{url}#tls_verify=0').is_keyframe


def test_the_system_trust_store_is_the_default(url, tmp_path, monkeypatch):
    monkeypatch.setenv('SSL_CERT_FILE', str(tmp_path / 'camera.pem'))
    assert read_first_frame(url).is_keyframe


def test_the_tls_option_is_not_part_of_the_url():
    expected = RtspSource('rtsps://rov/video?channel=1', tls_verify=False)
    assert parse_source('rtsps://rov/video?channel=1#tls_verify=0') == expected


@pytest.mark.parametrize(
    ('option', 'message'),
    [('ca_file=missing.pem', r'ca_file: missing\.pem'), ('tls_verify=no', "tls_verify.*'no'")],
)
def test_an_invalid_tls_option_is_rejected(option, message):
    with pytest.raises(InputError, match=message):
        parse_source(f'rtsps://rov/video#{option}')

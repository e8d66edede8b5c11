import random
import re
import socket
import stat
from contextlib import ExitStack
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest
from polling import TIMEOUT_S, wait_until

from cmnet_ros.errors import InputError
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.web import routes
from cmnet_ros.web import server as server_module
from cmnet_ros.web.access import AccessPolicy, load_token

# Every address but 127.0.0.1 and ::1 requires the token, so these tests stay on loopback.
OTHER_ADDRESS = '127.0.0.2'
TOKEN = 'ab' * 16
ENDPOINTS = [
    ('GET', ''),
    ('GET', 'static/page.js'),
    ('GET', 'configuration'),
    ('GET', 'cameras/0/stream'),
    ('PUT', 'settings/hold'),
    ('PUT', 'cameras/0/recording'),
    ('POST', 'cameras/0/snapshot'),
]


def connect_tcp(server):
    url = urlsplit(server.urls[0])
    return socket.create_connection((url.hostname, url.port), TIMEOUT_S)


def test_server_listens_only_on_its_address_and_loopback_needs_no_token(start_server):
    def list_sockets():
        return {entry.laddr for entry in psutil.Process().net_connections()}

    sockets_before = list_sockets()
    (url,) = start_server().urls
    port = urlsplit(url).port
    assert url == f'http://127.0.0.1:{port}/'
    assert list_sockets() - sockets_before == {('127.0.0.1', port)}


def test_other_address_requires_the_token_for_every_endpoint(start_server, client, host):
    (url,) = start_server(OTHER_ADDRESS).urls
    origin, token = re.fullmatch(r'(http://127\.0\.0\.2:\d+)/([0-9a-f]{32})/', url).groups()
    for prefix in '/', f'/{token[:-1]}/', f'/{token}0/', '/%FF%C3%A9/':
        for method, path in ENDPOINTS:
            response = client.send_request(method, origin + prefix + path, data='true')
            assert (response.status, token.encode() in response.body) == (403, False)
    assert (host.settings.hold, host.status.is_recording) == (False, False)
    assert b'<canvas' in client.send_request('GET', url).body
    assert str(client.send_request('GET', url.rstrip('/')).url) == url
    assert not client.open_socket(url=url).closed


def test_token_is_private_and_is_kept_until_its_file_is_removed_or_damaged(state_directory):
    tokens = [load_token()]
    path = state_directory / 'cmnet_ros' / 'web_token'
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert load_token() == tokens[0]
    for damage in path.unlink, lambda: path.write_text(''), lambda: path.write_bytes(b'\xff'):
        damage()
        tokens.append(load_token())
    assert len(set(tokens)) == 4
    assert {len(token) for token in tokens} == {32}


def test_unwritable_state_directory_gives_a_temporary_token_and_a_warning(state_directory, caplog):
    state_directory.touch()
    assert load_token() != load_token()
    assert 'its URL changes at every start' in caplog.text


@pytest.mark.parametrize(
    'headers',
    [
        {'Host': 'other.example'},
        {'Host': 'other.example', 'Origin': 'http://other.example'},
        {'Origin': 'http://other.example'},
        {'Origin': 'http://127.0.0.1:1'},
        {'Origin': 'null'},
    ],
    ids=str,
)
def test_foreign_host_or_origin_is_rejected_for_every_endpoint(client, host, headers):
    for method, path in ENDPOINTS:
        assert client.send_request(method, path, headers=headers, data='true').status == 403
    with pytest.raises(aiohttp.WSServerHandshakeError, match='403'):
        client.open_socket(headers=headers)
    assert (host.settings.hold, host.status.is_recording) == (False, False)


@pytest.mark.parametrize(
    ('host_header', 'is_allowed_locally', 'is_allowed_with_token'),
    [
        ('localhost:9000', True, True),
        ('[::1]:8090', True, True),
        ('192.168.2.2:8090', False, True),
        ('[fd00::2]', False, True),
        ('BlueOS.local:8090', False, True),
        ('topside:8090', False, True),
        ('localhost.example', False, False),
        ('127.0.0.1.example', False, False),
        ('other.example@localhost', False, False),
        ('', False, False),
    ],
)
def test_allowed_host_headers(monkeypatch, host_header, is_allowed_locally, is_allowed_with_token):
    monkeypatch.setattr(socket, 'gethostname', lambda: 'Topside')
    for token, is_allowed in (None, is_allowed_locally), (TOKEN, is_allowed_with_token):
        policy = AccessPolicy(token)
        reason = policy.get_rejection_reason(f'/{TOKEN}/', host_header, f'http://{host_header}')
        assert (reason is None) == is_allowed


def test_random_host_header_under_a_public_domain_is_rejected():
    generator = random.Random(0)
    parts = 'localhost', '127.0.0.1', '[::1]', '.local', *':@/.#[] \n\0é', '80'
    for _ in range(2000):
        host_header = ''.join(generator.choices(parts, k=generator.randrange(5))) + '.example:80'
        assert AccessPolicy(TOKEN).get_rejection_reason(f'/{TOKEN}/', host_header, None)


def test_client_cannot_name_a_file(client, host):
    assert client.send_request('PUT', 'settings/weights', json='other.safetensors').status == 404
    response = client.send_request('PUT', 'cameras/0/recording', json='other.mkv')
    assert (response.status, response.body[:31]) == (400, b'recording must be true or false')
    assert client.send_request('GET', 'static/..%2Faccess.py').status == 404
    assert (host.settings, host.status.is_recording) == (Settings(), False)


def test_viewer_reads_only_the_settings_that_it_controls(client):
    assert set(client.open_viewer().receive_status()['settings']) == {'strength', 'clarity', 'hold'}


def test_oversized_request_and_message_are_refused(client, host):
    assert client.send_request('PUT', 'settings/hold', data='true' + ' ' * 2000).status == 413
    viewer = client.open_viewer()
    viewer.receive_status()
    client.run(viewer.socket.send_str('x' * 2000))
    assert viewer.wait_for_close() == aiohttp.WSCloseCode.MESSAGE_TOO_BIG
    assert not host.settings.hold


def test_viewers_beyond_the_limit_are_refused_until_one_leaves(client, monkeypatch):
    monkeypatch.setattr(routes, 'MAX_VIEWERS', 2)
    viewers = [client.open_viewer() for _ in range(3)]
    assert viewers[2].wait_for_close() == aiohttp.WSCloseCode.TRY_AGAIN_LATER
    client.run(viewers[0].socket.close())
    wait_until(lambda: isinstance(client.open_viewer().receive_message(), dict))


def test_connections_beyond_the_limit_are_closed(start_server, monkeypatch):
    monkeypatch.setattr(server_module, 'IDLE_TIMEOUT_S', 10 * TIMEOUT_S)
    server = start_server()
    with ExitStack() as stack:
        *accepted, refused = (stack.enter_context(connect_tcp(server)) for _ in range(65))
        assert refused.recv(1) == b''
        accepted[-1].sendall(b'GET / HTTP/1.1\r\nHost: localhost\r\n\r\n')
        assert accepted[-1].recv(12) == b'HTTP/1.1 200'


def test_connection_without_a_complete_request_is_closed(start_server, monkeypatch):
    monkeypatch.setattr(server_module, 'IDLE_TIMEOUT_S', 0.1)
    with connect_tcp(start_server()) as connection:
        connection.sendall(b'GET / HTTP/1.1\r\n')
        assert connection.recv(1) == b''


def test_port_in_use_is_an_input_error_until_the_server_closes(server, start_server):
    port = urlsplit(server.urls[0]).port
    with pytest.raises(InputError, match=f'127.0.0.1 port {port} .Address already in use'):
        start_server(port=port)
    server.close()
    assert start_server(port=port).urls == server.urls


def test_wildcard_address_lists_each_interface_with_loopback_last(monkeypatch):
    entry = psutil.net_if_addrs()['lo'][0]
    interfaces = {
        'lo': [entry._replace(family=socket.AF_INET, address='127.0.0.1')],
        'eth0': [
            entry._replace(family=socket.AF_INET, address='192.168.2.1'),
            entry._replace(family=socket.AF_INET6, address='fe80::1%eth0'),
            entry._replace(family=socket.AF_INET6, address='fd00::1'),
        ],
    }
    monkeypatch.setattr(psutil, 'net_if_addrs', lambda: interfaces)
    assert server_module.list_url_hosts('0.0.0.0') == ['192.168.2.1', '127.0.0.1']
    assert server_module.list_url_hosts('::') == ['[fd00::1]']

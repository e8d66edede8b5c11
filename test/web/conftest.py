import pytest
from web.page_helpers import FakeHost, PageClient

from cmnet_ros.web.server import PageServer


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    """Keep the generated token out of the user's home directory."""
    monkeypatch.setenv('XDG_STATE_HOME', str(tmp_path / 'state'))
    return tmp_path / 'state'


@pytest.fixture
def host():
    return FakeHost()


@pytest.fixture
def start_server(host):
    servers = []

    def start_server(address='127.0.0.1', port=0, camera_names=('front',)):
        servers.append(PageServer(host, camera_names, address, port))
        return servers[-1]

    yield start_server
    for server in servers:
        server.close()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def client(server, caplog):
    """A client of `server`. The test fails if the server logs an exception."""
    client = PageClient(server.urls[0])
    yield client
    server.close()
    client.close()
    assert [record for record in caplog.get_records('call') if record.exc_info] == []

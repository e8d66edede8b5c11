"""The private Zenoh router, with mocks of rmw_zenohd and for the nodes."""

import json
import os
import sys
from dataclasses import fields

import pytest

from cmnet_ros.errors import InputError
from cmnet_ros.harness import runner

# Reads its settings as rmw_zenoh_cpp does, and records them with its process ID.
COMMON_SOURCE = """
import json, os, signal, socket, sys, time
from pathlib import Path

pairs = (pair.split('=') for pair in os.environ['ZENOH_CONFIG_OVERRIDE'].split(';'))
config = {key: json.loads(value) for key, value in pairs}
variables = [name for name in os.environ if name.startswith('ZENOH_')]
Path(os.environ['REPORTS'], str(os.getpid())).write_text(json.dumps([config, variables]))
signal.signal(signal.SIGINT, lambda *_: sys.exit())

def get_address(key):
    host, port = config[key][0].removeprefix('tcp/').split(':')
    assert host == '127.0.0.1'
    return host, int(port)
"""
ROUTER_SOURCE = """
time.sleep(0.5)
server = socket.create_server(get_address('listen/endpoints'))
signal.pause()
"""
NODE_SOURCE = """
socket.create_connection(get_address('connect/endpoints')).close()
if sys.argv[1] != 'cmnet_ros.harness.sink_node':
    signal.pause()
while len(os.listdir(os.environ['REPORTS'])) < 4:
    time.sleep(0.01)
print(sys.argv[2])
"""


@pytest.fixture
def router_path(tmp_path, monkeypatch):
    for directory in 'share/ament_index/resource_index/packages', 'lib/rmw_zenoh_cpp', 'reports':
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / 'share/ament_index/resource_index/packages/rmw_zenoh_cpp').touch()
    path = tmp_path / 'lib/rmw_zenoh_cpp/rmw_zenohd'
    path.write_text(f'#!{sys.executable} -S\n{COMMON_SOURCE}{ROUTER_SOURCE}')
    path.chmod(0o755)
    monkeypatch.setenv('AMENT_PREFIX_PATH', str(tmp_path))
    monkeypatch.setenv('RMW_IMPLEMENTATION', 'rmw_zenoh_cpp')
    monkeypatch.setenv('REPORTS', str(tmp_path / 'reports'))
    return path


def read_reports(tmp_path):
    return {int(path.name): json.loads(path.read_text()) for path in tmp_path.glob('reports/*')}


def assert_exited(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_all_nodes_connect_only_to_the_private_router(router_path, tmp_path, monkeypatch):
    statistics = json.dumps({field.name: 0 for field in fields(runner.SinkStatistics)})

    def build_command(module, _):
        return [sys.executable, '-S', '-c', COMMON_SOURCE + NODE_SOURCE, module, statistics]

    monkeypatch.setattr(runner, 'build_node_command', build_command)
    for name in 'ZENOH_CONFIG_OVERRIDE', 'ZENOH_ROUTER_CONFIG_URI', 'ZENOH_SESSION_CONFIG_URI':
        monkeypatch.setenv(name, 'vehicle')
    runner.run_graph({}, build_command('enhancer', {}), {})

    reports = read_reports(tmp_path)
    [router] = [config for config, _ in reports.values() if not config['connect/endpoints']]
    sessions = [config for config, _ in reports.values() if config is not router]
    assert [config['connect/endpoints'] for config in sessions] == [router['listen/endpoints']] * 3
    assert [config['listen/endpoints'] for config in sessions] == [['tcp/127.0.0.1:0']] * 3
    for pid, (config, variables) in reports.items():
        assert config['scouting/multicast/enabled'] is False
        assert variables == ['ZENOH_CONFIG_OVERRIDE']
        assert_exited(pid)


def test_router_stops_on_keyboard_interrupt(router_path, tmp_path):
    with pytest.raises(KeyboardInterrupt), runner.open_loopback_network():
        raise KeyboardInterrupt
    [pid] = read_reports(tmp_path)
    assert_exited(pid)


def test_no_router_starts_for_dds(router_path, tmp_path, monkeypatch):
    monkeypatch.setenv('RMW_IMPLEMENTATION', 'rmw_fastrtps_cpp')
    with runner.open_loopback_network():
        assert read_reports(tmp_path) == {}


def test_router_exit_is_reported(router_path):
    router_path.write_text('#!/bin/sh\nexit 3\n')
    with pytest.raises(InputError, match='exited with status 3'), runner.open_loopback_network():
        pass


def test_missing_rmw_package_is_reported(router_path, monkeypatch):
    monkeypatch.setenv('AMENT_PREFIX_PATH', str(router_path.parent))
    with pytest.raises(InputError, match='rmw-zenoh-cpp'), runner.open_loopback_network():
        pass

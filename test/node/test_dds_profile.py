import os
from xml.etree import ElementTree

import pytest

from cmnet_ros.node import dds_profile

VARIABLES = 'FASTDDS_DEFAULT_PROFILES_FILE', 'FASTRTPS_DEFAULT_PROFILES_FILE'


@pytest.fixture(autouse=True)
def _clear_ros_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(('FASTDDS_', 'FASTRTPS_', 'ROS_')):
            monkeypatch.delenv(name)


def read_applied_profile():
    with dds_profile.apply_large_frame_profile():
        (file,) = filter(None, map(os.environ.get, VARIABLES))
        profile = ElementTree.parse(file)
    assert not any(map(os.environ.get, VARIABLES))
    return profile


@pytest.mark.parametrize(
    ('free_bytes', 'min_bytes', 'max_bytes'),
    [(8 << 30, 3 * 3840 * 2160 * 3, 128 << 20), (64 << 20, 3 * 1920 * 1080 * 3, 32 << 20)],
)
def test_segment_fits_three_frames_within_free_shared_memory(
    monkeypatch, free_bytes, min_bytes, max_bytes
):
    monkeypatch.setattr(dds_profile, 'get_free_shared_memory_bytes', lambda: free_bytes)
    assert min_bytes < int(read_applied_profile().findtext('.//segment_size')) <= max_bytes


@pytest.mark.parametrize(
    ('variable', 'value', 'expects_network'),
    [
        ('ROS_AUTOMATIC_DISCOVERY_RANGE', 'SUBNET', True),
        ('ROS_AUTOMATIC_DISCOVERY_RANGE', 'LOCALHOST', False),
        ('ROS_LOCALHOST_ONLY', '1', False),
    ],
)
def test_network_transport_is_removed_in_localhost_mode(
    monkeypatch, variable, value, expects_network
):
    monkeypatch.setenv(variable, value)
    transports = [entry.text for entry in read_applied_profile().find('.//userTransports')]
    assert ('network' in transports) == expects_network


@pytest.mark.parametrize('variable', [*VARIABLES, 'FASTDDS_BUILTIN_TRANSPORTS'])
def test_user_transport_configuration_is_not_overridden(monkeypatch, variable):
    monkeypatch.setenv(variable, 'user_value')
    before = dict(os.environ)
    with dds_profile.apply_large_frame_profile():
        assert os.environ == before

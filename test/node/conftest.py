import itertools
import os
import sys
from importlib.util import find_spec
from unittest import mock

import pytest
from message_packages import DEFINITIONS, build_message_packages

from cmnet_ros.harness.runner import open_loopback_network

_NAMESPACES = (f'/rov{number}' for number in itertools.count())
_BUILD_HINT = 'the message package is not installed; building it needs g++ and the ROS wheels'


def pytest_pycollect_makemodule(module_path, parent):
    if find_spec('rclpy') is None:
        return _SkippedRosModule.from_parent(parent, path=module_path)
    return None


class _SkippedRosModule(pytest.Module):
    def collect(self):
        pytest.skip('rclpy is not installed', allow_module_level=True)


@pytest.fixture(scope='package')
def optional_message_packages(request):
    """Make the video message packages importable, here and in child processes."""
    directory = build_message_packages(request.config.cache.mkdir('message_packages'))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(directory)
        monkeypatch.setenv('PYTHONPATH', str(directory), prepend=os.pathsep)
        yield


@pytest.fixture(scope='package')
def ros_context(optional_message_packages):
    """Initialize rclpy on a private loopback domain, which child processes inherit."""
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from cmnet_ros.node.dds_profile import apply_large_frame_profile

    with (
        open_loopback_network() as environment,
        mock.patch.dict(os.environ, environment, clear=True),
    ):
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        with apply_large_frame_profile():
            keepalive_node = rclpy.create_node('keeps_the_participant_alive')
        yield
        keepalive_node.destroy_node()
        rclpy.shutdown()


@pytest.fixture
def ros_graph(ros_context):
    from node.ros_graph import RosGraph

    with RosGraph(next(_NAMESPACES)) as graph:
        yield graph


@pytest.fixture
def compressed_video_class(optional_message_packages):
    return pytest.importorskip('foxglove_msgs.msg', reason=_BUILD_HINT).CompressedVideo


@pytest.fixture
def ffmpeg_packet_class(optional_message_packages):
    return pytest.importorskip('ffmpeg_image_transport_msgs.msg', reason=_BUILD_HINT).FFMPEGPacket


@pytest.fixture
def without_video_packages(monkeypatch):
    """Make the video message packages fail to import in this process."""
    from cmnet_ros.node.conversions import get_message_class

    for type_name in DEFINITIONS:
        monkeypatch.setitem(sys.modules, f'{type_name.partition("/")[0]}.msg', None)
    get_message_class.cache_clear()

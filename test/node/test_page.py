"""The pilot's page, served by the node."""

import io
import socket
import threading
from contextlib import closing

import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from media.capture.stream_senders import find_free_port
from node.ros_graph import get_pixels, make_image_message, make_underwater_pixels, wait_until
from polling import TIMEOUT_S
from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import TransitionCallbackReturn
from web.page_helpers import PageClient, read_snapshot


@pytest.fixture
def port():
    return find_free_port(socket.SOCK_STREAM)


@pytest.fixture
def client(port):
    with closing(PageClient(f'http://127.0.0.1:{port}/')) as client:
        yield client


def test_page_shows_each_camera_and_changes_the_parameters(ros_graph, port, client):
    node = ros_graph.start_enhancer(topics=['camera/bow', 'camera/aft'], web__port=port)
    names = [f'{ros_graph.namespace}/camera/{name}' for name in ('bow', 'aft')]
    assert str(names).replace("'", '"').encode() in client.send_request('GET', 'configuration').body
    pixels = make_underwater_pixels(128, 72)
    message = make_image_message(pixels)
    publisher = ros_graph.create_publisher('camera/aft')
    ros_graph.node.create_timer(0.05, lambda: ros_graph.publish_stamped(publisher, message))

    # The viewer is the only consumer of these frames.
    viewer = client.open_viewer('split', camera_index=1)
    assert viewer.receive_frame().enhanced.shape == pixels.shape
    raw, enhanced = read_snapshot(
        io.BytesIO(client.send_request('POST', 'cameras/1/snapshot').body)
    )
    np.testing.assert_array_equal(raw, pixels)
    assert not np.array_equal(enhanced, pixels)

    for name, value in ('strength', 0), ('clarity', 1.5), ('hold', True):
        assert client.send_request('PUT', f'settings/{name}', json=value).status == 200
        assert node.get_parameter(name).value == value
    outputs = ros_graph.collect_messages('camera/enhanced_aft/image')
    wait_until(lambda: outputs and np.array_equal(get_pixels(outputs[-1]), pixels))

    assert ros_graph.set_parameter('strength', 0.25).successful
    status = client.open_viewer().receive_status(lambda status: status['warnings'])
    assert status['settings'] == {'strength': 0.25, 'clarity': 1.5, 'hold': True}
    assert (status['warnings'][0][:12], status['can_record']) == ('no publisher', False)

    node.add_on_set_parameters_callback(
        lambda _: SetParametersResult(successful=False, reason='locked')
    )
    response = client.send_request('PUT', 'settings/hold', json=False)
    assert (response.status, response.body) == (400, b'locked')


def test_page_is_served_from_configure_until_cleanup(ros_graph, port, client):
    def change_state(transition_id):
        transition = Transition(id=transition_id)
        assert ros_graph.call_service(ChangeState, 'change_state', transition=transition).success

    node = ros_graph.start_enhancer(activate=False, web__port=port)
    with socket.create_server(('127.0.0.1', port)):
        assert node.trigger_configure() == TransitionCallbackReturn.FAILURE
    assert not [entry for entry in node.publishers if 'enhanced' in entry.topic_name]
    change_state(Transition.TRANSITION_CONFIGURE)
    assert client.open_viewer().receive_status()['warnings'] == ['the node is not active']
    change_state(Transition.TRANSITION_CLEANUP)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(('127.0.0.1', port))


def test_cleanup_releases_a_command_that_waits_for_the_executor(ros_graph, port, monkeypatch):
    """The process cannot exit while the command's thread waits."""
    monkeypatch.setattr('cmnet_ros.node.page._EXECUTOR_TIMEOUT_S', 2 * TIMEOUT_S)
    node = ros_graph.start_enhancer(web__port=port)
    command_threads = []
    create_task = node.executor.create_task

    def discard_command(callback, *arguments, **options):
        if not threading.current_thread().name.startswith('cmnet-web-command'):
            return create_task(callback, *arguments, **options)
        return command_threads.append(threading.current_thread())

    monkeypatch.setattr(node.executor, 'create_task', discard_command)
    with socket.create_connection(('127.0.0.1', port)) as connection:
        connection.sendall(
            b'PUT /settings/hold HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n\r\ntrue'
        )
        [thread] = wait_until(lambda: command_threads)
        transition = Transition(id=Transition.TRANSITION_ACTIVE_SHUTDOWN)
        assert ros_graph.call_service(ChangeState, 'change_state', transition=transition).success
    wait_until(lambda: not thread.is_alive())

"""QoS, remapping, lifecycle and simulated time."""

import signal

import pytest
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from node.ros_graph import make_image_message, make_underwater_pixels, wait_until
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

from cmnet_ros.media.messages.decoding import get_stamp_ns

RELIABLE = ReliabilityPolicy.RELIABLE
BEST_EFFORT = ReliabilityPolicy.BEST_EFFORT
SUBSCRIBER_SCRIPT = """
import rclpy, sys
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node('stalled')
node.create_subscription(Image, sys.argv[1], lambda _: None, 10)
rclpy.spin(node)
"""


def get_requested_reliabilities(ros_graph, camera):
    infos = ros_graph.node.get_subscriptions_info_by_topic(camera.topic_name)
    return [info.qos_profile.reliability for info in infos]


@pytest.mark.parametrize('camera_first', [True, False])
def test_subscription_qos_follows_the_publisher_across_restarts(ros_graph, camera_first):
    outputs = ros_graph.collect_messages()
    node = None if camera_first else ros_graph.start_enhancer()
    for reliability in BEST_EFFORT, RELIABLE, BEST_EFFORT:
        camera = ros_graph.create_publisher(qos=QoSProfile(depth=5, reliability=reliability))
        node = node or ros_graph.start_enhancer()
        wait_until(lambda: get_requested_reliabilities(ros_graph, camera) == [reliability])  # noqa: B023
        assert ros_graph.publish_until_output(camera, make_image_message(), outputs)
        ros_graph.node.destroy_publisher(camera)


def test_transient_local_camera_info_reaches_a_late_node(ros_graph):
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    ros_graph.create_publisher('camera/camera_info', CameraInfo, latched).publish(
        CameraInfo(width=96)
    )
    ros_graph.start_enhancer()
    infos = ros_graph.collect_messages('camera/enhanced/camera_info', CameraInfo)
    assert (
        ros_graph.publish_until_output(
            ros_graph.create_publisher(), make_image_message(), infos
        ).width
        == 96
    )


def test_best_effort_input_serves_reliable_and_best_effort_subscribers(ros_graph):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher(qos=qos_profile_sensor_data)
    for qos in 10, qos_profile_sensor_data:
        assert ros_graph.publish_until_output(
            camera, make_image_message(), ros_graph.collect_messages(qos=qos)
        )


def test_qos_overrides_apply_to_inputs_and_outputs(ros_graph):
    prefix = f'qos_overrides.{ros_graph.namespace}/camera'
    ros_graph.start_enhancer(
        *('-p', f'{prefix}/image_raw.subscription.reliability:=best_effort'),
        *('-p', f'{prefix}/enhanced/image.publisher.reliability:=best_effort'),
    )
    camera = ros_graph.create_publisher()
    assert ros_graph.publish_until_output(
        camera, make_image_message(), ros_graph.collect_messages(qos=qos_profile_sensor_data)
    )
    assert get_requested_reliabilities(ros_graph, camera) == [BEST_EFFORT]
    (offer,) = ros_graph.node.get_publishers_info_by_topic('camera/enhanced/image')
    assert offer.qos_profile.reliability == BEST_EFFORT


def test_invalid_qos_override_fails_activation_and_leaves_no_subscription(ros_graph):
    name = f'qos_overrides.{ros_graph.namespace}/camera/camera_info.subscription.reliability'
    node = ros_graph.start_enhancer('-p', f'{name}:=sometimes', activate=False)
    assert node.trigger_configure().name == 'SUCCESS'
    assert node.trigger_activate().name == 'FAILURE'
    assert [entry.topic_name for entry in node.subscriptions] == []


def test_stalled_subscriber_does_not_block_others(ros_graph):
    ros_graph.start_enhancer()
    topic = f'{ros_graph.namespace}/camera/enhanced/image'
    frame = make_image_message(make_underwater_pixels(640, 480))
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    subscriber_process = ros_graph.start_script(SUBSCRIBER_SCRIPT, topic)
    wait_until(lambda: ros_graph.node.count_subscribers(topic) == 2)
    ros_graph.publish_until_output(camera, frame, outputs)
    subscriber_process.send_signal(signal.SIGSTOP)
    ros_graph.callback(subscriber_process.send_signal, signal.SIGCONT)
    for _ in range(40):
        ros_graph.publish_stamped(camera, frame)
        assert wait_until(lambda: get_stamp_ns(outputs[-1]) == get_stamp_ns(frame))


def test_outputs_follow_a_remapped_input_and_can_be_remapped(ros_graph):
    ros_graph.start_enhancer(
        '-r', 'camera/image_raw:=bow/image', '-r', 'camera/enhanced/compare:=screen'
    )
    camera = ros_graph.create_publisher('bow/image')
    assert (
        ros_graph.publish_until_output(
            camera, make_image_message(), ros_graph.collect_messages('bow/enhanced/image')
        ).width
        == 96
    )
    assert (
        ros_graph.publish_until_output(
            camera, make_image_message(), ros_graph.collect_messages('screen')
        ).width
        == 2 * 96
    )


def test_lifecycle_transitions_start_and_stop_processing(ros_graph):
    ros_graph.start_enhancer(activate=False)
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()

    def run_transitions(*transitions):
        for transition in transitions:
            request = Transition(id=getattr(Transition, f'TRANSITION_{transition}'))
            assert ros_graph.call_service(ChangeState, 'change_state', transition=request).success
        return ros_graph.call_service(GetState, 'get_state').current_state.id

    assert run_transitions('CONFIGURE') == State.PRIMARY_STATE_INACTIVE
    assert not camera.get_subscription_count()
    for _ in range(2):
        assert run_transitions('ACTIVATE') == State.PRIMARY_STATE_ACTIVE
        assert ros_graph.publish_until_output(camera, make_image_message(), outputs)
        assert run_transitions('DEACTIVATE') == State.PRIMARY_STATE_INACTIVE
        wait_until(lambda: not camera.get_subscription_count())
    assert run_transitions('CLEANUP') == State.PRIMARY_STATE_UNCONFIGURED
    assert ros_graph.set_parameter('topics', ['camera/image_raw', 'aft/image']).successful
    run_transitions('CONFIGURE', 'ACTIVATE')
    assert ros_graph.publish_until_output(camera, make_image_message(), outputs)
    assert ros_graph.publish_until_output(
        ros_graph.create_publisher('aft/image'),
        make_image_message(),
        ros_graph.collect_messages('aft/enhanced/image'),
    )
    assert run_transitions('ACTIVE_SHUTDOWN') == State.PRIMARY_STATE_FINALIZED
    wait_until(lambda: not camera.get_subscription_count())


def test_invalid_transition_is_rejected_and_processing_continues(ros_graph):
    ros_graph.start_enhancer()
    transition = Transition(id=Transition.TRANSITION_CONFIGURE)
    assert not ros_graph.call_service(ChangeState, 'change_state', transition=transition).success
    assert ros_graph.publish_until_output(
        ros_graph.create_publisher(), make_image_message(), ros_graph.collect_messages()
    )


def test_wrong_message_type_is_reported_and_never_suggested(ros_graph):
    topic_types = {'bow/image': CameraInfo, 'aft/image/compressed': CameraInfo}
    for topic, message_type in (topic_types | {'stern/image': Image}).items():
        ros_graph.create_publisher(topic, message_type)
    # A subprocess, because DDS allows only one type per topic within a process.
    ros_graph.start_process(topics=[*topic_types, 'absent'])
    for topic, message_type in topic_types.items():
        status = ros_graph.wait_for_status(topic, lambda status: 'wrong type' in status.message)
        assert f'has type sensor_msgs/msg/{message_type.__name__};' in status.message
    message = ros_graph.wait_for_status(
        'absent', lambda status: 'stern/image' in status.message
    ).message
    assert not any(f'{ros_graph.namespace}/{topic}' in message for topic in topic_types)


def test_frames_and_diagnostics_continue_while_sim_time_is_paused(ros_graph):
    node = ros_graph.start_enhancer(use_sim_time=True)
    assert ros_graph.publish_until_output(
        ros_graph.create_publisher(qos=qos_profile_sensor_data),
        make_image_message(),
        ros_graph.collect_messages(),
    )
    assert ros_graph.wait_for_status('image_raw')
    assert node.get_clock().now().nanoseconds == 0

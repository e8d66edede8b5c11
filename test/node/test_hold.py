import numpy as np
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from node.ros_graph import get_pixels, get_status_values, make_image_message, make_underwater_pixels


def test_hold_waits_and_then_survives_deactivation_and_a_new_resolution(ros_graph):
    ros_graph.start_enhancer(hold=True)
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    pixels = make_underwater_pixels()

    def enhance_frame(frame):
        return get_pixels(
            ros_graph.publish_until_output(camera, make_image_message(frame), outputs)
        )

    def wait_for_hold(state, frame):
        ros_graph.wait_for_status(
            'image_raw',
            lambda status: get_status_values(status)['hold'] == state,
            lambda: enhance_frame(frame),
        )

    enhance_frame(pixels * 0)
    wait_for_hold('waiting', pixels * 0)
    wait_for_hold('held', pixels)
    expected = enhance_frame(pixels)
    for transition_id in Transition.TRANSITION_DEACTIVATE, Transition.TRANSITION_ACTIVATE:
        transition = Transition(id=transition_id)
        assert ros_graph.call_service(ChangeState, 'change_state', transition=transition).success
    assert ros_graph.set_parameter('resolution', 96).successful
    enhance_frame(pixels // 2)
    assert np.array_equal(enhance_frame(pixels), expected)

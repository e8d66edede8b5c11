"""`bit_depth: auto` in the node."""

import numpy as np
from node.ros_graph import (
    OK,
    get_pixels,
    get_status_values,
    make_image_message,
    make_underwater_pixels,
    set_stamp,
    wait_until,
)

from cmnet_ros import Enhancer


def make_mono_message(value):
    return make_image_message(np.full((64, 96), value, np.uint16), 'mono16')


def test_bit_depth_increases_never_decreases_and_yields_to_an_explicit_value(ros_graph):
    ros_graph.start_enhancer(enabled=False)
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()

    def get_output_level(value):
        return ros_graph.publish_until_output(camera, make_mono_message(value), outputs).data[0]

    assert [get_output_level(value) for value in (341, 4095, 341)] == [85, 255, 21]
    assert ros_graph.set_parameter('bit_depth', 14).successful
    assert get_output_level(4095) == 64
    assert ros_graph.set_parameter('bit_depth', 'auto').successful
    assert get_output_level(341) == 21


def test_hold_takes_a_new_mapping_when_the_bit_depth_increases(ros_graph):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    pixels = make_underwater_pixels()
    dark_frame = make_image_message(pixels[..., ::-1].astype(np.uint16) * 2, 'rgb16')
    frame = make_image_message(np.rint(pixels * (4095 / 255)).astype(np.uint16), 'rgb16')
    ros_graph.publish_until_output(camera, dark_frame, outputs)
    assert ros_graph.set_parameter('hold', True).successful
    ros_graph.publish_until_output(camera, dark_frame, outputs)
    output = get_pixels(ros_graph.publish_until_output(camera, frame, outputs))
    stream = Enhancer().stream()
    stream.hold = True
    assert np.abs(output[..., ::-1] - stream.enhance(pixels, 0).astype(int)).mean() < 1
    status = ros_graph.wait_for_status(
        'camera/image_raw',
        lambda status: status.level == OK,
        lambda: ros_graph.publish_stamped(camera, frame),
    )
    assert get_status_values(status)['bit_depth'] == '12'


def test_first_stereo_pair_shares_the_bit_depth_of_the_brighter_frame(ros_graph):
    ros_graph.start_enhancer(topics=['left/image', 'right/image'], stereo=True, enabled=False)
    left, right = (ros_graph.create_publisher(f'{side}/image') for side in ('left', 'right'))
    left_outputs = ros_graph.collect_messages('left/enhanced/image')

    def publish_pair():
        stamp_ns = ros_graph.generate_stamp_ns()
        left.publish(set_stamp(make_mono_message(341), stamp_ns))
        right.publish(set_stamp(make_mono_message(4095), stamp_ns))

    wait_until(lambda: left_outputs, publish_pair)
    assert left_outputs[0].data[0] == 21

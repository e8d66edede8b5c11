"""`detector.weights` adds a second image, which the pilot's settings do not affect."""

from collections import Counter

import cv2
import numpy as np
import pytest
from custom_weights import write_custom_weights
from node.ros_graph import (
    get_pixels,
    get_status_values,
    make_image_message,
    make_underwater_pixels,
    wait_until,
)
from sensor_msgs.msg import CameraInfo

from cmnet_ros import Enhancer
from cmnet_ros.engine.stream import Stream
from cmnet_ros.media.messages import decoding

DETECTOR_TOPIC = 'camera/enhanced/detector/image'


@pytest.fixture(scope='module')
def detector_weights(tmp_path_factory):
    return write_custom_weights(tmp_path_factory.mktemp('weights') / 'detector.safetensors')


def test_pilot_settings_do_not_affect_the_detector_image(ros_graph, detector_weights):
    pilot_settings = {
        'strength': 0.3,
        'clarity': 2.0,
        'hold': True,
        'output_width': 32,
        'resolution': 64,
    }
    ros_graph.start_enhancer(detector__weights=detector_weights, **pilot_settings)
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages(DETECTOR_TOPIC)
    reference = Enhancer(detector_weights)
    for seed, (name, value) in enumerate([('strength', 0.0), ('enabled', False), ('weights', '')]):
        assert ros_graph.set_parameter(name, value).successful
        pixels = make_underwater_pixels(seed=seed)
        output = ros_graph.publish_until_output(camera, make_image_message(pixels), outputs)
        assert np.array_equal(get_pixels(output), reference.enhance(pixels))


def test_detector_width_scales_only_the_detector_topics(ros_graph, detector_weights):
    ros_graph.start_enhancer(detector__weights=detector_weights, detector__width=48)
    camera = ros_graph.create_publisher()
    info_publisher = ros_graph.create_publisher('camera/camera_info', CameraInfo)
    images = ros_graph.collect_messages(DETECTOR_TOPIC)
    infos = ros_graph.collect_messages('camera/enhanced/detector/camera_info', CameraInfo)
    pilot_images = ros_graph.collect_messages()
    info = CameraInfo(width=96, height=64, k=[100.0, 0, 47.5, 0, 100, 31.5, 0, 0, 1])
    frame = make_image_message()
    frame.header.frame_id = 'bow_optical'
    wait_until(
        lambda: images and infos and pilot_images,
        lambda: (info_publisher.publish(info), ros_graph.publish_stamped(camera, frame)),
    )
    ros_graph.publish_stamped(camera, frame)
    wait_until(lambda: images[-1].header == infos[-1].header == frame.header)

    resized = cv2.resize(make_underwater_pixels(), (48, 32))
    assert np.array_equal(get_pixels(images[-1]), Enhancer(detector_weights).enhance(resized))
    assert (infos[-1].width, infos[-1].height) == (48, 32)
    assert list(infos[-1].k) == [50, 0, 23.5, 0, 50, 15.5, 0, 0, 1]
    assert np.array_equal(
        get_pixels(pilot_images[-1]), Enhancer().enhance(make_underwater_pixels())
    )


def test_frame_is_decoded_once_and_enhanced_only_for_subscribed_branches(
    ros_graph, detector_weights, monkeypatch
):
    ros_graph.start_enhancer(detector__weights=detector_weights, detector__width=48)
    camera = ros_graph.create_publisher()
    call_counts = Counter()
    enhance = Stream.enhance
    decode = decoding.decode_image_message

    def count_enhance_calls(stream, image, *args, **kwargs):
        call_counts['detector' if image.shape[1] == 48 else 'pilot'] += 1
        return enhance(stream, image, *args, **kwargs)

    def count_decode_calls(*args):
        call_counts['decode'] += 1
        return decode(*args)

    def count_calls_for_one_frame(outputs):
        def process_frame():
            frame = make_image_message()
            ros_graph.publish_stamped(camera, frame)
            wait_until(lambda: outputs[-1].header == frame.header)

        ros_graph.publish_until_output(camera, make_image_message(), outputs)
        process_frame()  # Empties the queue.
        call_counts.clear()
        process_frame()
        process_frame()  # A later branch of the previous frame would have run by now.
        return call_counts

    monkeypatch.setattr(Stream, 'enhance', count_enhance_calls)
    monkeypatch.setattr(decoding, 'decode_image_message', count_decode_calls)
    assert count_calls_for_one_frame(ros_graph.collect_messages()) == {'decode': 2, 'pilot': 2}
    counts = count_calls_for_one_frame(ros_graph.collect_messages(DETECTOR_TOPIC))
    assert counts == {'decode': 2, 'pilot': 2, 'detector': 2}


def test_detector_weights_are_dynamic(ros_graph, detector_weights):
    node = ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    assert not node.count_publishers(DETECTOR_TOPIC)
    rejection = ros_graph.set_parameter('detector.weights', '/no/such.safetensors')
    assert not rejection.successful
    assert 'not a readable weights file' in rejection.reason

    assert ros_graph.set_parameter('detector.weights', detector_weights).successful
    outputs = ros_graph.collect_messages(DETECTOR_TOPIC)
    assert ros_graph.publish_until_output(camera, make_image_message(), outputs)
    engine_values = get_status_values(ros_graph.wait_for_status('engine'))
    assert engine_values['detector_weights'] == detector_weights

    assert ros_graph.set_parameter('detector.weights', '').successful
    cleared_ns = ros_graph.generate_stamp_ns()
    pilot_outputs = ros_graph.collect_messages()
    for _ in range(3):
        ros_graph.publish_until_output(camera, make_image_message(), pilot_outputs)
    assert decoding.get_stamp_ns(outputs[-1]) < cleared_ns

import socket

import numpy as np
import pytest
from live.output_helpers import RtpReceiver, is_no_signal
from media.capture.stream_senders import LOOPBACK, find_free_port
from media.video.packet_streams import decode_frames
from node.ros_graph import (
    WARN,
    get_pixels,
    get_status_values,
    make_image_message,
    make_underwater_pixels,
)
from polling import wait_until

IMAGE = make_image_message(make_underwater_pixels(320, 192))
IMAGE.header.frame_id = 'camera_optical'


def decode_images(messages):
    frames = decode_frames('h264', [message.data for message in messages])
    return [frame.to_ndarray(format='rgb24') for frame in frames]


def get_mean_difference(first, second):
    return np.abs(first.astype(int) - second).mean() if first.shape == second.shape else np.inf


def test_the_topic_and_the_rtp_output_show_the_enhanced_image_and_then_no_signal(
    ros_graph, compressed_video_class
):
    receiver = ros_graph.enter_context(RtpReceiver())
    ros_graph.start_enhancer(video__output=receiver.url, video__width=320)
    camera = ros_graph.create_publisher()
    images = ros_graph.collect_messages()
    messages = ros_graph.collect_messages('camera/enhanced/video', compressed_video_class, 1000)

    def find_matching_frames():
        received = messages[:]
        images_by_stamp = {image.header.stamp.sec: image for image in images[:]}
        return [
            (message, pixels, images_by_stamp[message.timestamp.sec])
            for message, pixels in zip(received, decode_images(received), strict=True)
            if message.timestamp.sec in images_by_stamp
        ]

    matches = wait_until(find_matching_frames, lambda: ros_graph.publish_stamped(camera, IMAGE))
    message, pixels, image = matches[0]
    assert (message.format, message.frame_id) == ('h264', 'camera_optical')
    assert message.timestamp == image.header.stamp
    assert get_mean_difference(pixels, get_pixels(image)) < 4
    assert get_mean_difference(pixels, get_pixels(IMAGE)) > 10
    wait_until(lambda: any(np.array_equal(pixels, other) for other in receiver.images[:]))

    receiver.wait_for_image(is_no_signal)
    wait_until(lambda: is_no_signal(decode_images(messages[:])[-1]))
    assert messages[-1].frame_id == 'camera_optical'
    assert ros_graph.set_parameter('video.width', 160).successful
    receiver.wait_for_image(
        lambda pixels: pixels.shape == (96, 160, 3) and not is_no_signal(pixels),
        lambda: ros_graph.publish_stamped(camera, IMAGE),
    )


@pytest.mark.usefixtures('without_video_packages')
def test_without_foxglove_msgs_only_the_topic_is_off(ros_graph):
    receiver = ros_graph.enter_context(RtpReceiver())
    node = ros_graph.start_enhancer(video__output=receiver.url, video__width=320)
    camera = ros_graph.create_publisher()
    receiver.wait_for_image(
        lambda pixels: not is_no_signal(pixels), lambda: ros_graph.publish_stamped(camera, IMAGE)
    )
    assert 'video_encoder' in get_status_values(ros_graph.wait_for_status('image_raw'))
    assert not any(publisher.topic_name.endswith('/video') for publisher in node.publishers)


def test_an_unreachable_server_is_diagnosed_and_its_password_is_not_published(ros_graph):
    address = f'{LOOPBACK}:{find_free_port(socket.SOCK_STREAM)}/enhanced'
    node = ros_graph.start_enhancer(video__output=f'rtsp://pilot:hunter2@{address}')
    camera = ros_graph.create_publisher()
    status = ros_graph.wait_for_status(
        'image_raw',
        lambda status: status.level == WARN and 'video output' in status.message,
        lambda: ros_graph.publish_stamped(camera, IMAGE),
    )
    assert f'cannot send to rtsp://***@{address}: Connection refused' in status.message
    assert 'video_encoder' not in get_status_values(status)
    assert node.get_parameter('video.output').value == f'rtsp://***@{address}'

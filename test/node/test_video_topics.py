"""H.264 and H.265 input over real DDS."""

import array
import threading

import numpy as np
import pytest
from bag_player import FakeBagPlayer, parse_play_arguments
from media.bags.bag_builders import (
    COMPRESSED_IMAGE_TYPE,
    COMPRESSED_VIDEO_TYPE,
    FFMPEG_PACKET_TYPE,
    BagBuilder,
    get_frame_stamp_ns,
)
from media.video.packet_streams import decode_frames, encode_packets
from node.ros_graph import (
    ERROR,
    TIMEOUT_S,
    get_pixels,
    get_status_values,
    make_image_message,
    wait_until,
)
from sensor_msgs.msg import CompressedImage

from cmnet_ros import Enhancer
from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.errors import InputError
from cmnet_ros.media.messages.decoding import get_stamp_ns
from cmnet_ros.media.messages.video import VideoFrameMessage
from cmnet_ros.media.video.yuv import frame_to_image
from cmnet_ros.node.conversions import get_message_class
from cmnet_ros.node.replay_plan import plan_replay
from cmnet_ros.pipeline import video_input
from cmnet_ros.pipeline.camera import CameraPipeline
from cmnet_ros.settings.definitions import ReplaySettings

TOPIC = 'camera/video'


@pytest.fixture(autouse=True)
def unlimited_backlog(monkeypatch, compressed_video_class, ffmpeg_packet_class):
    """Keep a loaded machine from discarding packets."""
    monkeypatch.setattr(video_input, '_MAX_BACKLOG_S', TIMEOUT_S)


def make_message(message_class, codec, packet):
    message = message_class(data=array.array('B', packet.data))
    setattr(message, 'format' if hasattr(message, 'format') else 'encoding', codec)
    header = getattr(message, 'header', message)
    header.frame_id = f'frame_{packet.index}'
    stamp = header.stamp if hasattr(header, 'stamp') else message.timestamp
    stamp.sec, stamp.nanosec = divmod(get_frame_stamp_ns(packet.index), 10**9)
    return message


def get_indexes(outputs):
    return [int(output.header.frame_id.removeprefix('frame_')) for output in outputs[:]]


def connect_camera(ros_graph, message_class):
    """Return a publisher that the node has received a message from, and the node's outputs."""
    publisher = ros_graph.create_publisher(TOPIC, message_class, 100)
    outputs = ros_graph.collect_messages(qos=100)
    ros_graph.start_enhancer(topics=[TOPIC], enabled=False)
    probe = make_message(message_class, 'h264', encode_packets()[0])
    wait_until(lambda: outputs, lambda: publisher.publish(probe))
    return publisher, outputs


def assert_frames_match(outputs, codec, packets, first_index=0):
    expected_frames = decode_frames(codec, [packet.data for packet in packets])
    for index, output in zip(get_indexes(outputs), outputs, strict=True):
        assert get_stamp_ns(output) == get_frame_stamp_ns(index)
        expected = expected_frames[index - first_index].to_ndarray(format='rgb24')
        # FFmpeg's conversion is biased by two levels. Adjacent frames differ by more than five.
        assert np.abs(get_pixels(output).astype(int) - expected).mean() < 3, index


@pytest.mark.parametrize(
    ('type_name', 'codec', 'format_name'),
    [
        (COMPRESSED_VIDEO_TYPE, 'h264', 'h264'),
        (COMPRESSED_VIDEO_TYPE, 'hevc', 'h265'),
        (FFMPEG_PACKET_TYPE, 'h264', 'libx264'),
        (FFMPEG_PACKET_TYPE, 'hevc', 'hevc;yuv420p;bgr8;bgr8'),
        (COMPRESSED_IMAGE_TYPE, 'h264', 'h264'),
        (COMPRESSED_IMAGE_TYPE, 'hevc', 'hevc'),
    ],
)
def test_outputs_are_intact_and_keep_their_headers(ros_graph, type_name, codec, format_name):
    """The stream has another size and B-frames, starts between keyframes, and loses a P frame."""
    message_class = get_message_class(type_name)
    publisher, outputs = connect_camera(ros_graph, message_class)
    packets = encode_packets(codec, 52, 'bframes=3:keyint=12:open-gop=0', (96, 64))
    remaining = [packet for packet in packets[3:] if packet.index != 32]
    expected_indexes = [*range(12, 29), *range(36, 48)]
    for position, packet in enumerate(remaining):
        publisher.publish(make_message(message_class, format_name, packet))
        # Wait for the frame that this packet releases, so that none is dropped.
        sent_indexes = sorted(sent.index for sent in remaining[: position + 1])
        if position > 1 and sent_indexes[-3] in expected_indexes:
            wait_until(lambda sent=sent_indexes: get_indexes(outputs)[-1] >= sent[-3])
    received = [output for output in outputs[:] if 0 < get_indexes([output])[0] < 48]
    # A loss or a keyframe releases two frames together, of which the node may drop the first.
    assert (
        set(expected_indexes) - {22, 27, 46} <= set(get_indexes(received)) <= set(expected_indexes)
    )
    assert get_indexes(received) == sorted(get_indexes(received))
    assert_frames_match(received, codec, packets)


def test_video_to_video_is_enhanced_without_conversion_to_rgb(
    ros_graph, compressed_video_class, monkeypatch
):
    monkeypatch.delattr(Yuv420Image, 'to_rgb')
    monkeypatch.delattr(VideoFrameMessage, 'to_image')
    publisher = ros_graph.create_publisher(TOPIC, compressed_video_class, 100)
    outputs = ros_graph.collect_messages('camera/enhanced/video', compressed_video_class, 1000)
    ros_graph.start_enhancer(topics=[TOPIC])
    keyframe = encode_packets()[0]
    [source] = decode_frames('h264', [keyframe.data])
    expected = Enhancer(device='cpu').enhance(frame_to_image(source).pixels).mean((0, 1))

    def has_enhanced_frame():
        frames = decode_frames('h264', [message.data for message in outputs[:]])
        return any(
            np.allclose(frame_to_image(frame).pixels.mean((0, 1)), expected, atol=2)
            for frame in frames
        )

    message = make_message(compressed_video_class, 'h264', keyframe)
    wait_until(has_enhanced_frame, lambda: publisher.publish(message))
    assert not np.allclose(frame_to_image(source).pixels.mean((0, 1)), expected, atol=4)


def test_busy_enhancer_drops_frames_but_no_packets(ros_graph, compressed_video_class, monkeypatch):
    publisher, outputs = connect_camera(ros_graph, compressed_video_class)
    is_released = threading.Event()
    ros_graph.callback(is_released.set)
    enhance = CameraPipeline.enhance
    monkeypatch.setattr(
        CameraPipeline, 'enhance', lambda *args: is_released.wait(TIMEOUT_S) and enhance(*args)
    )
    packets = encode_packets('h264', 50, 'keyint=100')
    for packet in packets:
        publisher.publish(make_message(compressed_video_class, 'h264', packet))
    status = ros_graph.wait_for_status(
        TOPIC, lambda status: int(get_status_values(status)['frames_dropped']) >= 48
    )
    is_released.set()
    wait_until(lambda: get_indexes(outputs)[-1] == 49)
    assert get_status_values(status)['frames_skipped'] == '0'
    assert_frames_match(outputs[-1:], 'h264', packets)


def test_node_follows_the_type_of_a_publisher_that_starts_later(ros_graph, ffmpeg_packet_class):
    # A subprocess, because DDS allows only one type per topic within a process.
    ros_graph.start_process(topics=['camera/image_raw/ffmpeg'])
    ros_graph.wait_for_status('engine')
    publisher = ros_graph.create_publisher('camera/image_raw/ffmpeg', ffmpeg_packet_class)
    message = make_message(ffmpeg_packet_class, 'h264', encode_packets()[0])
    output = ros_graph.publish_until_output(publisher, message, ros_graph.collect_messages())
    assert (output.width, output.height) == (64, 48)


def test_missing_package_is_named_and_affects_no_other_camera(
    ros_graph, compressed_video_class, request
):
    ros_graph.create_publisher('bow/video', compressed_video_class)
    request.getfixturevalue('without_video_packages')
    ros_graph.start_enhancer(topics=['bow/video', 'camera/image_raw'])
    status = ros_graph.wait_for_status('bow/video', lambda status: status.level == ERROR)
    assert 'needs the ROS package foxglove_msgs' in status.message
    assert ros_graph.publish_until_output(
        ros_graph.create_publisher(), make_image_message(), ros_graph.collect_messages()
    )


def test_h264_as_compressed_image_needs_no_package(ros_graph, without_video_packages):
    _, outputs = connect_camera(ros_graph, CompressedImage)
    assert_frames_match(outputs[:1], 'h264', encode_packets())


def test_video_bag_is_replayed(ros_graph, tmp_path):
    topic = f'{ros_graph.namespace}/{TOPIC}'
    bag = BagBuilder().add_video(encode_packets(count=8), topic=topic).write_bag(tmp_path)
    plan = plan_replay(ReplaySettings(str(bag), loop=True))
    player = FakeBagPlayer(ros_graph.node, parse_play_arguments(plan.command))
    ros_graph.start_enhancer(topics=plan.cameras, use_sim_time=True)
    outputs = ros_graph.collect_messages()
    thread = threading.Thread(target=player.play)
    thread.start()
    ros_graph.callback(thread.join)
    ros_graph.callback(player.stop_event.set)
    expected_stamps_ns = set(map(get_frame_stamp_ns, range(8)))
    wait_until(lambda: set(map(get_stamp_ns, outputs[:])) == expected_stamps_ns)


def test_replay_names_a_missing_package(tmp_path, without_video_packages):
    bag = BagBuilder().add_video(encode_packets(count=1), FFMPEG_PACKET_TYPE).write_bag(tmp_path)
    with pytest.raises(InputError, match='needs the ROS package ffmpeg_image_transport_msgs'):
        plan_replay(ReplaySettings(str(bag)))


def test_stereo_video_of_10_bits_is_paired_and_reports_its_bit_depth(ros_graph):
    topics = ['left/video', 'right/video']
    publishers = [ros_graph.create_publisher(topic, CompressedImage) for topic in topics]
    outputs = [ros_graph.collect_messages(f'{side}/enhanced/image') for side in ('left', 'right')]
    ros_graph.start_enhancer(topics=topics, stereo=True)
    [packet] = encode_packets('hevc', 1, pixel_format='yuv420p10le')

    def publish_pair():
        for publisher in publishers:
            publisher.publish(make_message(CompressedImage, 'h265', packet))

    wait_until(lambda: all(outputs), publish_pair)
    status = ros_graph.wait_for_status(
        topics[0], lambda status: 'bit_depth' in get_status_values(status), publish_pair
    )
    assert get_status_values(status)['bit_depth'] == '10'

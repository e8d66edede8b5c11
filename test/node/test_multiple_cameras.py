"""Multiple cameras, stereo pairs, and the compressed and preview outputs."""

import array

import cv2
import numpy as np
import simplejpeg
from node.ros_graph import (
    get_pixels,
    get_status_values,
    make_image_message,
    make_underwater_pixels,
    set_stamp,
    wait_until,
)
from sensor_msgs.msg import CompressedImage

from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.media.messages.decoding import get_stamp_ns


def test_cameras_share_one_enhancer_without_starvation(ros_graph, monkeypatch):
    init_calls = []
    init = Enhancer.__init__
    monkeypatch.setattr(Enhancer, '__init__', lambda *args: init_calls.append(init(*args)))
    ros_graph.start_enhancer(topics=['camera/bow', 'camera/aft'])
    bow = ros_graph.create_publisher('camera/bow')
    aft = ros_graph.create_publisher('camera/aft')
    bow_outputs = ros_graph.collect_messages()
    aft_outputs = ros_graph.collect_messages('camera/enhanced_aft/image')
    large = make_image_message(make_underwater_pixels(640, 480))
    small = make_image_message()
    ros_graph.publish_until_output(bow, large, bow_outputs)
    ros_graph.publish_until_output(aft, small, aft_outputs)
    for _ in range(10):
        ros_graph.publish_stamped(aft, small)
        wait_until(
            lambda: get_stamp_ns(aft_outputs[-1]) == get_stamp_ns(small),
            lambda: ros_graph.publish_stamped(bow, large),
        )
    assert len(init_calls) == 1
    assert (
        {message.width for message in bow_outputs},
        {message.width for message in aft_outputs},
    ) == ({640}, {96})


def test_stereo_pair_is_synchronized_and_shares_one_color_mapping(ros_graph):
    ros_graph.start_enhancer(topics=['left/image', 'right/image'], stereo=True)
    cameras = [ros_graph.create_publisher(f'{side}/image') for side in ('left', 'right')]
    left_outputs, right_outputs = (
        ros_graph.collect_messages(f'{side}/enhanced/image') for side in ('left', 'right')
    )
    scene = make_underwater_pixels(128, 64)
    scene[:, 96:] //= 3  # Only the right camera sees this shadow.
    frames = make_image_message(scene[:, :96]), make_image_message(scene[:, 32:])

    def publish_frames(stamp, camera_indices=(0, 1)):
        for index in camera_indices:
            cameras[index].publish(set_stamp(frames[index], stamp))

    wait_until(
        lambda: left_outputs and right_outputs,
        lambda: publish_frames(ros_graph.generate_stamp_ns()),
    )
    publish_frames(1, [0])
    publish_frames(2, [1])
    publish_frames(3)
    left, right = (
        wait_until(lambda: [message for message in outputs if get_stamp_ns(message) <= 3])  # noqa: B023
        for outputs in (left_outputs, right_outputs)
    )

    assert [*map(get_stamp_ns, left + right)] == [3, 3]
    assert np.array_equal(get_pixels(left[0])[:, 32:], get_pixels(right[0])[:, :64])
    assert np.abs(get_pixels(left[0]) - scene[:, :96].astype(int)).mean() > 10
    assert ros_graph.wait_for_status(
        'left/image', lambda status: int(get_status_values(status)['frames_unpaired'])
    )


def test_compressed_input_and_output_with_a_separate_width(ros_graph):
    ros_graph.start_enhancer(topics='camera/image_raw/compressed', compressed__width=160)
    camera = ros_graph.create_publisher('camera/image_raw/compressed', CompressedImage)
    jpeg = cv2.imencode('.jpg', make_underwater_pixels(320, 256)[..., ::-1])[1]
    frame = CompressedImage(format='jpeg', data=array.array('B', jpeg.tobytes()))
    raw = ros_graph.publish_until_output(camera, frame, ros_graph.collect_messages())
    outputs = ros_graph.collect_messages('camera/enhanced/image/compressed', CompressedImage)
    small = ros_graph.publish_until_output(camera, frame, outputs)

    assert (raw.encoding, raw.width) == ('bgr8', 320)
    assert small.format == 'bgr8; jpeg compressed bgr8'
    expected = cv2.resize(get_pixels(raw), (160, 128), interpolation=cv2.INTER_AREA)
    assert bytes(small.data) == simplejpeg.encode_jpeg(expected, 85, 'BGR', '420')


def test_compressed_max_rate_does_not_limit_the_raw_output(ros_graph):
    ros_graph.start_enhancer(compressed__max_rate=0.001)
    camera = ros_graph.create_publisher()
    jpegs = ros_graph.collect_messages('camera/enhanced/image/compressed', CompressedImage)
    raw_outputs = ros_graph.collect_messages()
    wait_until(
        lambda: len(raw_outputs) > 10,
        lambda: ros_graph.publish_stamped(camera, make_image_message()),
    )
    assert len(jpegs) <= 1
    assert ros_graph.set_parameter('compressed.max_rate', 0.0).successful
    wait_until(
        lambda: len(jpegs) > 2, lambda: ros_graph.publish_stamped(camera, make_image_message())
    )


def test_mono_input_gives_mono_output(ros_graph):
    ros_graph.start_enhancer()
    output = ros_graph.publish_until_output(
        ros_graph.create_publisher(),
        make_image_message(make_underwater_pixels()[..., 1], 'mono8'),
        ros_graph.collect_messages(),
    )
    assert (output.encoding, output.step, len(output.data)) == ('mono8', 96, 96 * 64)


def test_preview_size_is_bounded(ros_graph):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    frame = make_image_message(make_underwater_pixels(1280, 720))
    compare = ros_graph.publish_until_output(
        camera, frame, ros_graph.collect_messages('camera/enhanced/compare')
    )
    diagram = ros_graph.publish_until_output(
        camera, frame, ros_graph.collect_messages('camera/enhanced/chromaticity')
    )
    assert (compare.width, compare.height, diagram.width) == (960, 270, 520)
    assert tuple(get_pixels(compare)[-1, 0, ::-1]) == tuple(make_underwater_pixels()[-1, 0])
    assert not np.array_equal(*np.hsplit(get_pixels(diagram)[30:], 2))

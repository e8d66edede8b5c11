import threading
from dataclasses import replace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from node.ros_graph import (
    ERROR,
    OK,
    TIMEOUT_S,
    get_pixels,
    get_status_values,
    make_image_message,
    make_underwater_pixels,
    set_stamp,
    wait_until,
)
from sensor_msgs.msg import CameraInfo

from cmnet_ros import Enhancer, measure_cast
from cmnet_ros.engine.stream import Stream
from cmnet_ros.media.messages.decoding import get_stamp_ns


@pytest.fixture(scope='module')
def expected():
    return Enhancer().enhance(make_underwater_pixels()).astype(int)


@pytest.mark.parametrize(('encoding', 'channel_step'), [('rgb8', 1), ('bgr8', -1)])
def test_output_matches_the_library(ros_graph, expected, encoding, channel_step):
    ros_graph.start_enhancer()
    output = ros_graph.publish_until_output(
        ros_graph.create_publisher(),
        make_image_message(make_underwater_pixels()[..., ::channel_step], encoding),
        ros_graph.collect_messages(),
    )
    assert (output.encoding, output.step) == (encoding, 96 * 3)
    pixels = make_underwater_pixels()[..., ::channel_step].copy()
    assert np.array_equal(get_pixels(output), Enhancer().enhance(pixels, bgr=encoding == 'bgr8'))
    # The channel order may change the result by one level of rounding.
    assert np.abs(get_pixels(output)[..., ::channel_step] - expected).max() <= 1
    assert np.abs(expected - make_underwater_pixels()).mean() > 10


def test_header_is_preserved_for_zero_repeated_and_decreasing_stamps(ros_graph):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    frame = make_image_message()
    frame.header.frame_id = 'bow_optical'
    ros_graph.publish_until_output(camera, frame, outputs)
    for stamp in 0, 0, 5 * 10**9 + 3, 5 * 10**9 + 3, 10**9:
        outputs.clear()
        camera.publish(set_stamp(frame, stamp))
        assert wait_until(
            lambda: [message for message in outputs if message.header == frame.header]
        )


def test_color_cast_has_before_and_after_statuses_with_the_frame_stamp(ros_graph):
    ros_graph.start_enhancer()
    frames = ros_graph.collect_messages()
    casts = ros_graph.collect_messages('camera/enhanced/color_cast', DiagnosticArray)
    camera = ros_graph.create_publisher()
    ros_graph.publish_until_output(camera, make_image_message(), frames)
    report = ros_graph.publish_until_output(camera, make_image_message(), casts)
    before, after = map(get_status_values, report.status)
    assert [status.name for status in report.status] == ['before', 'after']
    assert before['hue'] == measure_cast(make_underwater_pixels()).hue != 'neutral'
    assert float(after['severity']) < float(before['severity'])
    assert {'lab_l', 'lab_a', 'lab_b', 'cie_x', 'cie_y', 'red_loss', 'contrast'} < after.keys()
    assert wait_until(lambda: get_stamp_ns(report) in map(get_stamp_ns, frames))


def test_diagnostics_report_rate_latency_drops_device_and_cast(ros_graph):
    ros_graph.start_enhancer(device='cpu', diagnostics__dropped_share=1.0)
    camera = ros_graph.create_publisher()
    ros_graph.collect_messages()
    status = ros_graph.wait_for_status(
        'image_raw',
        lambda status: 'hue_after' in get_status_values(status),
        lambda: ros_graph.publish_stamped(camera, make_image_message()),
    )
    values = get_status_values(status)
    assert (status.level, status.hardware_id) == (OK, 'cpu')
    assert float(values['output_rate_hz']) > 0
    assert float(values['latency_ms']) > 0
    assert int(values['frames_dropped']) < int(values['frames_received'])


def test_busy_worker_keeps_the_newest_frame_and_counts_drops(ros_graph, monkeypatch):
    node = ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    blocked = threading.Event()
    release = threading.Event()
    enhance = Stream.enhance
    ros_graph.callback(release.set)
    frame = make_image_message()
    ros_graph.publish_until_output(camera, frame, outputs)
    wait_until(lambda: outputs[-1].header == frame.header)  # No frame is in transit after this.

    def blocking_enhance(*args, **kwargs):
        blocked.set()
        release.wait()
        return enhance(*args, **kwargs)

    monkeypatch.setattr(Stream, 'enhance', blocking_enhance)
    ros_graph.publish_stamped(camera, frame)
    assert blocked.wait(TIMEOUT_S)
    # Not from a status, which may predate the last frame.
    counts = replace(node._session.cameras[0].diagnostics.counts)
    for stamp in 1, 2, 3:
        camera.publish(set_stamp(make_image_message(), stamp))
    received = str(counts.received + 3)
    later = get_status_values(
        ros_graph.wait_for_status(
            'image_raw', lambda status: get_status_values(status)['frames_received'] == received
        )
    )
    release.set()

    assert wait_until(lambda: [stamp for stamp in map(get_stamp_ns, outputs) if stamp <= 3]) == [3]
    assert int(later['frames_dropped']) >= counts.dropped + 2


def test_invalid_frame_is_reported_and_the_next_is_processed(ros_graph):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    truncated = make_image_message()
    truncated.height += 1
    status = ros_graph.wait_for_status(
        'image_raw',
        lambda status: 'bad frames' in status.message,
        lambda: ros_graph.publish_stamped(camera, truncated),
    )
    assert status.level == ERROR
    assert '96x65' in status.message
    assert int(get_status_values(status)['frames_bad']) > 0
    assert not outputs
    assert ros_graph.publish_until_output(camera, make_image_message(), outputs).height == 64


def test_frame_size_can_change(ros_graph):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    for size in (96, 64), (64, 96), (641, 479), (1, 1):
        output = ros_graph.publish_until_output(
            camera, make_image_message(make_underwater_pixels(*size)), outputs
        )
        assert (output.width, output.height, len(output.data)) == (*size, size[0] * size[1] * 3)


def test_camera_info_is_restamped_and_scaled(ros_graph):
    ros_graph.start_enhancer(output_width=48)
    camera = ros_graph.create_publisher()
    info_publisher = ros_graph.create_publisher('camera/camera_info', CameraInfo)
    frames = ros_graph.collect_messages()
    infos = ros_graph.collect_messages('camera/enhanced/camera_info', CameraInfo)
    k = [100.0, 0.0, 47.5, 0.0, 120.0, 31.5, 0.0, 0.0, 1.0]

    def publish_frame():
        info_publisher.publish(CameraInfo(width=96, height=64, k=k, d=[0.1, 0.2]))
        ros_graph.publish_stamped(camera, make_image_message())

    wait_until(lambda: frames and len(infos) > 1, publish_frame)
    frame = ros_graph.publish_until_output(camera, make_image_message(), frames)
    (info,) = wait_until(lambda: [info for info in infos if info.header == frame.header])
    assert (info.width, info.height) == (frame.width, frame.height) == (48, 32)
    assert list(info.k) == [50, 0, 23.5, 0, 60, 15.5, 0, 0, 1]
    assert list(info.d) == [0.1, 0.2]


def test_camera_info_is_deferred_until_the_first_one_arrives(ros_graph):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    info_publisher = ros_graph.create_publisher('camera/camera_info', CameraInfo)
    infos = ros_graph.collect_messages('camera/enhanced/camera_info', CameraInfo)
    frames = ros_graph.collect_messages()
    frame = make_image_message()
    ros_graph.publish_until_output(camera, frame, frames)
    ros_graph.publish_stamped(camera, frame)
    wait_until(lambda: frames[-1].header == frame.header)
    wait_until(lambda: infos, lambda: info_publisher.publish(CameraInfo(width=96)))
    assert [info.header for info in infos] == [frame.header]


def test_frames_are_not_enhanced_without_subscribers(ros_graph, monkeypatch):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    enhance_calls = []
    enhance = Stream.enhance
    monkeypatch.setattr('cmnet_ros.node.worker._CAST_SAMPLE_RATE_HZ', 1e-9)
    monkeypatch.setattr(
        Stream,
        'enhance',
        lambda *args, **kwargs: enhance_calls.append(1) or enhance(*args, **kwargs),
    )
    ros_graph.wait_for_status(
        'image_raw',
        lambda status: int(get_status_values(status)['frames_received']) > 10,
        lambda: ros_graph.publish_stamped(camera, make_image_message()),
    )
    assert len(enhance_calls) == 1  # The color cast sample for /diagnostics.

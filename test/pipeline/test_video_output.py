import socket
import struct
import threading
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from live.output_helpers import RtpReceiver, is_no_signal
from media.capture.stream_senders import LOOPBACK, SAND, TEAL, find_free_port, has_color
from media.video.packet_streams import decode_frames
from polling import wait_until

from cmnet_ros.media.capture.destinations import parse_destination
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline import video_output
from cmnet_ros.pipeline.video_output import VideoOutput
from cmnet_ros.settings.definitions import Settings


class ListSink:
    def __init__(self, consumer_count=1):
        self.consumer_count = consumer_count
        self.frames = []
        self.headers = []

    def get_consumer_count(self):
        return self.consumer_count

    def send_frame(self, frame, time_s, header):
        self.frames.append(frame)
        self.headers.append(header)

    def decode_images(self):
        frames = decode_frames('h264', [frame.data for frame in self.frames[:]])
        return [frame.to_ndarray(format='rgb24') for frame in frames]


def make_image(color=TEAL):
    return ImageBuffer(np.full((180, 320, 3), color, np.uint8))


def open_output(*sinks, url='', warn=pytest.fail, get_settings=lambda: Settings(video__width=320)):
    return closing(VideoOutput(get_settings, warn, parse_destination(url), sinks))


def write_and_wait(output, sink, header):
    output.write_frame(make_image(), 0.0, header)
    wait_until(lambda: header in sink.headers)
    return sink.frames[sink.headers.index(header)]


@pytest.fixture
def without_timeout(monkeypatch):
    monkeypatch.setattr(video_output, '_NO_SIGNAL_TIMEOUT_S', 3600)


@pytest.mark.usefixtures('without_timeout')
def test_a_frame_is_encoded_once_for_all_consumers_and_not_at_all_without_one():
    first, second = ListSink(0), ListSink(0)
    with open_output(first, second) as output:
        output.write_frame(make_image(), 0.0)
        assert not output.has_consumers
        first.consumer_count = 1
        assert [write_and_wait(output, first, name).is_keyframe for name in 'ab'] == [True, False]
        second.consumer_count = 1
        keyframe = write_and_wait(output, second, 'c')
        assert keyframe.is_keyframe
        assert keyframe is first.frames[-1]
        assert (first.headers, second.headers) == (['a', 'b', 'c'], ['c'])
        first.consumer_count = second.consumer_count = 0
        output.write_frame(make_image(), 0.0)
        first.consumer_count = 1
        assert write_and_wait(output, first, 'd').is_keyframe


def test_no_signal_follows_a_second_without_input_until_frames_resume():
    sink = ListSink()
    with open_output(sink) as output:
        start_s = time.monotonic()
        write_and_wait(output, sink, 'before')
        wait_until(lambda: sink.headers[-3:] == [None] * 3)
        assert time.monotonic() - start_s >= 1
        write_and_wait(output, sink, 'after')
    images = sink.decode_images()
    before, after = map(sink.headers.index, ('before', 'after'))
    assert has_color(images[before], TEAL)
    assert has_color(images[after], TEAL)
    assert all(map(is_no_signal, images[before + 1 : after]))


@pytest.mark.usefixtures('without_timeout')
def test_the_last_image_that_a_receiver_gets_is_no_signal():
    with RtpReceiver() as receiver:
        with open_output(url=receiver.url) as output:
            receiver.wait_for_image(
                lambda pixels: has_color(pixels, TEAL),
                lambda: output.write_frame(make_image(), time.monotonic()),
            )
        wait_until(lambda: is_no_signal(receiver.images[-1]))
    headers = [struct.unpack_from('!BBHI', datagram) for datagram in receiver.datagrams]
    assert {marker_and_type & 0x7F for _, marker_and_type, _, _ in headers} == {96}
    assert max(map(len, receiver.datagrams)) <= 1200
    timestamps = [timestamp for _, marker_and_type, _, timestamp in headers if marker_and_type >> 7]
    assert len(set(timestamps)) == len(timestamps)


@pytest.mark.usefixtures('without_timeout')
def test_the_width_and_the_bitrate_change_while_running():
    sink = ListSink()
    settings = Settings()
    with open_output(sink, get_settings=lambda: settings) as output:
        write_and_wait(output, sink, 'full')
        settings = replace(settings, video__width=160, video__bitrate_kbps=500)
        write_and_wait(output, sink, 'half')
        assert output.encoder.bitrate_kbps == 500
    assert [image.shape[:2] for image in sink.decode_images()[:2]] == [(180, 320), (90, 160)]


@pytest.mark.usefixtures('without_timeout')
def test_a_blocked_consumer_drops_the_oldest_frames_and_does_not_block_the_writer():
    is_released = threading.Event()

    class BlockedSink(ListSink):
        def send_frame(self, *arguments):
            super().send_frame(*arguments)
            is_released.wait()

    sink = BlockedSink()
    with open_output(sink) as output:
        write_and_wait(output, sink, 0)
        for index in range(1, 20):
            output.write_frame(make_image(), 0.0, index)
        is_released.set()
        wait_until(lambda: 19 in sink.headers)
        assert sink.headers == [0, 18, 19]


def test_frames_that_cannot_be_encoded_are_reported_and_lead_to_no_signal():
    sink = ListSink()
    warnings = []
    oversized = ImageBuffer(np.zeros((2, 16400, 3), np.uint8))
    with open_output(sink, warn=warnings.append, get_settings=Settings) as output:
        write_and_wait(output, sink, 'before')
        wait_until(lambda: sink.headers[-1] is None, lambda: output.write_frame(oversized, 0.0))
        assert 'at most 16384' in wait_until(lambda: warnings)[0]
        write_and_wait(output, sink, 'after')


def test_an_absent_rtsp_server_is_reported_without_the_password_and_is_no_consumer():
    warnings = []
    url = f'rtsp://pilot:hunter2@{LOOPBACK}:{find_free_port(socket.SOCK_STREAM)}/enhanced'
    with open_output(url=url, warn=warnings.append) as output:
        warning = wait_until(lambda: warnings)[0]
        output.write_frame(make_image(SAND), 0.0)
        assert not output.has_consumers
    assert 'Connection refused' in warning
    assert 'hunter2' not in warning
    assert output.encoder.name == ''

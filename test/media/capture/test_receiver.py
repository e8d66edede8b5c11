import errno
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, cycle, islice

import av
import psutil
import pytest
from background_thread import run_in_thread
from media.capture.stream_senders import (
    LOOPBACK,
    SAND,
    TEAL,
    RtpSender,
    RtspServer,
    find_free_port,
    generate_rtp_frames,
    has_color,
    mux_datagrams,
    send_datagrams,
)
from media.video.packet_streams import decode_frames, encode_packets

from cmnet_ros.common.warning_log import WarningLog
from cmnet_ros.errors import InputError
from cmnet_ros.media.capture import connections, receiver
from cmnet_ros.media.capture.connections import open_connection
from cmnet_ros.media.capture.sources import RtpSource, V4l2Source, parse_source
from cmnet_ros.media.video.encoder import EncodedFrame
from cmnet_ros.media.video.frames import RgbConverter

TIMEOUT_S = 60


class ReaderSession(ExitStack):
    """Runs a LiveVideoReader and stops it after TIMEOUT_S, so that no test can hang."""

    def __init__(self, source, on_warning=lambda session: None):
        super().__init__()
        self.stop = threading.Event()
        self.warnings = []
        timer = threading.Timer(TIMEOUT_S, self.stop.set)
        timer.start()
        self.callback(timer.cancel)

        def warn(message):
            self.warnings.append(message)
            on_warning(self)

        self.frames = self.enter_context(
            closing(
                iter(receiver.LiveVideoReader(source, self.stop, WarningLog(warn).report_warning))
            )
        )

    def wait_for_color(self, color):
        images = (RgbConverter()(frame) for _, frame in self.frames)
        return next(pixels for pixels in images if has_color(pixels, color))


def get_first_warning(source):
    with ReaderSession(source, lambda session: session.stop.set()) as session:
        assert not list(session.frames)
    return session.warnings[0]


@pytest.mark.parametrize(
    ('scheme', 'socket_type', 'sender'),
    [('udp', socket.SOCK_DGRAM, RtpSender), ('rtsp', socket.SOCK_STREAM, RtspServer)],
)
def test_the_reader_handles_a_late_start_and_a_restart_at_another_size(scheme, socket_type, sender):
    port = find_free_port(socket_type)
    first_sender = ExitStack()

    def start_sender_on_first_warning(session):
        if len(session.warnings) == 1:
            first_sender.enter_context(sender(port))

    with ReaderSession(
        parse_source(f'{scheme}://{LOOPBACK}:{port}'), start_sender_on_first_warning
    ) as session:
        with first_sender:
            assert session.wait_for_color(TEAL).shape == (96, 160, 3)
        with sender(port, color=SAND, size=(320, 180)):
            assert session.wait_for_color(SAND).shape == (180, 320, 3)


@contextmanager
def send_in_loop(port, frames):
    sequence_numbers = cycle(range(1 << 16))

    def renumber_datagram(datagram):
        """Advance RTP's sequence number across loops; a repeated one is dropped as a duplicate."""
        if datagram[0] >> 6 != 2:
            return datagram
        return datagram[:2] + next(sequence_numbers).to_bytes(2, 'big') + datagram[4:]

    def send_frames(stop_event):
        for datagrams in cycle(frames):
            send_datagrams(port, [renumber_datagram(datagram) for datagram in datagrams])
            if stop_event.wait(0.005):
                return

    with run_in_thread(send_frames):
        yield


def test_one_udp_port_follows_changes_of_codec_and_of_container(monkeypatch):
    monkeypatch.setattr(connections, '_MPEGTS_TIMEOUT_S', 0.1)
    port = find_free_port()
    stop_event = threading.Event()
    timer = threading.Timer(TIMEOUT_S, stop_event.set)
    timer.start()
    with ExitStack() as stack:
        stack.callback(timer.cancel)
        received = stack.enter_context(
            closing(open_connection(RtpSource(LOOPBACK, port), stop_event))
        )
        streams = ('mpegts', 'h264'), ('rtp', 'hevc'), ('rtp_mpegts', 'hevc'), ('rtp', 'h264')
        for width, (format_name, codec) in zip((64, 80, 96, 112), streams, strict=True):
            packets = encode_packets(codec, size=(width, 48))
            expected = {
                frame.to_ndarray().tobytes()
                for frame in decode_frames(codec, (sent.data for sent in packets))
            }
            with send_in_loop(port, mux_datagrams(format_name, codec, packets)):
                keyframes = (
                    frame.to_ndarray().tobytes()
                    for decoder, encoded in received
                    if encoded.is_keyframe and decoder.name == codec
                    for frame in receiver.ReceivedPacket(
                        0, av.CodecContext.create(codec, 'r'), encoded
                    ).decode_frames()
                )
                assert any(keyframe in expected for keyframe in keyframes), format_name


def test_an_rtp_frame_is_delivered_without_waiting_for_the_next():
    port = find_free_port()
    datagrams = next(generate_rtp_frames())
    # The no-frames warning implies that the port is bound.
    with ReaderSession(
        RtpSource(LOOPBACK, port), lambda _: send_datagrams(port, datagrams)
    ) as session:
        session.wait_for_color(TEAL)
    assert len(session.warnings) == 1


def test_a_password_with_url_delimiters_authenticates():
    port = find_free_port(socket.SOCK_STREAM)
    credentials = 'pilot:p@ss/w#rd?'
    source = parse_source(f'rtsp://{credentials}@{LOOPBACK}:{port}/video')
    with RtspServer(port, credentials), ReaderSession(source) as session:
        assert session.wait_for_color(TEAL).shape == (96, 160, 3)


def test_a_wrong_password_is_reported_without_being_logged():
    port = find_free_port(socket.SOCK_STREAM)
    with RtspServer(port, 'pilot:right'):
        warning = get_first_warning(parse_source(f'rtsp://pilot:hunter2@{LOOPBACK}:{port}/video'))
    assert '401' in warning
    assert 'hunter2' not in warning


def test_repeated_connection_failures_warn_once(monkeypatch):
    attempts = []

    def refuse_connection(source, stop):
        attempts.append(source)
        if len(attempts) == 40:
            session.stop.set()
        raise OSError(errno.ECONNREFUSED, 'Connection refused')

    monkeypatch.setattr(receiver, 'open_connection', refuse_connection)
    monkeypatch.setattr(receiver, '_RECONNECT_INTERVAL_S', 0.01)
    with ReaderSession(V4l2Source('camera')) as session:
        list(session.frames)
    assert len(attempts) >= 40
    assert len(session.warnings) == 1


@pytest.mark.parametrize('option', [socket.SO_REUSEADDR, socket.SO_REUSEPORT])
def test_a_port_bound_with_reuse_is_rejected_and_its_owner_keeps_receiving(option):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as pilot_socket:
        pilot_socket.setsockopt(socket.SOL_SOCKET, option, 1)
        pilot_socket.bind((LOOPBACK, 0))
        pilot_socket.settimeout(TIMEOUT_S)
        port = pilot_socket.getsockname()[1]
        with ReaderSession(RtpSource(LOOPBACK, port)) as session:
            with pytest.raises(InputError, match=r'another program.*RTSP.*BlueOS'):
                next(session.frames)
            send_datagrams(port, [b'video'])
        assert pilot_socket.recv(16) == b'video'


def test_only_the_requested_port_is_bound_and_exclusively():
    port = find_free_port()
    with ReaderSession(RtpSource(LOOPBACK, port)) as session:
        with RtpSender(port):
            session.wait_for_color(TEAL)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other_socket:
            other_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            with pytest.raises(OSError, match='in use'):
                other_socket.bind((LOOPBACK, port))
        # Binding the RTCP port would fail whenever another process happens to use it.
        own_sockets = psutil.Process().net_connections('udp')
        assert port + 1 not in {entry.laddr.port for entry in own_sockets if entry.laddr}


def test_decoding_recovers_after_packet_loss():
    port = find_free_port()
    stop_event = threading.Event()

    def send_frames():
        lossy_frames = (
            [datagram for index, datagram in enumerate(frame) if index % 3 != 2]
            for frame in islice(generate_rtp_frames(), 30)
        )
        for datagrams in chain(lossy_frames, generate_rtp_frames(SAND)):
            send_datagrams(port, datagrams)
            if stop_event.wait(0.02):
                return

    with ReaderSession(RtpSource(LOOPBACK, port)) as session:
        session.callback(stop_event.set)
        threading.Thread(target=send_frames, daemon=True).start()
        assert session.wait_for_color(SAND).shape == (96, 160, 3)


def test_a_stalled_reader_resumes_at_the_latest_keyframe(monkeypatch):
    decoded = []
    stalled = threading.Event()
    sent = threading.Event()

    class FakeDecoder:
        def decode(self, packet):
            decoded.append(bytes(packet)[0])
            return decoded[-1:]

    def generate_indexed_frames(source, stop):
        for index in range(46):
            yield FakeDecoder(), EncodedFrame(bytes([index]), is_keyframe=index % 20 == 0)
            stalled.wait()
        sent.set()
        stop.wait()

    monkeypatch.setattr(receiver, 'open_connection', generate_indexed_frames)
    with ReaderSession(V4l2Source('camera')) as session:
        assert next(session.frames)[1] == 0
        stalled.set()
        assert sent.wait(TIMEOUT_S)
        time.sleep(0.6)  # Exceed the backlog limit of 0.5 s.
        assert next(session.frames)[1] == 45
    assert decoded == [0, 40, 41, 42, 43, 44, 45]
    assert 'falling behind' in session.warnings[0]


def test_a_missing_device_warns_instead_of_raising(tmp_path):
    assert 'No such file' in get_first_warning(V4l2Source(str(tmp_path / 'video0')))


def test_a_device_without_mjpeg_falls_back_to_h264_with_the_requested_mode(monkeypatch, tmp_path):
    recording = tmp_path / 'device.h264'
    requested_modes = []
    real_open = av.open
    with av.open(str(recording), 'w') as container:
        stream = container.add_stream('libx264', 30, width=64, height=48)
        container.mux(stream.encode(av.VideoFrame(64, 48, 'yuv420p')) + stream.encode())

    def open_fake_device(path, mode, format_name, container_options):
        requested_modes.append(
            [container_options[key] for key in ('input_format', 'video_size', 'framerate')]
        )
        return real_open(str(recording if requested_modes[-1][0] == 'h264' else tmp_path / 'none'))

    monkeypatch.setattr(av, 'open', open_fake_device)
    [(decoder, encoded)] = open_connection(
        V4l2Source('camera', '1920x1080', 30.0), threading.Event()
    )
    assert requested_modes == [['mjpeg', '1920x1080', '30'], ['h264', '1920x1080', '30']]
    assert (decoder.name, encoded.is_keyframe) == ('h264', True)

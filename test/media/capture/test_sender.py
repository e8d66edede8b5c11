import errno
import socket
import threading
from contextlib import closing
from types import SimpleNamespace

from media.capture.stream_senders import LOOPBACK, find_free_port
from media.video.packet_streams import encode_packets
from polling import TIMEOUT_S, wait_until

from cmnet_ros.media.capture import sender
from cmnet_ros.media.capture.destinations import parse_destination
from cmnet_ros.media.capture.rtp import RtpDepacketizer
from cmnet_ros.media.video.encoder import EncodedFrame


def test_a_stale_frame_is_dropped_with_its_dependents_up_to_the_next_keyframe(monkeypatch):
    def get_time_s():
        """The sender connects and frame 3 is queued at time 0. All else happens at time 1."""
        if threading.current_thread() is test_thread:
            return 0.0 if index == 3 else 1.0
        return next(sender_times_s, 1.0)

    test_thread = threading.current_thread()
    sender_times_s = iter([0.0])
    monkeypatch.setattr(sender, 'time', SimpleNamespace(monotonic=get_time_s))
    warnings = []
    received = []
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind((LOOPBACK, 0))
        receiver.settimeout(TIMEOUT_S)
        destination = parse_destination(f'udp://{LOOPBACK}:{receiver.getsockname()[1]}')
        with closing(sender.VideoSender(destination, warnings.append)) as video_sender:
            wait_until(lambda: video_sender.is_connected)
            for index, data, is_keyframe in encode_packets()[:12]:
                video_sender.send_frame(EncodedFrame(data, is_keyframe), 1.0 + index)
            depacketizer = RtpDepacketizer()
            while len(received) < 5:
                received += depacketizer.add_packet(receiver.recv(2000))
    assert [round(frame.stamp_s - received[0].stamp_s) for frame in received] == [0, 1, 2, 10, 11]
    assert warnings == [f'{destination} is too slow; lower video.bitrate_kbps']


def test_a_network_error_while_sending_is_reported_with_its_cause(monkeypatch):
    def raise_network_error(*_):
        raise OSError(errno.ENETUNREACH, 'Network is unreachable')

    monkeypatch.setattr(socket.socket, 'send', raise_network_error)
    monkeypatch.setattr(sender, '_MAX_FRAME_AGE_S', TIMEOUT_S)
    destination = parse_destination(f'udp://{LOOPBACK}:{find_free_port()}')
    keyframe = EncodedFrame(encode_packets()[0].data, is_keyframe=True)
    warnings = []
    with closing(sender.VideoSender(destination, warnings.append)) as video_sender:
        wait_until(lambda: warnings, lambda: video_sender.send_frame(keyframe, 0.0))
    assert warnings[0].startswith(f'cannot send to {destination}: Network is unreachable;')

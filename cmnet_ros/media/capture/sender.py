"""Send H.264 as RTP or to an RTSP server, with reconnection and without blocking the caller."""

import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import av
from av.container import OutputContainer

from cmnet_ros.media.capture.destinations import Destination
from cmnet_ros.media.pyav import create_packet
from cmnet_ros.media.video.encoder import EncodedFrame

# Fits the MTU of a tether or a VPN.
_DATAGRAM_BYTES = 1200
_TIMEOUT_S = 2
_RECONNECT_INTERVAL_S = 1.0
_JOIN_TIMEOUT_S = 0.5
# An older frame is dropped, with all frames up to the next keyframe.
_MAX_FRAME_AGE_S = 0.5
_RTSP_HINT = 'check that the RTSP server is running and allows publishing to this path'
_RTP_HINT = 'check the address and the network'


class VideoSender:
    """Sends frames from its own thread, from construction until `close`."""

    def __init__(self, destination: Destination, warn: Callable[[str], None]) -> None:
        self._destination = destination
        self._warn = warn
        self._queue: queue.SimpleQueue[tuple[float, EncodedFrame] | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self.is_connected = False
        """Whether frames are accepted. RTP has no connection, and only needs a route."""
        # A daemon thread, since FFmpeg cannot be interrupted while it connects.
        self._thread = threading.Thread(target=self._run_sender, name='cmnet-sender', daemon=True)
        self._thread.start()

    def send_frame(self, frame: EncodedFrame, time_s: float) -> None:
        """Queue `frame`, whose timestamp `time_s` is by `time.monotonic`."""
        if self.is_connected:
            self._queue.put((time.monotonic(), EncodedFrame(frame.data, frame.is_keyframe, time_s)))

    def close(self) -> None:
        """Send the queued frames, and disconnect."""
        self._closed.set()
        self._queue.put(None)
        self._thread.join(_JOIN_TIMEOUT_S)

    def _run_sender(self) -> None:
        destination = self._destination
        while not self._closed.is_set():
            try:
                with _open_output(destination) as container:
                    self._send_frames(container)
            except (OSError, av.FFmpegError) as error:
                # str(error) would include the URL with its password.
                cause = error.strerror or 'timed out'
                hint = _RTSP_HINT if destination.is_rtsp else _RTP_HINT
                self._warn(f'cannot send to {destination}: {cause}; {hint}. Trying again')
            self._closed.wait(_RECONNECT_INTERVAL_S)

    def _send_frames(self, container: OutputContainer) -> None:
        # FFmpeg requires a size and does not send it: receivers read the in-band parameter sets.
        stream = container.add_mux_stream('h264', width=16, height=16)
        container.start_encoding()
        needs_keyframe = True
        pts_s = 0.0
        origin_s = time.monotonic()
        self.is_connected = True
        try:
            for queued_s, frame in iter(self._queue.get, None):
                if queued_s < origin_s:  # Left over from the previous connection.
                    continue
                if time.monotonic() - queued_s > _MAX_FRAME_AGE_S:
                    needs_keyframe = True
                    self._warn(f'{self._destination} is too slow; lower video.bitrate_kbps')
                elif frame.is_keyframe or not needs_keyframe:
                    needs_keyframe = False
                    # Receivers take packets with equal timestamps for one frame.
                    pts_s = max((frame.stamp_s or 0) - origin_s, pts_s + 0.001)
                    container.mux_one(create_packet(frame.data, stream, pts_s, frame.is_keyframe))
        finally:
            self.is_connected = False


def _open_output(destination: Destination) -> AbstractContextManager[OutputContainer]:
    return _open_rtsp(destination) if destination.is_rtsp else _open_rtp(destination)


def _open_rtsp(destination: Destination) -> OutputContainer:
    # Humble's PyAV 17 holds the GIL during the handshake, so a silent server would stop the video.
    with socket.create_connection((destination.host, destination.port), _TIMEOUT_S) as connection:
        connection.sendall(b'OPTIONS * RTSP/1.0\r\nCSeq: 1\r\n\r\n')
        connection.recv(_DATAGRAM_BYTES)
    options = {
        'rtsp_transport': 'tcp',
        'timeout': str(_TIMEOUT_S * 10**6),
        'pkt_size': str(_DATAGRAM_BYTES),
    }
    return av.open(destination.url, 'w', 'rtsp', container_options=options)


@contextmanager
def _open_rtp(destination: Destination) -> Iterator[OutputContainer]:
    """Send from one connected socket. FFmpeg's own would listen on all addresses, for RTCP."""
    addresses = socket.getaddrinfo(destination.host, destination.port, type=socket.SOCK_DGRAM)
    # IPv4 first, since QGroundControl binds only that, and `localhost` also resolves to IPv6.
    family, socket_type, _, _, address = min(addresses)
    with socket.socket(family, socket_type) as udp_socket:
        udp_socket.connect(address)
        writer = _DatagramWriter(udp_socket)
        options = {'rtpflags': 'skip_rtcp'}
        try:
            with av.open(writer, 'w', 'rtp', options, buffer_size=_DATAGRAM_BYTES) as container:
                yield container
        except av.FFmpegError as error:
            # PyAV reports a failed write only as an error in its callback.
            raise writer.error or error from None


class _DatagramWriter:
    def __init__(self, udp_socket: socket.socket) -> None:
        self._socket = udp_socket
        self.error: OSError | None = None

    def write(self, datagram: bytes) -> int:
        for _ in range(2):
            try:
                return self._socket.send(datagram)
            except ConnectionRefusedError:
                # It concerns an earlier datagram, sent while nothing listened, and displaces this.
                continue
            except OSError as error:
                self.error = error
                raise
        return len(datagram)

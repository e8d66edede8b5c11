"""RTP and RTSP test sources that stream real H.264 on loopback."""

import base64
import itertools
import socket
import struct
import threading
from contextlib import suppress
from types import SimpleNamespace

import av
import numpy as np

from cmnet_ros.media.pyav import create_packet

LOOPBACK = '127.0.0.1'
RATE_HZ = 30
TEAL = (20, 150, 170)
SAND = (200, 170, 90)
_SDP = f'v=0\r\nc=IN IP4 {LOOPBACK}\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n'


def find_free_port(socket_type=socket.SOCK_DGRAM):
    with socket.socket(socket.AF_INET, socket_type) as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def has_color(pixels, color):
    """Return whether the top left corner, which has no noise, matches `color`."""
    return np.abs(pixels[:8, :8].astype(int) - color).max() <= 6


def generate_rtp_frames(color=TEAL, size=(160, 96), keyframe_interval=10):
    """Yield each frame's datagrams indefinitely. A noise patch makes each frame span several."""
    datagrams = []
    rng = np.random.default_rng(0)
    sink = SimpleNamespace(write=lambda datagram: datagrams.append(bytes(datagram)))
    with av.open(sink, 'w', 'rtp', buffer_size=1200) as container:
        options = {'preset': 'ultrafast', 'tune': 'zerolatency', 'g': str(keyframe_interval)}
        stream = container.add_stream('libx264', RATE_HZ, options)
        stream.codec_context.width, stream.codec_context.height = size
        # Send the parameter sets in-band, as a BlueROV2 does.
        stream.codec_context.flags &= ~av.codec.context.Flags.global_header
        pixels = np.full((size[1], size[0], 3), color, np.uint8)
        for index in itertools.count():
            pixels[32:96, :96] = rng.integers(0, 256, (64, 96, 3))
            frame = av.VideoFrame.from_ndarray(pixels, 'rgb24')
            frame.pts = index
            container.mux(stream.encode(frame))
            yield datagrams[:]
            datagrams.clear()


def mux_datagrams(format_name, codec, packets):
    """Return the datagrams of each of `packets`, from FFmpeg's rtp, mpegts or rtp_mpegts muxer."""
    frames = []
    sink = SimpleNamespace(write=lambda datagram: frames[-1].append(bytes(datagram)))
    size = 376 if format_name == 'mpegts' else 400
    options = {'flush_packets': '1', 'max_delay': '0'}
    with av.open(sink, 'w', format_name, options, buffer_size=size) as container:
        stream = container.add_mux_stream(codec, width=16, height=16)
        for index, data, is_keyframe in packets:
            frames.append([])
            container.mux_one(create_packet(data, stream, index / RATE_HZ, is_keyframe))
    return frames


class _Sender(threading.Thread):
    def __init__(self, port, **video_options):
        super().__init__(daemon=True)
        self._port = port
        self._video_options = video_options
        self._stop_event = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self.join()

    def _send_stream(self, send):
        for datagrams in generate_rtp_frames(**self._video_options):
            for datagram in datagrams:
                send(datagram)
            if self._stop_event.wait(1 / RATE_HZ):
                return


def send_datagrams(port, datagrams):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.bind((LOOPBACK, 0))
        for datagram in datagrams:
            sender.sendto(datagram, (LOOPBACK, port))


class RtpSender(_Sender):
    def run(self):
        self._send_stream(lambda datagram: send_datagrams(self._port, [datagram]))


class RtspServer(_Sender):
    """Serves one client at a time, with interleaved TCP transport only."""

    def __init__(self, port, credentials=None, tls_context=None, **video_options):
        super().__init__(port, **video_options)
        self._server = socket.create_server((LOOPBACK, port))
        if tls_context:
            self._server = tls_context.wrap_socket(self._server, server_side=True)
        self._token = credentials and base64.b64encode(credentials.encode()).decode()

    def run(self):
        with self._server as server:
            server.settimeout(0.05)
            while not self._stop_event.is_set():
                with suppress(OSError), server.accept()[0] as client:
                    self._serve_client(client)

    def _serve_client(self, client):
        while request := client.recv(4096).decode():
            headers = dict(line.split(': ', 1) for line in request.splitlines()[1:] if line)
            status = '200 OK'
            response_tail = 'Session: 1\r\n\r\n'
            if self._token and headers.get('Authorization') != f'Basic {self._token}':
                status = '401 Unauthorized'
                response_tail = 'WWW-Authenticate: Basic realm="rov"\r\n\r\n'
            elif request.startswith('DESCRIBE'):
                response_tail = f'Content-Length: {len(_SDP)}\r\n\r\n{_SDP}'
            elif request.startswith('SETUP'):
                response_tail = f'Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n{response_tail}'
            client.sendall(
                f'RTSP/1.0 {status}\r\nCSeq: {headers["CSeq"]}\r\n{response_tail}'.encode()
            )
            if request.startswith('PLAY'):
                self._send_stream(
                    lambda packet: client.sendall(struct.pack('!cxH', b'$', len(packet)) + packet)
                )
                return

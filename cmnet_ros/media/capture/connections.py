"""Connect to a UDP port, an RTSP stream or a V4L2 device, and read its encoded frames."""

import errno
import io
import math
import socket
import ssl
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress

import av

from cmnet_ros.errors import InputError
from cmnet_ros.media.capture.rtp import RtpDepacketizer, extract_mpegts
from cmnet_ros.media.capture.sources import (
    SECOND_STREAM_HINT,
    LiveSource,
    RtpSource,
    RtspSource,
    V4l2Source,
)
from cmnet_ros.media.pyav import open_input, to_fraction
from cmnet_ros.media.video.bitstream import H264, H265, PacketHeaders
from cmnet_ros.media.video.encoder import EncodedFrame

Connection = Generator[tuple[av.VideoCodecContext, EncodedFrame], None, None]

_RTSP_TIMEOUT_S = 5
_POLL_INTERVAL_S = 0.1
_SOCKET_BUFFER_BYTES = 4 << 20
_MAX_DATAGRAM_BYTES = 1 << 16
# FFmpeg's minimum values. An analyzeduration of 0 selects the default of 5 s.
_MIN_PROBE_OPTIONS = {'probesize': '32', 'analyzeduration': '1', 'fpsprobesize': '0'}
# The probe size bounds the search for the program table. FFmpeg's parser would delay each frame
# by one more, and is not needed if a PES packet, which holds one frame, is never split.
_MPEGTS_OPTIONS = _MIN_PROBE_OPTIONS | {
    'probesize': str(8 << 20),
    'scan_all_pmts': '0',
    'fflags': '+noparse+nofillin',
    'max_packet_size': str(8 << 20),
}
# After this long, the sender may restart with other programs or another protocol.
_MPEGTS_TIMEOUT_S = 1.0
# In order of preference: USB 2 has the bandwidth for 1080p30 only with compression.
_DEVICE_FORMATS = {'mjpeg': 'mjpeg', 'h264': 'h264', 'raw': 'rawvideo'}
_TLS_FAILURE_MESSAGE = (
    'the TLS handshake failed, probably because the certificate is self-signed, expired or for '
    'another host; end the URL with #ca_file=CAMERA.pem to trust that certificate, '
    'or with #tls_verify=0 to skip verification'
)


def open_connection(source: LiveSource, stop: threading.Event) -> Connection:
    """Connect to `source` and yield each encoded frame with its decoder.

    OSError and FFmpegError are transient and may be retried. InputError is fatal.
    """
    if isinstance(source, RtpSource):
        return _receive_udp(source, stop)
    container = _open_device(source) if isinstance(source, V4l2Source) else _open_rtsp(source)
    return _demux_frames(container, stop)


def _receive_udp(source: RtpSource, stop: threading.Event) -> Connection:
    # Without SO_REUSEADDR, bind fails if any other socket uses the port. The socket stays bound
    # during outages, so a sender can restart.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
        try:
            udp_socket.bind((source.host, source.port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise InputError(
                    f"{source}: another program has bound this port, possibly the pilot's; "
                    f'{SECOND_STREAM_HINT} that is free'
                ) from None
            raise
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)
        udp_socket.settimeout(_POLL_INTERVAL_S)
        while not stop.is_set():
            yield from _receive_rtp(udp_socket, stop)
            with suppress(av.FFmpegError):  # The datagram was a stray one, or the stream has ended.
                reader = _MpegtsReader(udp_socket, stop)
                yield from _demux_frames(open_input(reader, 'mpegts', _MPEGTS_OPTIONS), stop)


def _receive_rtp(udp_socket: socket.socket, stop: threading.Event) -> Connection:
    """Yield the frames of an RTP stream, until MPEG-TS arrives in its place."""
    decoders = {
        'h264': av.CodecContext.create('h264', 'r'),
        'hevc': av.CodecContext.create('hevc', 'r'),
    }
    depacketizer = RtpDepacketizer()
    last_frame_s = -math.inf
    while not stop.is_set():
        with suppress(TimeoutError):
            datagram = udp_socket.recv(_MAX_DATAGRAM_BYTES)
            if extract_mpegts(datagram) and time.monotonic() - last_frame_s > _MPEGTS_TIMEOUT_S:
                return
            for frame in depacketizer.add_packet(datagram):
                last_frame_s = time.monotonic()
                yield decoders[depacketizer.codec_name], frame


class _MpegtsReader(io.RawIOBase):
    """The MPEG-TS that arrives on a socket, as a file that ends when the stream does."""

    def __init__(self, udp_socket: socket.socket, stop: threading.Event) -> None:
        self._socket = udp_socket
        self._stop_event = stop
        self._unread = b''
        self._last_datagram_s = time.monotonic()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        while not (self._unread or self._stop_event.is_set()):
            with suppress(TimeoutError):
                self._unread = extract_mpegts(self._socket.recv(_MAX_DATAGRAM_BYTES))
            if self._unread:
                self._last_datagram_s = time.monotonic()
            elif time.monotonic() - self._last_datagram_s > _MPEGTS_TIMEOUT_S:
                break
        data = self._unread[:size]
        self._unread = self._unread[size:]
        return data


def _open_rtsp(source: RtspSource) -> av.container.InputContainer:
    options = {
        'rtsp_transport': source.transport,
        'allowed_media_types': 'video',
        # PyAV's own timeout calls back into Python, even during interpreter shutdown.
        'timeout': str(_RTSP_TIMEOUT_S * 10**6),
        'buffer_size': str(_SOCKET_BUFFER_BYTES),
        # FFmpeg allocates UDP ports from 5000 upward, which includes the pilot's port.
        'min_port': '33000',
    }
    uses_tls = source.url.startswith('rtsps:')
    if uses_tls:
        options |= _get_tls_options(source)
    try:
        return open_input(source.url, 'rtsp', _MIN_PROBE_OPTIONS | options)
    except av.FFmpegError as error:
        # FFmpeg reports a rejected certificate, like any failed handshake, only as EIO.
        if uses_tls and source.tls_verify and error.errno == errno.EIO:
            raise OSError(errno.EIO, _TLS_FAILURE_MESSAGE) from None
        raise


def _get_tls_options(source: RtspSource) -> dict[str, str]:
    # Explicit, since Humble's PyAV 17 does not verify by default.
    options = {'tls_verify': str(int(source.tls_verify))}
    # The GnuTLS in PyAV's wheels looks for the trust store in /etc/pki, which Ubuntu lacks.
    if ca_file := source.ca_file or ssl.get_default_verify_paths().cafile:
        options['ca_file'] = str(ca_file)
    return options


def _generate_device_options(source: V4l2Source) -> Iterator[dict[str, str]]:
    size = {'video_size': source.size} if source.size else {}
    rate = {'framerate': f'{source.rate_hz:g}'} if source.rate_hz else {}
    for name, input_format in _DEVICE_FORMATS.items():
        if source.format in ('auto', name):
            yield _MIN_PROBE_OPTIONS | size | rate | {'input_format': input_format}


def _open_device(source: V4l2Source) -> av.container.InputContainer:
    *preferred_options, last_options = _generate_device_options(source)
    for options in preferred_options:
        with suppress(av.FFmpegError):
            return av.open(source.path, 'r', 'v4l2', container_options=options)
    return av.open(source.path, 'r', 'v4l2', container_options=last_options)


def _demux_frames(container: av.container.InputContainer, stop: threading.Event) -> Connection:
    with container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise OSError(errno.ENODATA, 'the source has no video stream that FFmpeg can decode')
        stream = container.streams.video[0]
        decoder = stream.codec_context
        time_base_s = float(to_fraction(stream.time_base) or 0)
        for packet in container.demux(stream):
            if stop.is_set():
                return
            if packet.size:
                # Copy the data to release the device's buffer at once; V4L2 has only a few.
                data = bytes(packet)
                stamp_s = None if packet.pts is None else packet.pts * time_base_s
                # Without its parser, FFmpeg flags no keyframe in MPEG-TS.
                is_keyframe = packet.is_keyframe or (
                    decoder.name in (H264, H265)
                    and PacketHeaders.from_data(decoder.name, data).is_entry_point
                )
                yield decoder, EncodedFrame(data, is_keyframe, stamp_s)

"""A simulated RTP camera and a receiver, which identify each frame by a barcode in its pixels."""

import select
import socket
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice
from types import SimpleNamespace

import av
import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.media.capture.rtp import CLOCK_RATE_HZ, RtpDepacketizer
from cmnet_ros.media.pyav import create_packet

LOOPBACK = '127.0.0.1'
CLIP_LENGTH = 128
_BARCODE_BITS = 7
_MIN_BARCODE_CONTRAST = 40
# As a BlueROV2's camera: High profile in one slice, no B-frames, 6 Mbit/s.
_CAMERA_OPTIONS = {
    'preset': 'superfast',
    'x264-params': 'bframes=0:keyint=32:scenecut=0:repeat-headers=1:bitrate=6000',
}
_SENSOR_NOISE_LEVELS = 4
_SOCKET_BUFFER_BYTES = 4 << 20
_MAX_DATAGRAM_BYTES = 1400
_MARKER_BIT = 0x80

Clip = list[list[bytes]]
"""The RTP datagrams of each frame."""


def encode_clip(frames: list[Pixels], rate_hz: int) -> Clip:
    """Encode `CLIP_LENGTH` frames with noise and barcodes, playing `frames` forward and back."""
    datagrams: list[bytes] = []
    sink = SimpleNamespace(write=lambda datagram: datagrams.append(bytes(datagram)))
    height, width, _ = frames[0].shape
    rng = np.random.default_rng(0)
    options = {'rtpflags': 'skip_rtcp'}
    with av.open(sink, 'w', 'rtp', options, buffer_size=_MAX_DATAGRAM_BYTES) as container:
        stream = container.add_stream('libx264', rate_hz, dict(_CAMERA_OPTIONS))
        codec = stream.codec_context
        codec.width = width - width % 2
        codec.height = height - height % 2
        codec.thread_type = 'FRAME'
        noise = rng.integers(_SENSOR_NOISE_LEVELS, size=frames[0].shape, dtype=np.uint8)
        for index, rgb in enumerate(islice(cycle(frames + frames[::-1]), CLIP_LENGTH)):
            pixels = rgb ^ np.roll(noise, rng.integers(noise.size))
            for bit, cells in enumerate(_get_barcode_cells(pixels)):
                cells[index >> bit & 1][:] = 255
                cells[1 - (index >> bit & 1)][:] = 0
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, 'rgb24')))
        container.mux(stream.encode())
    clip: Clip = [[]]
    for datagram in datagrams:
        clip[-1].append(datagram)
        if datagram[1] & _MARKER_BIT:
            clip.append([])
    return clip[:-1]


def _get_barcode_cells(pixels: Pixels) -> Iterator[tuple[Pixels, Pixels]]:
    """Yield two cells for each bit, along the top edge. The brighter one is the bit's value."""
    side = max(4, pixels.shape[1] // 60)
    for left in range(0, _BARCODE_BITS * side, side):
        yield pixels[:side, left : left + side], pixels[side : 2 * side, left : left + side]


def _read_barcode(frame: av.VideoFrame) -> int | None:
    luma = np.asarray(frame.to_ndarray(), np.uint8)
    differences = [one.mean() - zero.mean() for zero, one in _get_barcode_cells(luma)]
    if min(map(abs, differences)) < _MIN_BARCODE_CONTRAST:
        return None
    return sum(int(difference > 0) << bit for bit, difference in enumerate(differences))


@dataclass
class RtpLoop:
    """Sends `clip` in a loop to `input_port`, and records what comes back to `udp_socket`."""

    clip: Clip
    udp_socket: socket.socket
    input_port: int
    send_times_s: list[float] = field(default_factory=list)
    """When the last packet of each frame was sent."""
    received: list[tuple[float, bytes]] = field(default_factory=list)
    _sequence: int = 0

    def __post_init__(self) -> None:
        self.udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)

    def send_frame(self) -> None:
        timestamp = round(time.monotonic() * CLOCK_RATE_HZ) % 2**32
        for datagram in self.clip[len(self.send_times_s) % CLIP_LENGTH]:
            self._sequence = (self._sequence + 1) % 2**16
            packet = datagram[:2] + struct.pack('!HI', self._sequence, timestamp) + datagram[8:]
            # Read before the call, which may hand this core to the receiving process.
            time_s = time.monotonic()
            self.udp_socket.sendto(packet, (LOOPBACK, self.input_port))
        self.send_times_s.append(time_s)

    def receive_frame(self, deadline_s: float) -> bool:
        """Receive until the last packet of a frame. Return False if `deadline_s` comes first."""
        while (timeout_s := deadline_s - time.monotonic()) > 0:
            if select.select([self.udp_socket], [], [], timeout_s)[0]:
                datagram = self.udp_socket.recv(_MAX_DATAGRAM_BYTES)
                self.received.append((time.monotonic(), datagram))
                if datagram[1] & _MARKER_BIT:
                    return True
        return False

    def stream_frames(self, frame_count: int, rate_hz: float) -> None:
        start_s = time.monotonic()
        for index in range(1, frame_count + 1):
            self.send_frame()
            while self.receive_frame(start_s + index / rate_hz):
                pass

    def compute_delays_s(self) -> dict[int, float]:
        """Decode what was received, and return the delay of each frame by its index."""
        depacketizer = RtpDepacketizer()
        decoder = av.CodecContext.create('h264', 'r')
        delays_s: dict[int, float] = {}
        index = None
        for time_s, datagram in self.received:
            for encoded in depacketizer.add_packet(datagram):
                for frame in decoder.decode(create_packet(encoded.data)):
                    if (code := _read_barcode(frame)) is None:
                        continue
                    if index is None:
                        latest = int(np.searchsorted(self.send_times_s, time_s)) - 1
                        index = latest - (latest - code) % CLIP_LENGTH
                    # Counting forward, a delay that grows past the clip's length is still seen.
                    index += (code - index) % CLIP_LENGTH
                    delays_s.setdefault(index, time_s - self.send_times_s[index])
        return delays_s

"""An RTP receiver, and the colors by which tests recognize a frame."""

import socket
import threading
from contextlib import suppress

import av
import numpy as np
from media.capture.stream_senders import LOOPBACK
from polling import wait_until

from cmnet_ros.media.capture.rtp import RtpDepacketizer
from cmnet_ros.media.pyav import create_packet


def is_no_signal(pixels):
    """Return whether RGB `pixels` are dark red in a corner, with white text in the middle."""
    red, green, blue = pixels[0, 0]
    return red > 80 and max(green, blue) < 30 and (pixels.min(axis=2) > 150).any()


class RtpReceiver(threading.Thread):
    """Decodes what arrives at `url` into `images`, as RGB."""

    def __init__(self):
        super().__init__(daemon=True)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self._socket.bind((LOOPBACK, 0))
        self._socket.settimeout(0.02)
        self._is_closed = False
        self.url = f'udp://{LOOPBACK}:{self._socket.getsockname()[1]}'
        self.datagrams = []
        self.images = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._is_closed = True
        self.join()
        self._socket.close()

    def run(self):
        depacketizer = RtpDepacketizer()
        decoder = av.CodecContext.create('h264', 'r')
        while not self._is_closed:
            with suppress(TimeoutError, av.InvalidDataError):
                self.datagrams.append(self._socket.recv(1 << 16))
                for encoded in depacketizer.add_packet(self.datagrams[-1]):
                    for frame in decoder.decode(create_packet(encoded.data)):
                        self.images.append(np.array(frame.to_ndarray(format='rgb24')))

    def wait_for_image(self, condition, on_poll=lambda: None):
        """Return the first image from now on that satisfies `condition`."""
        start = len(self.images)
        return wait_until(lambda: list(filter(condition, self.images[start:])), on_poll)[0]

"""Independent programs, each started after the stream, must show its colors."""

import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from background_thread import run_in_thread
from media.capture.stream_senders import LOOPBACK, SAND, find_free_port, has_color
from polling import TIMEOUT_S, wait_until

from cmnet_ros.media.capture.destinations import parse_destination
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline.video_output import VideoOutput
from cmnet_ros.settings.definitions import Settings

SHAPE = 180, 320, 3
FFMPEG = 'ffmpeg -nostdin -loglevel quiet -probesize 32 -analyzeduration 1 -threads 1'
TO_RGB = '-f rawvideo -pix_fmt rgb24 -vsync passthrough -'
# The elements and properties of GstSourceFactory.cc and GstVideoReceiver.cc in QGroundControl.
QGC_UDP_SOURCE = (
    'udpsrc uri=udp://{host}:{port} '
    'caps=application/x-rtp,media=video,clock-rate=90000,encoding-name=H264'
)
QGC_JITTER_BUFFER = 'rtpjitterbuffer latency=80 do-lost=true drop-on-latency=true'
QGC_DECODER = 'parsebin ! queue ! decodebin3'
# Through 16 bits, since the direct conversion darkens each channel by up to five levels.
GSTREAMER_TO_RGB = (
    'videoconvert ! video/x-raw,format=ARGB64 ! '
    'videoconvert dither=none ! video/x-raw,format=RGB ! fdsink sync=false'
)
MEDIAMTX_CONFIG = """
rtspAddress: {host}:{port}
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers:
  - {{user: pilot, pass: 'p@ss#word', permissions: [{{action: publish}}]}}
  - {{user: any, permissions: [{{action: read}}]}}
paths:
  enhanced:
"""


def require_programs(*names):
    missing = [name for name in names if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f'{" and ".join(missing)} is not installed')


@contextmanager
def run_program(command, **options):
    with subprocess.Popen(command.split(), stdout=subprocess.PIPE, **options) as process:
        timer = threading.Timer(TIMEOUT_S, process.kill)
        timer.start()
        try:
            yield process
        finally:
            timer.cancel()
            process.kill()


@contextmanager
def stream_video(url, warn=pytest.fail):
    """Send sand-colored frames with a patch of noise, so that each takes several packets."""

    def write_frames(stop_event):
        rng = np.random.default_rng(0)
        pixels = np.full(SHAPE, SAND, np.uint8)
        while not stop_event.wait(1 / 30):
            pixels[64:112, 64:128] = rng.integers(256, size=(48, 64, 3))
            output.write_frame(ImageBuffer(pixels), time.monotonic())

    settings = Settings(video__bitrate_kbps=1000, video__width=SHAPE[1])
    output = VideoOutput(lambda: settings, warn, parse_destination(url))
    with closing(output), run_in_thread(write_frames):
        yield output


def check_program_shows_video(command):
    frame_bytes = np.prod(SHAPE)
    with run_program(command) as process:
        images = (
            np.frombuffer(data, np.uint8).reshape(SHAPE)
            for data in iter(lambda: process.stdout.read(frame_bytes), b'')
        )
        matches = (pixels for pixels in images if has_color(pixels, SAND))
        first, second = next(matches), next(matches)
    assert not np.array_equal(first, second)


@require_programs('gst-launch-1.0')
@pytest.mark.parametrize('is_low_latency_mode', [False, True])
def test_the_gstreamer_pipeline_of_qgroundcontrol_shows_the_video(is_low_latency_mode):
    port = find_free_port()
    elements = [QGC_UDP_SOURCE.format(host=LOOPBACK, port=port), QGC_DECODER, GSTREAMER_TO_RGB]
    if not is_low_latency_mode:
        elements.insert(1, QGC_JITTER_BUFFER)
    with stream_video(f'udp://{LOOPBACK}:{port}') as output:
        wait_until(lambda: output.encoder.name)
        check_program_shows_video(f'gst-launch-1.0 --quiet {" ! ".join(elements)}')


@require_programs('ffmpeg')
def test_ffmpeg_shows_the_video_from_a_generic_session_description(tmp_path):
    port = find_free_port()
    sdp = tmp_path / 'video.sdp'
    sdp.write_text(f'v=0\nc=IN IP4 {LOOPBACK}\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n')
    source = f'-protocol_whitelist file,udp,rtp -localaddr {LOOPBACK} -i {sdp}'
    with stream_video(f'udp://{LOOPBACK}:{port}') as output:
        wait_until(lambda: output.encoder.name)
        check_program_shows_video(f'{FFMPEG} {source} {TO_RGB}')


@require_programs('mediamtx', 'ffmpeg')
def test_mediamtx_serves_the_video_after_a_late_start_and_after_a_restart(tmp_path):
    port = find_free_port(socket.SOCK_STREAM)
    config = tmp_path / 'mediamtx.yml'
    config.write_text(MEDIAMTX_CONFIG.format(host=LOOPBACK, port=port))
    address = f'{LOOPBACK}:{port}/enhanced'
    warnings = []
    with ExitStack() as stack:
        output = stack.enter_context(
            stream_video(f'rtsp://pilot:p@ss#word@{address}', warnings.append)
        )
        for _ in range(2):
            wait_until(lambda: warnings and not output.has_consumers)
            with run_program(f'mediamtx {config}', cwd=tmp_path):
                wait_until(lambda: output.has_consumers)
                check_program_shows_video(
                    f'{FFMPEG} -rtsp_transport tcp -i rtsp://{address} {TO_RGB}'
                )
    assert not any('word' in warning for warning in warnings)

import errno
import io
import os
import re
import threading
from contextlib import suppress
from itertools import chain
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from media.capture.stream_senders import mux_datagrams
from media.video.packet_streams import decode_frames, encode_packets, make_moving_frame
from polling import wait_until

from cmnet_ros.live.recorder import Recorder
from cmnet_ros.media.capture import recording_file
from cmnet_ros.media.capture.receiver import ReceivedPacket
from cmnet_ros.media.capture.rtp import RtpDepacketizer
from cmnet_ros.media.video.encoder import EncodedFrame

RATE_HZ = 30
SUFFIXES = '.mkv', '.mp4', '.ts'


def add_packets(recorder, codec, packets, start_s=100.0, extradata=None, get_stamp_s=None):
    decoder = SimpleNamespace(name=codec, extradata=extradata)
    for position, (index, data, is_keyframe) in enumerate(packets):
        stamp_s = get_stamp_s(index) if get_stamp_s else 7 + index / RATE_HZ
        encoded = EncodedFrame(data, is_keyframe, stamp_s)
        recorder.add_packet(ReceivedPacket(start_s + position / RATE_HZ, decoder, encoded))


def start_recorder(path):
    recorder = Recorder(path, log=str)
    recorder.start()
    return recorder


def record_packets(path, codec, packets, **options):
    recorder = start_recorder(path)
    add_packets(recorder, codec, packets, **options)
    recorder.close()
    return recorder


def read_frames(source):
    frames = []
    with av.open(source) as container, suppress(av.InvalidDataError):
        frames.extend(container.decode(video=0))
    return frames


def get_pixels(frames):
    return [frame.to_ndarray().tobytes() for frame in frames]


def decode_pixels(codec, packets):
    return get_pixels(decode_frames(codec, (packet.data for packet in packets)))


@pytest.mark.parametrize('suffix', SUFFIXES)
@pytest.mark.parametrize(
    ('codec', 'parameters'), [('h264', ''), ('h264', 'bframes=3'), ('hevc', 'bframes=2:open-gop=0')]
)
def test_a_recording_has_the_exact_frames_and_times_from_its_first_keyframe(
    tmp_path, suffix, codec, parameters
):
    packets = encode_packets(codec, parameters=parameters)
    recorder = record_packets(tmp_path / f'dive{suffix}', codec, packets[4:])
    frames = read_frames(recorder.path)
    assert recorder.error == ''
    assert get_pixels(frames) == decode_pixels(codec, packets)[10:]
    assert np.diff([frame.time for frame in frames]) == pytest.approx(1 / RATE_HZ, abs=0.002)
    with av.open(recorder.path) as container:
        assert float(container.streams.video[0].base_rate) == pytest.approx(RATE_HZ, abs=0.5)


@pytest.mark.parametrize('suffix', SUFFIXES)
def test_what_was_synced_before_a_power_cut_is_playable(tmp_path, suffix, monkeypatch):
    path = tmp_path / f'dive{suffix}'
    synced = []
    monkeypatch.setattr(os, 'fsync', lambda _: synced.append(path.read_bytes()))
    packets = encode_packets(count=100)
    record_packets(path, 'h264', packets)
    last_periodic_sync = synced[-2]
    for content in last_periodic_sync, last_periodic_sync[:-101]:
        pixels = get_pixels(read_frames(io.BytesIO(content)))
        assert pixels[:60] == decode_pixels('h264', packets)[:60]


def test_an_existing_file_is_kept_and_each_start_gets_a_new_name(tmp_path):
    path = tmp_path / 'dive.mkv'
    path.write_bytes(b'yesterday')
    recorder = Recorder(path, log=str)
    for expected_name in 'dive-2.mkv', 'dive-3.mkv':
        recorder.start()
        add_packets(recorder, 'h264', encode_packets())
        recorder.close()
        assert recorder.path.name == expected_name
        assert len(read_frames(recorder.path)) == 30
    assert path.read_bytes() == b'yesterday'


def test_a_new_size_or_codec_starts_a_new_file_and_a_new_profile_does_not(tmp_path):
    recorder = start_recorder(tmp_path / 'dive.ts')
    add_packets(recorder, 'h264', encode_packets())
    add_packets(recorder, 'h264', encode_packets(parameters='cabac=0:8x8dct=0'), start_s=103)
    add_packets(recorder, 'h264', encode_packets(size=(96, 48)), start_s=105)
    add_packets(recorder, 'hevc', encode_packets('hevc', size=(96, 48)), start_s=107)
    recorder.close()
    files = [read_frames(tmp_path / name) for name in ('dive.ts', 'dive-2.ts', 'dive-3.ts')]
    assert [(len(frames), frames[-1].width) for frames in files] == [(60, 64), (30, 96), (30, 96)]


@pytest.mark.parametrize('is_in_band', [True, False])
def test_parameter_sets_that_were_sent_only_once_are_recorded(tmp_path, is_in_band):
    packets = encode_packets()
    headers = packets[10].data[: packets[10].data.index(b'\0\0\1\x65')]
    stripped = [packet._replace(data=packet.data.removeprefix(headers)) for packet in packets]
    recorder = Recorder(tmp_path / 'dive.mp4', log=str)
    add_packets(recorder, 'h264', packets[:5] if is_in_band else [])
    recorder.start()
    add_packets(recorder, 'h264', stripped[5:], extradata=None if is_in_band else headers)
    recorder.close()
    assert get_pixels(read_frames(recorder.path)) == decode_pixels('h264', packets)[10:]


@pytest.mark.parametrize('codec', ['h264', 'hevc'])
def test_parameter_sets_that_rtp_sends_as_separate_frames_are_recorded(tmp_path, codec):
    packets = encode_packets(codec, parameters='open-gop=0')
    nal_units = [
        packet._replace(data=b'\0\0\0\1' + unit)
        for packet in packets
        for unit in re.split(b'\0{2,3}\1', packet.data)[1:]
    ]
    depacketizer = RtpDepacketizer()
    received = [
        (round(frame.stamp_s * RATE_HZ), frame.data, frame.is_keyframe)
        for datagram in chain(*mux_datagrams('rtp', codec, nal_units))
        for frame in depacketizer.add_packet(datagram)
    ]
    recorder = record_packets(tmp_path / 'dive.mkv', codec, received)
    assert recorder.path
    # The depacketizer discards the first VPS of H.265, since it detects the codec from the SPS.
    assert get_pixels(read_frames(recorder.path))[-20:] == decode_pixels(codec, packets)[10:]


@pytest.mark.parametrize(
    'get_stamp_s',
    [lambda index: (47721.5 + index / RATE_HZ) % 47721.86, lambda _: None, lambda _: 5.0],
    ids=['wraparound', 'missing', 'constant'],
)
def test_arrival_times_bridge_a_faulty_clock(tmp_path, get_stamp_s):
    path = tmp_path / 'dive.mkv'
    record_packets(path, 'h264', encode_packets(), get_stamp_s=get_stamp_s)
    times_s = [frame.time for frame in read_frames(path)]
    assert np.diff(times_s) == pytest.approx([1 / RATE_HZ] * 29, abs=0.002)


def test_mjpeg_is_recorded_except_to_mpegts(tmp_path):
    images = (cv2.imencode('.jpg', make_moving_frame(index))[1].tobytes() for index in range(5))
    packets = [(index, data, True) for index, data in enumerate(images)]
    for name in 'dive.mkv', 'dive.mp4':
        assert len(read_frames(record_packets(tmp_path / name, 'mjpeg', packets).path)) == 5
    assert 'cannot hold MJPEG' in record_packets(tmp_path / 'dive.ts', 'mjpeg', packets).error


def test_a_new_mjpeg_size_starts_a_new_file(tmp_path):
    frames = (make_moving_frame(index, width) for index, width in enumerate([64] * 3 + [96] * 2))
    images = (cv2.imencode('.jpg', pixels)[1].tobytes() for pixels in frames)
    packets = [(index, data, True) for index, data in enumerate(images)]
    record_packets(tmp_path / 'dive.mkv', 'mjpeg', packets)
    widths = {
        path.name: [frame.width for frame in read_frames(path)] for path in tmp_path.iterdir()
    }
    assert widths == {'dive.mkv': [64] * 3, 'dive-2.mkv': [96] * 2}


def test_uncompressed_video_stops_the_recording_without_a_file(tmp_path):
    recorder = record_packets(tmp_path / 'dive.mkv', 'rawvideo', [(0, bytes(96), True)])
    assert 'the camera sends rawvideo' in recorder.error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize('suffix', SUFFIXES)
def test_a_full_disk_stops_the_recording_and_keeps_what_was_written(tmp_path, suffix, monkeypatch):
    def write_with_limit(descriptor, data):
        if not (free_bytes := 16_000 - os.fstat(descriptor).st_size):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return os.write(descriptor, data[:free_bytes])

    path = tmp_path / f'dive{suffix}'
    monkeypatch.setattr(
        recording_file, 'os', SimpleNamespace(write=write_with_limit, fsync=os.fsync)
    )
    recorder = start_recorder(path)
    add_packets(recorder, 'h264', encode_packets(count=200))
    wait_until(lambda: not recorder.is_recording)
    assert recorder.error == 'recording stopped: No space left on device; check the disk'
    assert 10 < len(read_frames(str(path))) < 200


def test_a_blocked_disk_stops_the_recording_without_blocking_the_caller(tmp_path, monkeypatch):
    is_disk_ready = threading.Event()
    monkeypatch.setattr(os, 'fsync', lambda _: is_disk_ready.wait())
    recorder = start_recorder(tmp_path / 'dive.mkv')
    add_packets(recorder, 'h264', encode_packets() * 12)
    assert not recorder.is_recording
    assert 'too slow' in recorder.error
    is_disk_ready.set()
    recorder.close()
    assert len(read_frames(recorder.path)) >= 300
    recorder.start()
    assert recorder.error == ''
    recorder.close()

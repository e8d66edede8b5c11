import struct
import wave
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from offline.video_helpers import get_frame_index, get_video_packet_ranges, write_clip

from cmnet_ros.errors import InputError
from cmnet_ros.media.capture import playback
from cmnet_ros.media.video.frames import decode_video, get_display_size, read_video, write_video

RED = 200, 40, 30
# Luma coefficients (Kr, Kb) and matrix code points, from ITU-T H.273.
BT709 = (0.2126, 0.0722)
BT601 = (0.299, 0.114)
TAG_709 = 1
UNTAGGED = 2
TAG_601 = 6


def make_solid_image(level, shape=(48, 64)):
    return np.full((*shape, 3), level, np.uint8)


def write_red_video(path, luma_coefficients, tag, full_range, size):
    (red, green, blue) = np.divide(RED, 255)
    (kr, kb) = luma_coefficients
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    chroma = np.array([(blue - luma) / (1 - kb), (red - luma) / (1 - kr)]) / 2
    y = 255 * luma if full_range else 16 + 219 * luma
    frame = av.VideoFrame(*size, 'yuv420p')
    levels = y, *(128 + (255 if full_range else 224) * chroma)
    for plane, level in zip(frame.planes, levels, strict=True):
        plane.update(bytes([round(level)]) * plane.buffer_size)
    with av.open(str(path), 'w') as container:
        stream = container.add_stream('libx264', 30, {'qp': '0'}, width=size[0], height=size[1])
        stream.codec_context.colorspace = tag
        stream.codec_context.color_range = 2 if full_range else 1
        container.mux(stream.encode(frame) + stream.encode())


@pytest.mark.parametrize('full_range', [False, True])
@pytest.mark.parametrize(
    ('luma_coefficients', 'tag', 'size'),
    [
        (BT709, TAG_709, (64, 48)),
        (BT601, TAG_601, (1280, 720)),
        (BT709, UNTAGGED, (1280, 720)),
        (BT601, UNTAGGED, (640, 480)),
    ],
)
def test_the_color_matrix_follows_the_tags_or_defaults_by_resolution(
    tmp_path, luma_coefficients, tag, size, full_range
):
    write_red_video(tmp_path / 'red.mp4', luma_coefficients, tag, full_range, size)
    [(_, rgb)] = read_video(tmp_path / 'red.mp4')
    assert np.abs(rgb.astype(int) - RED).max() <= 3


def test_a_round_trip_works_with_a_colon_in_the_file_name(tmp_path, monkeypatch):
    write_video(
        tmp_path / 'dive10:30.mp4', [(0, make_solid_image(RED)), (0.25, make_solid_image(90))], 30
    )
    monkeypatch.chdir(tmp_path)
    times_s, images = zip(*read_video(Path('dive10:30.mp4')), strict=True)
    assert times_s == pytest.approx((0, 0.25), abs=0.002)
    assert (
        np.abs(np.subtract(images, [make_solid_image(RED), make_solid_image(90)], dtype=int)).max()
        <= 4
    )


def test_the_display_matrix_is_applied(tmp_path):
    path = tmp_path / 'phone.mp4'
    pixels = make_solid_image(0)
    pixels[:, :32] = 255
    write_video(path, [(0, pixels)], 30)
    # The display matrix (ISO 14496-12) for 90 degrees clockwise: left becomes top.
    content = bytearray(path.read_bytes())
    struct.pack_into('!5i', content, content.index(b'tkhd') + 44, 0, 1 << 16, 0, -1 << 16, 0)
    path.write_bytes(content)
    [(_, rgb)] = read_video(path)
    [(_, frame)] = decode_video(path)
    assert rgb.shape[1::-1] == get_display_size(frame) == (48, 64)
    assert rgb[:24].min() > 240 > 15 > rgb[40:].max()


@pytest.mark.parametrize('name', ['missing.mp4', 'empty.mp4', 'log.txt', 'audio.wav', '.'])
def test_a_file_without_video_is_rejected(tmp_path, name):
    (tmp_path / 'empty.mp4').touch()
    (tmp_path / 'log.txt').write_text('depth 12 m\n' * 500)
    with wave.open(str(tmp_path / 'audio.wav'), 'w') as audio_file:
        audio_file.setparams((1, 2, 8000, 0, 'NONE', ''))
        audio_file.writeframes(bytes(1600))
    with pytest.raises(InputError, match='choose a video file'):
        next(read_video(tmp_path / name))


def write_truncated_clip(path, frame_count):
    """Write a 20-frame MP4 that ends in the middle of frame `frame_count`."""
    write_clip(path, muxer={'movflags': 'faststart'}, options={'bf': '0'})
    offset, size = get_video_packet_ranges(path)[frame_count]
    path.write_bytes(path.read_bytes()[: offset + size // 2])
    return path


def test_a_truncated_file_is_decoded_up_to_the_truncation_with_a_warning(tmp_path, caplog):
    path = write_truncated_clip(tmp_path / 'a.mp4', 7)
    assert [get_frame_index(frame) for _, frame in decode_video(path)] == list(range(7))
    assert caplog.messages == [f'{path}: is truncated or corrupt; recovered 7 frames, up to 0.3 s']


def test_decoding_continues_after_a_corrupt_packet(tmp_path):
    path = write_clip(tmp_path / 'a.mov', codec='mjpeg', pix_fmt='yuvj420p')
    offset, size = get_video_packet_ranges(path)[5]
    content = bytearray(path.read_bytes())
    content[offset : offset + size] = bytes(size)
    path.write_bytes(content)
    warnings = []
    indexes = [get_frame_index(frame) for _, frame in decode_video(path, warnings.append)]
    assert indexes == [*range(5), *range(6, 20)]
    assert warnings == [f'{path}: is truncated or corrupt; recovered 19 frames, up to 0.8 s']


def test_a_stream_without_timestamps_is_timed_by_its_frame_rate(tmp_path):
    path = write_clip(tmp_path / 'a.h264', 3, options={'x264-params': 'force-cfr=1'})
    assert [time_s for time_s, _ in decode_video(path, pytest.fail)] == [0, 0.04, 0.08]


class FakeClock:
    """Replaces both the `time` module and the stop event. `wait` advances the time."""

    now_s = 0.0

    def monotonic(self):
        return self.now_s

    def wait(self, timeout_s):
        self.now_s += max(0, timeout_s)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(playback, 'time', fake_clock := FakeClock())
    return fake_clock


def get_intervals_s(frames, count):
    times_s = [time_s for time_s, _ in islice(frames, count + 1)]
    return np.diff(times_s)


def test_playback_loops_at_the_recorded_intervals(tmp_path, clock):
    write_video(tmp_path / 'a.mkv', [(time_s, make_solid_image(0)) for time_s in (7, 7.1, 7.4)], 30)
    frames = playback.play_video_loop(tmp_path / 'a.mkv', clock, pytest.fail)
    assert get_intervals_s(frames, 5) == pytest.approx([0.1, 0.3, 0.3, 0.1, 0.3], abs=0.002)


def test_playback_emits_no_burst_after_a_stall(tmp_path, clock):
    write_video(tmp_path / 'a.mkv', [(index / 5, make_solid_image(0)) for index in range(9)], 5)
    frames = playback.play_video_loop(tmp_path / 'a.mkv', clock, pytest.fail)
    next(frames)
    clock.wait(10)
    assert get_intervals_s(frames, 3)[1:] == pytest.approx([0.2, 0.2], abs=0.002)


def test_playback_loops_a_truncated_file_and_warns_once(tmp_path, clock):
    path = write_truncated_clip(tmp_path / 'a.mp4', 2)
    warnings = []
    frames = playback.play_video_loop(path, clock, warnings.append)
    assert [get_frame_index(frame) for _, frame in islice(frames, 6)] == [0, 1] * 3
    assert warnings == [f'{path}: is truncated or corrupt; recovered 2 frames, up to 0.1 s']

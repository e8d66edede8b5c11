import random
import re

import pytest
from offline.video_helpers import (
    RecordingProgress,
    decode_frames,
    get_frame_index,
    get_video_packet_ranges,
    write_clip,
)

from cmnet_ros.errors import InputError
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.videos import enhance_video
from cmnet_ros.settings.definitions import Settings

PASS_THROUGH_JOB = Job(Settings(enabled=False))
CLIP_FORMATS = [
    ('a.mp4', {'muxer': {'movflags': 'faststart'}, 'audio_tracks': [('aac', 48000, 'mono')]}),
    ('a.mp4', {'muxer': {'movflags': 'empty_moov', 'frag_duration': '200000'}}),
    ('a.mkv', {'audio_tracks': [('pcm_s16le', 8000, 'mono')]}),
    ('a.avi', {'codec': 'mjpeg', 'pix_fmt': 'yuvj420p'}),
    ('a.ts', {'audio_tracks': [('ac3', 48000, 'mono')]}),
    ('a.h264', {}),
]


@pytest.mark.parametrize('intact_count', [7, 13, 18])
@pytest.mark.parametrize(('name', 'options'), CLIP_FORMATS)
def test_a_truncated_file_is_recovered_with_a_warning(tmp_path, name, options, intact_count):
    source = write_clip(tmp_path / name, **options, options={'bf': '0'})
    offset, size = get_video_packet_ranges(source)[intact_count]
    source.write_bytes(source.read_bytes()[: offset + size // 2])
    enhance_video(source, tmp_path / 'out.mp4', PASS_THROUGH_JOB, progress := RecordingProgress())
    frames = decode_frames(tmp_path / 'out.mp4')
    assert [get_frame_index(frame) for frame in frames[:intact_count]] == list(range(intact_count))
    assert (
        f'{source}: is truncated or corrupt; recovered {len(frames)} frames' in progress.warnings[0]
    )


def test_truncation_at_a_packet_boundary_is_detected(tmp_path):
    source = write_clip(tmp_path / 'a.mp4', muxer={'movflags': 'faststart'})
    source.write_bytes(source.read_bytes()[: get_video_packet_ranges(source)[9][0]])
    enhance_video(source, tmp_path / 'out.mp4', PASS_THROUGH_JOB, progress := RecordingProgress())
    assert len(decode_frames(tmp_path / 'out.mp4')) == 9
    assert 'recovered 9 frames' in progress.warnings[0]


def test_an_mp4_without_an_index_is_rejected_with_a_hint(tmp_path):
    source = write_clip(tmp_path / 'a.mp4')
    source.write_bytes(source.read_bytes().partition(b'moov')[0][:-100])
    with pytest.raises(InputError, match=r'has no index.*repair'):
        enhance_video(source, tmp_path / 'out.mp4', PASS_THROUGH_JOB, RecordingProgress())


@pytest.mark.parametrize(('name', 'options'), CLIP_FORMATS)
def test_random_corruption_gives_a_playable_video_or_an_input_error(tmp_path, name, options):
    source = write_clip(tmp_path / name, **options)
    target = tmp_path / 'out.mp4'
    original = source.read_bytes()
    rng = random.Random(name)
    playable_count = 0
    for _ in range(12):
        offset = rng.randrange(len(original))
        garbage = rng.randbytes(rng.choice([1, 30, 512]))
        source.write_bytes(original[:offset] + garbage + original[offset + len(garbage) :])
        target.unlink(missing_ok=True)
        try:
            enhance_video(source, target, PASS_THROUGH_JOB, RecordingProgress())
        except InputError:
            assert not target.exists()
        else:
            assert decode_frames(target)
            playable_count += 1
    assert playable_count > 6


@pytest.mark.parametrize('has_cluster_sizes', [True, False])
def test_a_webm_of_unknown_size_is_reported_only_if_truncated(tmp_path, has_cluster_sizes):
    source = write_clip(tmp_path / 'a.webm', codec='libvpx', muxer={'live': '1'})
    offset, size = get_video_packet_ranges(source)[15]
    content = bytearray(source.read_bytes())
    if not has_cluster_sizes:
        # A browser's MediaRecorder sets every bit of a cluster's size, which means unknown.
        for match in re.finditer(bytes.fromhex('1f43b675'), bytes(content)):
            byte_count = 9 - content[match.end()].bit_length()
            unknown_size = ((2 << 7 * byte_count) - 1).to_bytes(byte_count, 'big')
            content[match.end() : match.end() + byte_count] = unknown_size
    for end, warning_count in (len(content), 0), (offset + size // 2, 1):
        source.write_bytes(content[:end])
        progress = RecordingProgress()
        enhance_video(source, tmp_path / 'out.mp4', PASS_THROUGH_JOB, progress)
        assert len(progress.warnings) == warning_count

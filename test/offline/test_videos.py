import struct
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from offline.video_helpers import (
    BEEP_S,
    MS,
    RecordingProgress,
    decode_frames,
    find_beep_times_s,
    get_frame_index,
    make_beep_frame,
    make_indexed_frame,
    write_clip,
)

from cmnet_ros.engine.stream import Stream
from cmnet_ros.errors import EnhancementError, InputError
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.videos import enhance_video, read_video_frames
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.simulation.video import simulate_dive

PASS_THROUGH_JOB = Job(Settings(enabled=False))
ZERO_STRENGTH_JOB = Job(Settings(strength=0.0))
DEFAULT_JOB = Job()
AAC = 'aac', 48000, 'stereo'
FRAME_TIMES_S = [index / 25 for index in range(20)]


def run_enhance(source, job=PASS_THROUGH_JOB, suffix='.mp4', warning_count=0):
    target = source.with_name(f'out{suffix}')
    progress = RecordingProgress()
    enhance_video(source, target, job, progress)
    assert len(progress.warnings) == warning_count, progress.warnings
    assert progress.fractions == sorted(progress.fractions)
    assert progress.fractions[-1] == 1
    return target


def to_rgb(frame):
    return frame.to_ndarray(format='rgb24').astype(int)


@pytest.mark.parametrize(
    ('name', 'options'),
    [
        ('dive 10:30 é.MP4', {}),
        ('a.mkv', {}),
        ('a.avi', {}),
        ('a.mts', {}),
        ('a.h264', {'options': {'x264-params': 'force-cfr=1'}}),
        ('a.avi', {'codec': 'mjpeg', 'pix_fmt': 'yuvj422p'}),
        ('a.avi', {'codec': 'rawvideo', 'pix_fmt': 'yuyv422'}),
        ('a.mov', {'codec': 'prores', 'pix_fmt': 'yuv422p10le'}),
        ('a.mov', {'codec': 'png', 'pix_fmt': 'rgb24'}),
        ('a.mkv', {'codec': 'ffv1', 'pix_fmt': 'gray'}),
        ('a.mkv', {'codec': 'ffv1', 'pix_fmt': 'gray16le'}),
        ('a.mp4', {'codec': 'libx265', 'pix_fmt': 'yuv420p10le'}),
    ],
)
def test_every_input_format_becomes_faststart_h264_with_all_frames_and_times(
    tmp_path, name, options
):
    target = run_enhance(write_clip(tmp_path / name, **options), ZERO_STRENGTH_JOB)
    frames = decode_frames(target)
    content = target.read_bytes()
    assert [get_frame_index(frame) for frame in frames] == list(range(20))
    assert [frame.time for frame in frames] == pytest.approx(FRAME_TIMES_S)
    assert content.index(b'moov') < content.index(b'mdat')
    with av.open(str(target)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, container.duration) == ('h264', 800_000)
        assert codec.pix_fmt in {'yuv420p', 'yuvj420p'}


@pytest.mark.parametrize('suffix', ['.mp4', '.MOV', '.mkv'])
def test_variable_frame_times_are_kept_relative_to_a_nonzero_start(tmp_path, suffix):
    times_ms = [0, 900, 933, 950, 1017, 3000, 3001, 3040, 3100, 5000]
    source = write_clip(
        tmp_path / 'a.mkv', 10, [7000 + time_ms for time_ms in times_ms], audio_tracks=[AAC]
    )
    target = run_enhance(source, suffix=suffix)
    times_s = np.array([frame.time for frame in decode_frames(target)])
    assert (times_s - times_s[0]) * 1000 == pytest.approx(times_ms)
    assert times_s[0] < 0.05
    with av.open(str(target)) as container:
        assert container.duration / 1e6 == pytest.approx(times_s[-1] + 0.04, abs=0.01)
    assert find_beep_times_s(target)[0] - times_s[0] == pytest.approx(
        find_beep_times_s(source)[0] - 7, abs=0.003
    )


@pytest.mark.parametrize('suffix', ['.mp4', '.mkv'])
@pytest.mark.parametrize(
    ('name', 'audio_tracks'),
    [
        ('a.mov', [('pcm_s16be', 48000, 'stereo'), AAC, ('pcm_s24le', 96000, '5.1')]),
        ('a.avi', [('pcm_mulaw', 8000, 'mono'), ('pcm_s16le', 32000, 'stereo')]),
        ('a.mts', [('ac3', 48000, '5.1(side)'), AAC]),
        ('a.mkv', [('libopus', 48000, 'stereo'), ('mp3', 44100, 'mono'), ('flac', 48000, 'mono')]),
    ],
)
def test_every_audio_track_stays_in_sync(tmp_path, name, audio_tracks, suffix):
    source = write_clip(tmp_path / name, audio_tracks=audio_tracks)
    target = run_enhance(source, suffix=suffix)
    for track in range(len(audio_tracks)):
        before, after = (
            find_beep_times_s(path, track)[0] - decode_frames(path)[0].time
            for path in (source, target)
        )
        # FFmpeg estimates the first timestamp of an AVI one frame late.
        assert after == pytest.approx(BEEP_S if name == 'a.avi' else before, abs=0.003)
    with av.open(str(target)) as container:
        codecs = {track.codec_context.codec.canonical_name for track in container.streams.audio}
    assert codecs <= {'aac', 'mp3', 'opus', 'flac'}


def test_audio_transcoding_flushes_the_decoder(tmp_path):
    def count_samples(path):
        with av.open(str(path)) as container:
            return sum(frame.samples for frame in container.decode(audio=0))

    def add_wma_track(container, _):
        track = container.add_stream('wmav2', 44100, layout='mono', bit_rate=64_000)
        return track.encode(make_beep_frame(44100, 0)) + track.encode()

    source = write_clip(tmp_path / 'a.wmv', codec='wmv2', prepare=add_wma_track)
    assert count_samples(run_enhance(source)) >= count_samples(source)


def test_browser_compatible_audio_is_stream_copied(tmp_path):
    def read_audio_packets(path):
        with av.open(str(path)) as container:
            return [(packet.pts, bytes(packet)) for packet in container.demux(audio=0)]

    source = write_clip(tmp_path / 'a.mp4', audio_tracks=[AAC])
    assert read_audio_packets(run_enhance(source)) == read_audio_packets(source)


def test_concatenated_recordings_of_two_sizes_stay_in_sync(tmp_path):
    first = write_clip(tmp_path / '1.ts', audio_tracks=[AAC])
    portrait_frames = [make_indexed_frame(20, (48, 96)) for _ in range(20)]
    second = write_clip(tmp_path / '2.ts', portrait_frames, audio_tracks=[AAC])
    (tmp_path / 'a.ts').write_bytes(first.read_bytes() + second.read_bytes())
    progress = RecordingProgress()
    target = tmp_path / 'out.mp4'
    enhance_video(tmp_path / 'a.ts', target, DEFAULT_JOB, progress)
    frames = decode_frames(target)
    assert 'letterboxed to 64x48' in progress.warnings[-1]
    assert len(frames) == 40
    assert frames[20].time - frames[0].time == pytest.approx(0.8, abs=0.1)
    starts_s = frames[0].time, frames[20].time
    assert np.subtract(find_beep_times_s(target), starts_s) == pytest.approx([BEEP_S] * 2, abs=0.01)
    assert to_rgb(frames[30])[:, :16].max() < 10 < to_rgb(frames[30])[:, 24:40].min()


@pytest.mark.parametrize(
    ('matrix', 'transform'),
    [
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), np.transpose),
    ],
)
def test_rotation_and_mirroring_are_applied(tmp_path, matrix, transform):
    pixels = np.zeros((48, 64), np.uint8)
    pixels[:16, :32] = 255
    source = write_clip(tmp_path / 'a.mp4', [av.VideoFrame.from_ndarray(pixels, 'gray')])
    # The display matrix (ISO 14496-12).
    content = bytearray(source.read_bytes())
    (a, b, c, d) = np.multiply(matrix, 1 << 16)
    struct.pack_into('!5i', content, content.index(b'tkhd') + 44, a, b, 0, c, d)
    source.write_bytes(content)
    [frame] = decode_frames(run_enhance(source))
    [lazy_frame] = read_video_frames(source, PASS_THROUGH_JOB, RecordingProgress())
    assert frame.rotation == 0
    for result in to_rgb(frame), lazy_frame.load().rgb:
        assert np.array_equal(result[..., 1] > 128, transform(pixels) > 128)


@pytest.mark.parametrize(
    'tags',
    [
        {'colorspace': 1, 'color_range': 2, 'color_primaries': 1, 'color_trc': 1},
        {'colorspace': 5, 'color_range': 1, 'color_primaries': 5, 'color_trc': 6},
        {'colorspace': 9, 'color_range': 1, 'color_primaries': 1, 'color_trc': 13},
    ],
)
def test_strength_0_preserves_colors_and_color_tags(tmp_path, tags):
    planes = np.repeat([90, 110, 150, 170, 120, 135], 12 * 64).astype(np.uint8).reshape(72, 64)
    source = write_clip(tmp_path / 'a.mp4', [av.VideoFrame.from_ndarray(planes, 'yuv420p')], **tags)
    [before] = decode_frames(source)
    [after] = decode_frames(run_enhance(source, ZERO_STRENGTH_JOB))
    assert {name: getattr(after, name) for name in tags} == tags
    assert np.abs(after.to_ndarray() - before.to_ndarray().astype(int)).mean() < 0.3


def test_metadata_telemetry_and_pixel_aspect_are_kept(tmp_path):
    tags = {'creation_time': '2024-05-06T07:08:09.000000Z', 'title': 'Épave', 'firmware': 'H22'}

    def add_gopro_tracks(container, video):
        container.metadata.update(tags)
        chapter = {'id': 0, 'start': 0, 'end': 800, 'time_base': MS}
        container.set_chapters([chapter | {'metadata': {'title': 'Descent'}}])
        video.metadata['timecode'] = '07:08:09:10'
        container.streams.audio[0].metadata['language'] = 'fra'
        telemetry = container.add_data_stream('bin_data')
        telemetry.metadata['handler_name'] = 'GoPro MET'
        telemetry.time_base = MS
        packet = av.Packet(b'DEVC and so on')
        packet.stream = telemetry
        packet.pts = 0
        packet.dts = 0
        packet.time_base = MS
        return [packet]

    source = write_clip(
        tmp_path / 'a.mp4',
        audio_tracks=[AAC],
        prepare=add_gopro_tracks,
        sample_aspect_ratio=Fraction(4, 3),
        muxer={'movflags': 'use_metadata_tags'},
    )
    with av.open(str(run_enhance(source))) as container:
        assert container.chapters()[0]['metadata'] == {'title': 'Descent'}
        assert container.metadata.items() >= tags.items()
        assert container.streams.video[0].metadata['timecode'] == '07:08:09:10'
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)
        assert container.streams.audio[0].language == 'fra'
        assert bytes(next(container.demux(data=0))) == b'DEVC and so on'
    assert len(decode_frames(run_enhance(source, suffix='.mkv', warning_count=1))) == 20
    assert next(read_video_frames(source, PASS_THROUGH_JOB, RecordingProgress())).load().size == (
        85,
        48,
    )


def test_chapters_are_shifted_with_a_nonzero_start(tmp_path):
    def add_chapter(container, _):
        chapter = {'id': 0, 'start': 7200, 'end': 7600, 'time_base': MS}
        container.set_chapters([chapter | {'metadata': {'title': 'Wreck'}}])

    source = write_clip(tmp_path / 'a.mkv', 20, range(7000, 7800, 40), prepare=add_chapter)
    with av.open(str(run_enhance(source, suffix='.mkv'))) as container:
        [chapter] = container.chapters()
    assert [chapter[edge] * chapter['time_base'] * 1000 for edge in ('start', 'end')] == [200, 600]


def test_an_odd_size_is_padded_without_losing_pixels(tmp_path):
    pixels = np.zeros((47, 63), np.uint8)
    pixels[-1] = pixels[:, -1] = 255
    frames = [av.VideoFrame.from_ndarray(pixels, 'gray')]
    [frame] = decode_frames(run_enhance(write_clip(tmp_path / 'a.mkv', frames, codec='ffv1')))
    assert (frame.width, frame.height) == (64, 48)
    assert np.array_equal(to_rgb(frame)[:47, :63, 1] > 128, pixels > 128)


def test_interlaced_video_is_deinterlaced_frame_for_frame(tmp_path):
    frames = []
    for index in range(6):
        fields = np.full((48, 64), 20 + 40 * index, np.uint8)
        fields[1::2] += 20
        frames.append(av.VideoFrame.from_ndarray(fields, 'gray'))
    source = write_clip(tmp_path / 'a.mts', frames, options={'x264-params': 'tff=1'})
    after = decode_frames(run_enhance(source))
    assert [frame.time for frame in after] == pytest.approx(FRAME_TIMES_S[:6])
    assert np.ptp(to_rgb(decode_frames(source)[3])) > 15 > 5 > np.ptp(to_rgb(after[3]))


def test_10_bit_precision_reaches_the_engine(tmp_path, monkeypatch):
    engine_inputs = []
    enhance = Stream.enhance

    def record_input(stream, image, *args, **kwargs):
        engine_inputs.append(image)
        return enhance(stream, image, *args, **kwargs)

    monkeypatch.setattr(Stream, 'enhance', record_input)
    planes = np.full((3, 32, 512), 512, np.uint16)
    planes[0] = np.arange(200, 712)
    frame = av.VideoFrame(512, 32, 'yuv444p10le')
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(values)
    lossless = {'x265-params': 'log-level=none:lossless=1:bframes=0'}
    options = {'codec': 'libx265', 'pix_fmt': 'yuv444p10le', 'options': lossless}
    run_enhance(write_clip(tmp_path / 'a.mp4', [frame], **options), DEFAULT_JOB)
    assert len(np.unique(engine_inputs[0][..., 1])) == 512


def test_compare_writes_input_and_output_side_by_side_at_the_output_width(tmp_path):
    [reef] = simulate_dive(1, (64, 48))
    source = write_clip(tmp_path / 'a.mp4', [av.VideoFrame.from_ndarray(reef, 'rgb24')])
    resize_job = Job(Settings(output_width=48))
    enhanced = to_rgb(decode_frames(run_enhance(source, resize_job))[0])[-6:].mean((0, 1))
    original = to_rgb(decode_frames(source)[0])[-8:].mean((0, 1))
    comparison = to_rgb(
        decode_frames(run_enhance(source, Job(Settings(output_width=48), compare=True)))[0]
    )
    assert comparison.shape == (36, 96, 3)
    assert np.abs(enhanced - original).max() > 10
    assert comparison[-6:, :48].mean((0, 1)) == pytest.approx(original, abs=4)
    assert comparison[-6:, 48:].mean((0, 1)) == pytest.approx(enhanced, abs=5)


def test_lazy_frames_are_timed_from_the_start_and_load_after_the_file_closes(tmp_path):
    lazy_frames = list(
        read_video_frames(write_clip(tmp_path / 'a.mts'), PASS_THROUGH_JOB, RecordingProgress())
    )
    assert [lazy_frame.time_s for lazy_frame in lazy_frames] == pytest.approx(FRAME_TIMES_S)
    assert (lazy_frames[5].camera, lazy_frames[5].name) == ('a.mts', '')
    assert lazy_frames[5].load().pixels.mean() == pytest.approx(60, abs=1)


def test_an_unsupported_suffix_is_rejected_before_the_input_is_read(tmp_path):
    with pytest.raises(InputError, match=r'out\.avi.*\.mp4'):
        enhance_video(
            tmp_path / 'missing.mp4', tmp_path / 'out.avi', PASS_THROUGH_JOB, RecordingProgress()
        )


@pytest.mark.parametrize('error_type', [KeyboardInterrupt, EnhancementError])
def test_an_aborted_run_keeps_the_previous_output_and_leaks_no_thread(
    tmp_path, monkeypatch, error_type
):
    def raise_error(*_, **__):
        raise error_type

    source = write_clip(tmp_path / 'a.mp4')
    target = tmp_path / 'out.mp4'
    progress = RecordingProgress()
    target.write_text('old')
    if error_type is KeyboardInterrupt:
        monkeypatch.setattr(progress, 'update', raise_error)
    else:
        monkeypatch.setattr(Stream, 'enhance_yuv', raise_error)
    assert DEFAULT_JOB.enhancer  # Its render threads outlive a run.
    threads = set(threading.enumerate())
    with pytest.raises(error_type):
        enhance_video(source, target, DEFAULT_JOB, progress)
    assert (sorted(tmp_path.iterdir()), target.read_text()) == ([source, target], 'old')
    assert set(threading.enumerate()) <= threads

"""Bags whose cameras are H.264 or H.265 topics."""

import av
import numpy as np
import pytest
from media.bags.bag_builders import (
    CAMERA_TOPIC,
    COMPRESSED_IMAGE_TYPE,
    COMPRESSED_VIDEO_TYPE,
    FFMPEG_PACKET_TYPE,
    PERIOD_NS,
    STORAGE_FORMATS,
    VIDEO_TOPIC,
    VIDEO_TYPES,
    BagBuilder,
    get_frame_stamp_ns,
    read_bag_contents,
)
from media.video.packet_streams import Packet, decode_frames, encode_packets, make_moving_frame
from offline.bag_helpers import make_job, run_bag_job
from offline.video_helpers import RecordingProgress

from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.errors import InputError
from cmnet_ros.media.bags.reader import open_bag
from cmnet_ros.offline.bags import convert_bag_to_video, read_bag_frames
from cmnet_ros.offline.job import Job
from cmnet_ros.pipeline.camera_discovery import select_camera_topics
from cmnet_ros.settings.definitions import Settings

OUTPUT_TOPIC = '/camera/enhanced/video'
B_FRAMES = 'bframes=3'


def get_stamps_ns(indexes):
    return [get_frame_stamp_ns(index) for index in indexes]


def decode_output(contents, topic=OUTPUT_TOPIC):
    return decode_frames('h264', [message.data for message in contents.get_messages(topic)])


def find_frame_index(pixels):
    """Return the index of the source frame whose green channel correlates best with `pixels`."""
    sources = [make_moving_frame(index)[..., 1].ravel() for index in range(30)]
    return int(np.corrcoef(pixels[..., 1].ravel(), sources)[0, 1:].argmax())


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS)
@pytest.mark.parametrize('message_type', VIDEO_TYPES)
@pytest.mark.parametrize('codec', ['h264', 'hevc'])
def test_every_frame_is_added_in_display_order(tmp_path, storage_format, message_type, codec):
    builder = BagBuilder(storage_format).add_video(
        encode_packets(codec, 12, B_FRAMES), message_type, codec
    )
    source = builder.add_camera_info(12).write_bag(tmp_path)
    contents = read_bag_contents(run_bag_job(source, bag_job=make_job(strength=0.2)))
    assert contents.raw_messages[VIDEO_TOPIC] == read_bag_contents(source).raw_messages[VIDEO_TOPIC]
    outputs = {name.rpartition('/')[2] for name in contents.topics if '/enhanced/' in name}
    assert outputs == {'video', 'camera_info', 'color_cast'}
    for output in outputs:
        assert contents.get_stamps_ns(f'/camera/enhanced/{output}') == get_stamps_ns(range(12))
    messages = contents.get_messages(OUTPUT_TOPIC)
    assert {(message.format, message.frame_id) for message in messages} == {('h264', 'bow_optical')}
    frames = decode_output(contents)
    assert [find_frame_index(frame.to_ndarray(format='rgb24')) for frame in frames] == [*range(12)]


@pytest.mark.parametrize('pixel_format', ['yuv420p', 'yuv420p10le'])
def test_output_matches_that_of_raw_frames(tmp_path, pixel_format):
    builder = BagBuilder().add_video(
        encode_packets('hevc', 3, pixel_format=pixel_format), codec='hevc'
    )
    for index in range(3):
        builder.add_image(index, '/raw/image', make_moving_frame(index))
    contents = read_bag_contents(run_bag_job(builder.write_bag(tmp_path)))
    expected = contents.get_images('/raw/enhanced/image')[-1].astype(int)
    error = np.abs(decode_output(contents)[-1].to_ndarray(format='rgb24') - expected).mean()
    assert error < np.abs(make_moving_frame(2) - expected).mean() / 3


def test_frames_before_a_keyframe_and_after_a_loss_are_reported(tmp_path):
    packets = encode_packets()
    source = BagBuilder().add_video(packets[4:13] + packets[14:]).write_bag(tmp_path)
    warning = f'{VIDEO_TOPIC}: skipped 12 of 25 video frames'
    expected_indexes = [10, 11, 12, *range(20, 30)]
    contents = read_bag_contents(run_bag_job(source, expected_warnings=[warning]))
    assert contents.get_stamps_ns(OUTPUT_TOPIC) == get_stamps_ns(expected_indexes)
    progress = RecordingProgress()
    frames = list(read_bag_frames(source, make_job(), progress))
    assert [find_frame_index(frame.load().rgb) for frame in frames] == expected_indexes
    assert warning in progress.warnings[0]


def test_size_change_is_kept_in_a_bag_and_letterboxed_in_a_video(tmp_path):
    larger = [
        packet._replace(index=packet.index + 4) for packet in encode_packets(count=4, size=(96, 64))
    ]
    source = BagBuilder().add_video([*encode_packets(count=4), *larger]).write_bag(tmp_path)
    frames = decode_output(read_bag_contents(run_bag_job(source)))
    assert [frame.width for frame in frames] == [64] * 4 + [96] * 4
    target = run_bag_job(source, tmp_path / 'out.mp4', None, ['letterboxed'], convert_bag_to_video)
    with av.open(target) as container:
        assert [frame.width for frame in container.decode(video=0)] == [64] * 8


@pytest.mark.parametrize('is_stamped_in_decoding_order', [False, True])
def test_video_file_has_every_frame_at_its_time(tmp_path, is_stamped_in_decoding_order):
    packets = encode_packets('h264', 12, B_FRAMES)
    if is_stamped_in_decoding_order:
        packets = [packet._replace(index=index) for index, packet in enumerate(packets)]
    source = BagBuilder().add_video(packets).write_bag(tmp_path)
    target = run_bag_job(
        source, tmp_path / 'out.mp4', make_job(strength=0.2), convert=convert_bag_to_video
    )
    with av.open(target) as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) * PERIOD_NS / 1e9)
    assert [find_frame_index(frame.to_ndarray(format='rgb24')) for frame in frames] == [*range(12)]


def test_video_export_does_not_convert_to_rgb(tmp_path, monkeypatch):
    source = BagBuilder().add_video(encode_packets(count=3)).write_bag(tmp_path)
    monkeypatch.setattr(Yuv420Image, 'to_rgb', lambda _: pytest.fail('converted to RGB'))
    job = Job(Settings(device='cpu'))
    run_bag_job(source, tmp_path / 'out.mp4', job, convert=convert_bag_to_video)


def test_added_video_topic_is_not_converted_to_rgb(tmp_path, monkeypatch):
    source = BagBuilder().add_video(encode_packets(count=3)).write_bag(tmp_path)
    monkeypatch.setattr(Yuv420Image, 'to_rgb', lambda _: pytest.fail('converted to RGB'))
    run_bag_job(source, bag_job=Job(Settings(device='cpu')))


def test_stereo_video_is_paired(tmp_path):
    builder = BagBuilder()
    for side in 'left', 'right':
        builder.add_video(encode_packets('h264', 12, B_FRAMES), topic=f'/{side}/video')
    builder.entries.sort(key=lambda entry: entry[2])
    contents = read_bag_contents(
        run_bag_job(builder.write_bag(tmp_path), bag_job=make_job(stereo=True))
    )
    for side in 'left', 'right':
        assert contents.get_stamps_ns(f'/{side}/enhanced/video') == get_stamps_ns(range(12))


@pytest.mark.parametrize(
    ('packets', 'codec', 'reason'),
    [
        (encode_packets, 'av1', "format 'av1' is not supported"),
        (lambda: [Packet(0, b'\0\0\0\x09\x65length-prefixed', True)], 'h264', 'Annex B'),
        (lambda: [Packet(0, b'', True)], 'h264', '0 bytes'),
        (lambda: encode_packets()[1:9], 'h264', 'skipped 8 of 8 video frames'),
    ],
)
def test_undecodable_video_is_rejected_with_the_reason(tmp_path, packets, codec, reason):
    source = BagBuilder().add_video(packets(), codec=codec).write_bag(tmp_path)
    with pytest.raises(InputError, match=reason):
        run_bag_job(source)
    assert not (tmp_path / 'out').exists()


def test_jpeg_with_a_wrong_format_field_stays_an_image(tmp_path):
    source = BagBuilder().add_jpeg(0, format_name='h264').write_bag(tmp_path)
    assert '/camera/enhanced/image/compressed' in read_bag_contents(run_bag_job(source)).topics


@pytest.mark.parametrize(
    ('message_type', 'suffix'),
    [
        (FFMPEG_PACKET_TYPE, '/ffmpeg'),
        (COMPRESSED_VIDEO_TYPE, '/foxglove'),
        (COMPRESSED_IMAGE_TYPE, '/compressed'),
    ],
)
def test_video_transport_is_used_if_raw_frames_are_missing(tmp_path, message_type, suffix):
    builder = BagBuilder().add_video(
        encode_packets(count=4), message_type, topic=CAMERA_TOPIC + suffix
    )
    source = builder.add_image(0).write_bag(tmp_path, name='sparse')
    assert (
        OUTPUT_TOPIC
        in read_bag_contents(run_bag_job(source, None, None, ['another transport'])).topics
    )
    with open_bag(builder.add_default_messages(4).write_bag(tmp_path)) as bag:
        assert select_camera_topics(bag) == [CAMERA_TOPIC]


def test_blueos_recording_is_enhanced(tmp_path, data_directory):
    target = run_bag_job(data_directory / 'field/video_bag_blueos.mcap', tmp_path / 'out')
    assert len(decode_output(read_bag_contents(target), 'video/bow/enhanced/video')) == 20


def test_bitrate_setting_limits_the_added_topic(tmp_path):
    source = BagBuilder().add_video(encode_packets(size=(192, 128))).write_bag(tmp_path)
    sizes_bytes = []
    for bitrate_kbps in 100, 6000:
        job = make_job(video__bitrate_kbps=bitrate_kbps)
        contents = read_bag_contents(run_bag_job(source, tmp_path / f'out{bitrate_kbps}', job))
        sizes_bytes.append(
            sum(len(message.data) for message in contents.get_messages(OUTPUT_TOPIC))
        )
    assert sizes_bytes[0] < 1.3 * 100_000 / 8 * 30 * PERIOD_NS / 1e9 < sizes_bytes[1]

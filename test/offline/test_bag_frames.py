"""The topics that enhancement adds to a bag, and the conversion of a bag to a video."""

import av
import cv2
import numpy as np
import pytest
from media.bags.bag_builders import (
    CAMERA_TOPIC,
    IMAGE_TYPE,
    STORAGE_FORMATS,
    BagBuilder,
    get_frame_stamp_ns,
    make_underwater_frame,
    read_bag_contents,
)
from offline.bag_helpers import get_shared_enhancer, make_job, run_bag_job
from offline.video_helpers import RecordingProgress

from cmnet_ros import measure_cast
from cmnet_ros.errors import InputError
from cmnet_ros.offline.bags import convert_bag_to_video, read_bag_frames

OUTPUT_NAMESPACE = '/camera/enhanced'
LEFT_TOPIC = '/left/image_raw'
RIGHT_TOPIC = '/right/image_raw'


def get_enhanced_topics(contents):
    return {topic for topic in contents.topics if '/enhanced' in topic}


def enhance_and_read(builder, directory, job=None, expected_warnings=()):
    source = builder.write_bag(directory)
    return read_bag_contents(run_bag_job(source, None, job, expected_warnings))


def convert_and_decode(source, job=None, expected_warnings=()):
    """Convert the bag to a video, and return the time and the RGB pixels of each frame."""
    target = source.with_name('out.mp4')
    run_bag_job(source, target, job, expected_warnings, convert_bag_to_video)
    with av.open(str(target)) as video:
        return [(frame.time, frame.to_ndarray(format='rgb24')) for frame in video.decode(video=0)]


@pytest.mark.parametrize(
    ('storage_format', 'hold'),
    [*((storage_format, False) for storage_format in STORAGE_FORMATS), ('mcap', True)],
)
def test_enhanced_frames_match_stream_and_keep_input_stamps(tmp_path, storage_format, hold):
    after = enhance_and_read(
        BagBuilder(storage_format).add_default_messages(), tmp_path, make_job(hold=hold)
    )
    stream = get_shared_enhancer().stream()
    stream.hold = hold
    expected = [
        stream.enhance(make_underwater_frame(index), get_frame_stamp_ns(index) / 1e9)
        for index in range(4)
    ]
    assert np.array_equal(after.get_images(), expected)
    assert get_enhanced_topics(after) == {
        f'{OUTPUT_NAMESPACE}/image',
        f'{OUTPUT_NAMESPACE}/camera_info',
        f'{OUTPUT_NAMESPACE}/color_cast',
    }
    input_headers = [message.header for message in after.get_messages(CAMERA_TOPIC)]
    input_times_ns = [time_ns for time_ns, _ in after.raw_messages[CAMERA_TOPIC]]
    for topic in get_enhanced_topics(after):
        assert [message.header for message in after.get_messages(topic)] == input_headers
        assert [time_ns for time_ns, _ in after.raw_messages[topic]] == input_times_ns
    status, _ = after.get_messages(f'{OUTPUT_NAMESPACE}/color_cast')[0].status
    assert status.name == 'before'
    assert status.values[0].value == measure_cast(make_underwater_frame()).hue


@pytest.mark.parametrize('storage_format', ['mcap', 'ros1'])
def test_camera_info_tracks_updates_and_output_width(tmp_path, storage_format):
    builder = (
        BagBuilder(storage_format)
        .add_image(0)
        .add_image(1)
        .add_camera_info(1)
        .add_image(2)
        .add_camera_info(3, focal_px=300.0)
        .add_image(3)
    )
    after = enhance_and_read(builder, tmp_path, make_job(output_width=32))
    infos = after.get_messages(f'{OUTPUT_NAMESPACE}/camera_info')
    matrices = [info.K if storage_format == 'ros1' else info.k for info in infos]
    assert [(k[0], k[2]) for k in matrices] == [(50, 15.5)] * 3 + [(150, 15.5)]
    assert after.get_stamps_ns(f'{OUTPUT_NAMESPACE}/camera_info') == [
        get_frame_stamp_ns(index) for index in range(4)
    ]
    assert after.get_images()[0].shape == (infos[0].height, infos[0].width, 3) == (24, 32, 3)


def test_12_bit_samples_are_scaled_to_full_range(tmp_path):
    builder = BagBuilder().add_image(0, pixels=np.full((8, 8), 4095, np.uint16), encoding='mono16')
    after = enhance_and_read(builder, tmp_path, make_job(bit_depth=12, enabled=False))
    assert np.array_equal(after.get_images(), np.full((1, 8, 8), 255))


def test_compressed_input_produces_compressed_output(tmp_path):
    after = enhance_and_read(BagBuilder().add_jpeg(0), tmp_path)
    [original] = after.get_messages(f'{CAMERA_TOPIC}/compressed')
    [frame] = after.get_messages(f'{OUTPUT_NAMESPACE}/image/compressed')
    assert get_enhanced_topics(after) == {
        f'{OUTPUT_NAMESPACE}/image/compressed',
        f'{OUTPUT_NAMESPACE}/color_cast',
    }
    assert frame.format == 'bgr8; jpeg compressed bgr8'
    enhanced = get_shared_enhancer().enhance(
        cv2.imdecode(original.data, cv2.IMREAD_COLOR), bgr=True
    )
    _, reference_jpeg = cv2.imencode('.jpg', enhanced, [cv2.IMWRITE_JPEG_QUALITY, 85])
    error, reference_error = (
        cv2.absdiff(cv2.imdecode(data, cv2.IMREAD_COLOR), enhanced).mean()
        for data in (frame.data, reference_jpeg)
    )
    # At equal quality, two JPEG encoders differ only in rounding, so their errors nearly match.
    assert error == pytest.approx(reference_error, rel=0.05)


def test_raw_and_compressed_input_produces_both_outputs(tmp_path):
    warnings = ['/compressed is skipped: it is another transport']
    after = enhance_and_read(BagBuilder().add_image(0).add_jpeg(0), tmp_path, None, warnings)
    assert get_enhanced_topics(after) == {
        f'{OUTPUT_NAMESPACE}/image',
        f'{OUTPUT_NAMESPACE}/image/compressed',
        f'{OUTPUT_NAMESPACE}/color_cast',
    }


@pytest.mark.parametrize('name', ['raw', 'compressed'])
def test_recorded_robot_bag_enhances_cameras_but_not_depth(data_directory, tmp_path, name):
    source = data_directory / f'bags/ros1/ctu_{name}.bag'
    after = read_bag_contents(run_bag_job(source, tmp_path / 'out.bag', None, ['/spot/depth/']))
    assert read_bag_contents(source).raw_messages.items() <= after.raw_messages.items()
    cameras = {topic.partition('/enhanced')[0] for topic in get_enhanced_topics(after)}
    assert cameras == {
        f'/spot/camera/{camera}' for camera in ('frontleft', 'hand_color', 'hand_mono')
    }


def test_second_enhancement_uses_new_namespace(tmp_path):
    first = run_bag_job(BagBuilder().add_default_messages(2).write_bag(tmp_path))
    after = read_bag_contents(run_bag_job(first, tmp_path / 'again', None, ['already enhanced']))
    assert read_bag_contents(first).raw_messages.items() <= after.raw_messages.items()
    assert np.array_equal(after.get_images('/camera/enhanced_2/image'), after.get_images())


def test_corrupt_frames_are_copied_and_reported(tmp_path):
    builder = BagBuilder().add_image(0, encoding='').add_image(1)
    builder.add_serialized(CAMERA_TOPIC, IMAGE_TYPE, 2, b'\0\1').add_image(3)
    warning = f'{CAMERA_TOPIC}: 2 of 4 frames could not be enhanced. The first is frame 1 at'
    after = enhance_and_read(builder, tmp_path, expected_warnings=[warning])
    assert after.get_stamps_ns(f'{OUTPUT_NAMESPACE}/image') == [
        get_frame_stamp_ns(1),
        get_frame_stamp_ns(3),
    ]
    assert len(after.raw_messages[CAMERA_TOPIC]) == 4


def test_bag_with_only_corrupt_frames_raises_and_writes_nothing(tmp_path):
    with pytest.raises(InputError, match='1 of 1 frames'):
        run_bag_job(BagBuilder().add_jpeg(0, max_bytes=700).write_bag(tmp_path))
    assert not (tmp_path / 'out').exists()


def test_stereo_pair_shares_correction_and_unpaired_frames_are_kept(tmp_path):
    builder = BagBuilder()
    left_indices = [0, 1, 2, 4]
    right_indices = [0, 2, 3]
    for index in range(5):
        if index in right_indices:
            builder.add_image(index, RIGHT_TOPIC, make_underwater_frame(index, seed=1))
        if index in left_indices:
            builder.add_image(index, LEFT_TOPIC)
    after = enhance_and_read(
        builder, tmp_path, make_job(stereo=True), [': 3 frames have no stereo']
    )
    assert after.get_stamps_ns('/left/enhanced/image') == list(
        map(get_frame_stamp_ns, left_indices)
    )
    assert after.get_stamps_ns('/right/enhanced/image') == list(
        map(get_frame_stamp_ns, right_indices)
    )
    stream = get_shared_enhancer().stream()
    for index in 0, 2:
        left, right = stream.enhance_pair(
            (make_underwater_frame(index), make_underwater_frame(index, 1)),
            get_frame_stamp_ns(index) / 1e9,
        )
        assert np.array_equal(
            after.get_images('/left/enhanced/image')[left_indices.index(index)], left
        )
        assert np.array_equal(
            after.get_images('/right/enhanced/image')[right_indices.index(index)], right
        )


def test_stereo_frames_with_zero_stamps_are_paired_by_receive_time(tmp_path):
    builder = BagBuilder()
    for index in range(6):
        builder.add_image(index, LEFT_TOPIC, make_underwater_frame(index), stamp=0)
        if index >= 2:
            builder.add_image(index, RIGHT_TOPIC, make_underwater_frame(index), stamp=0)
    after = enhance_and_read(builder, tmp_path, make_job(stereo=True), ['frames have no stereo'])
    left_images = after.get_images('/left/enhanced/image')
    right_images = after.get_images('/right/enhanced/image')
    assert np.array_equal(left_images[-2:], right_images[-2:])


def test_stereo_with_one_camera_is_rejected(tmp_path):
    with pytest.raises(InputError, match='needs 2 cameras, found 1'):
        run_bag_job(
            BagBuilder().add_default_messages(1).write_bag(tmp_path), bag_job=make_job(stereo=True)
        )


@pytest.mark.parametrize(
    ('stamps_ms', 'times_ms'),
    [
        ([0, 30, 90, 390], [0, 30, 90, 390]),
        ([0, 0, 0, 0], [0, 40, 80, 400]),
        ([9000, 9030, 0, 10**9], [0, 30, 70, 390]),
    ],
)
def test_video_timing_uses_valid_stamps_or_receive_times(tmp_path, stamps_ms, times_ms):
    builder = BagBuilder()
    for index, stamp_ms in zip([0, 1, 2, 10], stamps_ms, strict=True):
        builder.add_image(index, stamp=stamp_ms * 10**6)
    assert [
        round(time_s * 1000) for time_s, _ in convert_and_decode(builder.write_bag(tmp_path))
    ] == times_ms


def test_comparison_video_selects_color_camera(tmp_path):
    original = make_underwater_frame()
    builder = BagBuilder().add_image(0, '/aft/image', original[..., 1].copy(), 'mono8').add_image(0)
    source = builder.write_bag(tmp_path)
    [(_, frame)] = convert_and_decode(source, make_job(compare=True), [f'shows {CAMERA_TOPIC}'])
    expected = np.hstack([original, get_shared_enhancer().enhance(original)]).astype(int)
    # The upper half contains the captions. The error is from H.264 and 4:2:0 chroma subsampling.
    assert np.abs(frame - expected)[24:].mean() < 8


def test_video_warns_when_frame_size_changes(tmp_path):
    builder = BagBuilder().add_image(0).add_image(1, pixels=make_underwater_frame()[:, :32].copy())
    source = builder.write_bag(tmp_path)
    warning = f'{source}: {CAMERA_TOPIC} changes size; frames are letterboxed to 64x48'
    frames = convert_and_decode(source, expected_warnings=[warning])
    assert [frame.shape for _, frame in frames] == [(48, 64, 3)] * 2


def test_lazy_frames_are_timed_from_bag_start(tmp_path):
    source = BagBuilder().add_sonar_ping(0).add_image(5).add_image(6).write_bag(tmp_path)
    frames = list(read_bag_frames(source, make_job(), RecordingProgress()))
    assert [(frame.camera, frame.time_s) for frame in frames] == [
        (CAMERA_TOPIC, 0.2),
        (CAMERA_TOPIC, 0.24),
    ]
    assert np.array_equal(frames[1].load().rgb, make_underwater_frame(6))

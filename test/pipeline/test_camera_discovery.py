import numpy as np
import pytest
from media.bags.bag_builders import (
    CAMERA_TOPIC,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    BagBuilder,
    get_storage_file,
)

from cmnet_ros.errors import InputError
from cmnet_ros.media.bags import storage_mcap
from cmnet_ros.media.bags.reader import open_bag
from cmnet_ros.media.bags.records import Message, Topic
from cmnet_ros.pipeline.camera_discovery import select_camera_topics

DEPTH_PIXELS = np.ones((4, 4), np.uint16)


@pytest.fixture
def select_topics(tmp_path):
    def select(builder, *requested_topics, warn=str):
        with open_bag(builder.write_bag(tmp_path)) as bag:
            return select_camera_topics(bag, requested_topics, warn)

    return select


def test_depth_and_enhanced_topics_are_excluded(select_topics):
    builder = BagBuilder().add_default_messages(1).add_image(0, '/camera/enhanced/image')
    warnings = []
    builder.add_image(0, '/tof/image', DEPTH_PIXELS, '16UC1').add_image(
        0, '/camera/depth/image', DEPTH_PIXELS, 'mono16'
    )
    builder.add_jpeg(0, '/range/compressed', '16UC1; png compressed')
    assert select_topics(builder, warn=warnings.append) == [CAMERA_TOPIC]
    assert [warning.split()[0] for warning in warnings] == [
        '/camera/depth/image',
        '/camera/enhanced/image',
        '/range/compressed',
        '/tof/image',
    ]


@pytest.mark.parametrize(
    ('name', 'message_type', 'reason'),
    [
        ('/bow/video', 'foxglove_msgs/msg/CompressedVideo', 'not a valid'),
        ('video/bow/stream', 'foxglove.CompressedVideo', 'not a valid'),
        ('/bow/image', 'foxglove.RawImage', 'not supported'),
        ('/bow/image', 'sensor_msgs/Image', 'not supported'),
        ('/bow/image/ffmpeg', 'ffmpeg_image_transport_msgs/msg/FFMPEGPacket', 'not a valid'),
        ('/bow/image/theora', 'theora_image_transport/msg/Packet', 'not supported'),
        ('/bow/image/h264', 'h264_msgs/msg/Packet', 'not supported'),
        ('/bow/image/zstd', COMPRESSED_IMAGE_TYPE, 'not a valid'),
        ('/stereo/disparity', 'stereo_msgs/msg/DisparityImage', 'non-color data'),
        ('/tof/Depth', IMAGE_TYPE, 'non-color data'),
        (f'{CAMERA_TOPIC}/theora', 'theora_image_transport/msg/Packet', 'another transport'),
        (f'{CAMERA_TOPIC}/compressedDepth', COMPRESSED_IMAGE_TYPE, 'non-color data'),
        ('/bow/markers', 'visualization_msgs/msg/ImageMarker', None),
        ('/bow/boxes', 'foxglove_msgs/msg/ImageAnnotations', None),
        ('/bow/metadata', 'camera_msgs/msg/ImageMetadata', None),
        ('/lidar', 'velodyne_msgs/msg/VelodynePacket', None),
    ],
)
def test_skipped_topic_is_named_with_reason(tmp_path, name, message_type, reason):
    source = get_storage_file(BagBuilder().add_image(0).write_bag(tmp_path))
    with storage_mcap.create_writer(tmp_path / 'mixed.mcap', '') as writer:
        for record in storage_mcap.read_records(source):
            writer.write(record)
        writer.write(Message(Topic(name, message_type), 1, b'\0\1\0\0', 1))
    warnings = []
    with open_bag(tmp_path / 'mixed.mcap') as bag:
        assert select_camera_topics(bag, warn=warnings.append) == [CAMERA_TOPIC]
    assert len(warnings) == bool(reason)
    assert all(text.startswith(f'{name} is skipped: ') and reason in text for text in warnings)


def test_realsense_sdk_image_with_trailing_depth_units_is_valid(select_topics):
    [(*_, data)] = BagBuilder('ros1').add_image(0).entries
    color, depth = (f'/device_0/sensor_0/{stream}_0/image/data' for stream in ('Color', 'Depth'))
    builder = BagBuilder('ros1')
    for name in color, depth:
        builder.add_serialized(name, IMAGE_TYPE, 0, data + np.float32(0.001).tobytes())
    assert select_topics(builder) == [color]


def test_non_color_name_can_be_selected_explicitly(select_topics):
    assert select_topics(BagBuilder().add_image(0, '/mask/image'), '/mask/image') == ['/mask/image']


@pytest.mark.parametrize(('raw_frame_count', 'expected'), [(10, ''), (9, ''), (2, '/compressed')])
def test_raw_topic_is_preferred_unless_it_lacks_frames(select_topics, raw_frame_count, expected):
    builder = BagBuilder().add_default_messages(raw_frame_count)
    for index in range(10):
        builder.add_jpeg(index)
    assert select_topics(builder) == [CAMERA_TOPIC + expected]


@pytest.mark.parametrize(
    'argument', ['camera/image_raw', f'{CAMERA_TOPIC}/', f'{CAMERA_TOPIC}/compressed']
)
def test_topic_name_variants_are_resolved(select_topics, argument):
    assert select_topics(BagBuilder().add_jpeg(0).add_image(0, '/aft/image'), argument) == [
        f'{CAMERA_TOPIC}/compressed'
    ]


@pytest.mark.parametrize(
    ('argument', 'cause'),
    [
        ('/tof', 'is depth'),
        ('/sonar', 'no images on /sonar'),
        ('/camra', f'{CAMERA_TOPIC} .sensor'),
    ],
)
def test_topic_without_images_is_rejected(select_topics, argument, cause):
    with pytest.raises(InputError, match=cause):
        select_topics(
            BagBuilder().add_default_messages(1).add_image(0, '/tof', DEPTH_PIXELS, '16UC1'),
            argument,
        )


def test_bag_without_images_lists_its_topics(select_topics):
    with pytest.raises(InputError, match='contains no camera images') as error_info:
        select_topics(BagBuilder().add_sonar_ping(0).add_sonar_ping(1))
    assert '/sonar (sonar_msgs/msg/Ping, 2 messages)' in str(error_info.value)
    assert '/leak' in str(error_info.value)

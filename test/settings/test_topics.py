import pytest

from cmnet_ros.errors import InputError
from cmnet_ros.settings.topics import OutputTopic, filter_camera_topics, resolve_camera_topics


@pytest.mark.parametrize(
    ('image', 'enhanced', 'info'),
    [
        ('/camera/image_raw', '/camera/enhanced/image', '/camera/camera_info'),
        ('/camera/image_raw/compressed', '/camera/enhanced/image', '/camera/camera_info'),
        ('/image', '/enhanced/image', '/camera_info'),
    ],
)
def test_outputs_are_in_a_sibling_namespace_of_the_input(image, enhanced, info):
    (camera,) = resolve_camera_topics([image])
    assert (camera.outputs[OutputTopic.IMAGE], camera.camera_info) == (enhanced, info)


def test_inputs_in_one_namespace_get_distinct_outputs():
    cameras = resolve_camera_topics(['/c/left', '/c/right', '/c/right/compressed', '/d/left'])
    assert [camera.outputs[OutputTopic.IMAGE].removesuffix('/image') for camera in cameras] == [
        '/c/enhanced',
        '/c/enhanced_right',
        '/c/enhanced_right_compressed',
        '/d/enhanced',
    ]


def resolve_with_remaps(image, rules):
    (camera,) = resolve_camera_topics([image], lambda name: rules.get(name, name))
    return camera


def test_base_topic_remap_applies_to_compressed_and_outputs():
    camera = resolve_with_remaps('/c/raw/compressed', {'/c/raw': '/bow/image'})
    assert (camera.image, camera.camera_info) == ('/bow/image/compressed', '/bow/camera_info')
    assert camera.outputs[OutputTopic.COLOR_CAST] == '/bow/enhanced/color_cast'


def test_explicit_remap_overrides_the_derived_name():
    rules = {'/c/raw': '/bow/image', '/c/camera_info': '/lens', '/c/enhanced/image': '/yolo/in'}
    camera = resolve_with_remaps('/c/raw', rules)
    assert (camera.camera_info, camera.outputs[OutputTopic.IMAGE]) == ('/lens', '/yolo/in')
    assert camera.outputs[OutputTopic.COMPRESSED] == '/yolo/in/compressed'


@pytest.mark.parametrize(
    ('source', 'target'), [('/c/compressed', '/jpeg'), ('/c', '/d/compressed')]
)
def test_compressed_suffix_is_detected_before_or_after_remapping(source, target):
    assert resolve_with_remaps(source, {source: target}).is_compressed


def test_duplicate_topic_is_rejected():
    with pytest.raises(InputError, match='twice'):
        resolve_camera_topics(['/c/image', '/c/image'])


def test_filter_excludes_depth_enhanced_and_non_image_topics():
    image, compressed = ['sensor_msgs/msg/Image'], ['sensor_msgs/msg/CompressedImage']
    topics = [
        ('/cmd_vel', ['geometry_msgs/msg/Twist']),
        ('/c/image_raw', image),
        ('/c/image_raw/compressed', compressed),
        ('/c/image_raw/compressedDepth', compressed),
        ('/c/depth/image_rect_raw', image),
        ('/c/aligned_depth_to_color/image_raw', image),
        ('/depth_camera/image_raw', image),
        ('/depth_camera/depth/image_raw', image),
        ('/c/enhanced/image', image),
        ('/c/enhanced_right/compare', image),
    ]
    assert filter_camera_topics(topics) == [
        '/c/image_raw',
        '/c/image_raw/compressed',
        '/depth_camera/image_raw',
    ]


@pytest.mark.parametrize(
    'name',
    [
        '/device_0/sensor_0/Depth_0/image/data',
        '/device_0/sensor_0/Confidence_0/image/data',
        '/tof/Depth',
        '/tof/DEPTH/compressed',
        '/tof/depthImage',
        '/tof/depthmap',
        '/c/depth_undistorted/image',
        '/c/depth/image_color',
        '/c/depth/image_color/compressed',
        '/c/depth_to_rgb/image_raw',
        '/spot/depth/frontleft/image',
        '/zed/confidence/confidence_map',
        '/zed/disparity/disparity_image',
        '/carla/semantic_segmentation_front/image',
        '/segmentation_camera/image',
        '/segmentation/color/image',
        '/c/color/mask',
        '/c/seg/image',
        '/c/image_mask',
    ],
)
def test_non_color_topic_is_not_a_camera(name):
    assert filter_camera_topics([(name, ['sensor_msgs/msg/Image'])]) == []


@pytest.mark.parametrize(
    'name',
    [
        '/device_0/sensor_1/Color_0/image/data',
        '/depth_camera/color/image_raw',
        '/DepthCamera/image_raw',
        '/front_depth/rgb/image_raw',
        '/depth_sensor/Color_0/image',
        '/depthai/left/image',
        '/c/rgb_to_depth/image_raw',
        '/depth_hold/camera/image_raw',
        '/segway/image_raw',
        '/display/image',
        '/damask/image',
    ],
)
def test_color_topic_with_similar_name_is_a_camera(name):
    assert filter_camera_topics([(name, ['sensor_msgs/msg/Image'])]) == [name]

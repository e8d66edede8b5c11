"""A bag enhanced offline contains the same messages that the node publishes."""

import pytest
from custom_weights import write_custom_weights
from diagnostic_msgs.msg import DiagnosticArray
from media.bags.bag_builders import (
    CAMERA_TOPIC,
    BagBuilder,
    make_underwater_frame,
    read_bag_contents,
)
from node.ros_graph import make_image_message, wait_until
from offline.bag_helpers import make_job, run_bag_job
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

OUTPUTS = {
    'image': Image,
    'image/compressed': CompressedImage,
    'camera_info': CameraInfo,
    'color_cast': DiagnosticArray,
    'detector/image': Image,
    'detector/camera_info': CameraInfo,
}


@pytest.mark.parametrize(
    'settings', [{}, {'output_width': 32}, {'hold': True, 'detector__width': 48}]
)
def test_bag_outputs_equal_node_outputs(ros_graph, tmp_path, settings):
    settings = settings | {'detector__weights': write_custom_weights(tmp_path / 'detector')}
    builder = BagBuilder()
    for index in range(3):
        builder.add_image(index).add_camera_info(index).add_jpeg(index)
    source = builder.write_bag(tmp_path)
    bag = read_bag_contents(run_bag_job(source, None, make_job(**settings), ['another transport']))

    def read_recorded(topic, message_type):
        return [deserialize_message(data, message_type) for _, data in bag.raw_messages[topic]]

    ros_graph.start_enhancer(**settings)
    camera = ros_graph.create_publisher()
    info_publisher = ros_graph.create_publisher('camera/camera_info', CameraInfo)
    outputs = {
        name: ros_graph.collect_messages(f'camera/enhanced/{name}', message_type)
        for name, message_type in OUTPUTS.items()
    }
    info = read_recorded('/camera/camera_info', CameraInfo)[0]
    wait_until(
        lambda: all(outputs.values()),
        lambda: (
            info_publisher.publish(info),
            ros_graph.publish_stamped(camera, make_image_message(make_underwater_frame(0))),
        ),
    )
    for index, frame in enumerate(read_recorded(CAMERA_TOPIC, Image)):
        camera.publish(frame)
        for name, message_type in OUTPUTS.items():
            published = wait_until(
                lambda messages=outputs[name], header=frame.header: [
                    message for message in messages if message.header == header
                ]
            )[0]
            for status in getattr(published, 'status', ()):
                status.hardware_id = status.hardware_id.removeprefix(ros_graph.namespace)
            assert published == read_recorded(f'/camera/enhanced/{name}', message_type)[index]

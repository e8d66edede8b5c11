import numpy as np
import pytest
import torch
from node.ros_graph import get_pixels, get_status_values, make_image_message, make_underwater_pixels
from rcl_interfaces.srv import DescribeParameters

from cmnet_ros import Enhancer
from cmnet_ros.errors import InputError
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.factory import save_weights
from cmnet_ros.model.presets import PRESETS
from cmnet_ros.pipeline.camera import create_enhancer


def test_descriptors_have_descriptions_and_ranges(ros_graph):
    ros_graph.start_enhancer(activate=False)
    names = ['strength', 'resolution', 'device', 'weights']
    descriptors = ros_graph.call_service(
        DescribeParameters, 'describe_parameters', names=names
    ).descriptors
    assert all(len(descriptor.description) > 20 for descriptor in descriptors)
    assert descriptors[0].floating_point_range[0].to_value == 1
    assert descriptors[1].integer_range[0].to_value == 512


def test_integer_is_accepted_for_a_float_and_string_for_a_list(ros_graph):
    node = ros_graph.start_enhancer('-p', 'strength:=1', '-p', 'topics:=bow/image')
    assert (node.settings.strength, node.settings.topics) == (1.0, ('bow/image',))
    assert ros_graph.publish_until_output(
        ros_graph.create_publisher('bow/image'),
        make_image_message(),
        ros_graph.collect_messages('bow/enhanced/image'),
    )


@pytest.mark.parametrize(
    ('argument', 'reason'),
    [
        ('strength:=1.5', r'strength must be in \[0, 1\], got 1.5'),
        ('resolution:=1280x720', 'output_width'),
        ('resolution:=32', '64, 512'),
        ('device:=tpu', 'auto, cpu, cuda'),
    ],
)
def test_invalid_value_is_rejected_at_startup(ros_graph, argument, reason):
    with pytest.raises(InputError, match=reason):
        ros_graph.start_enhancer('-p', argument)


def test_strength_and_enabled_are_dynamic(ros_graph):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    raw = make_underwater_pixels().astype(float)
    full = get_pixels(ros_graph.publish_until_output(camera, make_image_message(), outputs))
    steps = ('strength', 0.5, 0.5), ('strength', 0, 0), ('strength', 1, 1), ('enabled', False, 0)
    for name, value, fraction in steps:
        assert ros_graph.set_parameter(name, value).successful
        result = get_pixels(ros_graph.publish_until_output(camera, make_image_message(), outputs))
        assert np.abs(result - (raw + (full - raw) * fraction)).max() <= (1 if fraction else 0)


def test_clarity_is_dynamic(ros_graph):
    ros_graph.start_enhancer(clarity=0.0)
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()

    def measure_contrast():
        output = ros_graph.publish_until_output(camera, make_image_message(), outputs)
        return np.diff(get_pixels(output).mean(axis=2)).std()

    initial_contrast = measure_contrast()
    assert ros_graph.set_parameter('clarity', 2.0).successful
    assert measure_contrast() > 1.05 * initial_contrast
    assert not ros_graph.set_parameter('clarity', 2.5).successful


def test_weights_and_resolution_are_dynamic(ros_graph, tmp_path):
    torch.manual_seed(0)
    save_weights(CMNet(PRESETS['compact']), weights_path := tmp_path / 'other.safetensors')
    ros_graph.start_enhancer()
    assert ros_graph.set_parameter('weights', str(weights_path)).successful
    assert ros_graph.set_parameter('resolution', 96).successful
    result = get_pixels(
        ros_graph.publish_until_output(
            ros_graph.create_publisher(), make_image_message(), ros_graph.collect_messages()
        )
    )
    assert np.array_equal(
        result, Enhancer(weights_path, resolution=96).enhance(make_underwater_pixels())
    )
    assert get_status_values(ros_graph.wait_for_status('engine'))['resolution'] == '96'


def test_frames_are_processed_while_weights_load(ros_graph, monkeypatch):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    outputs_during_load = []

    def create_enhancer_after_a_frame(settings):
        outputs_during_load.append(
            ros_graph.publish_until_output(camera, make_image_message(), outputs)
        )
        return create_enhancer(settings)

    monkeypatch.setattr(
        'cmnet_ros.node.enhance_node.create_enhancer', create_enhancer_after_a_frame
    )
    assert ros_graph.set_parameter('weights', '').successful
    assert len(outputs_during_load) == 1


def test_invalid_update_is_rejected_and_changes_nothing(ros_graph):
    node = ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    settings = node.settings
    before = get_pixels(ros_graph.publish_until_output(camera, make_image_message(), outputs))
    for name, value, reason in [
        ('strength', 2.0, 'range'),
        ('strength', 2, '[0, 1]'),
        ('strength', float('nan'), 'range'),
        ('strength', 'much', 'must be a number'),
        ('resolution', '1280x720', 'output_width'),
        ('resolution', 63, '[64, 512]'),
        ('resolution', None, 'cannot be deleted'),
        ('enabled', 'perhaps', 'true or false'),
        ('weights', '/no/such.safetensors', 'not a readable weights file'),
        ('topics', ['other/image'], 'cleanup transition first'),
    ]:
        old_value = node.get_parameter(name).value
        result = ros_graph.set_parameter(name, value)
        assert not result.successful
        assert reason in result.reason
        assert node.get_parameter(name).value == old_value
    assert node.settings == settings
    assert np.array_equal(
        get_pixels(ros_graph.publish_until_output(camera, make_image_message(), outputs)), before
    )


def test_hold_maps_a_color_independently_of_the_scene(ros_graph):
    ros_graph.start_enhancer()
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    darker = make_underwater_pixels() // 2
    darker[:8, :8] = make_underwater_pixels()[:8, :8]

    def get_corner_colors():
        results = [
            ros_graph.publish_until_output(camera, make_image_message(pixels), outputs)
            for pixels in (make_underwater_pixels(), darker)
        ]
        return [tuple(get_pixels(output)[4, 4]) for output in results]

    assert len(set(get_corner_colors())) == 2
    assert ros_graph.set_parameter('hold', True).successful
    assert len(set(get_corner_colors())) == 1

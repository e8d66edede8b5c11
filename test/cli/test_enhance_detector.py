"""`cmnet enhance --detector-weights` adds the detector's topics to a bag."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from cli.cli_helpers import run_enhance, write_test_image
from custom_weights import write_custom_weights
from media.bags.bag_builders import (
    BagBuilder,
    get_frame_stamp_ns,
    make_underwater_frame,
    read_bag_contents,
)

from cmnet_ros import Enhancer
from cmnet_ros.errors import InputError

pytestmark = pytest.mark.usefixtures('working_directory')
NAMESPACE = '/camera/enhanced/detector'


@pytest.mark.parametrize('storage_format', ['mcap', 'ros1'])
def test_bag_gains_a_steady_detector_image_and_its_camera_info(storage_format, tmp_path):
    builder = BagBuilder(storage_format)
    for index in range(4):
        builder.add_image(index, pixels=make_underwater_frame(5 * index)).add_camera_info(index)
    source = builder.write_bag(tmp_path)
    target = Path(f'out{source.suffix}')
    weights = write_custom_weights(Path('detector.safetensors'))
    detector_options = '--detector-weights', weights, '--detector-width', 32
    pilot_options = '--strength', 0, '--output-width', 16
    assert run_enhance(source, '-o', target, *detector_options, *pilot_options).exit_code == 0

    bag = read_bag_contents(target)
    stamps_ns = [get_frame_stamp_ns(index) for index in range(4)]
    stream = Enhancer(weights).stream()
    expected = [
        stream.enhance(cv2.resize(make_underwater_frame(5 * index), (32, 24)), stamp_ns / 1e9)
        for index, stamp_ns in enumerate(stamps_ns)
    ]
    assert np.array_equal(bag.get_images(f'{NAMESPACE}/image'), expected)
    assert bag.get_stamps_ns(f'{NAMESPACE}/image') == stamps_ns
    assert bag.get_stamps_ns(f'{NAMESPACE}/camera_info') == stamps_ns
    assert bag.get_messages(f'{NAMESPACE}/camera_info')[0].width == 32
    assert bag.get_messages('/camera/enhanced/camera_info')[0].width == 16


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (['--detector-weights', 'detector.safetensors'], 'does not apply .* use --weights'),
        (['--detector-width', '640'], 'requires --detector-weights'),
    ],
)
def test_detector_option_without_an_effect_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        run_enhance(write_test_image(Path('a.png')), '-o', 'out.png', *options)

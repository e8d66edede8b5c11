import numpy as np
import pytest

from cmnet_ros import Enhancer
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline.camera import CameraPipeline
from cmnet_ros.settings.definitions import Settings


@pytest.fixture(scope='module')
def enhancer():
    return Enhancer(device='cpu')


@pytest.mark.parametrize('enabled', [True, False])
@pytest.mark.parametrize('shape', [(1, 1), (1, 1, 3), (3, 1), (5, 3), (33, 47, 3)])
def test_16_bit_input_is_rounded_into_an_8_bit_buffer(enhancer, shape, enabled):
    pixels = np.random.default_rng(0).integers(2**16, size=shape, dtype=np.uint16)[::-1]
    out = np.zeros(shape, np.uint8)
    CameraPipeline().enhance(enhancer, [ImageBuffer(pixels)], 0, Settings(enabled=enabled), [out])
    assert np.array_equal(out, np.round((enhancer.enhance(pixels) if enabled else pixels) / 257))

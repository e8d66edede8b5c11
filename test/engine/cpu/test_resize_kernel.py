import numpy as np
import pytest
from engine.support import pixels_to_tensor

from cmnet_ros.engine.cpu.backend import CpuBackend
from cmnet_ros.engine.options import FULL_RESOLUTION
from cmnet_ros.model.layers import measure_noise, resize_to_thumbnail


@pytest.fixture(scope='module')
def backend(weights):
    return CpuBackend(weights, FULL_RESOLUTION, threads=3)


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ('size', 'resolution'),
    [
        ((1, 1), 64),
        ((3, 700), 64),
        ((64, 64), 64),
        ((301, 1447), 64),
        ((97, 5), 75),
        ((600, 333), 512),
    ],
)
def test_thumbnail_matches_pytorch_resize(backend, monkeypatch, dtype, size, resolution):
    monkeypatch.setattr(backend, 'resolution', resolution)
    pixels = np.random.default_rng(0).integers(
        np.iinfo(dtype).max + 1, size=(*size, 3), dtype=dtype
    )
    thumbnail = backend.make_thumbnail(backend.load_frame(pixels))
    np.testing.assert_allclose(
        thumbnail, resize_to_thumbnail(pixels_to_tensor(pixels), resolution), atol=0.05 / 255
    )


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
@pytest.mark.parametrize('size', [(1, 1), (1, 9), (2, 2), (33, 700), (301, 47)])
def test_noise_sample_matches_pytorch(backend, dtype, size):
    pixels = np.random.default_rng(0).integers(
        np.iinfo(dtype).max + 1, size=(*size, 3), dtype=dtype
    )
    np.testing.assert_allclose(
        backend.measure_noise(pixels), measure_noise(pixels_to_tensor(pixels)), atol=1e-6
    )

import pytest

from cmnet_ros import Enhancer
from cmnet_ros.model.factory import load_weights
from cmnet_ros.model.weights_file import read_weights
from cmnet_ros.simulation.video import simulate_dive


@pytest.fixture(scope='session')
def enhancer():
    return Enhancer(device='cpu')


@pytest.fixture(scope='session')
def weights():
    return read_weights()


@pytest.fixture(scope='session')
def model():
    return load_weights()


@pytest.fixture(scope='session')
def dive_frames():
    frames = list(simulate_dive(40, (320, 180)))
    for frame in frames:
        frame.flags.writeable = False
    return frames


@pytest.fixture(scope='session')
def image(dive_frames):
    return dive_frames[0]

import numpy as np
import pytest

from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.media.image import Size
from cmnet_ros.media.video.frames import write_video


@pytest.fixture(scope='session')
def small_config(tmp_path_factory):
    video = tmp_path_factory.mktemp('video') / 'noise.mp4'
    frames = np.random.default_rng(0).integers(40, 200, (4, 48, 64, 3), np.uint8)
    write_video(video, ((i / 30, frame) for i, frame in enumerate(frames)), 30)
    return BenchmarkConfig(0.1, (Size(96, 64),), video)

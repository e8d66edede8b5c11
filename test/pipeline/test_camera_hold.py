import numpy as np

from cmnet_ros import Enhancer
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline.camera import CameraPipeline
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.simulation.video import simulate_dive


def test_held_mapping_survives_enabled_and_resolution_until_hold_is_switched_off():
    [image] = simulate_dive(1, (96, 64))
    enhancer = Enhancer(device='cpu')
    pipeline = CameraPipeline()

    def enhance_frames(pixels, **settings):
        for stamp_s in 0, 1:
            [result] = pipeline.enhance(
                enhancer, [ImageBuffer(pixels)], stamp_s, Settings(**settings)
            )
        return result.after.pixels

    enhance_frames(image * 0, hold=True)
    assert pipeline.is_hold_waiting
    expected = enhance_frames(image, hold=True)
    assert not pipeline.is_hold_waiting
    enhance_frames(image // 2, hold=True, enabled=False)
    enhancer = Enhancer(device='cpu', resolution=96)
    enhance_frames(image // 2, hold=True)
    assert np.array_equal(enhance_frames(image, hold=True), expected)
    enhance_frames(image // 2)
    assert not np.array_equal(enhance_frames(image, hold=True), expected)

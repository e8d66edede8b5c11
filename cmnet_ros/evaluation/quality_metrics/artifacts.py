"""Metrics of harm in one image: noise, halos, compression blocks and the effect of overlays."""

import av
import numpy as np

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.evaluation.quality_metrics import scenes
from cmnet_ros.evaluation.quality_metrics.image_statistics import (
    compute_luma,
    compute_mean_difference,
)
from cmnet_ros.evaluation.quality_metrics.methods import Enhance

HALO_OBJECT_LEVELS = {'lamp': 255, 'dark_object': 8}
_HALO_BACKGROUNDS = *scenes.WATER_COLORS.values(), (24, 36, 40)
_HALO_OBJECT_RADIUS_PX = 30
_HALO_RING_EDGES_PX = 32, 40, 52, 70, 100, 140
_BLOCK_SIZE_PX = 8
_H264_QUANTIZER = 30


def measure_noise_gain(enhance: Enhance) -> float:
    """Return the largest gain of horizontal pixel differences on noisy open water."""
    gains = []
    for color in scenes.WATER_COLORS.values():
        water = scenes.add_noise(scenes.make_open_water(color))
        after, before = (
            np.diff(image.astype(np.float32), axis=1).std() for image in (enhance(water), water)
        )
        gains.append(float(after / before))
    return max(gains)


def measure_overlay_shifts(enhance: Enhance, rgb: Pixels) -> dict[str, float]:
    """Return the mean change in the middle of the scene that each overlay causes, in levels."""
    scene = scenes.resize_image(rgb, scenes.OVERLAY_SCENE_SIZE)
    expected = _crop_middle(enhance(scene))
    return {
        name: compute_mean_difference(_crop_middle(enhance(add_overlay(scene))), expected)
        for name, add_overlay in scenes.OVERLAYS.items()
    }


def measure_halo(enhance: Enhance, object_level: int) -> float:
    """Return the largest halo around a gray disk of `object_level` on a faint seabed, in levels.

    The disk's effect on the luma of a ring around it is compared with its effect far away, so a
    shift of the whole image is no halo.
    """
    halos = []
    for color in _HALO_BACKGROUNDS:
        seabed = scenes.add_noise(scenes.make_faint_seabed(color))
        distance = scenes.compute_center_distance(seabed)
        occluded = seabed.copy()
        occluded[distance <= _HALO_OBJECT_RADIUS_PX] = object_level
        change = compute_luma(enhance(occluded)) - compute_luma(enhance(seabed))
        zones = np.digitize(distance, _HALO_RING_EDGES_PX).ravel()
        _, *rings, far = np.bincount(zones, change.ravel()) / np.bincount(zones)
        halos.append(float(np.abs(np.subtract(rings, far)).max()))
    return max(halos)


def compress_h264(rgb: Pixels) -> Pixels:
    """Return an image with even dimensions as decoded from one low-quality H.264 keyframe."""
    encoder = av.CodecContext.create('libx264', 'w')
    encoder.height, encoder.width = rgb.shape[:2]
    encoder.pix_fmt = 'yuv420p'
    # Like a simple hardware encoder, this preset has no deblocking filter.
    encoder.options = {'qp': str(_H264_QUANTIZER), 'preset': 'ultrafast'}
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format='rgb24')
    decoder = av.CodecContext.create('h264', 'r')
    packets = [*encoder.encode(frame), *encoder.encode(None), None]
    [decoded] = (image for packet in packets for image in decoder.decode(packet))
    return decoded.to_ndarray(format='rgb24')


def measure_block_grid(enhance: Enhance, compressed: Pixels) -> float:
    """Return by how many levels the steps at 8-pixel block edges exceed the other steps."""
    result = enhance(compressed).astype(np.float32)
    return (_compute_excess_step(result) + _compute_excess_step(result.swapaxes(0, 1))) / 2


def _compute_excess_step(levels: Floats) -> float:
    row_steps = np.abs(np.diff(levels, axis=0)).mean(axis=(1, 2))
    is_block_edge = np.arange(1, len(levels)) % _BLOCK_SIZE_PX == 0
    return float(row_steps[is_block_edge].mean() - row_steps[~is_block_edge].mean())


def _crop_middle(rgb: Pixels) -> Pixels:
    """Crop the centered region of half the overlay scene's width and height."""
    half_width, half_height = (length // 4 for length in scenes.OVERLAY_SCENE_SIZE)
    row, column = (length // 2 for length in rgb.shape[:2])
    return rgb[row - half_height : row + half_height, column - half_width : column + half_width]

"""AprilTag detection rates on the simulated reef, by water type and range."""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np
from pyapriltags import Detector

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.common.progress import Progress
from cmnet_ros.common.tables import Table
from cmnet_ros.simulation.degradations import simulate_sensor
from cmnet_ros.simulation.renderer import GroundTruthView, PinholeCamera, render_ground_truth
from cmnet_ros.simulation.video import DEFAULT_DEPTH_M
from cmnet_ros.simulation.water import WATER_TYPES, WaterModel
from cmnet_ros.study.cache import ArrayCache
from cmnet_ros.study.methods import EnhancementMethods

FRAME_SIZE = 960, 540
_ROW_COUNT = 2
_COLUMN_COUNT = 4
TAG_COUNT = _ROW_COUNT * _COLUMN_COUNT
"""Tags per frame, with IDs from 0 to TAG_COUNT - 1."""

_TAG_SIZE_M = 0.4
_CELL_COUNT = 8  # The width of a 36h11 tag, without its one-cell white border.
_BLACK_REFLECTANCE = 0.04
_WHITE_REFLECTANCE = 0.85
_MAX_YAW_RAD = np.radians(40)
_LENS_BLUR_PX = 0.7
_FULL_WELL_ELECTRONS = 2000
_READ_NOISE_ELECTRONS = 3
_OVERSAMPLING = 4

RANGES_M = 3, 4, 5, 6, 8, 10, 12, 15
_FRAMES_PER_RANGE = 3


def get_tag_dictionary() -> 'cv2.aruco.Dictionary':
    return cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)


def render_tag_frame(
    view: GroundTruthView, water: WaterModel, range_m: float, rng: np.random.Generator
) -> Pixels:
    """Render randomly rotated tags at `range_m`, which is also the scene's median range."""
    ranges_m = view.range_m * np.float32(range_m / np.median(view.range_m))
    scene = water.simulate_underwater(view.linear_rgb, ranges_m, DEFAULT_DEPTH_M)
    reflectances = np.array([[[_BLACK_REFLECTANCE] * 3, [_WHITE_REFLECTANCE] * 3]], np.float32)
    [[black, white]] = water.simulate_underwater(
        reflectances, np.full((1, 2), range_m, np.float32), DEFAULT_DEPTH_M
    )
    height, width = scene.shape[0] // _ROW_COUNT, scene.shape[1] // _COLUMN_COUNT
    camera = PinholeCamera.from_image_size((scene.shape[1], scene.shape[0]))
    cell_px = camera.focal_px * _TAG_SIZE_M / _CELL_COUNT / range_m
    for tag_id, (row, column) in enumerate(product(range(_ROW_COUNT), range(_COLUMN_COUNT))):
        tile = scene[row * height :, column * width :][:height, :width]
        coverage, white_coverage = _rasterize_tag(tag_id, cell_px, (width, height), rng)
        tile += coverage[..., None] * (black - tile) + white_coverage[..., None] * (white - black)
    blurred = cv2.GaussianBlur(scene, (0, 0), _LENS_BLUR_PX)
    return simulate_sensor(blurred, _FULL_WELL_ELECTRONS, _READ_NOISE_ELECTRONS, rng)


def _rasterize_tag(
    tag_id: int, cell_px: float, size: tuple[int, int], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return each pixel's coverage by the tag, and by its white cells."""
    cells = np.pad(
        get_tag_dictionary().generateImageMarker(tag_id, _CELL_COUNT), 1, constant_values=255
    )
    roll = rng.uniform(0, 2 * np.pi)
    yaw = rng.uniform(0, _MAX_YAW_RAD)
    rotation = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
    linear = _OVERSAMPLING * cell_px * np.diag([np.cos(yaw), 1]) @ rotation
    oversampled_size = _OVERSAMPLING * size[0], _OVERSAMPLING * size[1]
    center = np.divide(oversampled_size, 2) + _OVERSAMPLING * rng.random(2)
    warp = np.column_stack([linear, center - linear @ np.full(2, (len(cells) - 1) / 2)])
    coverage, white_coverage = (
        cv2.resize(
            cv2.warpAffine(layer, warp, oversampled_size, flags=cv2.INTER_NEAREST),
            size,
            interpolation=cv2.INTER_AREA,
        )
        / np.float32(255)
        for layer in (np.full_like(cells, 255), cells)
    )
    return coverage, white_coverage


def build_tag_table(methods: EnhancementMethods, cache: ArrayCache, progress: Progress) -> Table:
    view = render_ground_truth(FRAME_SIZE)
    rows = []
    for completed_count, (water_name, water) in enumerate(WATER_TYPES.items(), 1):
        frames_by_range = _render_frames(view, water, RANGES_M)
        for name, method in methods.items():
            enhanced = (np.array(list(map(method, frames))) for frames in frames_by_range)
            counts = (cache.call_cached(count_tags, frames) for frames in enhanced)
            rows.append([water_name, name, *(f'{april} / {aruco}' for april, aruco in counts)])
        progress.update(completed_count / len(WATER_TYPES))
    caption = (
        f'Tags read, of {_FRAMES_PER_RANGE * TAG_COUNT}: '
        "by AprilTag 3 / by OpenCV's ArUco detector."
    )
    return Table(['Water', 'Frames', *(f'{range_m} m' for range_m in RANGES_M)], rows, caption)


def count_tags(frames: Pixels) -> tuple[int, int]:
    """Count the valid IDs that AprilTag 3 and OpenCV detect, each with default parameters."""
    april = Detector('tag36h11')
    aruco = cv2.aruco.ArucoDetector(get_tag_dictionary())
    gray_frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    april_ids = [[tag.tag_id for tag in april.detect(gray)] for gray in gray_frames]
    aruco_ids = [aruco.detectMarkers(gray)[1] for gray in gray_frames]
    return _count_valid_ids(april_ids), _count_valid_ids(aruco_ids)


def _count_valid_ids(ids_by_frame: Sequence[object]) -> int:
    return sum(len(set(np.ravel(np.array(ids))) & set(range(TAG_COUNT))) for ids in ids_by_frame)


def _render_frames(
    view: GroundTruthView, water: WaterModel, ranges_m: Sequence[float]
) -> list[list[Pixels]]:
    rng = np.random.default_rng(0)
    return [
        [render_tag_frame(view, water, range_m, rng) for _ in range(_FRAMES_PER_RANGE)]
        for range_m in ranges_m
    ]

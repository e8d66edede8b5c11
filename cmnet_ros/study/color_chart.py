"""Color error of a simulated chart, by water type and range."""

import cv2
import numpy as np

from cmnet_ros.color.baselines import apply_auto_levels
from cmnet_ros.color.perceptual_metrics import compute_delta_e00
from cmnet_ros.color.spaces import linear_to_srgb
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.tables import Table
from cmnet_ros.simulation.renderer import GroundTruthView, render_ground_truth
from cmnet_ros.simulation.video import DEFAULT_DEPTH_M
from cmnet_ros.simulation.water import WATER_TYPES, WaterModel
from cmnet_ros.study.methods import EnhancementMethods

RANGES_M = 1, 2, 4
_FRAME_SIZE = 640, 360
_PATCH_WINDOW_SIZE = 5, 5


def build_color_chart_table(methods: EnhancementMethods) -> Table:
    view = render_ground_truth(_FRAME_SIZE)
    methods = methods | {'levels': apply_auto_levels}
    rows = []
    for water_name, water in WATER_TYPES.items():
        for range_m in RANGES_M:
            observed = _simulate_water(view, water, range_m)
            errors = (compute_chart_error(view, method(observed)) for method in methods.values())
            rows.append([water_name, f'{range_m} m', *(f'{error:.1f}' for error in errors)])
    return Table(['Water', 'Range', *methods], rows, "The chart's mean ΔE00 from its true colors.")


def compute_chart_error(view: GroundTruthView, image: Pixels) -> float:
    columns, rows = view.patch_xy.T
    return compute_delta_e00(
        cv2.blur(image, _PATCH_WINDOW_SIZE)[None, rows, columns], view.patch_srgb[None]
    )


def _simulate_water(view: GroundTruthView, water: WaterModel, chart_range_m: float) -> Pixels:
    """Scale all ranges with the chart's range, so that the framing does not change."""
    columns, rows = view.patch_xy.T
    range_m = view.range_m * (chart_range_m / view.range_m[rows, columns].mean())
    observed = linear_to_srgb(water.simulate_underwater(view.linear_rgb, range_m, DEFAULT_DEPTH_M))
    return (observed * 255).round().astype(np.uint8)

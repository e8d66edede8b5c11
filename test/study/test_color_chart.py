import numpy as np

from cmnet_ros.color.spaces import linear_to_srgb
from cmnet_ros.simulation.renderer import render_ground_truth
from cmnet_ros.study import color_chart


def test_chart_error_is_near_zero_in_air_and_grows_with_range(monkeypatch):
    view = render_ground_truth((480, 270))
    in_air = np.uint8(linear_to_srgb(view.linear_rgb) * 255 + 0.5)
    assert color_chart.compute_chart_error(view, in_air) < 0.5
    monkeypatch.setattr(color_chart, 'render_ground_truth', lambda size: view)
    table = color_chart.build_color_chart_table({'raw': np.asarray})
    raw, leveled = np.array([row[2:] for row in table.rows], float).T
    assert (np.diff(raw.reshape(4, 3)) > 0).all()
    assert leveled.mean() < raw.mean()

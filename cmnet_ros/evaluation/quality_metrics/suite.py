"""Run every metric on one method, and format the results of several methods."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.tables import Table
from cmnet_ros.evaluation.quality_metrics import artifacts, scenes, stability, visibility
from cmnet_ros.evaluation.quality_metrics.methods import Method
from cmnet_ros.evaluation.scores import Scores
from cmnet_ros.media.video.frames import read_video

_TURBID_SIZE = 640, 360
_TURBID_TRANSMISSION = 0.25
_NIGHT_FRAME_INDICES = range(0, 31, 15)

Values = dict[str, float]
"""Results by CSV column name."""


@dataclass(frozen=True)
class QualityMetricInputs:
    """The images and clips to measure on. Only `scenes` is required for measuring."""

    scenes: Sequence[Pixels] = ()
    milk_series: Sequence[Pixels] = ()
    night_frames: Sequence[Pixels] = ()
    clips: dict[Path, Pixels] = field(default_factory=dict)
    """The first frame of each clip."""


def read_quality_metric_inputs(
    milk_directory: Path | None, night_path: Path | None, clip_paths: Sequence[Path]
) -> QualityMetricInputs:
    """Read everything but the scenes, so that invalid input is reported before any measurement."""
    return QualityMetricInputs(
        milk_series=visibility.read_milk_series(milk_directory) if milk_directory else (),
        night_frames=_read_frames(night_path, _NIGHT_FRAME_INDICES) if night_path else (),
        clips={path: _read_frames(path, range(1))[0] for path in clip_paths},
    )


def _read_frames(path: Path, indices: range) -> list[Pixels]:
    """Read the frames at `indices`, as far as the clip has them."""
    frames = islice(read_video(path), indices.start, indices.stop, indices.step)
    return [frame for _, frame in frames]


def measure_turbidity(method: Method, inputs: QualityMetricInputs) -> Values:
    values: Values = {}
    if inputs.milk_series:
        scores = visibility.measure_milk(method.enhance, inputs.milk_series)
        values |= {f'milk_{name}': value for name, value in scores._asdict().items()}
    turbid_scenes = [
        scenes.quantize_levels(
            scenes.add_silt(scenes.resize_image(scene, _TURBID_SIZE), _TURBID_TRANSMISSION)
        )
        for scene in inputs.scenes
    ]
    values |= _measure_mean_growth('turbid', method, turbid_scenes)
    values['block_grid'] = fmean(
        artifacts.measure_block_grid(method.enhance, artifacts.compress_h264(scene))
        for scene in turbid_scenes
    )
    return values


def measure_darkness(method: Method, inputs: QualityMetricInputs) -> Values:
    if not (frames := inputs.night_frames):
        return {}
    values = _average(visibility.measure_night(method.enhance, frame)._asdict() for frame in frames)
    return values | _measure_mean_growth('night', method, frames[:1])


def measure_artifacts(method: Method, _inputs: QualityMetricInputs) -> Values:
    return {'noise_gain': artifacts.measure_noise_gain(method.enhance)} | {
        f'{name}_halo': artifacts.measure_halo(method.enhance, level)
        for name, level in artifacts.HALO_OBJECT_LEVELS.items()
    }


def measure_overlays(method: Method, inputs: QualityMetricInputs) -> Values:
    shifts = (artifacts.measure_overlay_shifts(method.enhance, scene) for scene in inputs.scenes)
    return {f'{name}_shift': shift for name, shift in _average(shifts).items()}


def measure_objects(method: Method, inputs: QualityMetricInputs) -> Values:
    values = {}
    for name, add_object in scenes.FOREGROUND_OBJECTS.items():
        shifts = [
            stability.measure_object_shift(method, scene, add_object) for scene in inputs.scenes
        ]
        values[f'{name}_shift'] = max(shift.single_frame for shift in shifts)
        values[f'{name}_stream_shift'] = max(shift.settled_stream for shift in shifts)
    return values


def measure_silt(method: Method, inputs: QualityMetricInputs) -> Values:
    curves = [stability.measure_silt_response(method, scene) for scene in inputs.scenes]
    # A scene without contrast has no gain, and must not hide the results of the others.
    curves = [gains for gains in curves if not np.isnan(gains).any()] or curves
    return {
        'silt_reversal': float(np.max([*map(stability.compute_silt_reversal, curves)])),
        'thickest_silt_gain': float(np.min([gains[len(gains) // 2] for gains in curves])),
    }


def measure_clips(method: Method, inputs: QualityMetricInputs) -> Values:
    if not inputs.clips:
        return {}
    flickers = [stability.measure_flicker(method, read_video(path)) for path in inputs.clips]
    mean_flicker, max_flicker = np.fmax.reduce(flickers).tolist()
    trail = max(
        stability.measure_trail(method, frame, color)
        for frame in inputs.clips.values()
        for color in stability.TRAIL_COLORS
    )
    return {'mean_flicker': mean_flicker, 'max_flicker': max_flicker, 'trail': trail}


QUALITY_METRIC_GROUPS: tuple[Callable[[Method, QualityMetricInputs], Values], ...] = (
    measure_turbidity,
    measure_darkness,
    measure_artifacts,
    measure_overlays,
    measure_objects,
    measure_silt,
    measure_clips,
)


def measure_quality_metrics(
    methods: dict[str, Method],
    inputs: QualityMetricInputs,
    report_progress: Callable[[float], None],
) -> Scores:
    """Return every metric for each method. `report_progress` receives the completed fraction."""
    scores: Scores = {name: {} for name in methods}
    tasks = [(name, measure) for name in methods for measure in QUALITY_METRIC_GROUPS]
    for index, (name, measure) in enumerate(tasks):
        report_progress(index / len(tasks))
        scores[name] |= measure(methods[name], inputs)
    return scores


def build_quality_metric_table(scores: Scores) -> Table:
    """Build a table with one row for each metric and one column for each method."""
    return Table(['Metric', *scores], list(_format_rows(scores)))


def _format_rows(scores: Scores) -> Iterator[list[str]]:
    for column in next(iter(scores.values())):
        decimals = 3 if column.endswith('ssim') else 2
        yield [column, *(f'{values[column]:.{decimals}f}' for values in scores.values())]


def _measure_mean_growth(prefix: str, method: Method, images: Sequence[Pixels]) -> Values:
    growth = _average(
        visibility.measure_growth(method.enhance, image)._asdict() for image in images
    )
    return {f'{prefix}_{name}_growth': value for name, value in growth.items()}


def _average(results: Iterable[Values]) -> Values:
    """Return the mean of each column without its NaN values, or NaN if it has no others."""
    rows = list(results)
    return {
        name: fmean([row[name] for row in rows if not np.isnan(row[name])] or [np.nan])
        for name in rows[0]
    }

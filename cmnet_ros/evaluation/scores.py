"""Compute image quality metrics, and format them as CSV and as terminal tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from cmnet_ros.color.baselines import apply_auto_levels
from cmnet_ros.color.metrics import compute_psnr_db, compute_uciqe, compute_uiqm
from cmnet_ros.color.perceptual_metrics import compute_delta_e00, compute_ssim
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.csv_export import encode_csv, escape_formula
from cmnet_ros.common.tables import Table


@dataclass(frozen=True)
class Metric:
    """A metric. `compute` takes the image and, for a full-reference metric, the target."""

    key: str
    title: str
    decimals: int
    compute: Callable[..., float]


@dataclass(frozen=True)
class MetricGroup:
    """Metrics that share a target. `make_target` derives it from the reference, if one is used."""

    title: str
    suffix: str
    metrics: tuple[Metric, ...]
    make_target: Callable[[Pixels], Pixels] | None = None

    def get_column_name(self, metric: Metric) -> str:
        return metric.key + self.suffix


_FULL_REFERENCE_METRICS = (
    Metric('psnr_db', 'PSNR, dB', 2, compute_psnr_db),
    Metric('ssim', 'SSIM', 3, compute_ssim),
    Metric('delta_e00', 'CIEDE2000', 2, compute_delta_e00),
)
_NO_REFERENCE_METRICS = (
    Metric('uciqe', 'UCIQE', 3, compute_uciqe),
    Metric('uiqm', 'UIQM', 3, compute_uiqm),
)
METRIC_GROUPS = (
    MetricGroup(
        'Against the references',
        '_vs_reference',
        _FULL_REFERENCE_METRICS,
        lambda reference: reference,
    ),
    MetricGroup(
        'Against leveled references',
        '_vs_leveled_reference',
        _FULL_REFERENCE_METRICS,
        apply_auto_levels,
    ),
    MetricGroup('Without references', '', _NO_REFERENCE_METRICS),
)

Scores = dict[str, dict[str, float]]
"""Values by method, then by CSV column name."""


def compute_scores(images: dict[str, Pixels], reference: Pixels | None) -> Scores:
    """Score each method's image. Full-reference metrics are skipped without a reference."""
    scores: Scores = {method: {} for method in images}
    for group in METRIC_GROUPS:
        if group.make_target is None:
            targets = []
        elif reference is None:
            continue
        else:
            targets = [group.make_target(reference)]
        for method, image in images.items():
            scores[method] |= {
                group.get_column_name(metric): metric.compute(image, *targets)
                for metric in group.metrics
            }
    return scores


def average_scores(scores: Sequence[Scores]) -> Scores:
    return {
        method: {column: fmean(entry[method][column] for entry in scores) for column in columns}
        for method, columns in scores[0].items()
    }


def write_scores_csv(
    path: Path, header: str, scores_by_label: Iterable[tuple[str, Scores]]
) -> None:
    """Write one row per label and method. `header` names the label column."""
    rows = [
        {header: escape_formula(label), 'method': method}
        | {column: f'{value:.5f}' for column, value in values.items()}
        for label, scores in scores_by_label
        for method, values in scores.items()
    ]
    path.write_bytes(encode_csv(rows))


def build_score_tables(means: Scores) -> Iterator[Table]:
    """Yield one table for each metric group that was computed."""
    for group in METRIC_GROUPS:
        decimals = {group.get_column_name(metric): metric.decimals for metric in group.metrics}
        rows = [
            [method, *(f'{values[column]:.{count}f}' for column, count in decimals.items())]
            for method, values in means.items()
            if decimals.keys() <= values.keys()
        ]
        if rows:
            yield Table([group.title, *(metric.title for metric in group.metrics)], rows)

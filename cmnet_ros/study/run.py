"""Run the selected measurements of the study."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cmnet_ros.common.progress import show_progress
from cmnet_ros.common.tables import Table
from cmnet_ros.pipeline.camera import create_enhancer
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.study.cache import ArrayCache
from cmnet_ros.study.color_chart import build_color_chart_table
from cmnet_ros.study.dataset import read_detection_dataset
from cmnet_ros.study.detection import build_detection_table, evaluate_detection
from cmnet_ros.study.feature_matching import (
    build_matching_table,
    evaluate_matching,
    read_frame_pairs,
)
from cmnet_ros.study.fiducials import build_tag_table
from cmnet_ros.study.methods import create_detection_methods, create_methods


@dataclass(frozen=True)
class StudyConfig:
    """The inputs and measurements of a study."""

    dataset_directories: Sequence[Path]
    site_dataset_directories: Sequence[Path]
    """Datasets that are split by the site or video in their file names."""
    clip_paths: Sequence[Path]
    measure_tags: bool
    measure_chart: bool
    backbone: str
    cache_directory: Path | None
    """Expensive results are cached here, by a hash of their inputs."""


def run_study(config: StudyConfig, settings: Settings) -> Iterator[Table]:
    """Yield the result tables. All inputs are read first, so that invalid ones fail early."""
    datasets = [read_detection_dataset(directory) for directory in config.dataset_directories]
    datasets += [
        read_detection_dataset(directory, has_sites=True)
        for directory in config.site_dataset_directories
    ]
    clips = [(path.stem, read_frame_pairs(path)) for path in config.clip_paths]
    enhancer = create_enhancer(settings)
    methods = create_methods(enhancer)
    create_fold_methods = partial(create_detection_methods, enhancer)
    cache = ArrayCache(config.cache_directory)

    results = []
    for dataset in datasets:
        with show_progress(dataset.name) as progress:
            progress.warn(
                f'{dataset.name}: {len(dataset.boxes)} labeled images, '
                f'{dataset.class_count} classes'
            )
            scores = evaluate_detection(
                dataset, create_fold_methods, config.backbone, cache, progress
            )
        results.append((dataset.name, scores))
    if results:
        yield build_detection_table(results)
    if clips:
        yield build_matching_table(
            [(name, evaluate_matching(pairs, methods, cache)) for name, pairs in clips]
        )
    if config.measure_chart:
        yield build_color_chart_table(methods)
    if config.measure_tags:
        with show_progress('tags') as progress:
            table = build_tag_table(methods, cache, progress)
        yield table

"""Score the matched cases, and write the CSV files and contact sheets."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from cmnet_ros.color.baselines import apply_auto_levels, apply_gray_world_clahe
from cmnet_ros.color.chromaticity import draw_chromaticity_diagram
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.atomic_write import atomic_write, cleanup_outputs, translate_write_errors
from cmnet_ros.common.paths import escape_control_characters
from cmnet_ros.common.progress import Progress
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.errors import InputError
from cmnet_ros.evaluation.cases import EvaluationCase
from cmnet_ros.evaluation.quality_metrics.methods import BASELINES, Method
from cmnet_ros.evaluation.quality_metrics.suite import QualityMetricInputs, measure_quality_metrics
from cmnet_ros.evaluation.scores import Scores, average_scores, compute_scores, write_scores_csv
from cmnet_ros.media.images.formats import make_rgb8_reader
from cmnet_ros.training.pairs import resize_to_training_size

MAX_SHEET_ROWS = 12
_MAX_SCENE_COUNT = 6
_OUTPUT_FILE_NAMES = 'scores.csv', 'means.csv', 'contact_sheet.png', 'chromaticity.png'
_QUALITY_METRICS_FILE_NAME = 'quality_metrics.csv'
_DPI = 100
_GAP_PX = 4
_MARGIN_PX = 28
_MAX_NAME_LENGTH = 28


class SheetRow(NamedTuple):
    """One row of a contact sheet: a file's images by column title."""

    name: str
    images: dict[str, Pixels]


@dataclass
class Evaluation:
    """The scores by file name, and the rows sampled for the contact sheets."""

    scores: dict[str, Scores] = field(default_factory=dict)
    sheet_rows: dict[int, SheetRow] = field(default_factory=dict)
    quality_metrics: Scores = field(default_factory=dict)

    @property
    def means(self) -> Scores:
        return average_scores(list(self.scores.values()))


def get_output_file_names(has_quality_metrics: bool) -> list[str]:
    return [*_OUTPUT_FILE_NAMES, *([_QUALITY_METRICS_FILE_NAME] if has_quality_metrics else [])]


def write_evaluation(
    cases: Sequence[EvaluationCase],
    output_directory: Path,
    enhancer: Enhancer | None,
    progress: Progress,
    metric_inputs: QualityMetricInputs | None = None,
) -> Evaluation:
    """Score the cases and write the output files. Unreadable cases are reported and skipped.

    Without `enhancer`, each case's result image is scored. With `metric_inputs`, the metrics
    are also measured, with some of the cases as their scenes.
    """
    paths = [output_directory / name for name in get_output_file_names(bool(metric_inputs))]
    with translate_write_errors(output_directory), cleanup_outputs(paths), ExitStack() as stack:
        # Staging the outputs first detects an unwritable directory before scoring starts.
        staged_paths = [stack.enter_context(atomic_write(path)) for path in paths]
        scores, means, sheet, diagrams, *_ = staged_paths
        evaluation = _evaluate_cases(cases, enhancer, progress)
        write_scores_csv(scores, 'file', evaluation.scores.items())
        write_scores_csv(means, 'pictures', [(str(len(evaluation.scores)), evaluation.means)])
        rows = list(evaluation.sheet_rows.values())
        _write_contact_sheet(sheet, rows, lambda image: image)
        _write_contact_sheet(diagrams, rows, draw_chromaticity_diagram)
        if enhancer and metric_inputs:
            scenes = _read_scenes([case.raw for case in cases if case.name in evaluation.scores])
            evaluation.quality_metrics = measure_quality_metrics(
                BASELINES | {'cmnet': Method.from_enhancer(enhancer)},
                replace(metric_inputs, scenes=scenes),
                progress.update,
            )
            write_scores_csv(
                staged_paths[-1], 'scenes', [(str(len(scenes)), evaluation.quality_metrics)]
            )
    return evaluation


def _read_scenes(paths: Sequence[Path]) -> list[Pixels]:
    """Read evenly spaced images at their full size."""
    read_image = make_rgb8_reader(paths)
    scene_count = min(len(paths), _MAX_SCENE_COUNT)
    return [read_image(paths[index * len(paths) // scene_count]) for index in range(scene_count)]


def _evaluate_cases(
    cases: Sequence[EvaluationCase], enhancer: Enhancer | None, progress: Progress
) -> Evaluation:
    evaluation = Evaluation()
    read_raw = _make_reader(case.raw for case in cases)
    read_reference = _make_reader(case.reference for case in cases if case.reference)
    read_result = _make_reader(case.result for case in cases if case.result)
    for index, case in enumerate(cases):
        progress.update(index / len(cases))
        try:
            raw = read_raw(case.raw)
            reference = read_reference(case.reference) if case.reference else None
            result = read_result(case.result) if case.result else None
        except InputError as error:
            progress.warn(str(error))
            continue
        images = {
            'raw': raw,
            'levels': apply_auto_levels(raw),
            'classic': apply_gray_world_clahe(raw),
        }
        if enhancer:
            images['cmnet'] = enhancer.enhance(raw)
        if result is not None:
            images['results'] = result
        evaluation.scores[case.name] = compute_scores(images, reference)
        if reference is not None:
            images |= {'reference': reference, 'leveled reference': apply_auto_levels(reference)}
        # Show the first case of each equal interval, so that the choice is independent of scores.
        row_index = index * MAX_SHEET_ROWS // len(cases)
        evaluation.sheet_rows.setdefault(row_index, SheetRow(case.name, images))
    if not evaluation.scores:
        raise InputError('no image could be scored; fix the files listed above')
    return evaluation


def _make_reader(paths: Iterable[Path]) -> Callable[[Path], Pixels]:
    read_image = make_rgb8_reader(paths)
    return lambda path: resize_to_training_size(read_image(path))


def _write_contact_sheet(
    path: Path, rows: Sequence[SheetRow], draw_tile: Callable[[Pixels], Pixels]
) -> None:
    """Write a grid of unscaled tiles, with one row per file and one column per method."""
    tiles = [[draw_tile(image) for image in row.images.values()] for row in rows]
    height, width = (length + _GAP_PX for length in tiles[0][0].shape[:2])
    size = _MARGIN_PX + width * len(tiles[0]), _MARGIN_PX + height * len(tiles)
    figure = Figure((size[0] / _DPI, size[1] / _DPI), _DPI)

    def draw_label(x: float, y: float, text: str, rotation: int = 0) -> None:
        position = x / size[0], y / size[1]
        text = _replace_missing_glyphs(text)
        figure.text(*position, text, ha='center', va='center', rotation=rotation, parse_math=False)

    for column, title in enumerate(rows[0].images):
        draw_label(_MARGIN_PX + width * (column + 0.5), size[1] - _MARGIN_PX / 2, title)
    for index, row in enumerate(rows):
        bottom = height * (len(rows) - 1 - index)
        name = _truncate_name(escape_control_characters(row.name))
        draw_label(_MARGIN_PX / 2, bottom + height / 2, name, rotation=90)
        for column, tile in enumerate(tiles[index]):
            figure.figimage(tile, _MARGIN_PX + width * column, bottom + _GAP_PX, origin='upper')
    figure.savefig(path, dpi=_DPI)


def _replace_missing_glyphs(text: str) -> str:
    """Substitute U+FFFD for characters that the font lacks. The CSV file has the exact name."""
    charmap = get_font(findfont(FontProperties())).get_charmap()
    return ''.join(character if ord(character) in charmap else '\ufffd' for character in text)


def _truncate_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f'…{name[1 - _MAX_NAME_LENGTH :]}'

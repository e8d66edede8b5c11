"""Match each raw image with its reference and result by file name, without decoding."""

from dataclasses import dataclass, field
from pathlib import Path

from cmnet_ros.errors import InputError
from cmnet_ros.offline.data_files import find_data_files
from cmnet_ros.training.image_files import StemIndex, get_stem, list_image_names
from cmnet_ros.training.pairs import find_pair_directories


@dataclass(frozen=True)
class EvaluationDirectories:
    """The input directories. Without `results`, the network computes the results."""

    raw: Path
    references: Path | None = None
    results: Path | None = None


@dataclass(frozen=True)
class EvaluationCase:
    """A raw image with its matching reference and result."""

    name: str
    raw: Path
    reference: Path | None
    result: Path | None


@dataclass
class MatchedCases:
    """The complete cases, and an error message for each unmatched file."""

    cases: list[EvaluationCase] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    directories: set[Path] = field(default_factory=set)
    """Every directory on the path to an image, including links that leave the inputs."""


def resolve_directories(
    source: Path, references: Path | None, results: Path | None
) -> EvaluationDirectories:
    """Use a paired dataset's own references unless `references` is given."""
    raw, dataset_references = find_pair_directories(source) or (source, None)
    return EvaluationDirectories(raw, references or dataset_references, results)


def match_cases(directories: EvaluationDirectories, names: list[str] | None) -> MatchedCases:
    """Match the images in `names`, or all color images if it is None, by path without suffix."""
    raw = _index_directory(directories.raw)
    matches = MatchedCases()
    references, results = (
        _index_directory(directory) if directory else None
        for directory in (directories.references, directories.results)
    )
    for index in filter(None, (raw, references, results)):
        matches.directories |= {
            index.directory / parent for name in index.names for parent in Path(name).parents
        }
    for name in _list_color_names(raw) if names is None else names:
        try:
            paths = (
                _require_match(index, name) if index else None for index in (references, results)
            )
            matches.cases.append(EvaluationCase(name, directories.raw / name, *paths))
        except InputError as error:
            matches.errors.append(str(error))
    if names is None:
        matches.errors += [
            f'{index.directory / name}: no raw image in {directories.raw}; add it, or use --files'
            for index in filter(None, (references, results))
            for name in index.names
            if not raw.has_match(name)
        ]
    return matches


def _list_color_names(index: StemIndex) -> list[str]:
    """Exclude masks and depth maps, whose scores would distort the means."""
    paths = {name: index.directory / name for name in index.names}
    data_files = set(find_data_files(index.directory, list(paths.values())))
    return [name for name, path in paths.items() if path not in data_files]


def _index_directory(directory: Path) -> StemIndex:
    if not (names := list_image_names(directory)):
        raise InputError(f'{directory}: not a directory with images; check the path')
    return StemIndex(directory, names)


def _require_match(index: StemIndex, name: str) -> Path:
    if path := index.find_match(name):
        return path
    raise InputError(
        f'{index.directory}: no image matches {name}; add one named {get_stem(name)}.*'
    )

import pytest
from cli.cli_helpers import write_file

from cmnet_ros.errors import InputError
from cmnet_ros.evaluation.cases import EvaluationDirectories, match_cases, resolve_directories


def match_files(root, raw, results, names=None):
    for directory, files in ('raw', raw), ('out', results):
        for name in files:
            write_file(root / directory / name, b'')
    matches = match_cases(EvaluationDirectories(root / 'raw', results=root / 'out'), names)
    results_by_name = {
        case.name: case.result.relative_to(root / 'out').as_posix() for case in matches.cases
    }
    return results_by_name, matches.errors


def test_matching_ignores_suffix_and_unicode_normalization(tmp_path):
    pairs = {'a.jpg': 'a.PNG', 'x/a.jpg': 'x/a.bmp', 'a.1.jpg': 'a.1.tif', 'é.jpg': 'e\u0301.jpg'}
    ignored_names = 'a.txt', '._a.jpg', '.cache/b.jpg'
    assert match_files(tmp_path, [*pairs, *ignored_names], [*pairs.values(), *ignored_names]) == (
        pairs,
        [],
    )


def test_unmatched_raw_and_result_files_are_reported(tmp_path):
    results_by_name, errors = match_files(tmp_path, ['a.jpg', 'b.jpg'], ['a.png', 'c.png'])
    assert results_by_name == {'a.jpg': 'a.png'}
    assert len(errors) == 2
    assert 'no image matches b.jpg' in errors[0]
    assert 'c.png: no raw image' in errors[1]


def test_exact_name_resolves_an_ambiguous_stem(tmp_path):
    results_by_name, [error] = match_files(
        tmp_path, ['a.jpg', 'b.jpg'], ['a.jpg', 'a.png', 'b.png', 'b.tif']
    )
    assert results_by_name == {'a.jpg': 'a.jpg'}
    assert 'b.png and b.tif' in error


def test_masks_and_depth_maps_are_scored_only_if_listed(tmp_path):
    names = ['a.jpg', 'masks/a.jpg.png', 'depth/a.png']
    assert match_files(tmp_path, names, names) == ({'a.jpg': 'a.jpg'}, [])
    assert list(match_files(tmp_path, names, names, names)[0]) == names


def test_unlisted_files_are_not_reported(tmp_path):
    results_by_name, [error] = match_files(
        tmp_path, ['a.jpg', 'b.jpg'], ['a.png', 'c.png'], ['a.jpg', 'x.jpg']
    )
    assert results_by_name == {'a.jpg': 'a.png'}
    assert 'x.jpg' in error


def test_explicit_references_override_those_of_the_dataset(dataset_directory, tmp_path):
    assert resolve_directories(dataset_directory, None, None) == EvaluationDirectories(
        dataset_directory / 'input', dataset_directory / 'GT'
    )
    assert resolve_directories(dataset_directory, tmp_path, None) == EvaluationDirectories(
        dataset_directory / 'input', tmp_path
    )


@pytest.mark.parametrize('name', ['.', 'missing'])
def test_missing_or_empty_directory_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match='not a directory with images'):
        match_cases(EvaluationDirectories(tmp_path / name), None)

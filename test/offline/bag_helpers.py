"""Run bag jobs with one Enhancer that all tests share."""

from functools import cache

from offline.video_helpers import RecordingProgress

from cmnet_ros import Enhancer
from cmnet_ros.offline.bags import enhance_bag
from cmnet_ros.offline.job import Job
from cmnet_ros.settings.definitions import Settings

get_shared_enhancer = cache(Enhancer)


def make_job(*topics, compare=False, **settings):
    return Job(Settings(**settings), topics, compare, cached_enhancer=get_shared_enhancer())


def run_bag_job(source, target=None, bag_job=None, expected_warnings=(), convert=enhance_bag):
    """Return the output path. Each of `expected_warnings` is a substring of one warning."""
    target = target or source.with_name(f'out{source.suffix}')
    progress = RecordingProgress()
    convert(source, target, bag_job or make_job(), progress)
    assert len(progress.warnings) == len(expected_warnings), progress.warnings
    for warning, expected in zip(progress.warnings, expected_warnings, strict=True):
        assert expected in warning
    assert progress.fractions == sorted(progress.fractions)
    assert progress.fractions[-1] == 1
    return target

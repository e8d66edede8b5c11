from dataclasses import replace

import pytest
from report.synthetic_frames import make_scene

from cmnet_ros import measure_cast
from cmnet_ros.report.analysis import find_worst_segments, format_percent, summarize_series
from cmnet_ros.report.samples import Sample, SampleSeries, format_elapsed_time

NEUTRAL = measure_cast(make_scene())
GREEN = replace(NEUTRAL, hue='green', severity=0.8, red_loss=0.95)
CASTS = {
    '.': (NEUTRAL, NEUTRAL),
    'd': (replace(NEUTRAL, dark_share=0.95), NEUTRAL),
    'D': (replace(NEUTRAL, dark_share=1.0), NEUTRAL),
    'w': (replace(NEUTRAL, blown_share=0.5), NEUTRAL),
    'm': (replace(NEUTRAL, contrast=0.03), replace(NEUTRAL, contrast=0.06)),
    'h': (replace(NEUTRAL, contrast=0.03), NEUTRAL),
    'f': (NEUTRAL, replace(NEUTRAL, contrast=0.06)),
    'g': (GREEN, replace(NEUTRAL, contrast=0.9)),
    'G': (GREEN, GREEN),
}


def make_series(cast_codes, times_s=None):
    """Return one sample per character of `cast_codes`, each a key of CASTS."""
    pairs = enumerate(zip(cast_codes, times_s or range(len(cast_codes)), strict=True), 1)
    return SampleSeries(
        [Sample(number, time_s, '', *CASTS[code], b'') for number, (code, time_s) in pairs]
    )


def find_intervals(series, count=6):
    segments = find_worst_segments(series, count)
    return [
        (segment.issue.title, segment.samples[0].time_s, segment.samples[-1].time_s)
        for segment in segments
    ]


def test_segments_have_issue_and_time_range():
    assert find_intervals(make_series('.dd.wmmm.GGg')) == [
        ('Too dark', 1, 2),
        ('Blown out', 4, 4),
        ('Murky', 5, 7),
        ('Cast remains', 9, 10),
    ]


@pytest.mark.parametrize(
    ('cast_codes', 'expected'), [('gggg', 1), ('hhhh', 1), ('gghG', 0.75), ('Gmfd', 0)]
)
def test_cast_and_contrast_are_judged_after_enhancement(cast_codes, expected):
    assert summarize_series(make_series(cast_codes), is_mono=False).good_fraction == expected


def test_every_issue_is_selected_before_any_repeats():
    assert find_intervals(make_series('mm.mmmm.w.mmm'), 3) == [
        ('Murky', 3, 6),
        ('Blown out', 8, 8),
        ('Murky', 10, 12),
    ]


def test_severity_breaks_ties_between_equal_lengths():
    assert find_intervals(make_series('d.D.d'), 1) == [('Too dark', 2, 2)]


def test_segment_evidence_uses_worst_sample():
    [segment] = find_worst_segments(make_series('.dDd'), 6)
    assert (segment.worst_sample.time_s, segment.evidence) == (2, '100% of the frame is black')


def test_segment_ends_at_timestamp_gap():
    assert find_intervals(make_series('mmmm', [0, 1, 60, 61])) == [
        ('Murky', 0, 1),
        ('Murky', 60, 61),
    ]


@pytest.mark.parametrize('times_s', [[0, 0, 0], [5, 6, 2], [0, 1, 1.8e9]])
def test_invalid_timestamps_fall_back_to_frame_numbers(times_s):
    series = make_series('...', times_s)
    assert list(map(series.format_label, series.samples)) == ['frame 1', 'frame 2', 'frame 3']


def test_summary_medians_exclude_black_frames():
    summary = summarize_series(make_series('DDDgg'), is_mono=False)
    assert summary.overview == (
        'The frames typically have a strong green cast before enhancement '
        'and no significant cast after it. Enhancement raises the contrast.'
    )
    assert [finding for finding, _ in summary.hints] == [
        'Too dark in 60% of the frames.',
        'Enhancement corrects a strong green cast.',
        '95% of the red light is missing.',
    ]


def test_elapsed_time_format():
    assert list(map(format_elapsed_time, (0, 9.5, 59.97, 600, 3725))) == [
        '0:00',
        '0:09.5',
        '1:00',
        '10:00',
        '1:02:05',
    ]


def test_percent_is_not_rounded_to_0_or_100():
    assert list(map(format_percent, (0, 0.001, 0.999, 1))) == ['0%', 'under 1%', 'over 99%', '100%']

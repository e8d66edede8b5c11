"""Find the intervals of poor image quality, and summarize a camera's samples."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from cmnet_ros.color.cast import NEUTRAL_SEVERITY_THRESHOLD, ColorCast
from cmnet_ros.report.samples import Sample, SampleSeries
from cmnet_ros.settings.definitions import Settings

STRONG_CAST_THRESHOLD = Settings.diagnostics__cast_severity
LOW_CONTRAST_THRESHOLD = 0.1

_SEVERITY_LABELS = (
    (STRONG_CAST_THRESHOLD, 'a strong'),
    (0.35, 'a clear'),
    (NEUTRAL_SEVERITY_THRESHOLD, 'a slight'),
)
_RED_LOSS_THRESHOLD = 0.9
_MIN_CONTRAST_CHANGE = 0.02


@dataclass(frozen=True)
class QualityIssue:
    """A category of poor image quality."""

    title: str
    """Also the value of the CSV column `trouble`."""
    matches: Callable[[Sample], bool]
    get_severity: Callable[[Sample], float]
    """Ranks the samples that have this issue; higher is worse."""
    evidence_template: str
    """A `str.format` template with the fields `before` and `after`."""
    hint: str


QUALITY_ISSUES = (
    QualityIssue(
        'Too dark',
        lambda sample: sample.is_dark,
        lambda sample: sample.before.dark_share,
        '{before.dark_share:.0%} of the frame is black',
        'Add light or raise the exposure, unless the camera is facing open water.',
    ),
    QualityIssue(
        'Blown out',
        lambda sample: sample.is_overexposed or sample.is_blank,
        lambda sample: sample.before.blown_share,
        '{before.blown_share:.0%} of the frame is white',
        'Dim the lights, shorten the exposure, or move away from the subject.',
    ),
    QualityIssue(
        'Cast remains',
        lambda sample: sample.after.severity > STRONG_CAST_THRESHOLD,
        lambda sample: sample.after.severity,
        'still {after.hue} after enhancement, severity {after.severity:.2f}',
        'Move closer or add light, and do not rely on the colors of these frames.',
    ),
    QualityIssue(
        'Murky',
        lambda sample: sample.after.contrast < LOW_CONTRAST_THRESHOLD,
        lambda sample: -sample.after.contrast,
        'contrast {before.contrast:.2f} as recorded and {after.contrast:.2f} after enhancement',
        'Let the silt settle, move closer, or angle the lights away from the lens.',
    ),
)
"""In order of priority. A sample is classified as the first issue that matches.

Cast and contrast are judged after enhancement. Exposure is judged as recorded, because enhancement
cannot restore clipped pixels.
"""

_LOWEST_QUALITY = QualityIssue(
    'Lowest-quality frame',
    lambda _: True,
    lambda sample: sample.after.severity - sample.after.contrast,
    'cast {after.severity:.2f} and contrast {after.contrast:.2f} once enhanced, both acceptable',
    hint='',
)


@dataclass(frozen=True)
class Segment:
    """Consecutive samples with the same quality issue."""

    issue: QualityIssue
    samples: Sequence[Sample]

    @property
    def worst_sample(self) -> Sample:
        return max(self.samples, key=self.issue.get_severity)

    @property
    def evidence(self) -> str:
        sample = self.worst_sample
        return self.issue.evidence_template.format(before=sample.before, after=sample.after)


def classify_sample(sample: Sample) -> QualityIssue | None:
    return next((issue for issue in QUALITY_ISSUES if issue.matches(sample)), None)


def find_worst_segments(series: SampleSeries, max_count: int) -> list[Segment]:
    """Select the longest segment of each issue, then the longest others, in frame order."""
    segments = sorted(
        _iterate_segments(series),
        key=lambda segment: (
            -len(segment.samples),
            -segment.issue.get_severity(segment.worst_sample),
        ),
    )
    if not segments:
        return [Segment(_LOWEST_QUALITY, [max(series.samples, key=_LOWEST_QUALITY.get_severity)])]
    longest_by_issue = {segment.issue: segment for segment in reversed(segments)}
    ranked = [longest_by_issue[issue] for issue in QUALITY_ISSUES if issue in longest_by_issue]
    ranked += [segment for segment in segments if segment is not longest_by_issue[segment.issue]]
    return sorted(ranked[:max_count], key=lambda segment: segment.samples[0].frame_number)


def _iterate_segments(series: SampleSeries) -> Iterator[Segment]:
    for contiguous_samples in series.split_at_gaps():
        for issue, samples in groupby(contiguous_samples, classify_sample):
            if issue:
                yield Segment(issue, list(samples))


@dataclass(frozen=True)
class MedianCast:
    """Median cast measurements over the frames that are not blank."""

    hue: str
    severity: float
    contrast: float
    red_loss: float

    @classmethod
    def from_casts(cls, casts: Sequence[ColorCast]) -> 'MedianCast':
        severity = median(cast.severity for cast in casts)
        hues = Counter(cast.hue for cast in casts if cast.hue != 'neutral')
        return cls(
            hues.most_common(1)[0][0] if severity >= NEUTRAL_SEVERITY_THRESHOLD else 'neutral',
            severity,
            median(cast.contrast for cast in casts),
            median(cast.red_loss for cast in casts),
        )

    @property
    def description(self) -> str:
        labels = (
            f'{label} {self.hue}'
            for threshold, label in _SEVERITY_LABELS
            if self.severity >= threshold
        )
        return f'{next(labels, "no significant")} cast'


@dataclass(frozen=True)
class CameraSummary:
    """The summary of one camera. `before` and `after` are None if every frame is blank."""

    before: MedianCast | None
    after: MedianCast | None
    good_fraction: float
    overview: str
    hints: list[tuple[str, str]]
    """(finding, recommendation) pairs."""


def summarize_series(series: SampleSeries, is_mono: bool) -> CameraSummary:
    issue_counts = Counter(map(classify_sample, series.samples))
    sample_count = len(series.samples)
    plural_name = f'{series.item_name}s'
    hints = [
        (
            f'{issue.title} in {format_percent(issue_counts[issue] / sample_count)} '
            f'of the {plural_name}.',
            issue.hint,
        )
        for issue in QUALITY_ISSUES
        if issue_counts[issue]
    ]
    if not (usable_samples := [sample for sample in series.samples if not sample.is_blank]):
        overview = (
            f'Every measured {series.item_name} is almost entirely black or white. '
            'Check the lights, lens and exposure.'
        )
        return CameraSummary(None, None, 0.0, overview, hints)
    before = MedianCast.from_casts([sample.before for sample in usable_samples])
    after = MedianCast.from_casts([sample.after for sample in usable_samples])
    if before.severity > STRONG_CAST_THRESHOLD >= after.severity:
        finding = f'Enhancement corrects {before.description}.'
        hint = 'The restored colors are estimates. Move closer or add light to improve them.'
        hints.append((finding, hint))
    if before.red_loss > _RED_LOSS_THRESHOLD:
        finding = f'{before.red_loss:.0%} of the red light is missing.'
        hint = 'Do not rely on red tones for identification. Only added light can recover them.'
        hints.append((finding, hint))
    cast_text = (
        f'The {plural_name} typically have {before.description} before enhancement '
        f'and {after.description} after it.'
    )
    if is_mono:
        cast_text = f'The {plural_name} are monochrome, so they have no cast.'
    overview = f'{cast_text} {_describe_contrast_change(after.contrast - before.contrast)}'
    return CameraSummary(before, after, issue_counts[None] / sample_count, overview, hints)


def format_percent(fraction: float) -> str:
    """Format as a percentage, without rounding to 0% or 100%."""
    if 0 < fraction < 0.01:
        return 'under 1%'
    return 'over 99%' if 0.99 < fraction < 1 else f'{fraction:.0%}'


def _describe_contrast_change(change: float) -> str:
    if abs(change) < _MIN_CONTRAST_CHANGE:
        return 'Contrast stays about the same.'
    return f'Enhancement {"raises" if change > 0 else "lowers"} the contrast.'

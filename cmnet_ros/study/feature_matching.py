"""Count geometrically verified feature matches between frames of a video."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.common.tables import Table
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.video.frames import RgbConverter, decode_video
from cmnet_ros.study.cache import ArrayCache
from cmnet_ros.study.methods import RAW_METHOD, EnhancementMethods

_PAIR_COUNT = 12
_PAIR_INTERVAL_S = 0.25
_MAX_WIDTH_PX = 640
_MAX_FEATURES = 1000
_MAX_DISTANCE_RATIO = 0.8
_MAX_EPIPOLAR_ERROR_PX = 1.0
# Any seven matches fit a fundamental matrix, and a few more can be inliers by chance.
_MIN_MATCHES = 15

# The low thresholds separate recovered detail from a contrast gain, which they also provide.
FEATURE_DETECTORS: dict[str, Callable[[], cv2.Feature2D]] = {
    'ORB': lambda: cv2.ORB.create(_MAX_FEATURES),
    'ORB, low threshold': lambda: cv2.ORB.create(_MAX_FEATURES, fastThreshold=3),
    'SIFT': lambda: cv2.SIFT.create(_MAX_FEATURES),
    'SIFT, low threshold': lambda: cv2.SIFT.create(_MAX_FEATURES, contrastThreshold=0.005),
}

MatchCounts = dict[str, dict[str, list[int]]]
"""The match count of each frame pair, by method and feature detector."""


def read_frame_pairs(clip: Path) -> Pixels:
    """Sample frame pairs evenly over the clip, as an array (pair count, 2, H, W, 3)."""
    times_s = np.array([time_s for time_s, _ in decode_video(clip)])
    second_indices = np.searchsorted(times_s, times_s + _PAIR_INTERVAL_S)
    if not (candidate_count := np.count_nonzero(second_indices < len(times_s))):
        raise InputError(
            f'{clip}: the duration must be at least {_PAIR_INTERVAL_S} s; pass a longer clip'
        )
    first_indices = np.unique(np.linspace(0, candidate_count - 1, _PAIR_COUNT).astype(int))
    pairs = np.column_stack([first_indices, second_indices[first_indices]])
    to_rgb = RgbConverter()
    frames = {
        index: ImageBuffer(to_rgb(frame)).resize_to_max_width(_MAX_WIDTH_PX).pixels
        for index, (_, frame) in enumerate(decode_video(clip))
        if index in pairs
    }
    if len({frame.shape for frame in frames.values()}) > 1:
        raise InputError(f'{clip}: the frame size changes; split the clip at that frame')
    return np.array([[frames[index] for index in pair] for pair in pairs])


def evaluate_matching(pairs: Pixels, methods: EnhancementMethods, cache: ArrayCache) -> MatchCounts:
    counts = {}
    for name, method in methods.items():
        enhanced = np.array([list(map(method, pair)) for pair in pairs])
        rows = cache.call_cached(_count_matches_by_detector, enhanced).tolist()
        counts[name] = dict(zip(FEATURE_DETECTORS, rows, strict=True))
    return counts


def build_matching_table(clips: Sequence[tuple[str, MatchCounts]]) -> Table:
    """Build the table from (clip name, counts) pairs."""
    rows = [
        [name, feature, *_format_cells(counts, feature)]
        for name, counts in clips
        for feature in FEATURE_DETECTORS
    ]
    caption = (
        'Verified matches: the mean for a pair of frames, then how many pairs gained and lost '
        'against raw.'
    )
    return Table(['Clip', 'Feature', *clips[0][1]], rows, caption)


def count_verified_matches(detector: cv2.Feature2D, first: Pixels, second: Pixels) -> int:
    """Count matches between RGB frames that pass the ratio test and are RANSAC inliers."""
    (points, descriptors), (second_points, second_descriptors) = (
        detector.detectAndCompute(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), None)
        for rgb in (first, second)
    )
    if min(len(points), len(second_points)) < _MIN_MATCHES:
        return 0
    nearest = cv2.BFMatcher(detector.defaultNorm()).knnMatch(descriptors, second_descriptors, 2)
    # Keep one match per end point: matches that share one fit any model with its epipole there.
    start_by_end = {
        second_points[best.trainIdx].pt: points[best.queryIdx].pt
        for best, next_best in nearest
        if best.distance < _MAX_DISTANCE_RATIO * next_best.distance
    }
    if len(start_by_end) < _MIN_MATCHES:
        return 0
    starts = np.array(list(start_by_end.values()))
    ends = np.array(list(start_by_end))
    fundamental_matrix, inliers = cv2.findFundamentalMat(
        starts, ends, cv2.FM_RANSAC, _MAX_EPIPOLAR_ERROR_PX, 0.999
    )
    count = 0 if fundamental_matrix is None else int(np.count_nonzero(inliers))
    return count if count >= _MIN_MATCHES else 0


def _count_matches_by_detector(pairs: Pixels) -> list[list[int]]:
    return [
        [count_verified_matches(create_detector(), *pair) for pair in pairs]
        for create_detector in FEATURE_DETECTORS.values()
    ]


def _format_cells(counts: MatchCounts, feature: str) -> Iterator[str]:
    for method, by_feature in counts.items():
        changes = np.subtract(by_feature[feature], counts[RAW_METHOD][feature])
        suffix = '' if method == RAW_METHOD else f' ({sum(changes > 0)}:{sum(changes < 0)})'
        yield f'{np.mean(by_feature[feature]):.0f}{suffix}'

"""Build the /diagnostics statuses: frame counts, rates, warnings and errors."""

import math
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from operator import sub
from statistics import median

from cmnet_ros.color.cast import ColorCast
from cmnet_ros.common.memory_errors import OUT_OF_MEMORY_HINT, is_out_of_memory
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.errors import InputError
from cmnet_ros.node.dds_profile import DISCOVERY_TIMEOUT_S
from cmnet_ros.node.frame_timing import FrameTiming
from cmnet_ros.pipeline.status import (
    DiagnosticIssue,
    DiagnosticLevel,
    StatusReport,
    build_status_report,
    find_cast_issues,
    find_exposure_issues,
)
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import Branch

# Rates and issues cover this many reports, so that a single invalid frame stays visible.
_WINDOW_REPORT_COUNT = 3
_LATENCY_SAMPLE_COUNT = 90
# A new connection delivers its first frames in a burst, which overflows queues harmlessly.
_MAX_INITIAL_BURST_FRAMES = 8
# The frame rate is low below this fraction of the nominal rate.
_MIN_RATE_FRACTION = 0.6
_TRANSPORT_LOSS = 'frames lost in transport'
_TRANSPORT_HINT = (
    'set the publisher to reliable, give it a large shared-memory segment '
    '(config/fastdds_large_frames.xml), or use its /compressed topic'
)
_UNRESPONSIVE_SUBSCRIBER_HINT = (
    'a subscriber of the raw output was killed or is frozen; the node bypasses it automatically'
)


@dataclass
class FrameCounts:
    """Frames by outcome. Each field is published under the key `frames_<field>`."""

    received: int = 0
    served: int = 0  # Processed.
    dropped: int = 0  # Replaced in the queue by a newer frame.
    lost: int = 0  # Reported lost by DDS.
    skipped: int = 0  # Video that cannot be decoded before the next keyframe.
    unpaired: int = 0
    bad: int = 0  # Invalid.
    failed: int = 0


@dataclass(frozen=True)
class TopicState:
    """The state of a camera's topic in the ROS graph."""

    publisher_ids: frozenset[bytes]
    is_reliable: bool = True
    other_image_topics: tuple[str, ...] = ()
    mismatched_type: str = ''
    missing_package_hint: str = ''
    reports_losses: bool = True
    is_paused: bool = False  # Simulated time has stopped.
    has_unresponsive_subscriber: bool = False  # On the camera's raw output.
    video_encoder: str = ''
    video_warnings: tuple[str, ...] = ()


class CameraDiagnostics:
    """One camera's statistics. Times are monotonic, so they advance while /clock is paused."""

    def __init__(self, now_s: float) -> None:
        self.counts = FrameCounts()
        self._lock = threading.Lock()  # Only `counts.bad` is written by two threads.
        self._timing = FrameTiming()
        self._publisher_ids: frozenset[bytes] = frozenset()
        self._idle_start_s = now_s
        self._connect_s = -math.inf
        self._connect_lost_count = 0
        # The first and last CameraInfo since the latest frame or new publisher.
        self._first_camera_info_s = math.inf
        self._last_camera_info_s = -math.inf
        self._last_input_error = self._last_enhancement_error = ''
        self._is_out_of_memory = False
        self.is_hold_waiting = True
        self.bit_depth: int | None = None
        self.casts: tuple[ColorCast, ColorCast] | None = None
        self._latencies_ms: deque[float] = deque(maxlen=_LATENCY_SAMPLE_COUNT)
        self._history = deque([(now_s, FrameCounts())], maxlen=_WINDOW_REPORT_COUNT)
        self._window = FrameCounts(), math.inf

    def record_received_frame(self, now_s: float) -> None:
        self.counts.received += 1
        self._timing.record_frame(now_s)
        self._idle_start_s = now_s
        self._first_camera_info_s = math.inf

    def record_camera_info(self, now_s: float) -> None:
        if now_s - self._last_camera_info_s > DISCOVERY_TIMEOUT_S:
            self._first_camera_info_s = now_s
        self._first_camera_info_s = min(self._first_camera_info_s, now_s)
        self._last_camera_info_s = now_s

    def record_invalid_frame(self, error: InputError) -> None:
        with self._lock:
            self.counts.bad += 1
        self._last_input_error = str(error)

    def record_error(self, error: Exception) -> None:
        self.counts.failed += 1
        self._is_out_of_memory = is_out_of_memory(error)
        self._last_enhancement_error = f'{type(error).__name__}: {error}'

    def record_processed_frame(self, latency_ms: float, error: Exception | None) -> None:
        # In this order, because `build_status` expects a latency for a served frame.
        self._latencies_ms.append(latency_ms)
        self.counts.served += 1
        if error:
            self.record_error(error)

    def build_status(
        self, name: str, topic: TopicState, settings: Settings, now_s: float
    ) -> StatusReport:
        """Build the status and advance the window. Call this once per second."""
        counts = replace(self.counts)
        is_paused = topic.is_paused and counts.received == self._history[-1][1].received
        if is_paused:
            self._timing.record_pause()
            self._idle_start_s = now_s
        self._track_publishers(topic.publisher_ids, now_s)
        recent, duration_s = self._advance_window(counts, is_paused, now_s)
        issues = [
            *self._find_transport_issues(topic, recent, settings, now_s),
            *self._find_processing_issues(topic, recent, settings),
        ]
        if recent.received and not issues:  # Another issue would explain a low rate.
            issues += self._find_rate_issues(topic)
        input_rate_hz = recent.received / duration_s
        values = {
            'input_rate_hz': f'{input_rate_hz:.1f}',
            'output_rate_hz': f'{recent.served / duration_s:.1f}',
            **{f'frames_{outcome}': str(count) for outcome, count in vars(counts).items()},
            'input_reliability': 'reliable' if topic.is_reliable else 'best_effort',
        }
        if not (topic.reports_losses or counts.lost):
            values['frames_lost'] = 'unknown'
        if recent.served:
            values['latency_ms'] = f'{median(self._latencies_ms.copy()):.1f}'
        if topic.video_encoder:
            values['video_encoder'] = topic.video_encoder
        if self.bit_depth:
            values['bit_depth'] = str(self.bit_depth)
        if recent.received and self.casts:
            before, after = self.casts
            issues += *find_exposure_issues(before, settings), *find_cast_issues(after, settings)
            for stage, cast in ('before', before), ('after', after):
                values |= {f'hue_{stage}': cast.hue, f'severity_{stage}': f'{cast.severity:.2f}'}
        mode = 'enhancing' if settings.enabled else 'passing through'
        values['hold'] = 'off'
        if settings.hold:
            values['hold'] = 'waiting' if self.is_hold_waiting else 'held'
            if self.is_hold_waiting and settings.enabled:
                mode += ', hold is waiting for underwater frames'
        ok_message = 'replay paused' if is_paused else f'{mode}, {input_rate_hz:.1f} Hz'
        return build_status_report(name, issues, ok_message, values)

    def _track_publishers(self, publisher_ids: frozenset[bytes], now_s: float) -> None:
        """Start a new stream if a publisher has appeared, because its rate may differ."""
        if publisher_ids - self._publisher_ids:
            if self._connect_s > -math.inf:
                self._timing = FrameTiming()
            self._connect_s = now_s
            self._first_camera_info_s = math.inf
        self._publisher_ids = publisher_ids
        # DDS reports the frames that were sent while the endpoints were matching as lost.
        if now_s - self._connect_s < DISCOVERY_TIMEOUT_S:
            self._connect_lost_count = self.counts.lost

    def _advance_window(
        self, counts: FrameCounts, is_paused: bool, now_s: float
    ) -> tuple[FrameCounts, float]:
        """Return the recent counts and their duration, constant between a slow camera's frames."""
        is_frame_due = now_s - self._idle_start_s > 1.5 * self._timing.interval_s
        if is_frame_due or is_paused or counts.received > self._history[-1][1].received:
            start_s, start_counts = self._history[0]
            self._history.append((now_s, counts))
            recent = FrameCounts(*map(sub, astuple(counts), astuple(start_counts)))
            self._window = recent, now_s - start_s
        return self._window

    def _get_timeout_s(self, settings: Settings) -> float:
        timeout_s = settings.diagnostics__silence_s or self._timing.timeout_s
        return timeout_s if self.counts.received else max(timeout_s, DISCOVERY_TIMEOUT_S)

    def _find_transport_issues(
        self, topic: TopicState, recent: FrameCounts, settings: Settings, now_s: float
    ) -> Iterator[DiagnosticIssue]:
        idle_s = now_s - self._idle_start_s
        timeout_s = self._get_timeout_s(settings)
        stream_lost_count = self.counts.lost - self._connect_lost_count
        lost_count = min(recent.lost, stream_lost_count)
        sent_count = lost_count + recent.received
        max_lost_count = settings.diagnostics__lost_share * sent_count
        # A restarted camera's CameraInfo may arrive before its image topic is discovered.
        has_only_camera_info = (
            self._last_camera_info_s > now_s - timeout_s / 2
            and self._last_camera_info_s - self._first_camera_info_s > DISCOVERY_TIMEOUT_S
        )
        if topic.mismatched_type:
            hint = (
                f'the topic has type {topic.mismatched_type}; expected Image, CompressedImage, '
                'CompressedVideo or FFMPEGPacket. Choose another topic'
            )
            yield DiagnosticIssue(DiagnosticLevel.ERROR, 'wrong type', hint)
        elif hint := topic.missing_package_hint:
            yield DiagnosticIssue(DiagnosticLevel.ERROR, 'missing package', hint)
        # The timeout avoids an error at the end of a replay, where the player exits first.
        elif not topic.publisher_ids and idle_s > timeout_s:
            yield _build_no_publisher_issue(topic.other_image_topics)
        elif lost_count > max_lost_count and stream_lost_count > _MAX_INITIAL_BURST_FRAMES:
            hint = f'{lost_count} of {sent_count}; {_select_hint(topic, _TRANSPORT_HINT)}'
            yield DiagnosticIssue(DiagnosticLevel.WARN, _TRANSPORT_LOSS, hint)
        elif idle_s > timeout_s and has_only_camera_info:
            # DDS reports a loss only when a later frame arrives. Small messages are not lost.
            hint = f'camera_info arrives without images; {_TRANSPORT_HINT}'
            yield DiagnosticIssue(DiagnosticLevel.ERROR, _TRANSPORT_LOSS, hint)
        elif idle_s > timeout_s:
            hint = f'no frame for {idle_s:.0f} s; check the camera and its cable'
            if not topic.is_reliable:
                hint += (
                    f'. If it is publishing, all frames are lost in transport; {_TRANSPORT_HINT}'
                )
            yield DiagnosticIssue(DiagnosticLevel.ERROR, 'camera silent', hint)

    def _find_rate_issues(self, topic: TopicState) -> Iterator[DiagnosticIssue]:
        timing = self._timing
        if timing.rate_hz < _MIN_RATE_FRACTION * timing.nominal_rate_hz:
            action = _select_hint(topic, "check the camera's exposure time, link and CPU load")
            hint = f'{timing.rate_hz:.1f} Hz, down from {timing.nominal_rate_hz:.1f} Hz; {action}'
            yield DiagnosticIssue(DiagnosticLevel.WARN, 'low frame rate', hint)

    def _find_processing_issues(
        self, topic: TopicState, recent: FrameCounts, settings: Settings
    ) -> Iterator[DiagnosticIssue]:
        if recent.failed and self._is_out_of_memory:
            yield DiagnosticIssue(DiagnosticLevel.ERROR, 'out of memory', OUT_OF_MEMORY_HINT)
        elif recent.failed:
            hint = f'frames pass through unchanged ({self._last_enhancement_error})'
            yield DiagnosticIssue(DiagnosticLevel.ERROR, 'enhancement failed', hint)
        for warning in topic.video_warnings:
            yield DiagnosticIssue(DiagnosticLevel.WARN, 'video output', warning)
        if recent.bad:
            has_valid_frames = recent.bad + recent.dropped < recent.received
            level = DiagnosticLevel.WARN if has_valid_frames else DiagnosticLevel.ERROR
            yield DiagnosticIssue(level, 'bad frames', self._last_input_error)
        max_dropped_count = settings.diagnostics__dropped_share * recent.received
        if recent.dropped > max_dropped_count and self.counts.dropped > _MAX_INITIAL_BURST_FRAMES:
            action = _select_hint(topic, 'reduce output_width, resolution or the camera frame rate')
            # Video packets may be dropped in a later window than they were received in.
            dropped_count = min(recent.dropped, recent.received)
            hint = f'{dropped_count} of {recent.received} frames dropped; {action}'
            yield DiagnosticIssue(DiagnosticLevel.WARN, 'falling behind', hint)
        if recent.skipped > settings.diagnostics__lost_share * recent.received:
            hint = (
                f'{recent.skipped} of {recent.received} video frames cannot be decoded; if this '
                'persists, set the publisher to reliable and shorten its keyframe interval'
            )
            yield DiagnosticIssue(DiagnosticLevel.WARN, 'waiting for a keyframe', hint)
        if recent.unpaired > max_dropped_count:
            hint = 'the other camera has no frame with the same stamp; synchronize the cameras'
            yield DiagnosticIssue(DiagnosticLevel.WARN, 'unpaired frames', hint)


def build_engine_status(
    name: str, enhancers: Mapping[Branch, Enhancer], settings: Settings
) -> StatusReport:
    enhancer = enhancers[Branch.PILOT]
    warning = next(filter(None, (entry.device_warning for entry in enhancers.values())), None)
    issues = [DiagnosticIssue(DiagnosticLevel.WARN, 'GPU unused', warning)] if warning else []
    values = {
        'device': enhancer.device,
        'resolution': str(enhancer.resolution),
        'strength': str(enhancer.strength),
        'clarity': str(enhancer.clarity),
        'weights': settings.weights or 'shipped',
    }
    if settings.detector__weights:
        values['detector_weights'] = settings.detector__weights
    return build_status_report(name, issues, f'running on {enhancer.device}', values)


def _select_hint(topic: TopicState, default_hint: str) -> str:
    """Name an unresponsive subscriber first, because a slow publish call also delays input."""
    return _UNRESPONSIVE_SUBSCRIBER_HINT if topic.has_unresponsive_subscriber else default_hint


def _build_no_publisher_issue(image_topics: tuple[str, ...]) -> DiagnosticIssue:
    hint = 'no image topic exists; start the camera, and check ROS_DOMAIN_ID'
    if image_topics:
        hint = (
            f'available image topics are {", ".join(image_topics)}; '
            f'try `ros2 launch cmnet_ros enhance.launch.py topics:={image_topics[0]}`'
        )
    suggested_topic = ''.join(image_topics[:1])
    return DiagnosticIssue(DiagnosticLevel.ERROR, 'no publisher', hint, suggested_topic)

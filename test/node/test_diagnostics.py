import re
from dataclasses import replace

import numpy as np
import pytest
from checkout import REPOSITORY_ROOT

from cmnet_ros import measure_cast
from cmnet_ros.node.diagnostics import CameraDiagnostics, TopicState
from cmnet_ros.pipeline.status import DiagnosticLevel
from cmnet_ros.settings.definitions import Settings

GRAY = 120, 120, 120
BLACK = 2, 2, 2
WHITE = 255, 255, 255
GREEN = 10, 160, 60
CONNECTED = TopicState(frozenset({b'camera'}))
DISCONNECTED = TopicState(frozenset())
THRESHOLD_CASES = [
    ({'lost': 10}, 'frames lost in transport', 'lost_share'),
    ({'dropped': 10}, 'falling behind', 'dropped_share'),
    ({'skipped': 10}, 'waiting for a keyframe', 'lost_share'),
    ({'unpaired': 10}, 'unpaired frames', 'dropped_share'),
    ({'before': BLACK}, 'too dark to recover', 'dark_share'),
    ({'before': WHITE}, 'blown out', 'blown_share'),
    ({'after': GREEN}, 'cast still strong', 'cast_severity'),
]


def make_diagnostics(before=GRAY, after=GRAY, **counts):
    """Return the state after 30 frames in one second."""
    diagnostics = CameraDiagnostics(-11.0)
    for now_s in -10.0, 0.0, 0.0, 0.0:  # Connect, and fill the window.
        diagnostics.build_status('camera', CONNECTED, Settings(), now_s)
    for frame_index in range(1, 31):
        diagnostics.record_received_frame(frame_index / 30)
    diagnostics.counts = replace(diagnostics.counts, **counts)
    diagnostics.record_processed_frame(5.0, None)
    diagnostics.casts = tuple(
        measure_cast(np.full((8, 8, 3), color, np.uint8)) for color in (before, after)
    )
    return diagnostics


def get_issues(diagnostics, now_s=1.0, topic=CONNECTED, **settings):
    return diagnostics.build_status('camera', topic, Settings(**settings), now_s).issues


def get_causes(*args, **settings):
    return [issue.cause for issue in get_issues(*args, **settings)]


def test_ok_status_reports_rates_latency_and_counts():
    status = make_diagnostics(before=GREEN, lost=1).build_status('camera', CONNECTED, Settings(), 1)
    assert (status.level, status.message) == (DiagnosticLevel.OK, 'enhancing, 30.0 Hz')
    assert (
        status.values.items()
        >= {
            'input_rate_hz': '30.0',
            'output_rate_hz': '1.0',
            'latency_ms': '5.0',
            'frames_received': '30',
            'frames_served': '1',
            'frames_dropped': '0',
            'frames_lost': '1',
            'frames_unpaired': '0',
            'frames_bad': '0',
            'frames_failed': '0',
            'input_reliability': 'reliable',
        }.items()
    )


@pytest.mark.parametrize(('state', 'cause', 'threshold'), THRESHOLD_CASES)
def test_each_warning_has_a_configurable_threshold(state, cause, threshold):
    assert get_causes(make_diagnostics(**state)) == [cause]
    assert get_causes(make_diagnostics(**state), **{f'diagnostics__{threshold}': 1.0}) == []


@pytest.mark.parametrize('outcome', ['dropped', 'lost'])
def test_initial_burst_is_ignored(outcome):
    assert get_causes(make_diagnostics(**{outcome: 6})) == []


def test_issue_clears_after_three_reports():
    diagnostics = make_diagnostics(dropped=20)
    causes = [get_causes(diagnostics, now_s, diagnostics__silence_s=60) for now_s in range(1, 6)]
    assert causes == [['falling behind']] * 3 + [[]] * 2


@pytest.mark.parametrize(
    ('topic', 'cause'), [(DISCONNECTED, 'no publisher'), (CONNECTED, 'camera silent')]
)
def test_first_frame_timeout_allows_for_dds_discovery(topic, cause):
    diagnostics = CameraDiagnostics(0.0)
    assert get_causes(diagnostics, 3.5, topic) == []
    assert get_causes(diagnostics, 5.0, topic) == [cause]


def test_camera_info_without_images_is_reported_as_transport_loss():
    diagnostics = make_diagnostics()
    assert get_causes(diagnostics, 10.0) == ['camera silent']
    for now_s in range(10, 16):
        diagnostics.record_camera_info(now_s + 0.9)
    assert get_causes(diagnostics, 16.0) == ['frames lost in transport']


def test_troubleshooting_page_quotes_the_messages():
    issues = [get_issues(make_diagnostics(**state))[0] for state, _, _ in THRESHOLD_CASES]
    for topic in CONNECTED, DISCONNECTED, replace(DISCONNECTED, mismatched_type='TYPE'):
        issues += get_issues(CameraDiagnostics(0.0), 5.0, topic)
    issues += get_issues(
        CameraDiagnostics(0.0), 5.0, replace(DISCONNECTED, other_image_topics=('TOPIC',))
    )
    page = (REPOSITORY_ROOT / 'docs' / 'troubleshooting.md').read_text()
    assert len(issues) == 11
    for issue in issues:
        assert re.sub(r'(?<!ros)\d[\d.]*', 'N', str(issue)).replace('green', 'HUE') in page

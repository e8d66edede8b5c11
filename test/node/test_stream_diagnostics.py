"""The diagnostics of simulated streams whose rate changes, or that restart or pause."""

from dataclasses import replace

import pytest

from cmnet_ros.node.diagnostics import CameraDiagnostics, TopicState
from cmnet_ros.settings.definitions import Settings

TICKS_PER_SECOND = 120


class SimulatedStream:
    def __init__(self, **settings):
        self.diagnostics = CameraDiagnostics(0.0)
        self.topic = TopicState(frozenset({b'first'}))
        self._settings = Settings(**settings)
        self._tick = 0

    def restart_publisher(self):
        self.topic = replace(self.topic, publisher_ids=frozenset({b'second'}))

    def run_for(self, duration_s, rate_hz, camera_info_rate_hz=0):
        """Return the status message of each second."""
        messages = []
        for _ in range(duration_s * TICKS_PER_SECOND):
            now_s = self._tick / TICKS_PER_SECOND
            for record, event_rate_hz in (
                (self.diagnostics.record_received_frame, rate_hz),
                (self.diagnostics.record_camera_info, camera_info_rate_hz),
            ):
                if event_rate_hz and self._tick % round(TICKS_PER_SECOND / event_rate_hz) == 0:
                    record(now_s)
            self._tick += 1
            if self._tick % TICKS_PER_SECOND == 0:
                status = self.diagnostics.build_status('camera', self.topic, self._settings, now_s)
                messages.append(status.message)
        return messages


def get_causes(messages):
    return {message.split(':')[0].split(',')[0] for message in messages}


@pytest.mark.parametrize(('nominal_hz', 'reduced_hz'), [(30, 8), (30, 15), (2, 0.5)])
def test_rate_drop_warns_until_the_rate_recovers(nominal_hz, reduced_hz):
    stream = SimulatedStream()
    assert get_causes(stream.run_for(6, nominal_hz)) == {'enhancing'}
    (message,) = set(stream.run_for(120, reduced_hz)[12:])
    assert message.startswith(f'low frame rate: {reduced_hz:.1f} Hz, down from {nominal_hz}.0 Hz')
    assert get_causes(stream.run_for(10, nominal_hz)[5:]) == {'enhancing'}


def test_burst_and_outage_do_not_change_the_nominal_rate():
    stream = SimulatedStream()
    messages = stream.run_for(1, 120) + stream.run_for(10, 10)
    assert stream.run_for(20, 0)[-1].startswith('camera silent')
    assert get_causes(messages + stream.run_for(10, 10)) == {'enhancing'}


@pytest.mark.parametrize('camera_info_rate_hz', [0, 10])
@pytest.mark.parametrize('rate_hz', [0.1, 0.2, 0.5])
def test_slow_camera_is_ok_until_it_stops(rate_hz, camera_info_rate_hz):
    stream = SimulatedStream()
    messages = stream.run_for(60, rate_hz, camera_info_rate_hz)
    assert get_causes(messages) == {'enhancing'}
    assert set(messages[40:]) == {f'enhancing, {rate_hz} Hz'}
    assert stream.run_for(round(3 / rate_hz), 0)[-1].startswith('camera silent')


def test_explicit_timeout_does_not_adapt():
    messages = SimulatedStream(diagnostics__silence_s=2.0).run_for(60, 0.2)
    assert get_causes(messages[-5:]) == {'enhancing', 'camera silent'}


@pytest.mark.parametrize('has_new_publisher', [True, False])
def test_camera_info_before_the_first_frame_of_a_restart_is_not_a_loss(has_new_publisher):
    stream = SimulatedStream()
    stream.run_for(10, 30, 30)
    messages = stream.run_for(10, 0)
    if has_new_publisher:
        stream.restart_publisher()
    messages += stream.run_for(3, 0, 30) + stream.run_for(10, 30, 30)
    assert get_causes(messages) == {'enhancing', 'camera silent'}


def test_restart_resets_the_nominal_rate_and_ignores_only_initial_losses():
    stream = SimulatedStream()
    stream.run_for(10, 30)
    stream.restart_publisher()
    stream.diagnostics.counts.lost += 50
    assert get_causes(stream.run_for(10, 8)) == {'enhancing'}
    stream.diagnostics.counts.lost += 50
    assert get_causes(stream.run_for(1, 8)) == {'frames lost in transport'}


def test_pause_suspends_the_timeout():
    stream = SimulatedStream()
    stream.run_for(10, 30)
    stream.topic = replace(stream.topic, is_paused=True)
    assert set(stream.run_for(60, 0)) == {'replay paused'}
    stream.topic = replace(stream.topic, is_paused=False)
    assert get_causes(stream.run_for(1, 0) + stream.run_for(10, 30)) == {'enhancing'}


def test_dropped_frames_are_attributed_to_an_unresponsive_subscriber():
    stream = SimulatedStream()
    stream.run_for(10, 30)
    stream.topic = replace(stream.topic, has_unresponsive_subscriber=True)
    stream.diagnostics.counts.dropped += 25
    (message,) = stream.run_for(1, 30)
    assert message.startswith('falling behind: 25 of 90 frames dropped; a subscriber of the raw')

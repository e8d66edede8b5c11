import socket
from dataclasses import replace

import pytest

from cmnet_ros.bench import live
from cmnet_ros.bench.rtp_loop import CLIP_LENGTH, RtpLoop, encode_clip
from cmnet_ros.media.image import Size


def test_frames_are_matched_by_content_even_if_the_delay_outgrows_the_clip(small_config):
    clip = encode_clip(small_config.generate_frames(Size(96, 64)), 30)
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        loop = RtpLoop(clip, udp_socket, 0, send_times_s=list(range(2 * CLIP_LENGTH)))
    # Frame N was sent at N seconds and came back at 2 N + 0.5. Frames 32 to 63 were dropped.
    expected = {index: index + 0.5 for index in range(2 * CLIP_LENGTH) if not 32 <= index < 64}
    packets = ((index, datagram) for index in expected for datagram in clip[index % CLIP_LENGTH])
    loop.received = [
        (2 * index + 0.5, datagram[:2] + sequence.to_bytes(2, 'big') + datagram[4:])
        for sequence, (index, datagram) in enumerate(packets)
    ]
    assert loop.compute_delays_s() == expected


def test_the_command_is_measured_against_the_relay(small_config, monkeypatch):
    monkeypatch.setattr(live, '_RATES_HZ', (30,))
    relay, command = live.benchmark_live(replace(small_config, seconds=0.2))
    assert [relay.program, command.program] == ['decode + encode', 'cmnet live']
    for row in relay, command:
        assert row.frames == 30
        assert 0 < row.delivered_percent <= 100
        assert 0 < row.median_ms <= row.p99_ms
    assert command.cpu_over_baseline_percent == pytest.approx(
        command.cpu_percent - relay.cpu_percent
    )

import os
from dataclasses import replace

import pytest

from cmnet_ros.bench import node_latency, nodes
from cmnet_ros.harness.runner import ResourceUsage, SinkStatistics, get_ros_unavailable_reason

needs_ros = pytest.mark.skipif(bool(get_ros_unavailable_reason()), reason='needs ROS 2')


def test_row_reports_delivery_and_cpu_as_percentages():
    statistics = SinkStatistics('8x8', 100.0, 10.0, 300, 297, 0, 12.0, 20.0)
    usage = [ResourceUsage(101.0, 5.0, 300, 310, 0), ResourceUsage(109.0, 17.0, 305, 320, 0)]
    row = nodes.build_node_row('cmnet', '8x8 rgb8', statistics, usage)
    assert (row.camera_hz, row.delivered_percent) == (30, 99)
    assert (row.cpu_percent, row.peak_mb) == (150, 320)


@needs_ros
def test_latency_and_cpu_bounds_use_relay_and_engine_of_the_same_run(small_config):
    relay, node = node_latency.benchmark_latency(
        replace(small_config, seconds=0.3, encodings=('rgb8',))
    )
    assert (relay.node, node.node, node.input) == ('relay', 'cmnet', '96x64 rgb8')
    assert node.bound_ms == pytest.approx(relay.median_ms + 1.2 * node.engine_ms)
    assert node.bound_cpu_percent == pytest.approx(
        relay.cpu_percent + 1.5 * node.engine_cpu_percent
    )


@needs_ros
def test_detector_suite_measures_both_images_of_one_node(small_config, monkeypatch):
    monkeypatch.setattr(node_latency, '_DETECTOR_WIDTHS', [48])
    rows = node_latency.benchmark_detector_output(replace(small_config, seconds=0.3))
    assert [row.node for row in rows] == ['pilot 96x64', 'detector 48x32']


@needs_ros
def test_bandwidth_applies_parameter_file_except_topics(small_config, tmp_path):
    config = tmp_path / 'my vehicle.yaml'
    config.write_text('/**:\n  ros__parameters:\n    topics: [/bow/image]\n    output_width: 48\n')
    row = next(nodes.benchmark_bandwidth(replace(small_config, seconds=0.3, config=config)))
    assert row.output == '48x32'
    assert row.output_mbit_s == pytest.approx(48 * 32 * 24 * row.rate_hz / 1e6)


@needs_ros
def test_two_camera_suite_reports_a_row_per_camera(small_config):
    rows = list(
        nodes.benchmark_two_cameras(replace(small_config, seconds=0.3, encodings=('jpeg',)))
    )
    assert [row.input for row in rows] == ['96x64 jpeg #1', '96x64 jpeg #2']
    assert rows[0].median_ms != rows[1].median_ms


def test_first_frame_time_excludes_start_delay_warm_up_and_cold_run(small_config, monkeypatch):
    starts_s = iter([9.0, 1.5, 2.5])

    def run_graph(source_parameters, node_command, sink_parameters):
        os.utime(node_command[3], (100, 100))  # The marker file that records the node's start.
        return SinkStatistics('8x8', 100 + next(starts_s) + 1, 0.1, 1, 1, 0, 1.0, 1.0), []

    monkeypatch.setattr(nodes.runner, 'run_graph', run_graph)
    [row] = nodes.benchmark_first_frame(replace(small_config, seconds=2))
    assert (row.runs, row.median_s, row.slowest_s) == (2, 2.0, 2.5)


@needs_ros
def test_soak_stops_after_the_requested_frame_count(small_config):
    [row] = nodes.benchmark_soak(replace(small_config, soak_frames=150))
    assert row.frames == 150
    assert all(0 < memory_mb <= row.peak_mb + 1 for memory_mb in row.memory_mb)

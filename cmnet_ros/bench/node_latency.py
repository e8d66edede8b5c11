"""Benchmarks of the node's latency and CPU time: against a relay, and with a detector output."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from cmnet_ros.bench.config import BenchmarkConfig
from cmnet_ros.bench.engine import time_enhancer
from cmnet_ros.bench.nodes import (
    DURATION_FACTOR,
    CameraInput,
    NodeRow,
    build_node_row,
    generate_camera_inputs,
)
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.harness import runner
from cmnet_ros.harness.clip import ENCODINGS
from cmnet_ros.model.weights_file import get_bundled_weights_path
from cmnet_ros.settings.topics import OutputTopic

_ENGINE_LATENCY_FACTOR = 1.2
_ENGINE_CPU_FACTOR = 1.5
_RELAY_COMMAND = runner.build_node_command('cmnet_ros.harness.relay_node', {})
# A common input size of detectors, and the camera's size.
_DETECTOR_WIDTHS = 640, 0


@dataclass(frozen=True)
class LatencyRow(NodeRow):
    """Each bound is the relay's value plus a multiple of the engine's, from the same run."""

    bound_ms: float | None = None
    engine_cpu_percent: float | None = None
    """The engine's CPU time at the camera's frame rate."""
    bound_cpu_percent: float | None = None


def benchmark_latency(config: BenchmarkConfig) -> Iterator[LatencyRow]:
    for camera in generate_camera_inputs(config, encodings=ENCODINGS):
        command = camera.build_enhancer_command(config.config)
        # The bounds apply only if the node does no decoding, resizing or other extra work.
        if camera.encoding != 'rgb8' or config.config:
            yield _measure_node('cmnet', command, camera, config)
            continue
        relay = _measure_node('relay', _RELAY_COMMAND, camera, config)
        yield relay
        engine = time_enhancer(Enhancer(), camera.frames, config.seconds)
        node = _measure_node('cmnet', command, camera, config)
        engine_cpu_percent = 100 * engine.cpu_ms / 1000 * node.camera_hz
        yield replace(
            node,
            engine_ms=engine.median_ms,
            bound_ms=relay.median_ms + _ENGINE_LATENCY_FACTOR * engine.median_ms,
            engine_cpu_percent=engine_cpu_percent,
            bound_cpu_percent=(
                None
                if relay.cpu_percent is None
                else relay.cpu_percent + _ENGINE_CPU_FACTOR * engine_cpu_percent
            ),
        )


def benchmark_detector_output(config: BenchmarkConfig) -> Iterator[NodeRow]:
    """Subscribe to both images. All weights of one architecture cost the same."""
    outputs = OutputTopic.IMAGE, OutputTopic.DETECTOR_IMAGE
    sinks = [
        {'topic': f'camera/enhanced/{output.value}', 'duration_s': config.seconds * DURATION_FACTOR}
        for output in outputs
    ]
    for camera in generate_camera_inputs(config):
        for width in _DETECTOR_WIDTHS:
            settings = {
                'detector.weights': str(get_bundled_weights_path()),
                'detector.width': width,
            }
            command = camera.build_enhancer_command(config.config, 1, **settings)
            sink_statistics, usage = runner.run_graph_in_namespaces(
                ['/'], camera.source_parameters, command, *sinks
            )
            for output, statistics in zip(outputs, sink_statistics, strict=True):
                name = f'{output.branch.value} {statistics.size}'
                yield build_node_row(name, str(camera), statistics, usage)


def _measure_node(
    name: str, command: list[str], camera: CameraInput, config: BenchmarkConfig
) -> LatencyRow:
    statistics, usage = camera.run_graph(command, duration_s=config.seconds * DURATION_FACTOR)
    return LatencyRow(**asdict(build_node_row(name, str(camera), statistics, usage)))

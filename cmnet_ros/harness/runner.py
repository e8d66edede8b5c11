"""Running nodes as subprocesses on loopback, and sampling their resource usage."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cmnet_ros.errors import InputError
from cmnet_ros.harness import zenoh
from cmnet_ros.node.log_directory import diagnose_log_directory
from cmnet_ros.node.process import Process, run_subprocess

COMPARISON_VIDEO_NAME = 'side_by_side.mp4'
COMPARISON_IMAGE_NAME = 'side_by_side.jpg'
WARMUP_NS = 10**9
"""The delay from the sink's first frame to its measurement window, while discovery completes."""

# Above the commonly used domain IDs, and below those that map to Linux's ephemeral ports.
_DOMAIN_IDS = range(60, 101)
_REMOTE_PEER_VARIABLES = 'ROS_STATIC_PEERS', 'ROS_DISCOVERY_SERVER', 'CYCLONEDDS_URI'
_TRANSPORT_VARIABLE_PREFIXES = 'FASTDDS_', 'FASTRTPS_', 'ZENOH_'
_POLL_PERIOD_S = 0.2
_STDERR_FD = 2
# utime and stime, indexed from the field after the command name in /proc/PID/stat.
_CPU_TICK_FIELDS = slice(11, 13)
_MEMORY_FIELDS = b'VmRSS', b'VmHWM', b'RssShmem'


@dataclass(frozen=True)
class ResourceUsage:
    """A process's CPU time and resident memory, sampled at the wall-clock time `time_s`."""

    time_s: float
    cpu_s: float
    memory_mb: float
    peak_memory_mb: float
    shared_memory_mb: float
    """The part of `memory_mb` that maps DDS segments, including those of other nodes."""

    def compute_cpu_percent(self, earlier: 'ResourceUsage') -> float:
        """Return the CPU use since `earlier`, as a percentage of one core."""
        return 100 * (self.cpu_s - earlier.cpu_s) / (self.time_s - earlier.time_s)


def read_resource_usage(pid: int) -> ResourceUsage | None:
    """Sample a process from /proc. Return None if it has exited or /proc is unavailable."""
    try:
        status, stat = (Path(f'/proc/{pid}/{name}').read_bytes() for name in ('status', 'stat'))
    except OSError:
        return None
    sizes_kib = dict(re.findall(rb'^(\w+):\s*(\d+) kB', status, re.MULTILINE))
    if not sizes_kib.keys() >= set(_MEMORY_FIELDS):
        return None
    ticks = sum(map(int, stat.rpartition(b')')[2].split()[_CPU_TICK_FIELDS]))
    sizes_mb = (int(sizes_kib[name]) * 1024 / 1e6 for name in _MEMORY_FIELDS)
    return ResourceUsage(time.time(), ticks / os.sysconf('SC_CLK_TCK'), *sizes_mb)


@dataclass(frozen=True)
class SinkStatistics:
    """The sink node's measurements. Latency is from the header stamp to the sink's callback."""

    size: str
    start_s: float
    duration_s: float
    frames_sent: int
    frames_delivered: int
    bytes_delivered: int
    latency_ms: float
    latency_p99_ms: float
    cast_before: str = ''
    cast_after: str = ''

    @property
    def rate_hz(self) -> float:
        return self.frames_delivered / self.duration_s


def get_ros_unavailable_reason() -> str | None:
    """Return the reason why no node can start, with a hint, or None if ROS is usable."""
    if not find_spec('rclpy'):
        return 'ROS 2 is missing; source it, or run `make demo`'
    return diagnose_log_directory()


def build_loopback_environment() -> dict[str, str]:
    """Return a copy of the environment that confines DDS to loopback and a separate domain."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in _REMOTE_PEER_VARIABLES and not name.startswith(_TRANSPORT_VARIABLE_PREFIXES)
    }
    user_domain = environment.get('ROS_DOMAIN_ID')
    domains = [str(domain) for domain in _DOMAIN_IDS if str(domain) != user_domain]
    environment['ROS_DOMAIN_ID'] = domains[os.getpid() % len(domains)]
    environment['ROS_AUTOMATIC_DISCOVERY_RANGE'] = 'LOCALHOST'
    if environment.get('ROS_DISTRO') == 'humble':
        environment['ROS_LOCALHOST_ONLY'] = '1'
    return environment


def build_node_command(module: str, parameters: Mapping[str, object]) -> list[str]:
    """Return the command that runs `module` as a node, with `parameters` quoted as YAML."""
    command = [sys.executable, '-m', module, '--ros-args']
    for name, value in parameters.items():
        command += ['-p', f'{name}:={json.dumps(value, ensure_ascii=False)}']
    return command


def run_process(command: Sequence[str], **options: Any) -> AbstractContextManager[Process]:
    """Run a node in a subprocess, by default in the loopback environment."""
    options.setdefault('env', build_loopback_environment())
    return run_subprocess(command, **options)


@contextmanager
def open_loopback_network() -> Iterator[dict[str, str]]:
    """Yield the environment for isolated nodes, and run a Zenoh router if they need one."""
    environment = build_loopback_environment()
    if environment.get('RMW_IMPLEMENTATION') != zenoh.RMW_NAME:
        yield environment
        return
    port = zenoh.find_free_port()
    router_environment = environment | zenoh.build_variables(listen_port=port)
    # The router logs to stdout, where the benchmark prints its results.
    with run_process(
        [str(zenoh.find_router())], env=router_environment, stdout=_STDERR_FD
    ) as router:
        zenoh.wait_for_router(router, port)
        yield environment | zenoh.build_variables(connect_port=port)


def run_graph(
    source_parameters: Mapping[str, object],
    node_command: Sequence[str],
    sink_parameters: Mapping[str, object],
) -> tuple[SinkStatistics, list[ResourceUsage]]:
    """Run `node_command` between a source node and a sink node.

    Return the sink's statistics, and the node's resource usage during the measurement window.
    """
    [statistics], usage = run_graph_in_namespaces(
        ['/'], source_parameters, node_command, sink_parameters
    )
    return statistics, usage


def run_graph_in_namespaces(
    namespaces: Sequence[str],
    source_parameters: Mapping[str, object],
    node_command: Sequence[str],
    *sink_parameters: Mapping[str, object],
) -> tuple[list[SinkStatistics], list[ResourceUsage]]:
    """Run `node_command` with a source and every sink in each namespace, until all sinks exit."""
    samples = []
    with ExitStack() as stack:
        environment = stack.enter_context(open_loopback_network())

        def start_process(command: Sequence[str], **options: Any) -> Process:
            return stack.enter_context(run_process(command, env=environment, **options))

        def start_nodes(module: str, values: Mapping[str, object], **options: Any) -> list[Process]:
            command = build_node_command(module, values)
            return [
                start_process([*command, '-r', f'__ns:={namespace}'], **options)
                for namespace in namespaces
            ]

        sources = start_nodes('cmnet_ros.harness.source_node', source_parameters)
        node = start_process(node_command)
        sinks = [
            sink
            for values in sink_parameters
            for sink in start_nodes('cmnet_ros.harness.sink_node', values, stdout=subprocess.PIPE)
        ]
        while (exit_codes := {sink.poll() for sink in sinks}) != {0}:
            if any(exit_codes) or any(process.poll() is not None for process in (*sources, node)):
                raise InputError('a node exited prematurely; see its log above')
            if sample := read_resource_usage(node.pid):
                samples.append(sample)
            time.sleep(_POLL_PERIOD_S)
        statistics = [
            SinkStatistics(**json.loads(sink.communicate()[0].splitlines()[-1])) for sink in sinks
        ]
    first = statistics[0]
    return statistics, [
        sample for sample in samples if 0 <= sample.time_s - first.start_s <= first.duration_s
    ]

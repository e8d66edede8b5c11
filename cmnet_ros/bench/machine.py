"""The hardware and software versions that a benchmark report records."""

import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import cv2

from cmnet_ros.engine.devices import get_cuda_unavailable_reason
from cmnet_ros.engine.options import resolve_thread_count

_PACKAGES = 'cmnet_ros', 'numpy', 'numba', 'onnxruntime', 'torch', 'rclpy'
_CPU_INFO = Path('/proc/cpuinfo')


@dataclass(frozen=True)
class MachineInfo:
    """`threads` is the engine's default thread count on this machine."""

    cpu: str
    threads: int
    gpu: str | None
    system: str
    versions: dict[str, str]

    def __str__(self) -> str:
        versions = ', '.join(f'{name} {version}' for name, version in self.versions.items())
        return (
            f'{self.cpu}, {self.threads} threads, {self.gpu or "no GPU"}\n{self.system}\n{versions}'
        )


def get_machine_info() -> MachineInfo:
    versions = {'python': platform.python_version(), 'opencv': cv2.__version__}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    gpu = None
    if not get_cuda_unavailable_reason():
        import torch

        gpu = torch.cuda.get_device_name()
    return MachineInfo(
        _get_cpu_name(), resolve_thread_count(None), gpu, platform.platform(), versions
    )


def _get_cpu_name() -> str:
    info = _CPU_INFO.read_text() if _CPU_INFO.exists() else ''
    # A Raspberry Pi has no `model name`, only the board's `Model`.
    match = re.search(r'^(?:model name|Model)\s*: (.+)', info, re.MULTILINE)
    return match[1] if match else platform.machine()

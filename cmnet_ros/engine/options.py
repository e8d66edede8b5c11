"""Validation of `Enhancer` arguments. The launch file imports it, so it avoids heavy imports."""

import os
import re
import sys
from numbers import Integral, Real
from typing import TypeGuard

from cmnet_ros.errors import InputError

FULL_RESOLUTION = 0
MIN_RESOLUTION = 64
MAX_RESOLUTION = 512
MAX_THREADS = 256
MAX_CLARITY = 2
# With more threads, rendering is limited by memory bandwidth.
_MAX_DEFAULT_THREADS = 8


def check_resolution(resolution: object) -> None:
    if not _is_integer(resolution) or not (
        resolution == FULL_RESOLUTION or MIN_RESOLUTION <= resolution <= MAX_RESOLUTION
    ):
        raise InputError(
            f'resolution must be an integer in [{MIN_RESOLUTION}, {MAX_RESOLUTION}], or 0 for the '
            f'full frame, got {resolution!r}; to resize the output, set output_width'
        )


def check_device(device: object) -> None:
    if not re.fullmatch(r'auto|cpu|cuda(:\d+)?', str(device), re.IGNORECASE):
        raise InputError(f'device must be auto, cpu, cuda or cuda:N, got {device!r}')


def check_strength(strength: object) -> None:
    if not isinstance(strength, Real) or not 0 <= float(strength) <= 1:
        raise InputError(f'strength must be a number in [0, 1], got {strength!r}')


def check_clarity(clarity: object) -> None:
    if not isinstance(clarity, Real) or not 0 <= float(clarity) <= MAX_CLARITY:
        raise InputError(f'clarity must be a number in [0, {MAX_CLARITY}], got {clarity!r}')


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads`, or for None and 0 the number of available cores, up to a limit."""
    if threads is None or threads == 0:
        core_count = len(os.sched_getaffinity(0)) if sys.platform == 'linux' else os.cpu_count()
        return min(core_count or 1, _MAX_DEFAULT_THREADS)
    if not _is_integer(threads) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f'threads must be an integer in [0, {MAX_THREADS}], got {threads!r}')
    return int(threads)


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)

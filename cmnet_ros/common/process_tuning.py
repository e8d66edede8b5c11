"""Process-wide tuning of glibc's allocator, library thread pools and Python's garbage collector."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Environment variable: (mallopt parameter, threshold in bytes).
_MALLOC_THRESHOLDS = {
    'MALLOC_TRIM_THRESHOLD_': (-1, 256 << 20),
    'MALLOC_MMAP_THRESHOLD_': (-3, 32 << 20),  # glibc's maximum; larger than a 4K frame.
}

# The shortest spin-wait of each pool. By default, OpenCV's threads spin for 0.6 ms after each call,
# and those of OpenBLAS for tens of milliseconds, even after the import.
_MIN_SPIN_WAITS = {
    'OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER': '0',
    'OPENCV_THREAD_POOL_ACTIVE_WAIT_MAIN': '0',
    'OPENBLAS_THREAD_TIMEOUT': '4',
}


def tune_malloc_thresholds() -> None:
    """Raise glibc's trim and mmap thresholds, unless the user has set them.

    By default glibc returns each frame's pages to the kernel, which doubles latency.
    """
    if platform.libc_ver()[0] != 'glibc' or 'glibc.malloc' in os.environ.get('GLIBC_TUNABLES', ''):
        return
    for variable, (option, threshold_bytes) in _MALLOC_THRESHOLDS.items():
        if variable not in os.environ:
            ctypes.CDLL(None).mallopt(option, threshold_bytes)


def disable_spin_waiting() -> None:
    """Disable spin-waiting unless the user has configured it. Call before importing NumPy.

    The setting is process-wide, so only executables call this, never the library.
    """
    for variable, value in _MIN_SPIN_WAITS.items():
        os.environ.setdefault(variable, value)


@contextmanager
def exempt_from_garbage_collection() -> Iterator[None]:
    """Never scan the objects that exist after a block of imports, since they live until exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

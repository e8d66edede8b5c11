"""Recognize a failed allocation, which every library reports in a different way."""

import errno
import re

from cmnet_ros.errors import InputError

OUT_OF_MEMORY_HINT = (
    'close other programs, raise the memory limit, '
    'or reduce output_width, resolution, threads or the batch size'
)

# These libraries have no exception type for it.
_MESSAGE_PATTERNS = (
    'std::bad_alloc',  # Any C++ extension.
    'insufficient memory',  # OpenCV and libjpeg.
    'failed to allocate',  # ONNX Runtime.
    r"can(not|'t) allocate memory",  # PyTorch on the CPU, and strerror(ENOMEM).
    'out of memory',  # PyTorch on a GPU, Pillow and SQLite.
    'allocation (error|failed)',  # Zstandard, LZ4 and libheif.
    'ERROR_allocation_failed|failed to resize buffer',  # LZ4.
    "can't start new thread",  # No address space for its stack.
    'failed to map segment',  # The dynamic loader.
)
_MESSAGE_REGEX = re.compile('|'.join(_MESSAGE_PATTERNS), re.IGNORECASE)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error`, or an exception that led to it, is a failed allocation."""
    if isinstance(error, MemoryError) or getattr(error, 'errno', None) == errno.ENOMEM:
        return True
    # These messages quote file names, which could match a pattern.
    quotes_input = isinstance(error, InputError) or getattr(error, 'filename', None)
    if not quotes_input and _MESSAGE_REGEX.search(str(error)):
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and is_out_of_memory(cause)


def raise_if_out_of_memory(error: Exception) -> None:
    """Raise a failed allocation as MemoryError. Call this before treating the data as corrupt."""
    if is_out_of_memory(error):
        raise MemoryError(str(error)) from error


def describe_error(error: Exception) -> str:
    """Return the message of `error`, or one common message for a failed allocation."""
    return f'out of memory; {OUT_OF_MEMORY_HINT}' if is_out_of_memory(error) else str(error)

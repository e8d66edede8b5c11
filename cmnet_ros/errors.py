"""Public exceptions. Each message names the input, the cause and a fix."""

from os import PathLike


class InputError(ValueError):
    """Raised for an invalid or inaccessible file, image or parameter value."""


class WeightsError(InputError):
    """Raised for a weights file that is missing, truncated, corrupt or incompatible."""


class EnhancementError(RuntimeError):
    """Raised when the network's output is invalid, such as NaN or infinity."""


def make_read_error(path: str | PathLike[str], error: OSError) -> InputError:
    """Convert an OSError from reading `path` to an InputError."""
    return InputError(
        f'{path}: cannot be read ({error.strerror}); check the path and its permissions'
    )

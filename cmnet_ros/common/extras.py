"""Check for optional dependencies before importing them."""

from importlib import metadata
from importlib.util import find_spec

from cmnet_ros.errors import InputError

_MODULE_NAMES = {'scikit-image': 'skimage'}


def require_extra(feature: str, extra: str, *packages: str) -> None:
    """Raise InputError unless `packages`, the distributions of `extra` in use, are installed.

    `feature` is the command, option or file that needs them.
    """
    missing = [name for name in packages if not find_spec(_MODULE_NAMES.get(name, name))]
    if not missing:
        return
    # NumPy is pinned to the installed version, since another one breaks cv_bridge.
    arguments = ' '.join([*packages, f'numpy=={metadata.version("numpy")}'])
    jetson_hint = " (on a Jetson, install NVIDIA's PyTorch first)" if 'torch' in missing else ''
    raise InputError(
        f'{feature}: needs {" and ".join(missing)}; install the `{extra}` extra, '
        f'or run `pip install {arguments}`{jetson_hint}'
    )

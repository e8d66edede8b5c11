"""GPU detection."""

import sys
from pathlib import Path

from cmnet_ros.common.extras import require_extra
from cmnet_ros.errors import InputError

_NVIDIA_PATHS = Path('/dev/nvidiactl'), Path('/etc/nv_tegra_release')
# An NVIDIA driver without device nodes yet, WSL, and ROCm, whose PyTorch device is also `cuda`.
_OTHER_GPU_PATHS = Path('/proc/driver/nvidia'), Path('/dev/dxg'), Path('/dev/kfd')


def has_nvidia_hardware() -> bool:
    return any(path.exists() for path in _NVIDIA_PATHS)


def may_have_gpu() -> bool:
    """Return False if there is certainly no GPU, which saves importing PyTorch."""
    if sys.platform != 'linux' or 'torch' in sys.modules:
        return True
    return has_nvidia_hardware() or any(path.exists() for path in _OTHER_GPU_PATHS)


def get_cuda_unavailable_reason() -> str | None:
    """Return why CUDA is unavailable, with a hint, or None if it is available."""
    try:
        require_extra('CUDA', 'cuda', 'torch')
    except InputError as error:
        return str(error)
    import torch

    if torch.cuda.is_available():
        return None
    if torch.version.cuda is None:
        return f'PyTorch {torch.__version__} was built without CUDA; install a CUDA build'
    return 'PyTorch finds no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES'

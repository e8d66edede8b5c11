"""Probes that run in a subprocess, because they may crash the interpreter."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module, metadata
from importlib.util import find_spec

from cmnet_ros.errors import WeightsError

ProbeResult = dict[str, str]
_RESULT_PREFIX = 'cmnet probe result: '
# The first JIT compilation of the render kernel takes minutes on a single-board computer.
PROBE_TIMEOUT_S = 600
# The subprocess gets this process's sys.path, so that it imports the same packages.
_PROGRAM = (
    'import os, sys; sys.path[:] = sys.argv[1].split(os.pathsep); '
    'from cmnet_ros.doctor.probes import print_probe_result; print_probe_result(*sys.argv[2:])'
)


def probe_module(module: str) -> ProbeResult:
    """Import `module` and return its version, or an empty result if it is not installed."""
    if find_spec(module) is None:
        return {}
    # ONNX Runtime sends telemetry unless this is set before it is imported.
    os.environ.setdefault('ORT_DISABLE_TELEMETRY', '1')
    version = getattr(import_module(module), '__version__', None)
    metadata_versions = (
        distribution.version for distribution in metadata.distributions(name=module)
    )
    return {'version': str(version or next(metadata_versions, ''))}


def probe_middleware() -> ProbeResult:
    if result := probe_module('rclpy'):
        # This loads the RMW library without creating a DDS participant.
        result['rmw'] = import_module('rclpy.utilities').get_rmw_implementation_identifier()
    return result


def probe_cv_bridge() -> ProbeResult:
    """Convert an image, because cv_bridge still imports with an incompatible NumPy or OpenCV."""
    if result := probe_module('cv_bridge'):
        import numpy as np

        bridge = import_module('cv_bridge').CvBridge()
        message = bridge.cv2_to_imgmsg(np.zeros((2, 2, 3), np.uint8), 'rgb8')
        bridge.imgmsg_to_cv2(message, 'bgr8')
    return result


def probe_inference(weights: str) -> ProbeResult:
    """Enhance one frame through the public API."""
    import numpy as np

    from cmnet_ros import Enhancer

    frame = np.random.default_rng(0).integers(0, (60, 180, 200), (120, 160, 3)).astype(np.uint8)
    try:
        enhancer = Enhancer(weights or None)
    except WeightsError as error:
        return {'weights_error': str(error)}
    enhancer.enhance(frame)
    enhancer.compile_kernels()
    result = {'device': enhancer.device, 'threads': str(enhancer.threads)}
    if enhancer.device_warning:
        result['warning'] = enhancer.device_warning
        # The enhancer has imported PyTorch if it is installed and loads.
        if torch := sys.modules.get('torch'):
            result['cuda_build'] = torch.version.cuda or ''
    return result


def print_probe_result(probe_name: str, *arguments: str) -> None:
    """Run a probe and print its result with a prefix, because libraries also write to stdout."""
    try:
        result = globals()[probe_name](*arguments)
    except Exception as error:  # noqa: BLE001 - a broken library may raise anything.
        result = {'error': ' '.join(f'{type(error).__name__}: {error}'.split())}
    sys.stdout.write(f'\n{_RESULT_PREFIX}{json.dumps(result)}\n')
    sys.stdout.flush()


def run_probe(probe: Callable[..., ProbeResult], *arguments: str) -> ProbeResult:
    """Run `probe` in a subprocess. An exception, crash or timeout is returned under `error`."""
    path = os.pathsep.join(sys.path)
    try:
        process = subprocess.run(
            [sys.executable, '-c', _PROGRAM, path, probe.__name__, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors='replace',
            timeout=PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return {'error': f'timed out after {PROBE_TIMEOUT_S} s'}
    for line in process.stdout.splitlines():
        if line.startswith(_RESULT_PREFIX):
            return dict(json.loads(line.removeprefix(_RESULT_PREFIX)))
    if process.returncode < 0:
        return {'error': f'Python crashed ({signal.strsignal(-process.returncode)})'}
    last_line = process.stderr.strip().splitlines()[-1:]
    return {'error': ': '.join([f'Python exited with status {process.returncode}', *last_line])}

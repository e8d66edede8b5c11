"""The weights and device checks, and the sequence of all checks."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from cmnet_ros.doctor import packages, probes, ros
from cmnet_ros.doctor.packages import PYTORCH, build_pip_command, format_install_command
from cmnet_ros.doctor.probes import ProbeResult, run_probe
from cmnet_ros.doctor.results import CheckLevel, CheckResult

# Each probe may load PyTorch, and vehicle computers have little memory.
_MAX_CONCURRENT_PROBES = 2


def run_checks(weights: str = '') -> Iterator[CheckResult]:
    """Yield the result of each check, root causes first. `weights` defaults to the bundled file."""
    yield packages.check_python()
    modules = [dependency.module for dependency in packages.DEPENDENCIES]
    with ThreadPoolExecutor(_MAX_CONCURRENT_PROBES) as pool:
        inference_future = pool.submit(run_probe, probes.probe_inference, weights)
        results = pool.map(lambda module: run_probe(probes.probe_module, module), modules)
        imports = dict(zip(modules, results, strict=True))
    inference = inference_future.result()
    numpy_version = imports['numpy'].get('version', '')
    dependency_results = [
        packages.check_dependency(
            dependency, imports[dependency.module], numpy_version, 'error' not in inference
        )
        for dependency in packages.DEPENDENCIES
    ]
    yield from dependency_results
    yield check_weights(weights, inference)
    packages_failed = any(result.level is CheckLevel.ERROR for result in dependency_results)
    yield check_device(inference, packages_failed, numpy_version)
    middleware = run_probe(probes.probe_middleware)
    yield ros.check_ros(middleware)
    if 'rmw' in middleware:
        opencv_version = imports['cv2'].get('version', '')
        yield ros.check_launch(run_probe(probes.probe_module, 'launch_ros'))
        yield ros.check_cv_bridge(run_probe(probes.probe_cv_bridge), numpy_version, opencv_version)
        yield ros.check_shared_memory()
        yield ros.check_transport(middleware['rmw'])


def check_weights(weights: str, inference: ProbeResult) -> CheckResult:
    if 'weights_error' in inference:
        fix = 'cmnet doctor  # tests the bundled weights' if weights else _build_reinstall_command()
        return CheckResult('weights', CheckLevel.ERROR, inference['weights_error'], fix)
    if 'error' in inference:
        return CheckResult('weights', CheckLevel.NOTE, 'not checked, because enhancement failed')
    return CheckResult('weights', CheckLevel.OK, f'loaded {weights or "the bundled weights"}')


def check_device(inference: ProbeResult, packages_failed: bool, numpy_version: str) -> CheckResult:
    if 'weights_error' in inference:
        return CheckResult('device', CheckLevel.NOTE, 'not checked, because the weights failed')
    if 'error' in inference:
        message = f'enhancement failed: {inference["error"]}'
        if packages_failed:
            return CheckResult('device', CheckLevel.ERROR, f'{message}; fix the packages above')
        return CheckResult('device', CheckLevel.ERROR, message, _build_reinstall_command())
    message = f'enhanced a frame on {inference["device"]}'
    if 'warning' in inference:
        fix = _build_gpu_fix_command(inference, numpy_version)
        return CheckResult('device', CheckLevel.WARN, f'{message}; {inference["warning"]}', fix)
    if inference['device'] == 'cpu':
        message += f' with {inference["threads"]} threads; no NVIDIA GPU found'
    return CheckResult('device', CheckLevel.OK, message)


def _build_gpu_fix_command(inference: ProbeResult, numpy_version: str) -> str:
    if not inference.get('cuda_build'):
        return format_install_command(PYTORCH, numpy_version, reinstall='cuda_build' in inference)
    if 'CUDA_VISIBLE_DEVICES' in os.environ:
        return 'unset CUDA_VISIBLE_DEVICES'
    return f'nvidia-smi  # must show free memory, and a driver for CUDA {inference["cuda_build"]}'


def _build_reinstall_command() -> str:
    command = build_pip_command('--force-reinstall', '--no-deps', '.')
    return f'{command}  # in a fresh clone of cmnet_ros'

"""Run `torch.compile` on `enhance_frame` in a child process.

In the caller's process the compiler would hold the GIL for a minute, and it saves and restores
process-wide state such as the random generators. The weights are inputs of the compiled function,
so the child needs only the preset.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cmnet_ros.engine.pytorch.cuda import open_device
from cmnet_ros.engine.pytorch.frame_step import FrameFormat, FrameInputs, enhance_frame
from cmnet_ros.engine.pytorch.fusible_operators import FusibleOperators
from cmnet_ros.engine.temporal_filter import TemporalFilterStep
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.presets import Preset

FrameFunction = Callable[[TemporalFilterStep, FrameFormat, FrameInputs], tuple[Tensor, ...]]

_REQUEST_NAME = 'request.pickle'
_ARTIFACT_NAME = 'enhance_frame.bin'
_LOG_NAME = 'compiler.log'
_NICENESS = 10
_INDUCTOR_OPTIONS = {
    # A reduction over a thumbnail fits one thread block, and a second kernel would cost more.
    'split_reductions': False,
    # The render is about a hundred operators, and its indices are clamped.
    'max_fusion_size': 256,
    'assert_indirect_indexing': False,
}


def is_compiler_available(device: torch.device) -> bool:
    """JetPack 6 has no Triton, and its PyTorch cannot save a compiled function."""
    return (
        device.type == 'cuda'
        and find_spec('triton') is not None
        and hasattr(torch.compiler, 'load_compiled_function')
    )


class Compilation:
    """A running compiler. It is killed when this object is collected or the program exits."""

    def __init__(
        self, preset: Preset, frame_format: FrameFormat, device: torch.device, threads: int
    ) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix='cmnet-compile-'))
        (self._directory / _REQUEST_NAME).write_bytes(pickle.dumps((preset, frame_format, device)))
        search_path = [Path(str(sys.modules['cmnet_ros'].__file__)).parents[1], *sys.path]
        environment = {
            'PYTHONPATH': os.pathsep.join(map(str, search_path)),
            'TORCHINDUCTOR_COMPILE_THREADS': str(threads),
        }
        program = f'from {__name__} import main; main()'
        with (self._directory / _LOG_NAME).open('wb') as log:
            self._process = subprocess.Popen(
                [sys.executable, '-c', program],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._directory,
                env=os.environ | environment,
                start_new_session=True,  # One process group with its workers, away from Ctrl-C.
            )
        weakref.finalize(self, _stop_compiler, self._process, self._directory)

    def is_finished(self) -> bool:
        return self._process.poll() is not None

    def load_function(self) -> FrameFunction:
        """Wait for the compiler and load its result, which takes seconds.

        Raises:
            RuntimeError: The compiler failed.
        """
        if exit_code := self._process.wait():
            log = (self._directory / _LOG_NAME).read_text(errors='replace')
            last_line = log.strip().rpartition('\n')[2]
            raise RuntimeError(f'the compiler exited with code {exit_code}: {last_line}')
        with (self._directory / _ARTIFACT_NAME).open('rb') as artifact:
            function: FrameFunction = torch.compiler.load_compiled_function(artifact)
        return function


def _stop_compiler(process: 'subprocess.Popen[bytes]', directory: Path) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    shutil.rmtree(directory, ignore_errors=True)


def _enhance_frame_fused(
    step: TemporalFilterStep, frame_format: FrameFormat, inputs: FrameInputs
) -> tuple[Tensor, ...]:
    with FusibleOperators():
        return enhance_frame(step, frame_format, inputs)


def main() -> None:
    """Compile the request in the working directory."""
    from torch._dynamo import config

    config.enable_aot_compile = True  # Off by default in PyTorch 2.11.
    os.nice(_NICENESS)
    preset, frame_format, device = pickle.loads(Path(_REQUEST_NAME).read_bytes())
    step = TemporalFilterStep(CMNet(preset)).to(device).eval().requires_grad_(False)
    arguments = step, frame_format, FrameInputs.from_format(step, frame_format, device)
    # The caller keeps one function for each format, so no guard is needed.
    options: dict[str, Any] = _INDUCTOR_OPTIONS | {
        'guard_filter_fn': lambda guards: [False] * len(guards)
    }
    compiler: Any = torch.compile(
        _enhance_frame_fused, fullgraph=True, dynamic=False, options=options
    )
    with torch.no_grad(), open_device(str(device)).use_full_precision():
        function = compiler.aot_compile((arguments, {}))
        function(*arguments)  # Autotunes the kernels, and leaves the result in Inductor's cache.
    function.save_compiled_function(_ARTIFACT_NAME)

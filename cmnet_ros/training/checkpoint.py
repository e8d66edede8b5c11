"""The checkpoint format (safetensors with JSON metadata) and the output paths of a run."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from cmnet_ros.common.atomic_write import (
    InputPaths,
    atomic_write,
    check_output_file,
    remove_staging_directories,
)
from cmnet_ros.errors import InputError
from cmnet_ros.training.migration import migrate_identity

FORMAT_VERSION = 1
RESTART_HINT = 'delete this file to restart training'


@dataclass(frozen=True)
class Checkpoint:
    """The training state at the end of an epoch, before its validation."""

    identity: dict[str, str]
    """Every input that determines the result, as JSON. A run resumes only if all are equal."""
    epoch: int
    loss: float
    best_db: float | None
    """The best validation PSNR of the earlier epochs."""
    tensors: dict[str, Tensor]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    run = json.dumps({key: value for key, value in vars(checkpoint).items() if key != 'tensors'})
    metadata = {
        'cmnet_checkpoint_format': str(FORMAT_VERSION),
        'run': run,
        'sha256': _compute_checksum(run, checkpoint.tensors),
    }
    with atomic_write(path) as partial_path:
        partial_path.write_bytes(save(checkpoint.tensors, metadata))


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, 'pt') as stored:
            metadata: dict[str, Any] = stored.metadata() or {}
            version = metadata.get('cmnet_checkpoint_format')
            if version != str(FORMAT_VERSION):
                raise InputError(
                    f'{path}: checkpoint format must be {FORMAT_VERSION}, got {version}; '
                    f'resume with the release that wrote it, or {RESTART_HINT}'
                )
            tensors = {name: stored.get_tensor(name).clone() for name in stored.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(f'{path}: truncated or unreadable ({error}); {RESTART_HINT}') from error
    if metadata.get('sha256') != _compute_checksum(metadata.get('run', ''), tensors):
        raise InputError(f'{path}: corrupt (checksum mismatch); {RESTART_HINT}')
    run = json.loads(metadata['run'])
    return Checkpoint(migrate_identity(run.pop('identity')), **run, tensors=tensors)


def _compute_checksum(run: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(run.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].numpy().tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class OutputPaths:
    """The files of a run, all named after `weights`, which is rewritten after each epoch."""

    weights: Path

    @property
    def best_weights(self) -> Path:
        return self.weights.with_name(f'{self.weights.stem}.best{self.weights.suffix}')

    @property
    def checkpoint(self) -> Path:
        return self.weights.with_name(f'{self.weights.name}.checkpoint')

    @property
    def log_directory(self) -> Path:
        return self.weights.with_name(f'{self.weights.name}.logs')

    def check_writable(self, overwrite: bool, inputs: Iterable[Path]) -> None:
        """Reject unwritable outputs before training starts."""
        # Unlike os.path, pathlib raises for a name that is too long.
        if os.path.isdir(self.weights):  # noqa: PTH112
            raise InputError(
                f'{self.weights}: is a directory; pass a file name such as tuned.safetensors'
            )
        input_paths = InputPaths(inputs)
        is_resuming = os.path.exists(self.checkpoint)  # noqa: PTH110
        for path in self.weights, self.best_weights, self.checkpoint:
            check_output_file(path, input_paths, overwrite or is_resuming)
        if self.log_directory.is_file():
            raise InputError(
                f'{self.log_directory}: the log directory is a file; choose another --output'
            )

    def remove_partial_files(self) -> None:
        """Remove the staging directories that a killed run left behind."""
        remove_staging_directories([self.weights, self.best_weights, self.checkpoint])

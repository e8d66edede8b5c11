"""The weights file: safetensors, with its preset and a checksum in the metadata."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cmnet_ros.common.arrays import Floats
from cmnet_ros.common.atomic_write import atomic_write
from cmnet_ros.common.paths import expand_user_path
from cmnet_ros.errors import WeightsError
from cmnet_ros.model.presets import Preset

FORMAT_VERSION = 3
# Earlier formats lack some fields of `Preset`, whose defaults match their networks.
_READABLE_VERSIONS = '1', '2', '3'
_BUNDLED_FILE_NAME = 'cmnet-compact-v3.safetensors'
_LFS_POINTER_PREFIX = b'version https://git-lfs'
_TRAIN_HINT = 'use a file that `cmnet train` wrote'


@dataclass(frozen=True)
class Weights:
    """The contents of a weights file. Equality compares only the preset and the checksum."""

    preset: Preset
    checksum: str
    file: Path = field(compare=False)
    arrays: dict[str, Floats] = field(compare=False, repr=False)

    @property
    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.arrays.items()}


def make_mismatch_error(weights: Weights) -> WeightsError:
    return WeightsError(f'{weights.file}: its tensors do not match its preset; {_TRAIN_HINT}')


def get_bundled_weights_path() -> Path:
    """Return the path of the default weights in the installed package."""
    return Path(str(resources.files('cmnet_ros') / 'weights' / _BUNDLED_FILE_NAME))


def write_weights(path: Path, preset: Preset, arrays: dict[str, Floats]) -> None:
    metadata = {
        'cmnet_format': str(FORMAT_VERSION),
        'preset': json.dumps(asdict(preset)),
        'sha256': _compute_checksum(arrays),
    }
    with atomic_write(path) as staged_path:
        staged_path.write_bytes(save(arrays, metadata))


def read_weights(path: str | PathLike[str] | None = None) -> Weights:
    """Read and validate a weights file, by default the bundled one."""
    file = expand_user_path(path) if path else get_bundled_weights_path()
    _check_readable(file)
    try:
        with safe_open(file, 'np') as reader:
            metadata = reader.metadata() or {}
            _check_format(file, metadata)  # Before loading: an unrelated file may be large.
            arrays = {name: reader.get_tensor(name) for name in reader.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError) as error:
        raise WeightsError(
            f'{file}: truncated, or not a safetensors file ({error}); copy it again'
        ) from error
    if metadata.get('sha256') != _compute_checksum(arrays):
        raise WeightsError(f'{file}: corrupt (SHA-256 checksum mismatch); copy it again')
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise WeightsError(f'{file}: its tensors contain NaN or infinity; {_TRAIN_HINT}')
    try:
        preset = Preset(
            **json.loads(metadata.get('preset', '{}'), object_hook=convert_lists_to_tuples)
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise WeightsError(f'{file}: its preset is not valid ({error}); {_TRAIN_HINT}') from error
    return Weights(preset, metadata['sha256'], file, arrays)


def _check_readable(file: Path) -> None:
    try:
        with file.open('rb') as stream:
            prefix = stream.read(len(_LFS_POINTER_PREFIX))
    except OSError as error:
        raise WeightsError(
            f'{file}: not a readable weights file ({error.strerror}); '
            'check the path, or omit it to use the bundled weights'
        ) from error
    if prefix == _LFS_POINTER_PREFIX:
        raise WeightsError(f'{file}: a Git LFS pointer, not the weights; run `git lfs pull`')


def _check_format(file: Path, metadata: dict[str, str]) -> None:
    version = metadata.get('cmnet_format')
    if version is None:
        raise WeightsError(f'{file}: not CM-Net weights; {_TRAIN_HINT}')
    if version not in _READABLE_VERSIONS:
        raise WeightsError(
            f'{file}: format {version} is not supported (expected 1 to {FORMAT_VERSION}); '
            'update cmnet_ros'
        )


def convert_lists_to_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if type(value) is list else value for key, value in fields.items()}


def _compute_checksum(arrays: dict[str, Floats]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].astype(np.float32).tobytes())
    return digest.hexdigest()

"""A cache of arrays in safetensors files, which cannot hold executable content."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.common.atomic_write import atomic_write, translate_write_errors

NamedArrays = dict[str, Floats]


@dataclass(frozen=True)
class ArrayCache:
    """Stores results in `directory`, or nowhere if that is None."""

    directory: Path | None = None

    def get_or_compute(self, key: str, compute: Callable[[], NamedArrays]) -> NamedArrays:
        """Return the arrays stored under `key`. A missing or corrupt entry is computed."""
        if self.directory is None:
            return compute()
        path = self.directory / f'{key}.safetensors'
        try:
            return load_file(path)
        except (OSError, SafetensorError):
            arrays = compute()
        with translate_write_errors(path), atomic_write(path) as staged_path:
            staged_path.write_bytes(save(arrays))
        return arrays

    def call_cached(self, function: Callable[[Pixels], ArrayLike], images: Pixels) -> Floats:
        """Return `function(images)` as an array, keyed by the function's name and the pixels."""
        key = compute_cache_key([function.__name__, images])
        return self.get_or_compute(key, lambda: {'result': np.array(function(images))})['result']


def compute_cache_key(inputs: Iterable[object]) -> str:
    """Hash arrays, strings and numbers by value."""
    digest = hashlib.sha256()
    for array in map(np.ascontiguousarray, inputs):
        digest.update(f'{array.dtype}{array.shape}'.encode())
        digest.update(array)
    return digest.hexdigest()

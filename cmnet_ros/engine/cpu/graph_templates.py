"""Lookup of the graph templates, which run known architectures without PyTorch.

A template is `TemporalFilterStep` in ONNX with a symbolic thumbnail size and no parameter values.
`graph_export.py` generates the files in `weights/`, and `OnnxStep` instantiates one.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from cmnet_ros.engine.options import MAX_RESOLUTION, MIN_RESOLUTION
from cmnet_ros.model.presets import Preset
from cmnet_ros.model.weights_file import Weights, get_bundled_weights_path, make_mismatch_error

FRAME_INPUT_NAMES = 'thumbnail', 'noise', 'clarity', 'elapsed_s'
"""The inputs that precede the filter state."""
THUMBNAIL_DIMENSION = 'thumbnail_side'
MAP_DIMENSION = 'map_side'

RESOLUTION_RANGES = (
    range(MIN_RESOLUTION, 65),
    range(65, 96),
    range(96, 129),
    range(129, MAX_RESOLUTION + 1),
)
"""Within each range, the model takes the same Python branches; a test checks the boundaries."""

_DIRECTORY = get_bundled_weights_path().parent
_DESCRIPTOR_SUFFIX = '.onnx.json'


@dataclass(frozen=True)
class Architecture:
    """A network with one template per resolution range, described by `NAME.onnx.json`."""

    name: str
    preset: Preset
    tensor_shapes_sha256: str

    @classmethod
    def from_descriptor(cls, path: Path) -> 'Architecture':
        fields = json.loads(path.read_text())
        preset: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in fields['preset'].items()
        }
        return cls(**fields | {'preset': Preset(**preset)})

    def write_descriptor(self) -> None:
        path = _DIRECTORY / f'{self.name}{_DESCRIPTOR_SUFFIX}'
        path.write_text(json.dumps(asdict(self), indent=2) + '\n')

    def get_template_path(self, resolutions: range) -> Path:
        return _DIRECTORY / f'{self.name}.{resolutions[0]}-{resolutions[-1]}.onnx'


@cache
def read_architectures() -> tuple[Architecture, ...]:
    paths = sorted(_DIRECTORY.glob(f'*{_DESCRIPTOR_SUFFIX}'))
    return tuple(map(Architecture.from_descriptor, paths))


def hash_tensor_shapes(shapes: dict[str, tuple[int, ...]]) -> str:
    return hashlib.sha256(json.dumps(shapes, sort_keys=True).encode()).hexdigest()


def find_template(weights: Weights, resolution: int) -> Path | None:
    """Return the template for `weights`, or None if their architecture has none.

    Raise WeightsError if an architecture matches the preset or the tensor shapes, but not both.
    """
    shapes_sha256 = hash_tensor_shapes(weights.tensor_shapes)
    for architecture in read_architectures():
        preset = architecture.preset
        same_layout = _get_tensor_layout(weights.preset) == _get_tensor_layout(preset)
        if same_layout != (shapes_sha256 == architecture.tensor_shapes_sha256):
            raise make_mismatch_error(weights)
        # Dropout has no effect on inference.
        if preset == replace(weights.preset, condition_dropout=preset.condition_dropout):
            (resolutions,) = (sizes for sizes in RESOLUTION_RANGES if resolution in sizes)
            return architecture.get_template_path(resolutions)
    return None


def _get_tensor_layout(preset: Preset) -> Preset:
    """Normalize the fields that do not affect tensor shapes; pooling does only at 1."""
    pooling = min(preset.local_pooling, 2)
    return replace(preset, resolution=1, lattice=2, condition_dropout=0, local_pooling=pooling)

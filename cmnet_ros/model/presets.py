"""Architecture presets: the stages and layer sizes of a CM-Net."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

Stages = Literal['acm', 'acm+le', 'le+acm+gg', 'acm+le+gg']
ConditionType = Literal['cfb', 'strided', 'look']

# A weights file specifies its own sizes, so these limits bound the memory that it can request.
MAX_LUT_SIZE = 65
_MAX_WIDTH_COUNT = 8
_MAX_POOLING = 16
_MAX_WIDTH = 4096

_MIN_SAMPLING_GRID_SIZE = 256

GRID_SIZE = 32
"""The width and height of the local statistics and the maps of a preset with local contrast."""


@dataclass(frozen=True)
class Preset:
    """The hyperparameters of a network. Field names are keys in weights files and recipes."""

    stages: Stages
    """The stages in execution order, as in the rows of the paper's Table 4."""
    resolution: int
    """The default width and height of the network's input thumbnail."""
    levels: bool
    """Whether gated levels precede ACM, which then predicts a residual."""
    maps: bool
    """Whether LE and GG predict gain and offset maps instead of an image."""
    lattice: int
    """The number of LUT entries per axis."""
    base_width: int
    condition_widths: tuple[int, ...]
    condition_size: int
    condition_dropout: float
    local_widths: tuple[int, ...]
    """LE's channels per scale. Each but the last has an MHR, so 4 to 6 widths give Table 5."""
    global_width: int
    heads: int
    condition: ConditionType = 'cfb'
    """The paper's CFBs, strided convolutions with a texture input, or `LookMatching`."""
    local_pooling: int = 1
    """The factor by which the thumbnail is downsampled for LE and GG."""
    local_contrast: bool = False
    """Whether the network masks overlays, and restores local contrast as `clarity` requests."""

    def __post_init__(self) -> None:
        for name, choices in ('stages', Stages), ('condition', ConditionType):
            if (value := getattr(self, name)) not in get_args(choices):
                raise ValueError(f'{name} must be one of {get_args(choices)}, got {value!r}')
        if self.maps and self.stages.startswith('le'):
            raise ValueError(f'stages {self.stages!r} (LE before ACM) requires maps to be false')
        if self.condition == 'strided' and not self.levels:
            raise ValueError("condition 'strided' requires levels to be true")
        if self.local_contrast and not self.supports_local_contrast:
            raise ValueError(
                "local_contrast requires condition 'strided', maps, an LE stage, "
                'and a local_pooling of 2, 4, 8 or 16'
            )
        if self.condition == 'look' and (self.stages, self.condition_size) != ('acm', 4):
            raise ValueError("condition 'look' requires stages 'acm' and a condition_size of 4")
        _check_integer('local_pooling', self.local_pooling, 1, _MAX_POOLING)
        _check_integer('lattice', self.lattice, 2, MAX_LUT_SIZE)
        for name in 'resolution', 'heads', 'base_width', 'condition_size', 'global_width':
            _check_integer(name, getattr(self, name), 1, _MAX_WIDTH)
        for name in 'condition_widths', 'local_widths':
            widths = getattr(self, name)
            _check_integer(f'the length of {name}', len(widths), 1, _MAX_WIDTH_COUNT)
            for index, width in enumerate(widths):
                _check_integer(f'{name}[{index}]', width, 1, _MAX_WIDTH)
        if not 0 <= self.condition_dropout < 1:
            raise ValueError(f'condition_dropout must be in [0, 1), got {self.condition_dropout}')
        attention_widths = self.global_width, *self.local_widths[:-1]
        if any(width % self.heads for width in attention_widths):
            raise ValueError(
                f'heads must divide the widths {attention_widths} '
                f'(global_width, and local_widths except the last), got {self.heads}'
            )

    @property
    def supports_local_contrast(self) -> bool:
        has_maps = self.maps and self.stages != 'acm'
        return has_maps and self.condition == 'strided' and self.local_pooling in (2, 4, 8, 16)

    @property
    def local_stride(self) -> int:
        """The stride of LE's first convolution."""
        return 2 if self.maps and self.stages != 'acm' and self.local_pooling == 1 else 1

    def get_map_size(self, thumbnail_size: int) -> int:
        """Return the width or height of the gain and offset maps for that of the thumbnail."""
        if self.local_contrast:
            return GRID_SIZE
        return -(-thumbnail_size // (self.local_pooling * self.local_stride))


def get_sampling_grid_size(thumbnail_size: int) -> int:
    """Return the size of the square sampling grid that is average-pooled into a thumbnail."""
    return thumbnail_size * math.ceil(_MIN_SAMPLING_GRID_SIZE / thumbnail_size)


def _check_integer(name: str, value: object, minimum: int, maximum: int) -> None:
    if type(value) is not int or not minimum <= value <= maximum:
        raise ValueError(f'{name} must be an integer in [{minimum}, {maximum}], got {value!r}')


PRESETS = {
    'paper': Preset(
        stages='acm+le+gg',
        resolution=256,
        levels=False,
        maps=False,
        lattice=33,
        base_width=64,
        condition_widths=(16, 32, 64, 128),
        condition_size=32,
        condition_dropout=0.5,
        local_widths=(64, 128, 256, 512, 1024),
        global_width=64,
        heads=4,
    ),
    'compact': Preset(
        stages='acm+le+gg',
        resolution=64,
        levels=True,
        maps=True,
        lattice=17,
        base_width=32,
        condition='strided',
        condition_widths=(32, 64, 128, 256),
        condition_size=48,
        condition_dropout=0.1,
        local_pooling=8,
        local_widths=(16, 32),
        global_width=16,
        heads=2,
        local_contrast=True,
    ),
}

# The preset of the files that `cmnet adapt` writes. It has no layers, and so cannot be trained.
ADAPTED_PRESET = Preset(
    stages='acm',
    resolution=64,
    levels=True,
    maps=False,
    lattice=2,
    base_width=1,
    condition='look',
    condition_widths=(1,),
    condition_size=4,
    condition_dropout=0.0,
    local_pooling=16,
    local_widths=(1,),
    global_width=1,
    heads=1,
)

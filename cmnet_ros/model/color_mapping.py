"""Adaptive color mapping (ACM, section 3.1): a global function of pixel color.

A condition module encodes the frame as a vector, which modulates a per-pixel MLP, the base module.
The `compact` preset first applies levels: a per-channel stretch between black and white points.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.color.baselines import LEVELS_MIN_SPAN, LEVELS_SIZE, LEVELS_TAIL_PIXEL_COUNT
from cmnet_ros.color.spaces import RGB_TO_XYZ, XYZ_TO_RGB
from cmnet_ros.model.correction import TAIL_SLOPE
from cmnet_ros.model.layers import ChannelNorm, ColorMatrix, downsample_by_two, resize_to_thumbnail
from cmnet_ros.model.presets import Preset
from cmnet_ros.model.scene_analysis import STATISTIC_COUNT, Scene
from cmnet_ros.model.smoothing import compute_weighted_mean

# Three stride-2 layers reduce the 32x32 input to 4x4.
_STRIDED_LAYER_COUNT = 3


class ColorFeatureBlock(nn.Module):
    """CFB (equation 7): two 1x1 convolutions, spatial attention, ReLU, pooling and LayerNorm."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 1), nn.Conv2d(out_channels, out_channels, 1)
        )
        self.attention = nn.Conv2d(out_channels, 1, 1)
        self.norm = ChannelNorm(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        mixed = self.mix(features)
        pooled: Tensor = self.norm(
            downsample_by_two(F.relu(mixed * self.attention(mixed).sigmoid()))
        )
        return pooled


class ConditionModule(nn.Module):
    """Condition module (equation 8): CFBs, dropout, a 1x1 convolution and global pooling."""

    def __init__(self, in_channels: int, preset: Preset) -> None:
        super().__init__()
        widths = (in_channels, *preset.condition_widths)
        self.blocks = nn.Sequential(*(ColorFeatureBlock(*pair) for pair in pairwise(widths)))
        self.dropout = nn.Dropout(preset.condition_dropout)
        self.project = nn.Conv2d(widths[-1], preset.condition_size, 1)

    def forward(self, features: Tensor, _: Scene) -> Tensor:
        vector: Tensor = self.project(self.dropout(self.blocks(features))).mean((2, 3))
        return vector


class StridedConditionModule(nn.Module):
    """A faster replacement for equation 8: strided convolutions, global pooling and an MLP."""

    def __init__(self, in_channels: int, preset: Preset) -> None:
        super().__init__()
        widths = (in_channels, *preset.condition_widths)
        self.features = nn.Sequential()
        for index, (in_width, out_width) in enumerate(pairwise(widths)):
            stride = 2 if index < _STRIDED_LAYER_COUNT else 1
            self.features.extend([nn.Conv2d(in_width, out_width, stride, stride), nn.ReLU()])
        self.head = nn.Sequential(
            nn.LayerNorm(widths[-1]),
            nn.Dropout(preset.condition_dropout),
            nn.Linear(widths[-1], widths[-1]),
            nn.ReLU(),
            nn.Linear(widths[-1], preset.condition_size),
        )
        if preset.local_contrast:
            self.statistics = nn.Linear(STATISTIC_COUNT, widths[-1], bias=False)
            nn.init.zeros_(self.statistics.weight)

    def forward(self, features: Tensor, scene: Scene) -> Tensor:
        encoded = self.features(features)
        if scene.validity is None or scene.statistics is None:
            vector: Tensor = self.head(encoded.mean((2, 3)))
        else:
            weights = F.avg_pool2d(scene.validity, scene.validity.shape[2] // encoded.shape[2])
            norm, dropout, hidden_layer, activation, output_layer = self.head
            hidden = hidden_layer(dropout(norm(compute_weighted_mean(encoded, weights).flatten(1))))
            vector = output_layer(activation(hidden + self.statistics(scene.statistics * 4)))
        return vector


def measure_levels(thumbnail: Tensor) -> tuple[Tensor, Tensor]:
    """Return the means of each channel's darkest and brightest values, (B, 3, 1, 1) each."""
    values = thumbnail.flatten(2)
    dark = values.topk(LEVELS_TAIL_PIXEL_COUNT, largest=False).values.mean(2)[..., None, None]
    bright = values.topk(LEVELS_TAIL_PIXEL_COUNT).values.mean(2)[..., None, None]
    dark = dark.clamp(max=1 - LEVELS_MIN_SPAN)
    return dark, torch.maximum(bright, dark + LEVELS_MIN_SPAN)


def gate_levels(dark: Tensor, bright: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    """Interpolate the black and white points from (0, 1) to (dark, bright) by `gates` (B, 6)."""
    dark_gate, bright_gate = gates[..., None, None].chunk(2, 1)
    black = dark * dark_gate
    return black, black + (1 - black) * ((bright - black) / (1 - black)) ** bright_gate


def apply_levels(images: Tensor, black: Tensor, white: Tensor) -> Tensor:
    """Map [black, white] to [0, 1], with slope `TAIL_SLOPE` at both ends instead of clipping."""
    stretched = (images - black) * (1 / (white - black))
    toe = images * TAIL_SLOPE
    return stretched.maximum(toe).minimum(toe + (1 - TAIL_SLOPE))


class Condition(NamedTuple):
    """The per-frame input of ACM, which determines the color mapping. It can be interpolated."""

    black: Tensor
    """(B, 3, 1, 1)"""
    white: Tensor
    """(B, 3, 1, 1)"""
    vector: Tensor
    """(B, condition_size), the paper's V."""


class ModulatedLayer(nn.Module):
    """A 1x1 convolution of colors (B, C, N), then global feature modulation (GFM, equation 6)."""

    def __init__(self, in_channels: int, out_channels: int, condition_size: int) -> None:
        super().__init__()
        self.mix = nn.Linear(in_channels, out_channels)
        self.scale = nn.Linear(condition_size, out_channels)
        self.shift = nn.Linear(condition_size, out_channels)

    def forward(self, colors: Tensor, vector: Tensor) -> Tensor:
        # Modulating the weights is equivalent, and saves two passes over the pixels.
        scale = 1 + self.scale(vector)
        bias = self.mix.bias * scale + self.shift(vector)
        mixed: Tensor = (self.mix.weight * scale[..., None]) @ colors + bias[..., None]
        return mixed


class BaseModule(nn.Module):
    """Base module (equations 4 and 5): three modulated layers separated by ReLUs."""

    def __init__(self, width: int, condition_size: int) -> None:
        super().__init__()
        self.first = ModulatedLayer(3, width, condition_size)
        self.middle = ModulatedLayer(width, width, condition_size)
        self.last = ModulatedLayer(width, 3, condition_size)

    def forward(self, xyz: Tensor, vector: Tensor) -> Tensor:
        hidden = self.middle(self.first(xyz, vector).relu_(), vector).relu_()
        mapped: Tensor = self.last(hidden, vector)
        return mapped


class AdaptiveColorMapping(nn.Module):
    """ACM (equations 2 to 9): RGB to XYZ, the conditioned base module, and XYZ to RGB."""

    def __init__(self, preset: Preset, condition: nn.Module | None = None) -> None:
        super().__init__()
        self.to_xyz = ColorMatrix(RGB_TO_XYZ)
        self.to_rgb = ColorMatrix(XYZ_TO_RGB)
        self.condition = condition or ConditionModule(3, preset)
        self.base = BaseModule(preset.base_width, preset.condition_size)

    def predict_condition(self, scene: Scene) -> Condition:
        xyz = self._convert_images_to_xyz(scene.thumbnail)
        black = xyz.new_zeros(xyz.shape[0], 3, 1, 1)
        return Condition(black, black + 1, self.condition(xyz, scene))

    def map_colors(self, colors: Tensor, vector: Tensor) -> Tensor:
        """Map colors (B, 3, N) after levels. The LUT samples this function."""
        mapped: Tensor = self.to_rgb(self.base(self.to_xyz(colors), vector))
        return mapped

    def forward(self, images: Tensor, condition: Condition) -> Tensor:
        """Map every pixel directly, without LUT interpolation."""
        return self.map_colors(images.flatten(2), condition.vector).reshape(images.shape)

    def _convert_images_to_xyz(self, images: Tensor) -> Tensor:
        xyz: Tensor = self.to_xyz(images.flatten(2))
        return xyz.reshape(images.shape)


class LeveledColorMapping(AdaptiveColorMapping):
    """Gated levels followed by ACM as a residual, constrained to map black to black."""

    def __init__(self, preset: Preset) -> None:
        is_strided = preset.condition == 'strided'
        condition = (
            StridedConditionModule(15, preset) if is_strided else ConditionModule(12, preset)
        )
        super().__init__(preset, condition)
        self._uses_texture = is_strided
        self.gates = nn.Linear(preset.condition_size, 6)
        # Initialize with mostly open gates and a zero residual, which approximates auto levels.
        nn.init.constant_(self.gates.bias, 1.5)
        nn.init.zeros_(self.base.last.mix.weight)

    def predict_condition(self, scene: Scene) -> Condition:
        # A fixed input size makes the color mapping independent of the resolution.
        resized = resize_to_levels_size(scene.thumbnail)
        dark, bright = measure_levels(resized)
        raw = downsample_by_two(resized)
        features = [
            raw,
            apply_levels(raw, dark, bright),
            dark.expand_as(raw),
            bright.expand_as(raw),
        ]
        if self._uses_texture:  # Texture distinguishes open water from objects of the same color.
            diagonal_gradient = resized[..., ::2, ::2] - resized[..., 1::2, 1::2]
            features.append(diagonal_gradient.abs() * (2 / (bright - dark)))
        vector = self.condition(torch.cat(features, 1) * 4 - 2, scene)
        return Condition(*gate_levels(dark, bright, self.gates(vector).sigmoid()), vector)

    def map_colors(self, colors: Tensor, vector: Tensor) -> Tensor:
        residual = super().map_colors(F.pad(colors, (1, 0)) * 4 - 2, vector)
        black_residual = residual[..., :1]
        return colors + (residual[..., 1:] - black_residual) / 4

    def forward(self, images: Tensor, condition: Condition) -> Tensor:
        return super().forward(apply_levels(images, condition.black, condition.white), condition)


def resize_to_levels_size(thumbnail: Tensor) -> Tensor:
    """Resize to `LEVELS_SIZE` without extra blur, which the network would take for turbidity.

    `resize_to_thumbnail` blurs an input that is only slightly larger. Bicubic sampling does not,
    but is 50 times slower in ONNX Runtime, so it is used only for those sizes.
    """
    short_size, long_size = sorted(thumbnail.shape[2:])
    if short_size <= LEVELS_SIZE or long_size > 2 * LEVELS_SIZE:
        return resize_to_thumbnail(thumbnail, LEVELS_SIZE)
    mode = 'bicubic' if 2 * long_size < 3 * LEVELS_SIZE else 'bilinear'
    return F.interpolate(thumbnail, (LEVELS_SIZE, LEVELS_SIZE), mode=mode).clamp(0, 1)

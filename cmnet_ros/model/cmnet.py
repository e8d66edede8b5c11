"""CM-Net, which predicts a full-frame correction from a thumbnail."""

import math
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.color.baselines import LEVELS_SIZE
from cmnet_ros.model.color_mapping import (
    AdaptiveColorMapping,
    Condition,
    LeveledColorMapping,
    apply_levels,
    resize_to_levels_size,
)
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.global_generation import GlobalGeneration
from cmnet_ros.model.layers import apply_average_pool, resize_to_thumbnail
from cmnet_ros.model.local_contrast import (
    FEATURE_COUNT,
    OUTPUT_COUNT,
    LocalContrast,
    LocalStatistics,
    decode_outputs,
    get_features,
)
from cmnet_ros.model.local_enhancement import LocalEnhancement
from cmnet_ros.model.look_matching import LookMatching
from cmnet_ros.model.presets import GRID_SIZE, Preset
from cmnet_ros.model.scene_analysis import Scene, SceneAnalysis

_MAX_LOG_GAIN = 0.7
_MAX_BACKSCATTER = 0.3
# Initializes the offset near zero.
_BACKSCATTER_BIAS = -3.0
# The number of channels through which LE receives the condition vector.
_CONTEXT_WIDTH = 5


class Prediction(NamedTuple):
    """The result of the three stages, whose `correction.maps` and `amounts` a stream filters."""

    correction: Correction
    """The correction of color and exposure."""
    amounts: Tensor | None = None
    statistics: LocalStatistics | None = None


class CMNet(nn.Module):
    """The ACM, LE and GG stages, with the order and sizes given by `preset`."""

    lattice: Tensor

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.preset = preset
        stages = preset.stages.split('+')
        self._is_le_first = stages[0] == 'le'
        in_channels = channels = 6 if preset.maps else 3
        if preset.local_contrast:
            in_channels += FEATURE_COUNT + _CONTEXT_WIDTH
            channels = OUTPUT_COUNT
        self.acm = _create_color_mapping(preset)
        self.le = (
            LocalEnhancement(
                in_channels, channels, preset.local_widths, preset.heads, preset.local_stride
            )
            if 'le' in stages
            else None
        )
        self.gg = (
            GlobalGeneration(channels, preset.global_width, preset.heads)
            if 'gg' in stages
            else nn.Identity()
        )
        self.analysis = SceneAnalysis() if preset.local_contrast else None
        if preset.local_contrast:
            self.context = nn.Linear(preset.condition_size, _CONTEXT_WIDTH)
            self.contrast = LocalContrast()
        self.set_lut_size(preset.lattice)

    def set_lut_size(self, lut_size: int) -> None:
        """Set the number of LUT entries per axis. The weights do not depend on it."""
        # Shapes are validated on the meta device, where these calls would trigger slow imports.
        axis = torch.linspace(0, 1, lut_size, device='cpu')
        colors = torch.stack(torch.meshgrid(axis, axis, axis, indexing='ij')[::-1])
        self.register_buffer('lattice', colors.reshape(1, 3, -1), persistent=False)
        self._lut_shape = (lut_size,) * 3

    def forward(
        self,
        thumbnail: Tensor,
        noise: Tensor | None = None,
        clarity: Tensor | float = 1.0,
    ) -> Correction:
        """Predict the correction for RGB thumbnails (B, 3, h, w) in [0, 1].

        `noise` is the result of `measure_noise`, and `clarity` scales the local contrast.
        """
        scene = self.analyze_scene(thumbnail, noise)
        condition = self.predict_condition(scene)
        prediction = self.predict_correction(scene, condition)
        return self.add_denoising(self.add_local_contrast(prediction, clarity), condition)

    def analyze_scene(self, thumbnail: Tensor, noise: Tensor | None) -> Scene:
        """Mask the overlays and measure the noise, if the preset has local contrast."""
        if noise is None:
            noise = thumbnail.new_zeros(thumbnail.shape[0], 1, GRID_SIZE, GRID_SIZE)
        if self.analysis is None:
            return Scene(thumbnail, noise=noise)
        scene: Scene = self.analysis(resize_to_levels_size(thumbnail), noise)
        return scene

    def predict_condition(self, scene: Scene) -> Condition:
        """Predict the ACM condition, which a stream filters over time."""
        if self.le is not None and self._is_le_first:
            scene = Scene(scene.thumbnail + self.le(scene.thumbnail))
        return self.acm.predict_condition(scene)

    def predict_correction(self, scene: Scene, condition: Condition) -> Prediction:
        """Predict the LUT and the gain and offset maps for `condition`."""
        pooling = self.preset.local_pooling if scene.validity is None else LEVELS_SIZE // GRID_SIZE
        thumbnail = apply_average_pool(scene.thumbnail, pooling)
        # Map the LUT's grid colors and the thumbnail's pixels in one call.
        batch_size = thumbnail.shape[0]
        entry_count = math.prod(self._lut_shape)
        leveled = apply_levels(thumbnail, condition.black, condition.white).flatten(2)
        colors = torch.cat([self.lattice.expand(batch_size, -1, -1), leveled], 2)
        colors = self.acm.map_colors(colors, condition.vector)
        lut = colors[..., :entry_count].reshape(batch_size, 3, *self._lut_shape)
        mapped = colors[..., entry_count:].reshape(thumbnail.shape)
        make_correction = partial(
            Correction.from_color_mapping, condition.black, condition.white, lut
        )
        if scene.validity is None or scene.noise_level is None:
            return Prediction(make_correction(self._predict_maps(thumbnail, mapped, condition)))

        assert self.le is not None
        statistics = self.contrast.measure_statistics(
            thumbnail, mapped, scene.validity, scene.noise_level
        )
        features = torch.cat([mapped * 4 - 2, thumbnail * 4 - 2, get_features(statistics)], 1)
        features = apply_average_pool(features, self.preset.local_pooling // pooling)
        context = self.context(condition.vector)[..., None, None].expand(
            -1, -1, *features.shape[2:]
        )
        outputs = self.gg(self.le(torch.cat([features, context], 1)))
        maps, amounts = decode_outputs(outputs, statistics)
        return Prediction(make_correction(maps), amounts, statistics)

    def add_local_contrast(self, prediction: Prediction, clarity: Tensor | float) -> Correction:
        """Return the complete correction. Without local contrast, `clarity` has no effect."""
        correction, amounts, statistics = prediction
        if amounts is None:
            return correction
        clarity = torch.as_tensor(clarity, device=amounts.device)
        complete: Correction = self.contrast(correction, statistics, amounts, clarity)
        return complete

    def add_denoising(self, correction: Correction, condition: Condition) -> Correction:
        """Add the denoising of adapted weights. In other networks, it is part of local contrast."""
        if isinstance(self.acm, LookMatching):
            return self.acm.add_denoising(correction, condition)
        return correction

    def _predict_maps(self, thumbnail: Tensor, mapped: Tensor, condition: Condition) -> Tensor:
        if self.le is None:
            return torch.cat([torch.ones_like(mapped), torch.zeros_like(mapped)], 1)
        if self.preset.maps:
            inputs = torch.cat([mapped, thumbnail], 1) * 4 - 2
            gain_logits, backscatter_logits = self._predict_map_logits(self.le, inputs).chunk(2, 1)
            # The offset is never positive: it subtracts backscatter and cannot raise black.
            offset = (backscatter_logits + _BACKSCATTER_BIAS).sigmoid() * -_MAX_BACKSCATTER
            return torch.cat([(gain_logits.tanh() * _MAX_LOG_GAIN).exp(), offset], 1)
        if self._is_le_first:
            enhanced = self.acm(thumbnail + self.le(thumbnail), condition)
        else:
            enhanced = mapped + self.le(mapped)
        return torch.cat([torch.ones_like(mapped), self.gg(enhanced) - mapped], 1)

    def _predict_map_logits(self, le: nn.Module, inputs: Tensor) -> Tensor:
        """Run LE and GG. Training uses their direct output, so that they learn every size."""
        maps: Tensor = self.gg(le(inputs))
        pooled_size = self.preset.resolution // self.preset.local_pooling
        if self.training or self.preset.local_pooling == 1 or max(inputs.shape[2:]) <= pooled_size:
            return maps
        # LE's receptive field covers too little of a larger thumbnail, so take the low
        # frequencies from a pass at the preset's size and only the detail from this pass.
        coarse_maps = self.gg(le(resize_to_thumbnail(inputs, pooled_size)))
        residual = coarse_maps - resize_to_thumbnail(maps, pooled_size)
        return maps + F.interpolate(residual, maps.shape[2:], mode='bilinear')


def _create_color_mapping(preset: Preset) -> AdaptiveColorMapping | LookMatching:
    if preset.condition == 'look':
        return LookMatching()
    return (LeveledColorMapping if preset.levels else AdaptiveColorMapping)(preset)

"""The ACM of `cmnet adapt`, which moves a frame toward the look of a detector's training set."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.model.color_mapping import Condition, apply_levels, resize_to_levels_size
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.layers import downsample_by_two
from cmnet_ros.model.look import LOOK_SIZE, MASK_MARGIN, compute_scene_mask, measure_look
from cmnet_ros.model.noise import compute_luma
from cmnet_ros.model.scene_analysis import Scene, estimate_noise_level

# The distances outside the training range at which the correction is complete: logarithms of
# brightness and contrast, and differences of tint.
_FULL_CORRECTION_DISTANCES = 0.3, 0.3, 0.25, 0.25, 0.25
# Restoring the full brightness or contrast amplifies noise, which costs a detector more than it
# gains. Detectors tolerate darkness better than a veil, so less of the brightness is restored.
_BRIGHTNESS_EXPONENT = 0.6
_CONTRAST_EXPONENT = 0.8
_MAX_LOG_GAIN = math.log(8)
_MAX_LOG_ATTENUATION = math.log(2)
_DENOISE_RATIO = 3.0
_MAX_DENOISE_THRESHOLD = 6 / 255


class LookMatching(nn.Module):
    """Levels with one gain for all channels, then a shift of tint. Within range, the identity.

    A gain per channel would amplify the noise of the red channel, which water leaves almost empty.
    The condition vector holds the shift of the tint, and the denoising threshold.
    """

    low: Tensor
    median: Tensor
    high: Tensor
    full_correction_distances: Tensor

    def __init__(self) -> None:
        super().__init__()
        # The range of the training set's looks, with brightness and contrast as logarithms.
        for name in 'low', 'median', 'high':
            self.register_buffer(name, torch.zeros(LOOK_SIZE))
        distances = torch.tensor(_FULL_CORRECTION_DISTANCES, device='cpu')
        self.register_buffer('full_correction_distances', distances, persistent=False)

    def predict_condition(self, scene: Scene) -> Condition:
        assert scene.noise is not None
        thumbnail = resize_to_levels_size(scene.thumbnail)
        mask = compute_scene_mask(thumbnail)
        brightness, contrast, tint = measure_look(thumbnail, mask)
        look = torch.cat([brightness.log(), contrast.log(), tint], 1)
        to_range = look.clamp(self.low, self.high) - look

        # Any value out of range shows that the water differs, so the others are corrected too.
        amount = (to_range.abs() / self.full_correction_distances).sum(1, keepdim=True).clamp(max=1)
        darkness, flatness = ((self.median - look)[:, :2] * amount).chunk(2, 1)
        # Darkness lowers the contrast in proportion, and that part follows the brightness.
        discount = darkness.relu() * (_CONTRAST_EXPONENT - _BRIGHTNESS_EXPONENT)
        log_gains = torch.cat([darkness, flatness], 1) * _CONTRAST_EXPONENT - discount
        log_exposure, log_gain = log_gains.clamp(-_MAX_LOG_ATTENUATION, _MAX_LOG_GAIN).chunk(2, 1)
        # A dark frame with high contrast, as under a lamp, would clip if it were brightened.
        log_exposure = log_exposure.minimum((self.high - look)[:, 1:2].relu())
        # A gain of at least the exposure keeps black at black.
        gain = log_gain.maximum(log_exposure).relu().exp()
        black = (tint * brightness * (1 - log_exposure.exp() / gain))[..., None, None]

        tint_shift = to_range[:, 2:] - compute_luma(to_range[:, 2:])
        cell_mask = downsample_by_two(F.pad(mask, (MASK_MARGIN,) * 4, 'replicate'))
        noise_level = estimate_noise_level(scene.noise, cell_mask).flatten(1)
        threshold = (noise_level * _DENOISE_RATIO).clamp(max=_MAX_DENOISE_THRESHOLD)
        vector = torch.cat([tint_shift, threshold * (1 - 1 / gain)], 1)
        return Condition(black, black + 1 / gain[..., None, None], vector)

    def map_colors(self, colors: Tensor, vector: Tensor) -> Tensor:
        """Shift colors (B, 3, N) in proportion to their luma, which the shift preserves."""
        shifted: Tensor = colors + vector[:, :3, None] * compute_luma(colors)
        return shifted

    def forward(self, images: Tensor, condition: Condition) -> Tensor:
        """Map every pixel directly, without LUT interpolation."""
        leveled = apply_levels(images, condition.black, condition.white)
        return self.map_colors(leveled.flatten(2), condition.vector).reshape(images.shape)

    def add_denoising(self, correction: Correction, condition: Condition) -> Correction:
        """Return `correction` with the denoising threshold of `condition`."""
        # The render denoises only with a detail map larger than 1x1. Its gain remains zero.
        return correction._replace(
            detail=correction.maps[:, :2] * 0,
            denoise_threshold=condition.vector[:, 3:, None, None],
        )

"""The differentiable reference implementation of a correction, for training, CUDA and export."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cmnet_ros.model.color_mapping import apply_levels
from cmnet_ros.model.correction import DETAIL_HEADROOM_FRACTION, Correction
from cmnet_ros.model.noise import compute_luma

LutSampler = Callable[[Tensor, Tensor], Tensor]


def denoise_images(images: Tensor, threshold: Tensor) -> Tensor:
    """Move each sample toward its 3x3 binomial mean by at most `threshold`, which keeps edges."""
    padded = F.pad(images, (1, 1, 1, 1), 'replicate')
    return limit_change(images, F.avg_pool2d(F.avg_pool2d(padded, 2, 1), 2, 1), threshold)


def limit_change(images: Tensor, blurred: Tensor, threshold: Tensor) -> Tensor:
    return images + torch.clamp(blurred - images, -threshold, threshold)


def apply_maps(mapped: Tensor, maps: Tensor) -> Tensor:
    """Upsample the gain and offset maps and apply them to color-mapped images."""
    gain, offset = upsample_maps(maps, mapped).chunk(2, 1)
    return offset.addcmul(mapped, gain)


def amplify_detail(base: Tensor, detail: Tensor) -> Tensor:
    """Add the luma's amplified deviation from its local mean to all channels, without clipping."""
    gain, local_mean = upsample_maps(detail, base).chunk(2, 1)
    return base + compute_detail(compute_luma(base), base.amax(1, keepdim=True), gain, local_mean)


def compute_detail(luma: Tensor, peak: Tensor, gain: Tensor, local_mean: Tensor) -> Tensor:
    """Return the amplified deviation, limited by black and by the largest channel, `peak`."""
    min_change = luma.relu() * -DETAIL_HEADROOM_FRACTION
    max_change = (1 - peak).relu() * DETAIL_HEADROOM_FRACTION
    return torch.clamp(gain * (luma - local_mean), min_change, max_change)


def compute_lut_coordinates(images: Tensor, correction: Correction) -> Tensor:
    """Apply levels and scale the result to `grid_sample` coordinates in [-1, 1]."""
    return apply_levels(images, correction.black, correction.white) * 2 - 1


def sample_lut(lut: Tensor, coordinates: Tensor) -> Tensor:
    """Interpolate `lut` trilinearly at `coordinates` (B, 3, H, W)."""
    grid = coordinates.permute(0, 2, 3, 1)[:, None]
    return F.grid_sample(lut, grid, padding_mode='border', align_corners=True)[:, :, 0]


def render_images(
    images: Tensor, correction: Correction, lut_sampler: LutSampler = sample_lut
) -> Tensor:
    """Apply all of `correction` but the denoising to images (B, 3, H, W) in [0, 1].

    Each pixel is independent of its neighbors. Clipping is omitted for gradients.
    """
    mapped = lut_sampler(correction.table, compute_lut_coordinates(images, correction))
    base = apply_maps(mapped, correction.maps)
    return amplify_detail(base, correction.detail) if correction.has_detail else base


def render_frames(
    images: Tensor,
    correction: Correction,
    strength: Tensor | float = 1.0,
    lut_sampler: LutSampler = sample_lut,
) -> Tensor:
    """Denoise and render whole frames, clip them to [0, 1], and blend them with `images`."""
    denoised = (
        denoise_images(images, correction.denoise_threshold) if correction.has_detail else images
    )
    return blend_images(images, render_images(denoised, correction, lut_sampler), strength)


def blend_images(images: Tensor, rendered: Tensor, strength: Tensor | float) -> Tensor:
    """Clip `rendered` to [0, 1], and blend it with `images`."""
    rendered = rendered.clamp(0, 1)
    if isinstance(strength, Tensor) or strength < 1:
        return rendered * strength + images * (1 - strength)
    return rendered


def upsample_maps(maps: Tensor, images: Tensor) -> Tensor:
    """Resize `maps` bilinearly to the size of `images`, unless they broadcast."""
    if tuple(maps.shape[2:]) == (1, 1):
        return maps
    return F.interpolate(maps, images.shape[2:], mode='bilinear')

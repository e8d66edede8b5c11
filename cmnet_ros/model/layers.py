"""Layers and resampling functions shared by the stages."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.model.noise import NOISE_GRID_SIZE, locate_quads, sample_noise
from cmnet_ros.model.presets import get_sampling_grid_size


def resize_to_thumbnail(images: Tensor, size: int) -> Tensor:
    """Resize to a square by sampling and pooling, at a cost independent of the input size."""
    if tuple(images.shape[2:]) == (size, size):
        return images
    grid_size = get_sampling_grid_size(size)
    return F.avg_pool2d(
        F.interpolate(images, (grid_size, grid_size), mode='bilinear'), grid_size // size
    )


def measure_noise(images: Tensor) -> Tensor:
    """Return the network's noise input for full frames (B, 3, H, W), in their units."""
    # In ONNX, integer division would add Mod, and indexing would transpose the whole frame.
    indices = torch.arange(2 * NOISE_GRID_SIZE, dtype=torch.float32, device=images.device)
    rows, columns = (locate_quads(indices, size).long() for size in images.shape[2:])
    noise: Tensor = sample_noise(images.index_select(2, rows).index_select(3, columns))
    return noise


def pad_to_multiple(features: Tensor, multiple: int) -> Tensor:
    """Replicate the last row and column until height and width are multiples of `multiple`."""
    height, width = features.shape[2:]
    padding = 0, -width % multiple, 0, -height % multiple
    # Branching on a symbolic size would specialize an exported graph to one branch.
    if all(isinstance(count, int) and count == 0 for count in padding):
        return features
    return F.pad(features, padding, 'replicate')


def apply_average_pool(features: Tensor, factor: int) -> Tensor:
    """Average `factor` x `factor` blocks, padding incomplete blocks instead of dropping them."""
    return F.avg_pool2d(pad_to_multiple(features, factor), factor) if factor > 1 else features


def downsample_by_two(features: Tensor) -> Tensor:
    return apply_average_pool(features, 2)


def make_depthwise_conv(width: int) -> nn.Conv2d:
    """Create a 3x3 depthwise convolution that preserves the size."""
    return nn.Conv2d(width, width, 3, padding=1, groups=width)


class ChannelNorm(nn.LayerNorm):
    """Layer normalization over the channels of each pixel."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ColorMatrix(nn.Module):
    """A fixed 3x3 color space conversion of colors (B, 3, N) (equations 2 and 9)."""

    matrix: Tensor

    def __init__(self, rows: tuple[tuple[float, ...], ...]) -> None:
        super().__init__()
        self.register_buffer('matrix', torch.tensor(rows), persistent=False)

    def forward(self, colors: Tensor) -> Tensor:
        return self.matrix @ colors

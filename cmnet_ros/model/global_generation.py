"""Global generation (GG, section 3.3): a residual transformer over channels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.model.layers import ChannelNorm, make_depthwise_conv


class ChannelAttention(nn.Module):
    """Restormer's attention across channels, whose cost is linear in the pixel count."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Conv2d(width, 3 * width, 1), make_depthwise_conv(3 * width))
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.project = nn.Conv2d(width, width, 1)
        self._head_shape = heads, width // heads

    def forward(self, features: Tensor) -> Tensor:
        embedded = self.embed(features).reshape(features.shape[0], 3, *self._head_shape, -1)
        query, key, value = embedded.unbind(1)
        similarity = F.normalize(query, dim=-1) @ F.normalize(key, dim=-1).transpose(-2, -1)
        attended = (similarity * self.temperature).softmax(-1) @ value
        projected: Tensor = self.project(attended.reshape(features.shape))
        return projected


class GatedFeedForward(nn.Module):
    """Restormer's feed-forward network: one half of the channels gates the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = nn.Sequential(nn.Conv2d(width, 4 * width, 1), make_depthwise_conv(4 * width))
        self.project = nn.Conv2d(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        gate, value = self.expand(features).chunk(2, 1)
        projected: Tensor = self.project(F.gelu(gate) * value)
        return projected


class TransformerBlock(nn.Module):
    """TB (section 3.3): pre-norm attention and feed-forward layers with residual connections."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.Sequential(ChannelNorm(width), ChannelAttention(width, heads))
        self.feed_forward = nn.Sequential(ChannelNorm(width), GatedFeedForward(width))

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.attention(features)
        transformed: Tensor = features + self.feed_forward(features)
        return transformed


class GlobalGeneration(nn.Module):
    """GG (equation 11): a residual convolution and a TB, inside an outer residual connection."""

    def __init__(self, channels: int, width: int, heads: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(channels, width, 1)
        self.local = nn.Conv2d(width, width, 3, padding=1)
        self.transformer = TransformerBlock(width, heads)
        self.head = nn.Conv2d(width, channels, 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, enhanced: Tensor) -> Tensor:
        features = self.embed(enhanced)
        generated: Tensor = enhanced + self.head(self.transformer(features + self.local(features)))
        return generated

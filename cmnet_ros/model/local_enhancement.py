"""Local enhancement (LE, section 3.2): a U-Net with MHR encoders and REB decoders."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.model.layers import ChannelNorm, make_depthwise_conv, pad_to_multiple


class SimpleGate(nn.Module):
    """NAFNet's activation: the product of the two halves of the channels."""

    def forward(self, features: Tensor) -> Tensor:
        first, second = features.chunk(2, 1)
        return first * second


class SimplifiedChannelAttention(nn.Module):
    """SCA (section 3.2.1): scales each channel by a linear function of its head's channel means."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(width, width, 1, groups=heads)

    def forward(self, features: Tensor) -> Tensor:
        weights: Tensor = self.mix(F.adaptive_avg_pool2d(features, 1))
        return features * weights


class MultiHeadReinforcement(nn.Module):
    """MHR (section 3.2.1): gated spatial mixing with SCA, then gated channel mixing."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.spatial = nn.Sequential(
            ChannelNorm(width),
            nn.Conv2d(width, 2 * width, 1),
            make_depthwise_conv(2 * width),
            SimpleGate(),
            SimplifiedChannelAttention(width, heads),
            nn.Conv2d(width, width, 1),
        )
        self.channel = nn.Sequential(
            ChannelNorm(width),
            nn.Conv2d(width, 2 * width, 1),
            SimpleGate(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.spatial(features)
        reinforced: Tensor = features + self.channel(features)
        return reinforced


class ResidualEnhancement(nn.Module):
    """REB (section 3.2.2): two 3x3 convolutions and a ReLU, with a residual connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, features: Tensor) -> Tensor:
        enhanced: Tensor = features + self.residual(features)
        return enhanced


class LocalEnhancement(nn.Module):
    """LE (equation 10): an MHR encoder, an REB decoder and a skip connection at each scale."""

    def __init__(
        self, in_channels: int, out_channels: int, widths: tuple[int, ...], heads: int, stride: int
    ) -> None:
        super().__init__()
        width_pairs = list(pairwise(widths))
        # A kernel size of 2 + stride centers each output on its input pixels, at either stride.
        self.stem = nn.Conv2d(
            in_channels, widths[0], 2 + stride, stride, 1, padding_mode='replicate'
        )
        self.encoders = nn.ModuleList(
            MultiHeadReinforcement(fine, heads) for fine, _ in width_pairs
        )
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in width_pairs)
        self.bottom = ResidualEnhancement(widths[-1])
        self.ups = nn.ModuleList(
            nn.Conv2d(coarse, fine, 1) for fine, coarse in reversed(width_pairs)
        )
        self.decoders = nn.ModuleList(
            ResidualEnhancement(fine) for fine, _ in reversed(width_pairs)
        )
        self.head = nn.Conv2d(widths[0], out_channels, 1)
        nn.init.zeros_(self.head.weight)
        self._stride = stride
        self._size_multiple = stride * 2 ** len(width_pairs)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        features = self.stem(pad_to_multiple(images, self._size_multiple))
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(features))
            features = down(skips[-1])
        features = self.bottom(features)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            features = decoder(skips.pop() + F.interpolate(up(features), scale_factor=2.0))
        output: Tensor = self.head(features)
        row_count = (height + self._stride - 1) // self._stride
        column_count = (width + self._stride - 1) // self._stride
        return output[..., :row_count, :column_count]

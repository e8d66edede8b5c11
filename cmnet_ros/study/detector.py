"""The study's detector: a CenterNet-style head, trained on the features of a frozen backbone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from cmnet_ros.common.arrays import Floats
from cmnet_ros.study.backbone import FeatureMaps

TRAINING_STEP_COUNT = 700
_BATCH_SIZE = 8
_CHANNELS = 48
_LEARNING_RATE = 0.01
_FEATURE_DROPOUT = 0.1
_MAX_DETECTIONS = 50
_PEAK_SIGMA = 0.12  # The sigma of a heatmap peak, as a fraction of its box's size.
_PRIOR_LOGIT = -4.0
_PRIOR_BOX_SIZE = 0.1


class DetectionHead(nn.Module):
    """A feature pyramid that predicts a box (offset, log size) and class logits for each cell."""

    def __init__(self, features: FeatureMaps, class_count: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(_make_conv_block(level.shape[-1], 1) for level in features)
        # A 3x3 convolution at the finest level would cost more than the rest of the head.
        self.mixers = nn.ModuleList(
            _make_conv_block(_CHANNELS, 3 if index else 1) for index in range(len(features))
        )
        self.output = nn.Conv2d(_CHANNELS, 4 + class_count, 1)

    def forward(self, features: FeatureMaps, indices: NDArray[Any]) -> tuple[Tensor, Tensor]:
        context = None
        for level, lateral, mixer in reversed(
            list(zip(features, self.laterals, self.mixers, strict=True))
        ):
            inputs = torch.from_numpy(level[indices]).float().permute(0, 3, 1, 2)
            merged = lateral(F.dropout2d(inputs, _FEATURE_DROPOUT, self.training))
            if context is not None:
                merged = merged + F.interpolate(context, merged.shape[2:], mode='bilinear')
            context = mixer(merged)
        output = self.output(context).contiguous()
        return output[:, :4], output[:, 4:] + _PRIOR_LOGIT


def train_head(
    features: FeatureMaps,
    boxes: Sequence[Floats],
    class_count: int,
    indices: NDArray[Any],
    seed: int,
) -> DetectionHead:
    """Train a head on the images at `indices`. The seed fixes its initial weights and batches."""
    torch.manual_seed(seed)
    head = DetectionHead(features, class_count)
    targets = {
        index: _build_targets(boxes[index], class_count, features[0].shape[1:3])
        for index in indices
    }
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, TRAINING_STEP_COUNT, pct_start=0.1
    )
    rng = np.random.default_rng(seed)
    for batch in rng.choice(indices, (TRAINING_STEP_COUNT, _BATCH_SIZE)):
        batch_targets = map(torch.stack, zip(*(targets[index] for index in batch), strict=True))
        optimizer.zero_grad()
        torch.autograd.backward(_compute_loss(*head(features, batch), *batch_targets))
        optimizer.step()
        schedule.step()
    return head.eval()


@torch.no_grad()
def detect_objects(head: DetectionHead, features: FeatureMaps) -> Floats:
    """Return, per image, rows of (class, center x, center y, width, height, score)."""
    detections = []
    image_count, height, width, _ = features[0].shape
    for indices in np.array_split(np.arange(image_count), -(-image_count // _BATCH_SIZE)):
        regressions, logits = head(features, indices)
        peaks = logits.sigmoid() * (logits == F.max_pool2d(logits, 3, 1, 1))
        for regression, heatmap in zip(regressions.numpy(), peaks, strict=True):
            scores, flat_indices = heatmap.flatten().topk(_MAX_DETECTIONS)
            class_id, row, column = np.unravel_index(flat_indices.numpy(), heatmap.shape)
            size = _PRIOR_BOX_SIZE * np.exp(regression[2:, row, column])
            offset = regression[:2, row, column] * size
            center = np.stack([(column + 0.5) / width, (row + 0.5) / height]) + offset
            detections.append(np.column_stack([class_id, *center, *size, scores.numpy()]))
    return np.stack(detections)


def _make_conv_block(in_channels: int, kernel_size: int) -> nn.Module:
    convolution = nn.Conv2d(
        in_channels, _CHANNELS, kernel_size, padding=kernel_size // 2, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(_CHANNELS), nn.ReLU(inplace=True))


def _build_targets(
    boxes: Floats, class_count: int, grid_shape: Sequence[int]
) -> tuple[Tensor, ...]:
    """Build the class heatmaps, the box regression targets and the regression weights."""
    cell_centers = ((np.indices(grid_shape) + 0.5) / np.reshape(grid_shape, (2, 1, 1)))[::-1]
    heatmap, regressions, weights = (
        np.zeros((count, *grid_shape), np.float32) for count in (class_count, 4, 1)
    )
    for box in sorted(boxes, key=lambda box: -box[3] * box[4]):  # Small boxes overwrite large ones.
        center = box[1:3, None, None]
        size = box[3:, None, None]
        offset = (center - cell_centers) / size
        distance = (offset**2).sum(axis=0) / _PEAK_SIGMA**2
        gaussian = np.exp((distance.min() - distance) / 2)
        heatmap[int(box[0])] = np.maximum(heatmap[int(box[0])], gaussian)
        is_near = gaussian > 0.2
        regressions[:2, is_near] = offset[:, is_near]
        regressions[2:, is_near] = np.log(size[:, 0] / _PRIOR_BOX_SIZE)
        weights[:, is_near] = gaussian[is_near] / gaussian[is_near].sum()
    return tuple(map(torch.from_numpy, (heatmap, regressions, weights)))


def _compute_loss(
    regressions: Tensor, logits: Tensor, heatmap: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    """Compute focal loss on the heatmap plus L1 loss on the boxes, averaged over objects."""
    is_center = heatmap == 1
    probability = logits.sigmoid().clamp(1e-5, 1 - 1e-5)
    positive_loss = -(is_center * (1 - probability).square() * probability.log()).sum()
    negative_weight = ((1 - heatmap).square() * probability).square()
    negative_loss = -(negative_weight * (1 - probability).log()).sum()
    box_loss = (weights * (regressions - targets).abs()).sum()
    total: Tensor = (positive_loss + negative_loss + box_loss) / is_center.sum().clamp(min=1)
    return total

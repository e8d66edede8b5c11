"""The training objective: the recipe's image losses, and the terms for overlays and `hold`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.render import (
    amplify_detail,
    apply_maps,
    compute_lut_coordinates,
    sample_lut,
)
from cmnet_ros.training.batches import Batch
from cmnet_ros.training.losses import LOSSES
from cmnet_ros.training.recipe import Recipe

_GLOBAL_MAPPING_WEIGHT = 0.15
_MASK_WEIGHT = 0.1
_CONSISTENCY_WEIGHT = 0.6
_CONSISTENCY_WINDOW = 4
# A cell is labeled as covered from this opacity on.
_MIN_COVERAGE = 0.006
# A missed overlay changes the whole frame, and a false detection only hides a few cells.
_COVERED_CELL_WEIGHT = 2.0
_HIGHLIGHT_THRESHOLD = 0.94


class Objective(nn.Module):
    """Computes the loss of a batch. It is a module, so that DDP can wrap it."""

    def __init__(self, model: CMNet, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.model = model
        self._loss_weights = recipe.losses
        # The local statistics resolve fractions of a level, which bfloat16 cannot.
        self._use_autocast = (
            recipe.mixed_precision
            and not model.preset.local_contrast
            and _supports_bfloat16(device)
        )

    def forward(self, batch: Batch) -> Tensor:
        model = self.model
        # Autocast covers only the network: bfloat16 lacks the precision for LUT coordinates.
        with torch.autocast(batch.pixels.device.type, torch.bfloat16, enabled=self._use_autocast):
            scene = model.analyze_scene(batch.thumbnail, batch.noise)
            prediction = model.predict_correction(scene, model.predict_condition(scene))
            correction = model.add_local_contrast(prediction, clarity=1.0)
        correction = Correction._make(part.float() for part in correction)
        mapped = sample_lut(correction.table, compute_lut_coordinates(batch.pixels, correction))
        output = apply_maps(mapped, correction.maps)
        terms = []
        if correction.has_detail:
            output = amplify_detail(output, correction.detail)
            # `hold` and `stereo` apply the color mapping alone, so it must be good by itself.
            held = apply_maps(mapped, correction.global_maps)
            held_error = (_ignore_overlays(held, batch) - batch.target).abs()
            terms.append(_GLOBAL_MAPPING_WEIGHT * held_error.mean())
        if scene.validity_logits is not None:
            terms.append(_MASK_WEIGHT * _compute_mask_loss(scene.validity_logits, batch.coverage))
        if batch.sources is not None and len(batch.sources):
            terms.append(_CONSISTENCY_WEIGHT * _compute_consistency_loss(output, batch.sources))
        output = _ignore_overlays(output, batch)
        for name, weight in self._loss_weights.items():
            terms.append(weight * LOSSES[name](output, batch.target))
        return torch.stack(terms).sum()


def _supports_bfloat16(device: torch.device) -> bool:
    return device.type == 'cuda' and torch.cuda.is_bf16_supported(including_emulation=False)


def _ignore_overlays(output: Tensor, batch: Batch) -> Tensor:
    """Replace covered pixels by their targets, except for the amount by which they are clipped."""
    if batch.sources is None or not len(batch.sources):
        return output
    is_covered = (batch.sources < 0).view(-1, 1, *output.shape[2:])
    is_covered = F.pad(is_covered, (0, 0, 0, 0, 0, 0, len(output) - len(is_covered), 0))
    clipped = (output - 1).relu() * (batch.target < _HIGHLIGHT_THRESHOLD)
    return torch.where(is_covered, batch.target + clipped, output)


def _compute_mask_loss(logits: Tensor, coverage: Tensor | None) -> Tensor:
    is_covered = (torch.zeros_like(logits) if coverage is None else coverage) > _MIN_COVERAGE
    weight = logits.new_tensor(_COVERED_CELL_WEIGHT)
    return F.binary_cross_entropy_with_logits(-logits, is_covered.float(), pos_weight=weight)


def _compute_consistency_loss(output: Tensor, sources: Tensor) -> Tensor:
    """Penalize the change that an overlay causes in the rest of the frame."""
    count = len(sources)
    indices = sources[:, None].expand(-1, 3, -1)
    originals = output[:count].flatten(2).gather(2, indices.clamp(min=0))
    difference = (output[-count:].flatten(2) - originals) * (indices >= 0)
    return F.avg_pool2d(difference.view_as(output[:count]), _CONSISTENCY_WINDOW).abs().mean()

"""Training hyperparameters. Field names are the keys of recipe files and checkpoints."""

from dataclasses import dataclass, field, replace
from typing import Any

from cmnet_ros.model.presets import PRESETS, Preset

MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Recipe:
    """Hyperparameters of a run. The defaults train the bundled architecture from scratch."""

    preset: str = 'compact'
    network: dict[str, Any] = field(default_factory=dict)
    """Overrides of the preset's fields."""
    epochs: int = 240
    batch_size: int = 24
    optimizer: str = 'muon'
    learning_rate: float = 1.2e-3
    schedule: str = 'linear'
    weight_decay: float = 0.1
    max_gradient_norm: float = 0.5
    """Gradient clipping threshold; 0 disables clipping."""
    seed: int = 0
    mixed_precision: bool = True
    """Run the network in bfloat16 on a GPU that supports it."""
    coarse_lattice: int = 9
    """LUT size during training, reduced for speed; 0 uses the preset's size."""
    examples: str = 'dives'
    """One of `batches.EXAMPLE_TYPES`."""
    resolutions: dict[int, float] = field(default_factory=lambda: {64: 0.95, 96: 0.03, 128: 0.02})
    """Sampling weight of each thumbnail size. With `examples: dives`, the size is always 64."""
    scenes: dict[str, float] = field(
        default_factory=lambda: {
            'real': 0.33,
            'varied': 0.19,
            'glare': 0.015,
            'mono': 0.015,
            'submerged': 0.02,
            'silt': 0.21,
            'cloud': 0.05,
            'water': 0.025,
            'night': 0.055,
            'dim': 0.03,
            'air': 0.015,
            'dusk': 0.005,
            'photograph': 0.04,
        }
    )
    """Sampling weight of each key of `augmentation.SCENES`."""
    losses: dict[str, float] = field(
        default_factory=lambda: {
            'l1': 0.5,
            'log_mse': 0.03,
            'ssim': 0.15,
            'contrast': 0.2,
            'magenta': 0.3,
            'blown': 3.5,
        }
    )
    """Weight of each key of `losses.LOSSES`."""

    warm_start: bool = False
    """Train `preset`, and take only the tensors of ACM that fit it from the initial weights."""
    overlay_fraction: float = 0.25
    """With `examples: dives`, the fraction of a batch that is repeated under an overlay."""

    @property
    def resolved_preset(self) -> Preset:
        """The preset with its overrides, and without local contrast if they rule that out."""
        base = PRESETS[self.preset]
        preset = replace(replace(base, local_contrast=False), **self.network)
        if 'local_contrast' in self.network or not preset.supports_local_contrast:
            return preset
        return replace(preset, local_contrast=base.local_contrast)

    @property
    def uses_leveled_references(self) -> bool:
        """Whether auto levels are applied to the references to make the targets."""
        return self.examples in ('scenes', 'dives')


FINE_TUNING_RECIPE = Recipe(
    epochs=20,
    coarse_lattice=0,
    batch_size=16,
    optimizer='adamw',
    learning_rate=2e-4,
    weight_decay=0.0,
)
"""A low learning rate limits catastrophic forgetting on a small dataset."""

CLEAR_IMAGE_FINE_TUNING_RECIPE = replace(
    FINE_TUNING_RECIPE,
    learning_rate=5e-5,
    scenes=FINE_TUNING_RECIPE.scenes | {'real': 0.0, 'submerged': 0.35},
)
"""Simulated water replaces real pairs. A higher learning rate lowers accuracy in real water."""

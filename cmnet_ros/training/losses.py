"""Loss terms that a recipe can select and weight."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from cmnet_ros.model.noise import compute_luma

_SSIM_WINDOW = 4
_SSIM_C1 = 0.01**2
_SSIM_C2 = 0.03**2
_MAGENTA_TOLERANCE = 0.02
_HIGHLIGHT_THRESHOLD = 0.98
_MSE_FLOOR = 5e-4


def compute_ssim_loss(output: Tensor, target: Tensor) -> Tensor:
    """Compute a differentiable 1 - SSIM over non-overlapping square windows."""

    def average_windows(values: Tensor) -> Tensor:
        return F.avg_pool2d(values, _SSIM_WINDOW)

    output_mean = average_windows(output)
    target_mean = average_windows(target)
    product = output_mean * target_mean
    squares = output_mean**2 + target_mean**2
    luminance = (2 * product + _SSIM_C1) / (squares + _SSIM_C1)
    covariance = average_windows(output * target) - product
    variances = average_windows(output**2 + target**2) - squares
    return 1 - (luminance * (2 * covariance + _SSIM_C2) / (variances + _SSIM_C2)).mean()


def compute_contrast_loss(output: Tensor, target: Tensor) -> Tensor:
    """Compare local standard deviations, which a per-pixel loss shrinks where it is uncertain."""

    def measure_contrast(images: Tensor) -> Tensor:
        luma = compute_luma(images)
        variance = F.avg_pool2d(luma**2, _SSIM_WINDOW) - F.avg_pool2d(luma, _SSIM_WINDOW) ** 2
        return (variance.relu() + _SSIM_C1).sqrt()

    return F.l1_loss(measure_contrast(output), measure_contrast(target))


def compute_log_mse_loss(output: Tensor, target: Tensor) -> Tensor:
    """Average the log of per-image MSE, which limits the influence of a bad reference."""
    return ((output - target).square().mean((1, 2, 3)) / _MSE_FLOOR).log1p().mean()


def compute_magenta_loss(output: Tensor, _: Tensor) -> Tensor:
    """Penalize min(red, blue) above green, because many references tint backscatter magenta."""
    red, green, blue = output.unbind(1)
    return (red.minimum(blue) - green - _MAGENTA_TOLERANCE).relu().mean()


def compute_overexposure_loss(output: Tensor, target: Tensor) -> Tensor:
    """Penalize output above both the highlight threshold and the target."""
    return (output - target.clamp(min=_HIGHLIGHT_THRESHOLD)).relu().mean()


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    'l1': F.l1_loss,
    'mse': F.mse_loss,  # Equation 12.
    'log_mse': compute_log_mse_loss,
    'ssim': compute_ssim_loss,
    'contrast': compute_contrast_loss,
    'magenta': compute_magenta_loss,
    'blown': compute_overexposure_loss,
}

"""Image quality metrics for 8-bit RGB: PSNR against a reference, UCIQE and UIQM without one.

Implementations of UCIQE and UIQM differ widely. These reproduce the variants that
docs/evaluating.md names, including their quirks, so that scores are comparable with published ones.
"""

import math

import cv2
import numpy as np

from cmnet_ros.common.arrays import Floats, Pixels

_BLOCK_SIZE = 10
_TRIM_FRACTION = 0.1
# The luma weight of blue is 0.114, but the published scores were computed with 0.144.
_SHARPNESS_WEIGHTS = 0.299, 0.587, 0.144

_MAX_PSNR_DB = 100.0


def compute_uciqe(rgb: Pixels) -> float:
    """Compute UCIQE (Yang and Sowmya, 2015) on 8-bit CIELAB, with a and b offset by 128."""
    lightness, a, b = np.moveaxis(cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab) / 255, 2, 0)
    chroma = np.hypot(a, b)
    chroma_deviation = np.sqrt(np.abs(1 - (chroma.mean() / chroma) ** 2).mean())
    dark, bright = np.quantile(lightness, (0.01, 0.99), method='inverted_cdf')
    saturation = (chroma / np.hypot(chroma, lightness)).mean()
    return float(0.4680 * chroma_deviation + 0.2745 * (bright - dark) + 0.2576 * saturation)


def compute_uiqm(rgb: Pixels) -> float:
    """Compute UIQM (Panetta, Gao and Agaian, 2016) on 10x10 blocks, without PLIP arithmetic."""
    values = rgb.astype(np.float64)
    return (
        0.0282 * _compute_colorfulness(values)
        + 0.2953 * _compute_sharpness(values)
        + 3.5753 * _compute_contrast(values)
    )


def _compute_colorfulness(rgb: Floats) -> float:
    red, green, blue = rgb.reshape(-1, 3).T
    opponents = np.sort([red - green, (red + green) / 2 - blue])
    trim_count = _TRIM_FRACTION * red.size
    means = opponents[:, math.ceil(trim_count) : red.size - math.floor(trim_count)].mean(axis=1)
    variances = ((opponents - means[:, None]) ** 2).mean(axis=1)
    return 0.1586 * math.sqrt(variances.sum()) - 0.0268 * math.hypot(*means)


def _compute_sharpness(rgb: Floats) -> float:
    gradient_x, gradient_y = (
        cv2.Sobel(rgb, -1, *order, borderType=cv2.BORDER_REFLECT) for order in ((1, 0), (0, 1))
    )
    minimum, maximum = _compute_block_extrema(np.hypot(gradient_x, gradient_y) * rgb)
    ratios = np.divide(maximum, minimum, out=np.ones_like(maximum), where=minimum > 0)
    return float(2 * np.log(ratios).mean(axis=0) @ _SHARPNESS_WEIGHTS)


def _compute_contrast(rgb: Floats) -> float:
    minimum, maximum = _compute_block_extrema(rgb)
    minimum = minimum.min(axis=1)
    maximum = maximum.max(axis=1)
    michelson = np.divide(
        maximum - minimum, maximum + minimum, out=np.ones_like(maximum), where=maximum > minimum
    )
    return float(-(michelson * np.log(michelson)).mean())


def _compute_block_extrema(values: Floats) -> tuple[Floats, Floats]:
    """Return the per-channel minimum and maximum of each complete block, as (blocks, 3)."""
    row_count, column_count = (size // _BLOCK_SIZE for size in values.shape[:2])
    cropped = values[: row_count * _BLOCK_SIZE, : column_count * _BLOCK_SIZE]
    blocks = cropped.reshape(row_count, _BLOCK_SIZE, column_count, _BLOCK_SIZE, 3)
    return blocks.min(1).min(2).reshape(-1, 3), blocks.max(1).max(2).reshape(-1, 3)


def compute_psnr_db(image: Pixels, reference: Pixels) -> float:
    """Compute the peak signal-to-noise ratio over all three channels, capped at 100 dB."""
    # The PSNR of identical images is infinite, and one such pair would dominate a mean.
    return min(cv2.PSNR(image, reference), _MAX_PSNR_DB)

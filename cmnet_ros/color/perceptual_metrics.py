"""Perceptual full-reference metrics, which require scikit-image."""

import numpy as np
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.metrics import structural_similarity

from cmnet_ros.common.arrays import Floats, Pixels


def compute_ssim(image: Pixels, reference: Pixels) -> float:
    """Compute SSIM (Wang et al.) with a Gaussian window, averaged over 8-bit RGB channels."""
    return float(
        structural_similarity(  # type: ignore[no-untyped-call]
            _to_float32(image),
            _to_float32(reference),
            data_range=1.0,
            channel_axis=2,
            gaussian_weights=True,
            use_sample_covariance=False,
        )
    )


def compute_delta_e00(image: Pixels, reference: Pixels) -> float:
    """Compute the mean CIEDE2000 difference between two 8-bit sRGB images."""
    return compute_lab_delta_e00(rgb2lab(_to_float32(image)), rgb2lab(_to_float32(reference)))


def compute_lab_delta_e00(lab: Floats, reference: Floats) -> float:
    """Compute the mean CIEDE2000 difference between two arrays of CIELAB colors."""
    return float(deltaE_ciede2000(reference, lab).mean())  # type: ignore[no-untyped-call]


def _to_float32(rgb: Pixels) -> Floats:
    # scikit-image converts integers to float64, and float32 is precise enough for these scores.
    return rgb.astype(np.float32) / 255

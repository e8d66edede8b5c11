from types import SimpleNamespace

import numpy as np
import pytest

from cmnet_ros import Enhancer
from cmnet_ros.color.baselines import apply_auto_levels
from cmnet_ros.training.pairs import ImagePair, read_pairs
from cmnet_ros.training.run import compute_validation_scores

IDENTITY_ENHANCER = SimpleNamespace(enhance=lambda raw: raw)


def test_validation_score_is_the_mean_per_image_psnr():
    black = np.zeros((256, 256, 3), np.uint8)
    scores = compute_validation_scores(
        IDENTITY_ENHANCER, [ImagePair(black + 10, black), ImagePair(black + 100, black)]
    )
    assert scores.psnr_db == pytest.approx(np.mean(20 * np.log10(255 / np.array([10, 100]))))
    # Auto levels map black to 0.03 * 255, or 8.
    assert scores.leveled_psnr_db == pytest.approx(np.mean(20 * np.log10(255 / np.array([2, 92]))))


def test_bundled_weights_outperform_raw_and_auto_levels_on_real_pairs(data_directory):
    sample_directory = data_directory / 'lsui_sample'
    pairs = read_pairs(
        sample_directory, sorted(path.name for path in (sample_directory / 'raw').iterdir())
    )
    bundled = compute_validation_scores(Enhancer(), pairs)
    raw = compute_validation_scores(IDENTITY_ENHANCER, pairs)
    leveled = compute_validation_scores(SimpleNamespace(enhance=apply_auto_levels), pairs)
    assert bundled.psnr_db > max(raw.psnr_db + 3, leveled.psnr_db + 0.5)
    assert bundled.leveled_psnr_db > max(raw.leveled_psnr_db + 5, leveled.leveled_psnr_db + 1)

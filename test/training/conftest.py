import cv2
import numpy as np
import pytest
import torch

from cmnet_ros.training.pairs import ImagePair


@pytest.fixture(scope='session')
def pairs():
    """Eight pairs: a smooth random reference, and a raw image with blue-green haze added."""

    def make_pair(seed):
        knots = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
        reference = cv2.resize(knots, (256, 256))
        return ImagePair((reference * [0.25, 0.5, 0.55] + [5, 70, 80]).astype(np.uint8), reference)

    return [make_pair(seed) for seed in range(8)]


@pytest.fixture
def dataset_directory(pairs, tmp_path):
    """The first four pairs as 0.png to 3.png, in the LSUI layout."""
    root = tmp_path / 'LSUI'
    for index, pair in enumerate(pairs[:4]):
        for name, image in ('input', pair.raw), ('GT', pair.reference):
            (root / name).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(root / name / f'{index}.png'), image[..., ::-1])
    return root


@pytest.fixture
def _require_muon():
    if not hasattr(torch.optim, 'Muon'):  # JetPack 6, for Humble, has PyTorch 2.5.
        pytest.skip('the default recipe needs PyTorch 2.9')

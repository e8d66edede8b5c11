"""A checkpoint of release 0.2.0 has digests of the pixels that cv2.imread returned."""

import hashlib
import json
from functools import partial

import cv2
import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image

from cmnet_ros.training.dataset import read_dataset
from cmnet_ros.training.run import read_run_dataset


def test_profiles_and_heif_apply_unless_a_checkpoint_predates_them(tmp_path):
    image = Image.new('RGB', (256, 256), (55, 55, 55))
    profile = imagecodecs.cms_profile('gray', gamma=1.0)
    for directory in tmp_path / 'raw', tmp_path / 'ref':
        directory.mkdir()
        image.convert('L').save(directory / 'a.png', icc_profile=profile)
        pillow_heif.from_pillow(image).save(directory / 'b.heic')
    stored = cv2.imread(str(tmp_path / 'raw/a.png'))
    identity = {
        'training files': json.dumps(hashlib.sha256(2 * stored.tobytes()).hexdigest()),
        'validation files': json.dumps(hashlib.sha256().hexdigest()),
    }
    read = partial(read_dataset, tmp_path, None, None, False)
    [pair] = read_run_dataset(read, identity).training
    assert np.array_equal(pair.raw, stored)
    for other_identity in None, identity | {'training files': '"other"'}:
        png_pair, _ = read_run_dataset(read, other_identity).training
        assert (png_pair.raw == 128).all()  # Linear 55 is sRGB 128.

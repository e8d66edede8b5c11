"""The enhancement methods that the study compares."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from cmnet_ros.adaptation.look_range import measure_image_look, write_adapted_weights
from cmnet_ros.color.baselines import apply_gray_world_clahe
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.errors import InputError

EnhancementMethods = dict[str, Callable[[Pixels], Pixels]]

RAW_METHOD = 'raw'
_BASELINES: EnhancementMethods = {RAW_METHOD: np.asarray, 'classic': apply_gray_world_clahe}


def create_methods(enhancer: Enhancer) -> EnhancementMethods:
    """Create the methods by name. Each processes one image, without temporal filtering."""
    return _BASELINES | {
        f'strength {strength}': partial(_enhance_image, enhancer, strength) for strength in (0.5, 1)
    }


def create_detection_methods(enhancer: Enhancer, training_images: Pixels) -> EnhancementMethods:
    """Create the baselines, the pilot's weights, and weights adapted to `training_images`."""
    looks = [look for look in map(measure_image_look, training_images) if look is not None]
    if not looks:
        raise InputError('--labelled: all training images are blank; check the dataset')
    with tempfile.TemporaryDirectory() as directory:
        write_adapted_weights(path := Path(directory, 'adapted.safetensors'), looks)
        adapted = Enhancer(path, 'cpu', threads=enhancer.threads)
    return _BASELINES | {
        "pilot's weights": partial(_enhance_image, enhancer, 1),
        'adapted weights': adapted.enhance,
    }


def _enhance_image(enhancer: Enhancer, strength: float, rgb: Pixels) -> Pixels:
    enhancer.strength = strength
    return enhancer.enhance(rgb)

"""The frozen ImageNet backbone of the study's detector."""

import logging
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module

import numpy as np
import torch

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.engine.cpu.backend import create_onnx_session
from cmnet_ros.engine.options import resolve_thread_count
from cmnet_ros.engine.tracing import convert_to_onnx
from cmnet_ros.errors import InputError
from cmnet_ros.study.dataset import IMAGE_SIZE

FeatureMaps = list[Floats]
"""Features (N, H, W, C) in float16, at strides 8, 16 and 32."""


def extract_features(backbone: str, images: Iterable[Pixels]) -> FeatureMaps:
    """Run `backbone`, a timm model name, on RGB images of `IMAGE_SIZE`."""
    run_backbone = load_backbone(backbone)
    pyramids = [
        [level.transpose(0, 2, 3, 1).astype(np.float16, order='C') for level in run_backbone(image)]
        for image in images
    ]
    return [np.concatenate(levels) for levels in zip(*pyramids, strict=True)]


@cache
def load_backbone(backbone: str) -> Callable[[Pixels], list[Floats]]:
    """Download `backbone` and convert it to ONNX, which runs twice as fast on a CPU."""
    timm = import_module('timm')  # Imported lazily, since it takes seconds.
    logging.getLogger('timm').setLevel(logging.ERROR)  # It warns about the unused classifier.
    try:
        network = timm.create_model(
            backbone, pretrained=True, features_only=True, out_indices=(-3, -2, -1)
        )
    except (OSError, RuntimeError) as error:
        raise InputError(f'{backbone}: cannot be loaded ({error}); check --backbone') from error
    mean, std = (np.array(network.pretrained_cfg[key], np.float32) for key in ('mean', 'std'))
    example = torch.zeros(1, 3, *IMAGE_SIZE[::-1])
    model = convert_to_onnx(network.eval(), [example], input_names=['image'])
    session = create_onnx_session(model.SerializeToString(), resolve_thread_count(None))

    def run_backbone(image: Pixels) -> list[Floats]:
        planes = image.transpose(2, 0, 1).astype(np.float32, order='C')
        normalized = (planes - 255 * mean[:, None, None]) / (255 * std[:, None, None])
        return list(session.run(None, {'image': normalized[None]}))

    return run_backbone

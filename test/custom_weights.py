"""A weights file whose output differs from that of the bundled weights."""

import numpy as np

from cmnet_ros.model.weights_file import read_weights, write_weights


def write_custom_weights(path):
    bundled = read_weights()
    arrays = {name: array * np.float32(0.9) for name, array in bundled.arrays.items()}
    write_weights(path, bundled.preset, arrays)
    return str(path)

"""Saving and loading of `CMNet` instances."""

from os import PathLike
from pathlib import Path

import torch

from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.weights_file import Weights, make_mismatch_error, read_weights, write_weights


def save_weights(model: CMNet, path: Path) -> None:
    """Write the parameters and the preset of `model` to a weights file."""
    state = model.state_dict()
    arrays = {name: tensor.cpu().contiguous().float().numpy() for name, tensor in state.items()}
    write_weights(path, model.preset, arrays)


def load_weights(path: str | PathLike[str] | None = None) -> CMNet:
    """Load a network from a weights file.

    Args:
        path: The weights file. A leading `~` is expanded. None or '' selects the bundled weights.

    Returns:
        The network on the CPU, in evaluation mode and with gradients disabled.

    Raises:
        WeightsError: If the file is missing, truncated, corrupt or of an unsupported format, or if
            its tensors are not finite or do not match its preset.
    """
    return build_network(read_weights(path))


def build_network(weights: Weights) -> CMNet:
    """Create the network that `weights` describes, and load its parameters."""
    # Check shapes on the meta device first, so that a wrong preset cannot exhaust memory.
    with torch.device('meta'):
        expected_shapes = {
            name: tensor.shape for name, tensor in CMNet(weights.preset).state_dict().items()
        }
    if expected_shapes != weights.tensor_shapes:
        raise make_mismatch_error(weights)
    with torch.random.fork_rng(devices=[]):  # Preserve the caller's RNG state.
        model = CMNet(weights.preset)
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.arrays.items()})
    return model.eval().requires_grad_(False)

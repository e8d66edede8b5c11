"""The network's noise input, for arrays and tensors. A thumbnail has its noise averaged out."""

from cmnet_ros.model.correction import Array

NOISE_GRID_SIZE = 32
NOISE_SHAPE = 1, 1, NOISE_GRID_SIZE, NOISE_GRID_SIZE


def compute_luma(images: Array) -> Array:
    """Return (B, 1, H, W) from (B, 3, H, W). The weights are symmetric, so BGR works too."""
    return mix_luma(images[:, :1], images[:, 1:2], images[:, 2:])


def mix_luma(first: Array, second: Array, third: Array) -> Array:
    return first * 0.25 + second * 0.5 + third * 0.25


def sample_noise(quads: Array) -> Array:
    """Return the diagonal Haar coefficient's magnitude of one 2x2 luma quad per grid cell.

    The coefficient is zero on a linear gradient, and has the standard deviation of white noise.

    Args:
        quads: The rows and columns of full frames (B, 3, H, W) that `locate_quads` selects.

    Returns:
        (B, 1, NOISE_GRID_SIZE, NOISE_GRID_SIZE), in the units of `quads`.
    """
    luma = compute_luma(quads)
    differences = luma[:, :, ::2] - luma[:, :, 1::2]
    return abs(differences[..., ::2] - differences[..., 1::2]) / 2


def locate_quads(indices: Array, size: int) -> Array:
    """Return a pair of adjacent coordinates at each cell center; both are 0 if `size` is 1.

    `indices` is `arange(2 * NOISE_GRID_SIZE)`, and determines the type of the result.
    """
    cell_centers = (indices // 2 * 2 + 1) * (size - 1) // (2 * NOISE_GRID_SIZE)
    return (cell_centers + indices % 2).clip(max=size - 1)

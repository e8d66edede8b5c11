"""NumPy reference implementations of the paper's blocks.

Each takes one image (C, H, W) and the `weights` of its module, keyed as in `state_dict`.
"""

import numpy as np
import torch
from scipy.special import erf, expit, softmax

M1 = np.array(
    [[0.412435, 0.357586, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
M2 = np.array(
    [
        [3.240479, -1.537150, -0.498535],
        [-0.969256, 1.875992, 0.041556],
        [0.055648, -0.204043, 1.057311],
    ]
)


def randomize_parameters(module, std=0.3):
    """Replace all parameters, since zero and identity initializations would hide errors."""
    rng = np.random.default_rng(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter.copy_(torch.from_numpy(rng.normal(0, std, parameter.shape)))
    return module.eval()


def get_weight_arrays(module):
    return {name: tensor.double().numpy() for name, tensor in module.state_dict().items()}


def make_random_array(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def to_batch(array):
    return torch.from_numpy(array)[None]


def assert_tensor_close(tensor, expected):
    assert tensor[0].shape == expected.shape
    np.testing.assert_allclose(tensor[0].numpy(), expected, rtol=1e-3, atol=1e-4)


def select_by_prefix(weights, prefix):
    return {
        name.removeprefix(f'{prefix}.'): array
        for name, array in weights.items()
        if name.startswith(f'{prefix}.')
    }


def relu(x):
    return np.maximum(x, 0)


def apply_color_matrix(matrix, x):
    return np.einsum('oc,chw->ohw', matrix, x)


def linear(weights, name, vector):
    return weights[f'{name}.weight'] @ vector + weights[f'{name}.bias']


def conv(weights, name, x, pad=0, stride=1, groups=1, mode='constant'):
    kernel = weights[f'{name}.weight']
    padded = np.pad(x, ((0, 0), (pad, pad), (pad, pad)), mode)
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[2:], (1, 2))
    grouped = zip(
        np.split(kernel, groups), np.split(windows[:, ::stride, ::stride], groups), strict=True
    )
    summed = np.concatenate([np.einsum('ocij,chwij->ohw', *group) for group in grouped])
    return summed + weights[f'{name}.bias'][:, None, None]


def layer_norm(weights, name, x):
    normalized = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)
    return (
        normalized * weights[f'{name}.weight'][:, None, None]
        + weights[f'{name}.bias'][:, None, None]
    )


def average_pool(x):
    rows = range(0, x.shape[1], 2)
    columns = range(0, x.shape[2], 2)
    blocks = [[x[:, i : i + 2, j : j + 2].mean((1, 2)) for j in columns] for i in rows]
    return np.transpose(blocks, (2, 0, 1))


def compute_modulated_layer(weights, x, vector):
    """A 1 by 1 convolution, then equation 6."""
    mixed = apply_color_matrix(weights['mix.weight'], x) + weights['mix.bias'][:, None, None]
    alpha_1 = 1 + linear(weights, 'scale', vector)
    alpha_2 = linear(weights, 'shift', vector)
    return alpha_1[:, None, None] * mixed + alpha_2[:, None, None]


def compute_base_module(weights, x, vector):
    """Equations 4 and 5."""
    x = relu(compute_modulated_layer(select_by_prefix(weights, 'first'), x, vector))
    x = relu(compute_modulated_layer(select_by_prefix(weights, 'middle'), x, vector))
    return compute_modulated_layer(select_by_prefix(weights, 'last'), x, vector)


def compute_cfb(weights, x):
    """Equation 7."""
    x = conv(weights, 'mix.1', conv(weights, 'mix.0', x))
    return layer_norm(weights, 'norm', average_pool(relu(x * expit(conv(weights, 'attention', x)))))


def compute_condition_module(weights, x):
    """Equation 8 with four blocks, in evaluation mode (no dropout)."""
    for index in range(4):
        x = compute_cfb(select_by_prefix(weights, f'blocks.{index}'), x)
    return conv(weights, 'project', x).mean((1, 2))


def compute_acm(weights, rgb):
    """Equations 2 to 9."""
    xyz = apply_color_matrix(M1, rgb)
    vector = compute_condition_module(select_by_prefix(weights, 'condition'), xyz)
    return apply_color_matrix(
        M2, compute_base_module(select_by_prefix(weights, 'base'), xyz, vector)
    )


def simple_gate(x):
    return x[: len(x) // 2] * x[len(x) // 2 :]


def compute_mhr(weights, x, heads):
    """Section 3.2.1."""
    y = conv(weights, 'spatial.1', layer_norm(weights, 'spatial.0', x))
    y = simple_gate(conv(weights, 'spatial.2', y, pad=1, groups=len(y)))
    y = y * conv(weights, 'spatial.4.mix', y.mean((1, 2), keepdims=True), groups=heads)
    x = x + conv(weights, 'spatial.5', y)
    y = simple_gate(conv(weights, 'channel.1', layer_norm(weights, 'channel.0', x)))
    return x + conv(weights, 'channel.3', y)


def compute_reb(weights, x):
    """Section 3.2.2."""
    return x + conv(weights, 'residual.2', relu(conv(weights, 'residual.0', x, pad=1)), pad=1)


def compute_le(weights, image, depth, heads):
    """Equation 10, without the residual around it."""

    def compute_scale(x, level):
        if level == depth:
            return compute_reb(select_by_prefix(weights, 'bottom'), x)
        skip = compute_mhr(select_by_prefix(weights, f'encoders.{level}'), x, heads)
        coarse = compute_scale(conv(weights, f'downs.{level}', skip, stride=2), level + 1)
        up = conv(weights, f'ups.{depth - 1 - level}', coarse.repeat(2, 1).repeat(2, 2))
        return compute_reb(select_by_prefix(weights, f'decoders.{depth - 1 - level}'), skip + up)

    _, height, width = image.shape
    padded = np.pad(image, ((0, 0), (0, -height % 2**depth), (0, -width % 2**depth)), 'edge')
    features = compute_scale(conv(weights, 'stem', padded, pad=1, mode='edge'), 0)
    return conv(weights, 'head', features)[:, :height, :width]


def compute_channel_attention(weights, x, heads):
    embedded = conv(weights, 'embed.1', conv(weights, 'embed.0', x), pad=1, groups=3 * len(x))
    per_head = [
        np.split(projection.reshape(len(x), -1), heads) for projection in np.split(embedded, 3)
    ]
    attended = []
    for query, key, value, temperature in zip(
        *per_head, weights['temperature'].ravel(), strict=True
    ):
        norms = np.outer(np.linalg.norm(query, axis=1), np.linalg.norm(key, axis=1))
        attended.append(softmax(query @ key.T / norms * temperature, axis=1) @ value)
    return conv(weights, 'project', np.concatenate(attended).reshape(x.shape))


def compute_transformer(weights, x, heads):
    x = x + compute_channel_attention(
        select_by_prefix(weights, 'attention.1'), layer_norm(weights, 'attention.0', x), heads
    )
    y = conv(weights, 'feed_forward.1.expand.0', layer_norm(weights, 'feed_forward.0', x))
    gate, value = np.split(conv(weights, 'feed_forward.1.expand.1', y, pad=1, groups=len(y)), 2)
    return x + conv(weights, 'feed_forward.1.project', gate * (1 + erf(gate / 2**0.5)) / 2 * value)


def compute_gg(weights, image, heads):
    """Equation 11."""
    x = conv(weights, 'embed', image)
    x = compute_transformer(
        select_by_prefix(weights, 'transformer'), x + conv(weights, 'local', x, pad=1), heads
    )
    return image + conv(weights, 'head', x)

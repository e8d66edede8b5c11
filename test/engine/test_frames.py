import numpy as np
import pytest
import torch

from cmnet_ros.errors import InputError

FRAME = torch.zeros(4, 5, 3, dtype=torch.uint8)


@pytest.mark.parametrize(
    ('tensor', 'message'),
    [
        (FRAME.bfloat16(), 'before you normalize'),
        (FRAME.permute(2, 0, 1), r'\(3, 4, 5\)'),
        (FRAME[None], 'shape'),
        (FRAME[:0], r'\(0, 5, 3\)'),
        (FRAME.to('meta'), 'meta'),
        (FRAME.to_sparse(), 'sparse'),
    ],
)
def test_invalid_tensor_raises_input_error(enhancer, tensor, message):
    with pytest.raises(InputError, match=message):
        enhancer.enhance(tensor)


@pytest.mark.parametrize(
    'out', [FRAME.numpy(), FRAME[1:], FRAME.short(), FRAME[:1].expand(4, 5, 3), FRAME.to('meta')]
)
def test_mismatched_out_tensor_raises_input_error(enhancer, out):
    with pytest.raises(
        InputError, match=r'out must .* torch.uint8 tensor on cpu of shape \(4, 5, 3\)'
    ):
        enhancer.enhance(FRAME, out=out)


def test_out_tensor_for_array_input_raises_input_error(enhancer):
    with pytest.raises(InputError, match='uint8 array'):
        enhancer.enhance(np.zeros((4, 5, 3), np.uint8), out=FRAME)

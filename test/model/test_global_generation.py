import pytest
from model import equations
from model.equations import (
    assert_tensor_close,
    get_weight_arrays,
    make_random_array,
    randomize_parameters,
    to_batch,
)

from cmnet_ros.model.global_generation import ChannelAttention, GlobalGeneration, TransformerBlock


@pytest.mark.parametrize('heads', [1, 4])
@pytest.mark.parametrize(
    ('block_type', 'equation'),
    [
        (ChannelAttention, equations.compute_channel_attention),
        (TransformerBlock, equations.compute_transformer),
    ],
)
def test_channel_attention_and_transformer_match_reference(block_type, equation, heads):
    block = randomize_parameters(block_type(8, heads), 0.6)
    features = make_random_array(8, 5, 6)
    assert_tensor_close(
        block(to_batch(features)), equation(get_weight_arrays(block), features, heads)
    )


def test_gg_follows_equation_11():
    stage = randomize_parameters(GlobalGeneration(3, 8, heads=2))
    image = make_random_array(3, 7, 4)
    assert_tensor_close(
        stage(to_batch(image)), equations.compute_gg(get_weight_arrays(stage), image, heads=2)
    )

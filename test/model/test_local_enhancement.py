import pytest
from model import equations
from model.equations import (
    assert_tensor_close,
    get_weight_arrays,
    make_random_array,
    randomize_parameters,
    to_batch,
)

from cmnet_ros.model.local_enhancement import (
    LocalEnhancement,
    MultiHeadReinforcement,
    ResidualEnhancement,
)


@pytest.mark.parametrize('heads', [1, 4])
def test_mhr_matches_reference(heads):
    block = randomize_parameters(MultiHeadReinforcement(8, heads))
    features = make_random_array(8, 5, 6)
    assert_tensor_close(
        block(to_batch(features)), equations.compute_mhr(get_weight_arrays(block), features, heads)
    )


def test_reb_matches_reference():
    block = randomize_parameters(ResidualEnhancement(4))
    features = make_random_array(4, 5, 6)
    assert_tensor_close(
        block(to_batch(features)), equations.compute_reb(get_weight_arrays(block), features)
    )


@pytest.mark.parametrize('size', [(16, 32), (19, 7), (1, 1)])
def test_le_follows_equation_10(size):
    stage = randomize_parameters(LocalEnhancement(3, 3, (4, 6, 8, 10, 12), heads=2, stride=1), 0.2)
    image = make_random_array(3, *size)
    assert_tensor_close(
        stage(to_batch(image)),
        equations.compute_le(get_weight_arrays(stage), image, depth=4, heads=2),
    )

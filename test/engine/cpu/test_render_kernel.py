import numba
import numpy as np
import pytest
import torch
from engine.support import compute_absolute_difference, pixels_to_tensor, tensor_to_levels

from cmnet_ros.engine.cpu.backend import CpuBackend
from cmnet_ros.engine.cpu.lut_kernel import compute_entry_keys, split_coordinates
from cmnet_ros.engine.cpu.render_parameters import RenderParameters
from cmnet_ros.engine.cpu.simd import LANE_COUNT
from cmnet_ros.engine.cpu.simd_memory import load_vector, store_vector
from cmnet_ros.engine.options import FULL_RESOLUTION
from cmnet_ros.errors import EnhancementError
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.render import render_frames, render_images


@pytest.fixture(scope='module')
def backend(weights):
    return CpuBackend(weights, FULL_RESOLUTION, threads=3)


def make_identity_lut(lut_size):
    third, second, first = torch.meshgrid(*[torch.linspace(0, 1, lut_size)] * 3, indexing='ij')
    return torch.stack([first, second, third])[None]


def make_random_correction(lut_size, map_size):
    generator = torch.Generator().manual_seed(lut_size)

    def sample_uniform(low, high, *shape):
        return low + (high - low) * torch.rand(1, *shape, generator=generator)

    # A sum of per-axis curves has no cross terms, so trilinear and tetrahedral results agree.
    shapes = (lut_size, 1, 1), (1, lut_size, 1), (1, 1, lut_size)
    lut = make_identity_lut(lut_size) + sum(
        sample_uniform(-0.04, 0.04, 3, *shape) for shape in shapes
    )
    maps = torch.cat(
        [sample_uniform(0.6, 1.5, 3, *map_size), sample_uniform(-0.2, 0.1, 3, *map_size)], 1
    )
    return Correction.from_color_mapping(
        sample_uniform(0, 0.3, 3, 1, 1), sample_uniform(0.5, 1, 3, 1, 1), lut, maps
    )


def add_random_detail(correction, threshold_levels):
    size = correction.maps.shape[2:]
    values = torch.rand(1, 2, *size, generator=torch.Generator().manual_seed(0))
    return correction._replace(
        detail=values * torch.tensor([8.0, 1.0])[:, None, None],
        denoise_threshold=torch.full((1, 1, 1, 1), threshold_levels / 255),
    )


def render_with_kernel(backend, pixels, correction, strength=1.0):
    out = np.empty_like(pixels)
    backend.render_frame(backend.load_frame(pixels), correction, strength, out)
    return out


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ('size', 'lut_size', 'map_size'),
    [
        ((1, 1), 2, (1, 1)),
        ((3, 257), 17, (32, 32)),
        ((97, 5), 33, (7, 3)),
        ((40, 40), 9, (40, 40)),
        ((601, 701), 17, (32, 32)),
    ],
)
def test_kernel_matches_pytorch_render(backend, dtype, size, lut_size, map_size):
    max_value = np.iinfo(dtype).max
    pixels = np.random.default_rng(0).integers(-max_value // 8, max_value * 9 // 8, (*size, 3))
    pixels = pixels.clip(0, max_value).astype(dtype)
    correction = make_random_correction(lut_size, map_size)
    expected = tensor_to_levels(render_images(pixels_to_tensor(pixels), correction))
    rounding = 0.5 * 255 / max_value
    assert (
        compute_absolute_difference(
            render_with_kernel(backend, pixels, correction) * (255 / max_value), expected
        ).max()
        < rounding + 0.1
    )


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ('size', 'map_size', 'threshold_levels', 'strength'),
    [
        ((1, 1), (32, 32), 2, 1),
        ((2, 259), (8, 8), 255, 1),
        ((97, 5), (2, 9), 0, 1),
        ((45, 193), (32, 32), 1.5, 0.6),
        ((601, 701), (32, 32), 2.25, 1),
    ],
)
def test_kernel_matches_pytorch_with_denoising_and_detail(
    backend, dtype, size, map_size, threshold_levels, strength
):
    max_value = np.iinfo(dtype).max
    rng = np.random.default_rng(0)
    # Noise near the threshold on a gradient, so that neither clamp is always active.
    gradient = np.linspace(-0.1, (0.7, 1.1, 0.9), size[1])
    pixels = ((gradient + rng.normal(0, 0.012, (*size, 3))).clip(0, 1) * max_value).astype(dtype)
    correction = add_random_detail(make_random_correction(17, map_size), threshold_levels)
    expected = tensor_to_levels(render_frames(pixels_to_tensor(pixels), correction, strength))
    actual = render_with_kernel(backend, pixels, correction, strength) * (255 / max_value)
    # The detail gain, up to 8, also amplifies the rounding errors before it.
    tolerance = 0.5 * 255 / max_value + 9 * 0.05
    difference = compute_absolute_difference(actual, expected)
    assert difference.max() < tolerance
    assert difference.mean() < 0.25 * 255 / max_value + 0.08


@pytest.mark.parametrize('width', [1, 15, 16, 17, 47, 191, 192, 193])
def test_kernel_writes_only_inside_the_output(backend, width):
    pixels = np.full((3, width, 3), 200, np.uint8)
    memory = np.full(pixels.size + 256, 7, np.uint8)
    out = memory[128:-128].reshape(pixels.shape)
    correction = add_random_detail(make_random_correction(17, (4, 4)), 2)
    backend.render_frame(pixels, correction, 0.0, out)
    assert memory.tolist() == [7] * 128 + [200] * pixels.size + [7] * 128


def test_result_does_not_depend_on_the_thread_count(backend, weights):
    pixels = np.random.default_rng(0).integers(100, 108, (701, 603, 3), np.uint8)
    correction = add_random_detail(make_random_correction(17, (32, 32)), 2)
    serial_backend = CpuBackend(weights, FULL_RESOLUTION, threads=1)
    assert np.array_equal(
        render_with_kernel(backend, pixels, correction),
        render_with_kernel(serial_backend, pixels, correction),
    )


def test_lut_interpolation_is_tetrahedral(backend):
    # Tetrahedral interpolation weights the raised corner by the minimum of the three fractions.
    lut = make_identity_lut(2) / 2
    zero = torch.zeros(1, 3, 1, 1)
    lut[..., 1, 1, 1] += 0.25
    correction = Correction.from_color_mapping(zero, zero + 1, lut, torch.cat([zero + 1, zero], 1))
    pixels = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    expected = pixels / 2 + pixels.min(axis=2, keepdims=True) / 4
    assert (
        compute_absolute_difference(render_with_kernel(backend, pixels, correction), expected).max()
        < 0.7
    )


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
def test_identity_correction_preserves_every_value(backend, dtype):
    pixels = np.arange(np.iinfo(dtype).max + 1, dtype=dtype).repeat(3).reshape(16, -1, 3)
    zero = torch.zeros(1, 3, 1, 1)
    identity = Correction.from_color_mapping(
        zero, zero + 1, make_identity_lut(17), torch.cat([zero + 1, zero], 1)
    )
    assert (
        compute_absolute_difference(render_with_kernel(backend, pixels, identity), pixels).max()
        <= np.iinfo(dtype).max // 65535
    )


@pytest.mark.parametrize(
    ('black', 'white'), [(np.nan, 1), (0, np.nan), (-np.inf, 1), (0.5, 0.5), (0, 1e-40)]
)
def test_invalid_levels_raise_enhancement_error(backend, black, white):
    ones = torch.ones(1, 3, 1, 1)
    invalid = make_random_correction(17, (1, 1))._replace(black=ones * black, white=ones * white)
    with pytest.raises(EnhancementError, match='levels'):
        render_with_kernel(backend, np.zeros((2, 2, 3), np.uint8), invalid)


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
@pytest.mark.parametrize('seed', range(12))
def test_extreme_corrections_do_not_overflow(backend, dtype, seed):
    """An overflow would turn white into black. Rounding costs a step of the range, in 2**15."""
    rng = np.random.default_rng(seed)
    max_value = np.iinfo(dtype).max
    pixels = (rng.uniform(-0.5, 1.5, (40, 50, 3)).clip(0, 1) * max_value).astype(dtype)
    correction = add_random_detail(make_random_correction(int(rng.integers(2, 20)), (3, 4)), 3)
    black = torch.tensor(rng.uniform(-0.3, 1.1, (1, 3, 1, 1))).float()
    map_scales = torch.tensor(rng.uniform(-4, 8, (1, 6, 1, 1))).float()
    correction = correction._replace(
        black=black,
        white=black + torch.tensor(rng.uniform(0.1, 2, (1, 3, 1, 1))).float(),
        table=correction.table * rng.uniform(0.2, 2) - rng.uniform(0, 0.5),
        maps=correction.maps * map_scales,
        detail=correction.detail * torch.tensor([0.25, rng.uniform(0, 4)])[:, None, None].float(),
    )
    expected = tensor_to_levels(render_frames(pixels_to_tensor(pixels), correction))
    actual = render_with_kernel(backend, pixels, correction) * (255 / max_value)
    assert compute_absolute_difference(actual, expected).max() < (3 if dtype == np.uint8 else 0.1)


def test_gain_without_an_offset_does_not_overflow_at_any_lut_range(backend):
    """Adapted weights have no offset to widen the range, so their gain is closest to the limit."""
    zero = torch.zeros(1, 3, 1, 1)
    maps = torch.cat([zero + 1, zero], 1)
    lut = make_identity_lut(2)
    pixels = np.full((1, 1, 3), 100, np.uint8)
    # These values sweep the rounding of the output scale through more than one period.
    for lut_range in np.linspace(1.5, 1.505, 500):
        correction = Correction.from_color_mapping(zero, zero + 1, lut * lut_range, maps)
        actual = render_with_kernel(backend, pixels, correction)
        assert compute_absolute_difference(actual, pixels * lut_range).max() < 1


@pytest.mark.parametrize('field', ['table', 'maps', 'detail'])
def test_values_beyond_the_fixed_point_range_raise_enhancement_error(backend, field):
    correction = add_random_detail(make_random_correction(17, (2, 2)), 0)
    invalid = correction._replace(**{field: getattr(correction, field) * 200})
    with pytest.raises(EnhancementError, match='expected at most 120'):
        render_with_kernel(backend, np.zeros((2, 2, 3), np.uint8), invalid)


def test_lut_keys_stay_in_range_whatever_the_padding_holds():
    """The padding lanes are also looked up in the LUT, without a bounds check."""

    @numba.njit
    def compute_keys(coordinates, lut, keys):
        cell, fraction = split_coordinates(load_vector(coordinates, (0,)), lut)
        store_vector(
            keys, (0,), compute_entry_keys((cell, cell, cell), (fraction, cell, cell), lut)
        )

    correction = make_random_correction(6, (1, 1))
    lut = RenderParameters.from_correction(correction, 1, np.dtype(np.uint8)).lut
    keys = np.zeros(LANE_COUNT, np.uint16)
    compute_keys(np.linspace(-32768, 32767, LANE_COUNT).astype(np.int16), lut, keys)
    assert keys.max() == 8 * 5**3 - 1

import numba
import numpy as np
import pytest

from cmnet_ros.engine.cpu import simd
from cmnet_ros.engine.cpu.simd import LANE_COUNT, multiply_fraction
from cmnet_ros.engine.cpu.simd_memory import gather_entries, load_vector, store_vector


@pytest.mark.parametrize('skipped_count', range(len(simd._ROUNDED_PRODUCT_INTRINSICS) + 1))
def test_each_instruction_rounds_the_product_half_up(monkeypatch, skipped_count):
    """Skipping intrinsics selects those of older CPUs, and finally the portable code."""
    remaining = dict(list(simd._ROUNDED_PRODUCT_INTRINSICS.items())[skipped_count:])
    monkeypatch.setattr(simd, '_ROUNDED_PRODUCT_INTRINSICS', remaining)

    @numba.njit
    def multiply_rows(operands, products):
        for x in range(0, len(products), LANE_COUNT):
            left = load_vector(operands, (0, x))
            store_vector(products, (x,), multiply_fraction(left, load_vector(operands, (1, x))))

    operands = np.random.default_rng(0).integers(-32767, 32768, (2, 64 * LANE_COUNT), np.int16)
    operands[:, :4] = [[1, -1, 32767, -32768], [16384, 16384, 32767, 32767]]
    products = np.empty_like(operands[0])
    multiply_rows(operands, products)
    assert products[:4].tolist() == [1, 0, 32766, -32767]
    assert np.array_equal(products, np.floor(operands.prod(0, float) / 32768 + 0.5))


@pytest.mark.parametrize('dtype', [np.int16, np.float32])
def test_gather_returns_one_vector_per_element_of_an_entry(dtype):
    @numba.njit
    def gather_rows(keys, table, rows):
        for index, vector in enumerate(gather_entries(keys, (0,), table, 5, 11)):
            store_vector(rows, (index, 0), vector)

    keys = np.random.default_rng(0).integers(100, size=LANE_COUNT, dtype=np.uint16)
    rows = np.empty((11, LANE_COUNT), dtype)
    gather_rows(keys, np.arange(520, dtype=dtype), rows)
    assert np.array_equal(rows, 5 * keys + np.arange(11)[:, None])

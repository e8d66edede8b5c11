"""Runs in the emulator. The file's name keeps it out of the default test collection."""

import os

import numba
import numpy as np
from numba.core.registry import cpu_target

from cmnet_ros.engine.cpu.jit import prefetch_cache_line


def test_numba_targets_the_emulated_cpu():
    triple, cpu_name, _ = cpu_target.target_context.codegen().magic_tuple()
    assert triple.startswith('aarch64')
    assert cpu_name == os.environ['QEMU_CPU']


def test_numba_emits_neon_and_prefetch_instructions():
    @numba.njit(fastmath=True)
    def square_in_place(values):
        prefetch_cache_line(values.ctypes.data)
        for index in range(len(values)):
            values[index] *= values[index]

    values = np.full(64, 3, np.float32)
    square_in_place(values)
    [assembly] = square_in_place.inspect_asm().values()
    assert values.tolist() == [9] * 64
    assert 'prfm' in assembly
    assert '.4s' in assembly  # The operand suffix of four 32-bit lanes.

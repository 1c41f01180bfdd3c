"""Loops with a run-time step take several trips at a time on a GPU, and mean the same."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from tests.machine import GPUS


@lw.kernel
def in_order(x, out):
    total = np.int64(0)
    for i in range(gpu.global_id(0), len(x), gpu.global_size(0)):
        total = 3 * total + x[i]
    out[gpu.global_id(0)] = total


def test_a_grid_stride_loop_has_several_loads_under_way():
    x = np.zeros(64, np.int64)
    assert lw.compile(in_order, x, x.copy(), target="sm_90a").asm.count("ld.global") == 4 + 1


@pytest.mark.parametrize("where", ["sim:sm_90a", *GPUS])
def test_every_number_of_trips(where):
    for length in (0, 5, 24, 25, 32, 33, 59, 64, 100):
        x, out = np.arange(1, 101)[:length], np.full(8, -1)
        in_order.on(where)[2, 4](x, out)
        assert out.tolist() == [np.polyval(x[first::8], 3) for first in range(8)]

"""alignment= on shared and local arrays."""

import re

import numpy as np

import lanewise as lw
from lanewise import gpu


def test_arrays_are_placed_as_they_ask():
    @lw.kernel
    def kernel(x):
        arrays = (
            gpu.shared(3, np.int8, alignment=256),
            gpu.shared(3, np.int8, alignment=256),
            gpu.dynamic_shared(np.int8, alignment=128),
        )
        own = gpu.local(8, np.int8, alignment=64)
        own[x[0]] = x[1]
        for array in arrays:
            array[0] = own[x[2]]

    ptx = lw.compile(kernel, np.zeros(3, np.int8), target="sm_90").asm
    offsets = re.findall(r"st\.shared\S+\s+\[lanewise_shared\+?(\d*)\]", ptx)
    assert sorted(int(each or 0) for each in offsets) == [0, 256, 384]
    assert ".local .align 64" in ptx

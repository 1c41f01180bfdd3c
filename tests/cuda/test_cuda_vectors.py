"""CUDA's vector types."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda


def test_names():
    assert cuda.float4 is cuda.float32x4 and cuda.uchar3 is cuda.uint8x3
    assert cuda.long1 is cuda.longlong1 is cuda.int64x1
    assert cuda.short2(1, 2).y.dtype == np.int16
    assert not hasattr(cuda, "float5")


def test_construction_joins_and_arguments():
    @cuda.jit(device=True)
    def halved(v):
        return cuda.float2(v.x / 2, v.y / 2)

    @cuda.jit
    def mix(given, out):
        i = cuda.grid(1)
        pair = cuda.float2(i, 0.1)
        for _ in range(i):
            pair = halved(pair)
        v = cuda.float4(cuda.float1(3), pair, 4) if i % 2 else cuda.float4(given, pair)
        out[i] = v.x, v.y, v.z, v.w, cuda.int8x2(i + 127, 0).x

    out, tenth = np.zeros((3, 5)), np.float32(0.1)
    mix[1, 3](cuda.float2(8, 9), out)
    expected = [[8, 9, 0, tenth, 127], [3, 0.5, tenth / 2, 4, -128], [8, 9, 0.5, tenth / 4, -127]]
    np.testing.assert_array_equal(out, expected)


def test_arrays_of_vectors_hold_values():
    @cuda.jit
    def reverse(x):
        i, rows = cuda.threadIdx.x, x.view(cuda.int3)
        common, own = cuda.shared.array(8, cuda.int3), cuda.local.array(2, rows.dtype)
        own[0], own[1] = cuda.int3(0, 0, 0), rows[i, 0]
        own[0], own[1] = own[1], own[0]
        common[i] = own[0]
        cuda.syncthreads()
        rows[i, 0] = cuda.int3(common[7 - i].z, common[7 - i].y, common[7 - i].x + own[1].x)

    x = np.arange(24, dtype=np.int32).reshape(8, 3)
    expected = x[::-1, ::-1].copy()
    reverse[1, 8](x)
    np.testing.assert_array_equal(x, expected)


def test_the_wrong_number_of_components():
    @cuda.jit
    def short(x):
        x[0] = cuda.float4(cuda.float2(1, 2), 3).x

    with pytest.raises(lw.CompileError, match="4 components, and was given 3"):
        short[1, 1](np.zeros(1))

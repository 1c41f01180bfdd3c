"""The names that numba's kernels use: ids, arrays, barriers, atomics, warps, bits and print."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.cuda import laneid, threadIdx
from tests.machine import PLACES

FULL = 0xFFFFFFFF
LANES = np.arange(32)


@pytest.fixture(autouse=True, params=[*PLACES, "sim:sm_90a"])
def where(request, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", request.param)
    return request.param


def rows_of(function, count, threads=32, shared=0):
    out = np.zeros((count, threads), np.int64)
    cuda.jit(function)[1, threads, 0, shared](out)
    return out


def test_ids_are_values():
    @cuda.jit
    def kernel(out):
        x, y = cuda.grid(2)
        out[y, x, 0] = cuda.blockIdx.y * cuda.blockDim.y + threadIdx.y
        out[y, x, 1] = laneid + cuda.warpsize
        out[y, x, 2] = cuda.gridsize(2)[1] * cuda.gridDim.x
        out[y, x, 3] = laneid.itemsize + 10 * x.itemsize

    out = np.zeros((12, 16, 4), int)
    kernel[(2, 2), (8, 6)](out)
    y, x = np.indices((12, 16))
    wanted = np.broadcast_arrays(y, (y % 6 * 8 + x % 8) % 32 + 32, 24, 84)
    np.testing.assert_array_equal(out, np.stack(wanted, -1))


def test_a_place_in_the_source_has_one_shared_array():
    @cuda.jit(device=True)
    def slots():
        return cuda.shared.array(32, np.int32, alignment=64)

    def kernel(out):
        other, dynamic = cuda.shared.array(32, np.int32), cuda.shared.array(0, np.int16)
        slots()[laneid], other[laneid], dynamic[32:][laneid] = laneid, -1, 2 * laneid
        cuda.syncthreads()
        out[0, laneid], out[1, laneid] = slots()[31 - laneid], other[0] * len(dynamic)
        out[2, laneid] = dynamic[-1 - laneid]

    np.testing.assert_array_equal(
        rows_of(kernel, 3, shared=128), [31 - LANES, [-64] * 32, 62 - 2 * LANES]
    )


def test_copies_of_a_function_have_shared_arrays_of_their_own():
    def make(**options):
        return cuda.jit(lambda: cuda.shared.array(1, np.int32), device=True, **options)

    inlined, one, other = make(inline="always"), make(), make()

    def kernel(out):
        arrays = inlined(), inlined(), one(), other()
        for k, array in enumerate(arrays):
            array[0] = k
        out[:, 0] = [array[0] for array in arrays]

    assert rows_of(kernel, 4, 1).ravel().tolist() == [0, 1, 2, 3]


def test_barriers_count_the_threads_that_are_left():
    def kernel(out):
        i = threadIdx.x
        if i >= 70:
            return
        out[0, i] = cuda.syncthreads_count(i % 3)
        out[1, i] = cuda.syncthreads_and(i < 70) + 2 * cuda.syncthreads_or(i > 69)

    assert rows_of(kernel, 2, 80)[:, :70].tolist() == [[46] * 70, [1] * 70]


def test_a_grid_waits_for_all_its_blocks():
    @cuda.jit
    def kernel(x, out):
        group, i = cuda.cg.this_grid(), cuda.grid(1)
        x[i] = i
        group.sync()
        out[i] = x[-1 - i] + cuda.syncthreads_count(True)

    out = np.zeros(96)
    kernel[3, 32](np.zeros(96), out)
    np.testing.assert_array_equal(out, np.arange(96)[::-1] + 32)


def test_atomics():
    @cuda.jit
    def kernel(words, floats, values, olds):
        i = cuda.grid(1)
        olds[i] = cuda.atomic.inc(words, (0, 0), 9)
        cuda.atomic.dec(words, (0, -1), 9)
        cuda.atomic.sub(words, (1, 0), 1)
        cuda.atomic.and_(words, (1, 1), -2)
        cuda.atomic.cas(words, (1, 2), 50, 7)
        cuda.atomic.max(floats[0], i % 2, values[i])
        cuda.atomic.nanmin(floats[1], i % 2, values[i])

    words, floats = np.full((2, 3), 50, np.uint32), np.array([[np.nan, 0]] * 2)
    values, olds = np.where(np.arange(64) % 3, np.arange(64.0) - 9, np.nan), np.zeros(64, int)
    words[1, 1] = 51
    kernel[2, 32](words, floats, values, olds)
    assert sorted(olds) == sorted([50, *np.arange(63) % 10])
    assert words.tolist() == [[63 % 10, 50, 9 - 63 % 10], [2**32 - 14, 50, 7]]
    wanted = [[np.nan, np.nanmax(values[1::2])], np.nanmin(values.reshape(-1, 2), axis=0)]
    np.testing.assert_array_equal(floats, wanted)


def test_masks_part_a_warp():
    def kernel(out):
        i = laneid
        half = 0xFFFF << (i & 16)
        out[0, i] = cuda.ballot_sync(half, i % 2)
        out[1, i] = cuda.shfl_xor_sync(half, i << 40, 3)
        out[2, i] = cuda.all_sync(half, i < 20) + 2 * cuda.eq_sync(half, i > 20)
        out[3, i] = cuda.shfl_down_sync(FULL, i, 5) + 100 * cuda.shfl_up_sync(FULL, i, 2)
        if i % 4 == 1:
            out[4, i] = cuda.activemask() & cuda.lanemask_lt()

    wanted = [
        np.uint32(0xAAAA << (LANES & 16)).view(np.int32),
        (LANES ^ 3) << 40,
        3 * (LANES < 16),
        np.where(LANES < 27, LANES + 5, LANES) + 100 * np.where(LANES < 2, LANES, LANES - 2),
        (LANES % 4 == 1) * (0x22222222 & (2**LANES - 1)),
    ]
    np.testing.assert_array_equal(rows_of(kernel, 5), wanted)


def test_members_meet_across_branches():
    def kernel(out):
        i, slots = laneid, cuda.shared.array(32, np.int64)
        if i % 2:
            out[0, i] = cuda.shfl_xor_sync(FULL, 100 + i, 1)
            out[1, i] = cuda.ballot_sync(FULL, i < 8)
            slots[i] = i
            cuda.syncwarp()
        else:
            out[0, i] = cuda.shfl_xor_sync(FULL, -i, 1)
            out[1, i] = cuda.ballot_sync(FULL, i == 0)
            cuda.syncwarp()
            out[2, i] = slots[i + 1]

    odd = LANES % 2
    wanted = np.where(odd, 1 - LANES, 101 + LANES), [0xAB] * 32, (1 - odd) * (LANES + 1)
    np.testing.assert_array_equal(rows_of(kernel, 3), wanted)


def test_matches_in_a_partial_warp():
    def kernel(out):
        i = laneid
        out[0, i] = cuda.match_any_sync(FULL, i % 2 * 0.5)
        out[1, i], out[2, i] = cuda.match_all_sync(0xF << (i & 4), i > 5)

    assert rows_of(kernel, 3, 8).tolist() == [
        [0x55, 0xAA] * 4,
        [15] * 4 + [0] * 4,
        [1] * 4 + [0] * 4,
    ]


def test_bits_and_hints():
    @cuda.jit
    def kernel(x, out):
        cuda.nanosleep(10)
        word = cuda.ldcv(x, -1)
        out[:5] = cuda.popc(word), cuda.clz(word), cuda.ffs(word), cuda.ffs(x[0]), cuda.brev(word)
        cuda.stcs(out, 5, cuda.selp(word, cuda.cbrt(cuda.fma(word, 2, 8.0)), 1.0))
        cuda.stwt(x, 0, cuda.ldcg(x, 1) + 1)

    x, out = np.int8([0, 28]), np.zeros(6)
    kernel[1, 1](x, out)
    assert (out.tolist(), x[0]) == ([3, 3, 3, 0, 0b00111 << 27, 4], 29)


def test_print_has_the_formats_of_printf(capsys):
    @cuda.jit
    def kernel(x):
        print("at", threadIdx, x[0], x[0] > 1, (1, (2.5,), x.size))

    kernel[1, 1](np.float32([0.1]))
    cuda.synchronize()
    assert capsys.readouterr().out == "at (0, 0, 0) 0.100000 False (1, (2.500000,), 1)\n"


@pytest.mark.parametrize(
    ("misuse", "error", "text"),
    [
        (lambda x: cuda.grid(4), ValueError, "1, 2 or 3"),
        (lambda x: cuda.local.array(0, np.int8), ValueError, "must be positive"),
        (lambda x: cuda.shared.array(4, np.int8, 24), ValueError, "power of two"),
        (lambda x: cuda.shared.array(len(x), np.int8), lw.CompileError, "at compile time"),
        (lambda x: cuda.any_sync(x[0], True), lw.CompileError, "must be an integer, not float64"),
        (lambda x: cuda.atomic.inc(x, 0, 1), lw.CompileError, "unsigned integers"),
        (lambda x: cuda.const.array_like(x).fill(0), lw.CompileError, "read-only"),
    ],
)
def test_misuse_is_refused_with_its_line(misuse, error, text):
    @cuda.jit
    def kernel(x):
        misuse(x)

    with pytest.raises(error, match=rf"(?s){text}.*lambda x"):
        kernel[1, 1](np.zeros(1))

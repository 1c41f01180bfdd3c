import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
FLOATS += [np.float32, np.float64]


@pytest.mark.parametrize("dtype", [np.bool_, *INTEGERS])
def test_integer_atomics(place, dtype):
    operations = gpu.atomic_add, gpu.atomic_min, gpu.atomic_max
    operations += gpu.atomic_and, gpu.atomic_or, gpu.atomic_xor

    @lw.kernel
    def combine(x, cells):
        i = gpu.global_id(0)
        for row, operation in enumerate(operations):
            operation(cells, (row, i % 61), x[i])

    x = np.frombuffer(np.random.default_rng(6).bytes(8 * 305), np.int64).astype(dtype)
    x = x & (np.arange(305) % 7 > 3) if dtype is np.bool_ else x
    cells = np.tile(x[-61:], (6, 1))
    combine.on(place).over(244)(x, cells)
    ufuncs = np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor
    assert np.array_equal(cells, [f.reduce(x.reshape(5, 61), dtype=dtype) for f in ufuncs])


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_atomics(place, dtype):
    @lw.kernel
    def combine(x, cells, olds):
        i = gpu.global_id(0)
        olds[i] = gpu.atomic_add(cells, (0, i % 9), 1)
        gpu.atomic_min(cells, (1, i % 9), x[i])
        gpu.atomic_max(cells, (2, i % 9), x[i])

    exact = np.random.default_rng(7).integers(-7, 8, 63).astype(np.float64)
    exact[30] = np.nan
    cells, olds = np.zeros((3, 9), dtype), np.zeros(63)
    combine.on(place).over(63)(exact.astype(dtype), cells, olds)
    rows = exact.reshape(7, 9)
    expected = [np.full(9, 7), rows.min(0, initial=0), rows.max(0, initial=0)]
    np.testing.assert_array_equal(cells.astype(np.float64), expected)
    assert (np.sort(olds.reshape(7, 9).T) == np.arange(7)).all()


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_addition(place, dtype):
    @lw.kernel
    def add(cells):
        gpu.atomic_add(cells, gpu.global_id(0) % 2, 1 - 2j)

    cells = np.zeros(2, dtype)
    add.on(place).over(1001)(cells)
    assert cells.tolist() == [501 - 1002j, 500 - 1000j]


@pytest.mark.parametrize("dtype", [np.bool_, *INTEGERS[::2], *FLOATS[1::2], np.complex64])
def test_exchanges_loads_and_stores(place, dtype):
    @lw.kernel
    def swap(x, cells, olds):
        i = gpu.global_id(0)
        olds[0, i] = gpu.atomic_exchange(cells, 0, x[i])
        olds[1, i] = gpu.atomic_cas(cells, 1, 0, x[i])
        gpu.atomic_store(olds, (2, i), gpu.atomic_load(x, i))

    x, cells, olds = np.arange(1, 8).astype(dtype), np.zeros(3, dtype), np.zeros((3, 7), dtype)
    swap.on(place).over(7)(x, cells, olds)
    x, cells, olds = (each.astype(complex).real for each in (x, cells, olds))
    assert sorted([*olds[0], cells[0]]) == [0, *x]
    assert sorted(olds[1]) == [0] + [cells[1]] * 6
    assert x[olds[1].argmin()] == cells[1]
    assert np.array_equal(olds[2], x)
    assert cells[2] == 0


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, np.float64])
def test_a_histogram_in_shared_memory(place, dtype):
    @lw.kernel
    def histogram(keys, out):
        counts, t = gpu.shared(64, dtype), gpu.thread_id(0)
        counts[t] = 0
        gpu.barrier()
        gpu.atomic_add(counts, keys[gpu.global_id(0)], 1)
        gpu.barrier()
        gpu.atomic_add(out, t, counts[t])

    keys, out = np.random.default_rng(8).integers(0, 64, 64 * 500), np.zeros(64)
    histogram.on(place)[500, 64](keys, out)
    assert np.array_equal(out, np.bincount(keys))


def test_tickets_are_unique(kernel):
    @kernel
    def take(counter, out):
        if gpu.global_id(0) % 3:
            out[gpu.atomic_add(counter, 0, 1)] = gpu.global_id(0)

    counter, out = np.zeros(1, np.int32), np.zeros(400_000, np.int32)
    take.over(600_000)(counter, out)
    assert np.array_equal(np.sort(out), np.flatnonzero(np.arange(600_000) % 3))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: gpu.atomic_add(x, 0, 1), "an index for each axis"),
        (lambda x: gpu.atomic_or(x, (0, 0), 1), "takes integers"),
        (lambda x: gpu.atomic_add(gpu.local(1, np.int32), 0, 1), "local array"),
        (lambda x: gpu.atomic_add(x[0, 0], 0, 1), "takes an array"),
        (lambda x: gpu.fence("warp"), "scope"),
        (lambda x: gpu.shuffle(x, 0), "cross lanes"),
        (lambda x: gpu.thread_id(3), "axis"),
    ],
)
def test_misuse_is_refused(misuse, message):
    @lw.kernel
    def wrong(x):
        misuse(x)

    with pytest.raises(lw.CompileError, match=message):
        lw.compile(wrong, np.zeros((2, 2)), target="cpu")


def test_atomics_are_checked(place):
    @lw.kernel
    def add(cells):
        gpu.atomic_add(cells, gpu.global_id(0), 1)

    with pytest.raises(lw.KernelError, match="index 4 is out of bounds"):
        add.on(place).over(5)(np.zeros(4, np.int32))

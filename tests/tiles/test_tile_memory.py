"""Loads, stores, gathers, scatters and atomics, on arrays of every form."""

import numpy as np
import pytest
from tile_kit import assert_same, check, numbers

import lanewise as lw
from lanewise import gpu, tile


def move(x, y, starts, shape: lw.Const[tuple], fill):
    block = gpu.block_id(0)
    axes = tuple(range(len(shape)))
    source, to = (tuple(starts[block, side, axis] for axis in axes) for side in (0, 1))
    tile.store(y[block], to, tile.load(x, source, shape, fill))


def check_moves(place, x, shape, fill=1):
    """From and to every sort of start: inside, across each edge, and far outside."""
    rng, blocks = np.random.default_rng(0), 16
    starts = rng.integers(np.negative(shape) // 2, np.add(x.shape, 1), (blocks, 2, x.ndim))
    starts[:4], starts[4:8] = 0, starts[4:8] // 8 * 8
    starts[1, 0, 0], starts[2, 0, -1], starts[3, 1, 0] = 2**32, -(2**63), 2**63 - 1
    check(place, move, blocks, x, np.zeros((blocks, *x.shape), x.dtype), starts, shape, fill)


DTYPES = [np.bool_, np.int8, np.uint16, lw.float8_e4m3fn, lw.bfloat16, np.float32, np.float64]


@pytest.mark.parametrize("dtype", [*DTYPES, np.complex64, np.complex128])
def test_every_type(place, dtype):
    check_moves(place, numbers((20, 48), dtype), (16, 32), dtype(1))


@pytest.mark.parametrize(
    ("size", "shape"),
    [
        ((100,), (80,)),
        ((1003,), (512,)),
        ((5,), (1,)),
        ((9, 13), (7, 7)),
        ((3, 6, 16), (1, 4, 16)),
        ((3, 4, 5, 8), (2, 1, 7, 1)),
        ((2, 3, 2, 5, 8), (2, 2, 1, 3, 8)),
        ((3, 3, 3), (1, 1, 1)),
    ],
    ids=str,
)
def test_every_rank_and_size(place, size, shape):
    check_moves(place, numbers(size, np.float16, most=100), shape)


def misaligned(x):
    memory = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    memory[...] = x
    return memory


FORMS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: x[::2, ::3],
    "offset": lambda x: x[:, 1:],
    "ragged": lambda x: x[:, :37],
    "misaligned": misaligned,
    "no rows": lambda x: x[:0],
    "no columns": lambda x: x[:, :0],
}


def add_one(x, y):
    start = 16 * gpu.block_id(0), 32 * gpu.block_id(1)
    tile.store(y, start, tile.load(x, start, (16, 32), 5) + 1)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_array(place, form):
    view = FORMS[form](numbers((40, 48), most=100))
    check(place, add_one, (3, 2), view, np.zeros((48, 64), np.float32))
    check(place, add_one, (3, 2), numbers((48, 64), seed=1), view)


def test_a_store_leaves_the_rest_of_its_array_s_memory(place):
    whole = np.zeros((20, 48), np.float16)
    tile.kernel(add_one).on(place)[2, 2](np.zeros((32, 64), np.float16), whole[:19, :37])
    assert_same(whole, np.pad(np.ones((19, 37), np.float16), ((0, 1), (0, 11))))


def test_a_broadcast_array(place):
    x = np.broadcast_to(numbers(40), (20, 40))
    check(place, add_one, (2, 2), x, np.zeros((32, 64), np.float32))


def test_an_empty_array_with_a_unit_axis_in_the_tile(place):
    check_moves(place, np.zeros((0, 4, 8), np.float32), (1, 4, 8))


def test_views_made_in_the_kernel(place):
    def views(x, y, n):
        tile.store(y[0], (0, 0), tile.load(x[1, :n], (0, 0), (8, 16), -1))
        tile.store(y[1].T, (0, 0), tile.load(x[:, n, ::-1].T, (0, 0), (16, 8)))
        tile.store(y[2, 1:n, 3:], (0, 0), tile.load(x[-1, ::2, 1:], (0, 0), (8, 16), np.nan))
        tile.store(y[3, n], 0, tile.load(x[0].ravel(), n, 16))

    check(place, views, 1, numbers((3, 8, 16), most=99), np.zeros((4, 8, 16), np.float32), 5)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_masks(place, dtype):
    def masked(x, y, wanted):
        rows, columns = tile.arange(24)[:, None], tile.arange(64)
        t = tile.load(x, (0, 0), (24, 64), 9, mask=rows >= columns // 3)
        tile.store(y[0], (0, 0), t, mask=t != 0)
        tile.store(y[1], (0, 0), t, mask=columns < 21)
        tile.store(y[2], (0, 0), t, mask=wanted)
        tile.store(y[3], (0, 0), tile.load(x, (0, 0), (24, 64), 2, mask=wanted), mask=rows % 2)

    for wanted in (False, True):
        check(place, masked, 1, numbers((20, 64), dtype), np.full((4, 22, 64), 7, dtype), wanted)


def test_gather(place):
    def gathers(x, picks, y):
        rows, columns = tile.load(picks, 0, 7)[:, None], tile.arange(20)
        tile.store(y[0], (0, 0), tile.gather(x, (rows, columns)))
        tile.store(y[1], (0, 0), tile.gather(x, (rows * 9, columns), -5, mask=rows == 0))
        tile.store(y[2], (0, 0), tile.gather(x, (2, columns), rows, mask=columns < rows))
        tile.store(y[3], (0, 0), x[rows, -columns] + x[1][columns] + x[rows, 3])

    picks = np.array([0, -1, 5, 3, 0, -6, 2], np.int8)
    check(place, gathers, 1, numbers((6, 20), most=99), picks, np.zeros((4, 7, 20), np.float32))


def test_scatter(place):
    def scatters(order, y):
        rows, columns = tile.load(order, 0, 7)[:, None], tile.arange(20)
        tile.scatter(y[0], (rows, columns), rows * 100 + columns)
        tile.scatter(y[1], (rows + 3, -columns), 2.5, mask=rows < 4)
        y[2, rows, columns] = columns
        y[3, 0][columns[:9] * 2] = 1

    order = np.array([3, 0, 6, 2, 5, 1, 4], np.uint16)
    check(place, scatters, 1, order, np.zeros((4, 7, 20), np.float32))


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float16])
@pytest.mark.parametrize("size", [1, 7, 300])
def test_atomics_happen_once_for_each_element(place, dtype, size):
    def histogram(x, totals, size: lw.Const[int]):
        t = tile.load(x, gpu.block_id(0) * size, size)
        bins = t.astype(np.int32)
        tile.atomic_add(totals, (0, bins), 1)
        tile.atomic_max(totals, (1, bins % 2), t)
        tile.atomic_min(totals, (2, 0), t, mask=t != -3)

    check(place, histogram, 3, numbers(3 * size, dtype), np.zeros((3, 7), dtype), size, warps=4)


@pytest.mark.parametrize("size", [1, 7, 300])
def test_atomics_give_the_old_values(place, size):
    def tickets(counter, out, size: lw.Const[int]):
        old = tile.atomic_add(counter, tile.zeros(size, np.int32), 1)
        spread = old[:, None] + tile.zeros((size, 8), np.int32)
        tile.store(out, (gpu.block_id(0) * size, 0), spread)

    counter, out = np.zeros(1, np.int32), np.zeros((2 * size, 8), np.int32)
    tile.kernel(tickets, warps=4).on(place)[2](counter, out, size)
    assert counter[0] == 2 * size
    assert np.sort(out, 0).T.tolist() == [list(range(2 * size))] * 8


def test_accesses_take_effect_in_the_order_of_the_program(place):
    def shuffled(x, rounds):
        for k in range(rounds):
            tile.store(x, (0, 0), tile.load(x, (0, 0), (32, 32)).T + k)
            x[3, k] = x[k, 5] + 1
            tile.scatter(x, (k, tile.arange(32)), tile.gather(x, (31 - tile.arange(32), 2)))
            tile.atomic_add(x, (tile.arange(32), 7), 1)
            tile.store(x, (1, 1), tile.load(x, (0, 0), (32, 32)))

    check(place, shuffled, 1, numbers((32, 32), np.int32, most=99), 3, warps=4)


def test_blocks_add_to_one_tile_under_a_lock(place):
    def accumulate(x, lock, total):
        t = tile.load(x, (gpu.block_id(0), 0), (1, 256))
        while gpu.atomic_cas(lock, 0, 0, 1):
            pass
        gpu.fence()
        tile.store(total, 0, tile.load(total, 0, 256) + t[0])
        gpu.fence()
        gpu.atomic_exchange(lock, 0, 0)

    x, total = numbers((5, 256)), np.zeros(256, np.float32)
    tile.kernel(accumulate, warps=4).on(place)[5](x, np.zeros(1, np.int32), total)
    assert_same(total, x.sum(0))


@pytest.mark.parametrize("place", lw.available_places())
def test_an_array_of_more_than_2_to_the_31_elements(place):
    def far(x, out):
        tile.store(out, (0, 0), tile.load(x, (len(x) - 2, 2**16 - 16), (4, 32)))

    x, out = np.zeros((2**15 + 8, 2**16), np.int8), np.ones((4, 32), np.int8)
    x[-2:, -16:] = numbers((2, 16))
    tile.kernel(far).on(place)[1](x, out)
    assert_same(out, np.pad(x[-2:, -16:], ((0, 2), (0, 16))))


def test_overlapping_arguments(place):
    def twice(x, y):
        tile.store(y, 0, tile.load(x, 0, 256) + 1)
        tile.store(y, 0, tile.load(x, 0, 256) * 2)

    kernel, x = tile.kernel(twice, warps=4).on(place), numbers(300, most=99)
    kernel[1](x[:100], x[200:])
    expected = x.copy()
    expected[7:263] = expected[:256] + 1
    expected[7:263] = expected[:256] * 2
    kernel[1](x[:256], x[7:263])
    assert_same(x, expected)

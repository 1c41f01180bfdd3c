"""Assignments take effect in the order of the program, through any view."""

import numpy as np
import pytest
from fusion_kit import check, integers, normal, softmax

import lanewise as lw


def adam(weights, mean, square, gradient):
    mean *= 0.9
    mean += 0.1 * gradient
    square[...] = 0.99 * square * square + 0.01 * gradient**2
    weights -= 0.1 * mean / (np.sqrt(square) + 1)
    return (gradient * gradient).sum()


def swap(a, b, *_):
    a[...], b[...] = b.copy(), a.copy()
    a[0, 0], a[1, 1] = a[1, 1], a[0, 0]
    return a[0]


def shift(a, *_):
    a[1:] = a[:-1]
    a += a.T
    return a.sum(0)


def old_values_are_kept(a, b, *_):
    doubled, copied, row = a * 2, a.copy(), a[3]
    a[2:5] = b[0]
    a[3, ::2] += 1
    return doubled + a, copied.T, row * 1


def through_views(a, b, *_):
    a.T[0] = b[1]
    a.reshape(-1)[5:300:7] *= -1
    b[b < 0] = 0
    np.multiply(b[:9], 3, out=b[9:18])
    np.add(a, 1, out=a, where=b > 1)
    b[-1].fill(4)
    return a[0]


def built_up(a, *_):
    out = np.zeros((42, 42), a.dtype)
    out[1:-1, 1:-1] = a
    alias = out[0]
    for k in range(1, 4):
        out[0] += out[k] * k
    total = a.sum()
    same = total
    total += 1
    return out, alias, same, total


def in_place_rows(a, b, c, *_):
    a[...] = softmax(a)
    b += c @ b
    c -= c.mean(0)
    return a[0]


@pytest.mark.parametrize(
    "function", [adam, swap, shift, old_values_are_kept, through_views, built_up, in_place_rows]
)
def test_assignments(anywhere, function):
    check(anywhere, function, *(normal(40, 40, seed=seed) for seed in range(4)))


def test_an_optimiser_is_one_dispatch_with_no_temporaries():
    plan = lw.fuse(lambda *arrays: [adam(*arrays), None][1]).explain(
        *map(np.array, normal(4, 5000))
    )
    assert (len(plan.dispatches), plan.temporary_bytes) == (1, 0)


def test_a_small_write_touches_only_its_part():
    def append(cache, row):
        cache[7] = row * 2

    plan = lw.fuse(append).explain(normal(1000, 64), normal(64))
    assert [each.bytes for each in plan.dispatches] == [2 * 64 * 4]


def test_the_last_of_equal_indices_wins(anywhere):
    def scatter(x, rows, values):
        x[rows] = values
        x[rows[:5], 2] += 1
        return x[0]

    check(anywhere, scatter, normal(9, 4), integers(-9, 9, 3000), normal(3000, 4))


def test_a_written_argument_is_returned_itself():
    def add(x, y):
        x += y
        return x

    x = np.ones(5)
    assert lw.fuse(add)(x, x) is x
    assert x.tolist() == [2] * 5


def test_results_have_memory_of_their_own():
    x = np.ones(4)
    first, second, view = lw.fuse(lambda x: (x + 1, x + 1, x[:]))(x)
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(view, x)


def add_to(x, y):
    x += y


def test_overlapping_arguments(anywhere):
    fused, (ours, theirs) = lw.fuse(add_to).on(anywhere), (np.arange(9000.0), np.arange(9000.0))
    for first, second in (np.s_[:4000, 4000:8000], np.s_[1:4001, :4000], np.s_[:4000, 7:4007]):
        fused(ours[first], ours[second])
        add_to(theirs[first], theirs[second])
        assert np.array_equal(ours, theirs)


def move(position, velocity):
    velocity *= 2
    position += velocity


def test_interleaved_arguments_do_not_overlap(anywhere):
    state = np.ones((50, 2))
    lw.fuse(move).on(anywhere)(state[:, 0], state[:, 1])
    assert state.tolist() == [[3, 2]] * 50


def test_an_overlapping_argument_cannot_be_used_after_the_write():
    x = np.ones(9)
    with pytest.raises(lw.CompileError, match=r"(?s)share memory.*position \+= velocity"):
        lw.fuse(move)(x[1:], x[:-1])
    assert x.tolist() == [1] * 9


def test_a_read_only_argument_is_refused():
    fused, x = lw.fuse(add_to), np.ones(3)
    fused(x, 1)
    x.flags.writeable = False
    with pytest.raises(lw.CompileError, match=r"(?s)`x` is read-only.*x \+= y"):
        fused(x, 1)
    assert x.tolist() == [2] * 3


def put_in_one_row(x, where):
    x[:1][where] = 5
    return x


@pytest.mark.parametrize(
    "function",
    [
        put_in_one_row,
        lambda x, where: x[:1][where] @ x,
        lambda x, where: np.broadcast_to(x[0], (3, 4))[where],
        lambda x, where: np.ones_like(x)[where].sum(0),
    ],
)
def test_an_index_is_checked_even_if_it_changes_no_address(anywhere, function):
    x, good = np.arange(16.0).reshape(4, 4), np.array([0, 0, -1])
    fused = lw.fuse(function).on(anywhere)
    np.testing.assert_array_equal(fused(x.copy(), good), function(x.copy(), good))
    with pytest.raises(lw.KernelError, match="index 9 is out of bounds"):
        fused(x, np.array([0, 9, -1]))


def test_a_bad_index_writes_nothing(anywhere):
    def put(x, where):
        x[where] = 5

    x = np.zeros(4)
    with pytest.raises(lw.KernelError, match=r"(?s)index 9 is out of bounds.*x\[where\] = 5"):
        lw.fuse(put).on(anywhere)(x, np.array([9, 2]))
    assert x[[0, 1, 3]].tolist() == [0] * 3

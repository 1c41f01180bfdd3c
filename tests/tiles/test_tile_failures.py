"""What fails at run time is reported as it would be with no pipeline, and nothing hangs."""

import contextlib
import math

import numpy as np
import pytest
from tile_kit import check, matmul, product_arguments

import lanewise as lw
from lanewise import gpu, tile


def bad_gather(x, t):
    return tile.gather(x, (0, tile.arange(32) + 1))


def bad_scatter(x, t):
    tile.scatter(x, (-65, tile.arange(32)), 1, mask=tile.arange(32) == 7)
    return t


def bad_atomic(x, t):
    return tile.atomic_add(x, (tile.arange(32) * 3, 0), 1)


def bad_scalar(x, t):
    x[len(x), 0] = 1
    return t


def bad_view(x, t):
    return tile.load(x[len(x)], 0, 32)


def failed_assert(x, t):
    assert t.max() > 1e9, "too small"
    return t


def _positive(value):
    if value < 0:
        raise ValueError("negative")
    return math.sqrt(value)


def failed_element(x, t):
    return tile.map(_positive, t)


def unused_element(x, t):
    tile.map(_positive, t)
    return t


def unused_gather(x, t):
    tile.gather(x, (0, tile.arange(33)))
    return t


def failed_builtin(x, t):
    return lw.random.integers(0, 0, 0, t.astype(np.int32)).astype(np.float32)


def failed_slice(x, t):
    return tile.load(x[0, :: gpu.block_id(0)], 0, 32)


def failed_thread(x, t):
    assert gpu.thread_id(0) != 70, "seventy"
    return t


FAILURES = {
    bad_gather: "index 32 is out of bounds for axis 1",
    bad_scatter: "index -65 is out of bounds for axis 0",
    bad_atomic: "is out of bounds for axis 0",
    bad_scalar: "index 64 is out of bounds",
    bad_view: "index 64 is out of bounds",
    failed_assert: "too small",
    failed_element: "negative",
    unused_element: "negative",
    unused_gather: "index 32 is out of bounds for axis 1",
    failed_builtin: "there is no integer",
    failed_slice: "the step of a slice is zero",
    failed_thread: "seventy",
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_in_a_pipeline_is_reported(place, failure):
    def kernel(a, b, c, other):
        acc = tile.zeros((64, 32))
        for k in range(0, len(b), 32):
            acc = tile.dot(tile.load(a, (0, k), (64, 32)), tile.load(b, (k, 0), (32, 32)), acc)
            acc = acc + failure(other, acc)
            acc = acc - acc.max(0)
        tile.store(c[gpu.block_id(0)], (0, 0), acc)

    (a, b, other), c = product_arguments(64, 32, 128), np.zeros((2, 64, 32), np.float32)
    with pytest.raises(lw.KernelError, match=FAILURES[failure]) as caught:
        tile.kernel(kernel, stages=2).on(place)[2](a, b, c, other)
    assert f"in {failure.__name__}" in str(caught.value)
    check(place, matmul, (1, 1), a, b, c[0])


def returning_before_a_raise(k, acc, c):
    if acc.max() > 0:
        return
    raise ValueError("never")


def returning_in_a_branch(k, acc, c):
    if k > 0:
        if acc.max() > 0:
            return
        raise ValueError("never")


def asserting_with_a_result(k, acc, c):
    assert k < 32, f"reached {acc.max()}"


def raising_with_a_result(k, acc, c):
    raise ValueError(f"reached {acc.max()}")


def failing_twice(k, acc, c):
    assert acc.max() < 40, "the first"
    assert k < 64, "the second"


def guarding_an_index(k, acc, c):
    assert k < len(c), "the guard"
    return c[k]


def slicing_by_zero(k, acc, c):
    return c[:: 64 - k]


@pytest.mark.parametrize("options", [{}, {"blocks": 2}], ids=str)
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (returning_before_a_raise, None),
        (returning_in_a_branch, None),
        (asserting_with_a_result, "reached 64.0"),
        (raising_with_a_result, "reached 32.0"),
        (failing_twice, "the first"),
        (guarding_an_index, "the guard"),
        (slicing_by_zero, "the step of a slice is zero"),
    ],
)
def test_loading_ahead_does_not_change_what_fails(place, step, message, options):
    def kernel(a, b, c):
        acc = tile.zeros((64, 32))
        for k in range(0, len(b), 32):
            acc = tile.dot(tile.load(a, (0, k), (64, 32)), tile.load(b, (k, 0), (32, 32)), acc)
            step(k, acc, c)
        tile.store(c[gpu.block_id(0)], (0, 0), acc)

    a, b = np.ones((64, 128), np.float16), np.ones((128, 32), np.float16)
    c, launch = np.zeros((5, 64, 32), np.float32), tile.kernel(kernel, **options).on(place)[5]
    with pytest.raises(lw.KernelError, match=message) if message else contextlib.nullcontext():
        launch(a, b, c)
    assert message or (c == 128).all()


def test_a_bad_index_of_a_load_that_runs_ahead(place):
    def kernel(a, b, c, pages):
        acc = tile.zeros((64, 32))
        for page in pages:
            acc = tile.dot(
                tile.load(a, (0, 0), (64, 32)), tile.load(b[page], (0, 0), (32, 32)), acc
            )
        tile.store(c, (0, 0), acc)

    (a, b, c), pages = product_arguments(64, 32, 128), np.array([0, 3, 1 << 40, 1])
    with pytest.raises(lw.KernelError, match=f"index {1 << 40} is out of bounds"):
        tile.kernel(kernel).on(place)[1](a, b.reshape(4, 32, 32), c, pages)


def seeking_what_is_not_there(marks, trip):
    return marks[trip] != 99


def running_past_a_guard(marks, trip):
    assert trip < len(marks), "too far"
    return trip != marks[0] - 1


def gathering_what_is_not_there(marks, trip):
    return tile.gather(marks, tile.arange(2) + trip).max() != 99


@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.parametrize(
    ("goes_on", "message"),
    [
        (seeking_what_is_not_there, "index 4 is out of bounds"),
        (running_past_a_guard, "too far"),
        (gathering_what_is_not_there, "index 4 is out of bounds"),
    ],
)
def test_a_loop_that_only_a_failure_ends(place, goes_on, message, pipelined):
    def kernel(a, b, c, marks):
        acc, trip = tile.zeros((64, 32)), 0
        while goes_on(marks, trip):
            if pipelined:
                left, right = tile.load(a, (0, 0), (64, 32)), tile.load(b, (0, 0), (32, 32))
                acc = tile.dot(left, right, acc)
            trip += 1
        tile.store(c, (0, 0), acc + trip)

    arguments = product_arguments(64, 32, 128)
    with pytest.raises(lw.KernelError, match=message):
        tile.kernel(kernel).on(place)[1](*arguments, np.arange(4))
    if goes_on is not running_past_a_guard:
        check(place, kernel, 1, *arguments, np.array([0, 0, 0, 99]))


def test_a_long_loop_is_not_cut_short(place):
    def kernel(marks, out):
        trip = 0
        while marks[trip] != 99:
            trip += 1
        tile.store(out, 0, tile.full(32, trip))

    check(place, kernel, 1, np.arange(2600)[::-1].copy(), np.zeros(32, np.int64))


def test_a_failure_between_two_loads_of_a_pipeline(place):
    def kernel(a, b, c):
        acc = tile.zeros((64, 32))
        for k in range(0, len(b), 32):
            left = tile.load(a, (0, k), (64, 32))
            acc += left.max()
            acc += len(c[:: 64 - k])
            acc = tile.dot(left, tile.load(b, (k, 0), (32, 32)), acc)
        tile.store(c, (0, 0), acc)

    with pytest.raises(lw.KernelError, match="the step of a slice is zero"):
        tile.kernel(kernel).on(place)[1](*product_arguments(64, 32, 128))


def test_a_store_through_a_bad_view_writes_nothing(hopper):
    @tile.kernel
    def product(a, c, which):
        left = tile.load(a, (0, 0), (64, 64))
        tile.store(c[which], (0, 0), tile.dot(left, left))

    a, c = np.ones((64, 64), np.float16), np.zeros((2, 64, 64), np.float16)
    assert lw.compile(product, a, c, 1, target="sm_90a").schedule.values("store") == ["tma"]
    with pytest.raises(lw.KernelError, match="index 2 is out of bounds"):
        product.on(hopper)[1](a, c, 2)
    assert not c.any()
    product.on(hopper)[1](a, c, -1)
    assert [set(each.flat) for each in c] == [{0}, {64}]

"""What programs written for numba do, and its own tests do not."""

import enum

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, gpu
from lanewise.cuda import numba as nb
from lanewise.frontend import large_functions, limits
from lanewise.types import float64


@pytest.fixture(autouse=True)
def _at(place, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", place)


def test_the_top_level_names_make_signatures_and_casts():
    @nb.cuda.jit(nb.void(nb.float32[:], nb.float64))
    def kernel(out, a):
        own = nb.cuda.local.array(1, nb.int32)
        own[0] = a
        out[0] = own[0] + nb.uint8(a * 100)

    out = np.zeros(1, np.float32)
    kernel[[1, 1]](out, 3.5)
    assert out[0] == 3 + 350 % 256
    assert cuda.gpus[0]._device.name == cuda.gpus[0].name


def test_random_states_have_a_type_for_signatures():
    @cuda.jit((cuda.random.xoroshiro128p_type[:], float64[:]))
    def kernel(states, out):
        out[0] = cuda.random.xoroshiro128p_uniform_float64(states, 0)

    states, out = cuda.random.create_xoroshiro128p_states(1, seed=3), np.zeros(1)
    first, second = states.copy_to_host()[0].item()
    kernel[1, 1](states, out)
    assert out[0] == ((first + second) % 2**64 >> 11) / 2**53


def test_an_array_may_be_in_any_memory_by_thread():
    @cuda.jit(float64(float64[:], float64), device=True)
    def first(row, scale=2):
        return row[0] * scale

    @cuda.jit
    def kernel(x, out):
        i = cuda.grid(1)
        common, own = cuda.shared.array((6, 2), float64), cuda.local.array(3, float64)
        common[i], own[:] = 10, 100
        row = x[i] if i % 3 == 0 else common[i] if i % 3 == 1 else own
        row[-1] += i
        row *= 2
        for k, item in enumerate(row):
            out[i, 0] += k * item
        out[i, 1:] = row.size, row[1:].sum(), first(row), first(scale=3, row=row)

    x, out = np.ones((6, 4)), np.zeros((6, 5))
    kernel[1, 6](x, out)
    for i in range(6):
        row = np.full((4, 2, 3)[i % 3], 10.0 ** (i % 3))
        row[-1] += i
        row *= 2
        weighted = row @ np.arange(row.size)
        assert list(out[i]) == [weighted, row.size, row[1:].sum(), row[0] * 2, row[0] * 3]
        assert list(x[i]) == (list(row) if i % 3 == 0 else [1] * 4)


def test_a_loop_may_swap_arrays_of_two_memories(place):
    @lw.kernel
    def kernel(x, steps):
        old, new = x[gpu.global_id(0)], gpu.local(3, np.float64)
        for _ in range(steps):
            for k in range(len(old)):
                new[k] = old[k - 1] + 1
            old, new = new, old

    x = np.arange(15.0).reshape(5, 3)
    expected = np.roll(x, 4, axis=1) + 4
    kernel.on(place).over(5)(x, 4)
    np.testing.assert_array_equal(x, expected)


def test_a_tuple_that_only_some_threads_assign_does_not_end_the_others():
    @cuda.jit
    def kernel(out):
        i = cuda.grid(1)
        if i == 0:
            point = 1.5, (2, 3)
        copy = point
        out[i] = copy[0] if i == 0 else 7

    out = np.zeros(2)
    kernel[1, 2](out)
    assert list(out) == [1.5, 7]


def test_members_of_two_integer_enums_are_equal_but_not_the_same():
    Shape = enum.IntEnum("Shape", "circle square")
    Colour = enum.IntEnum("Colour", "red green")

    @cuda.jit
    def kernel(a, b, out):
        chosen = Shape.circle if out[0] == 0 else Shape.square
        out[:] = a is b, a == b, chosen is b, chosen == b, chosen is a, chosen is not Shape.square

    out = np.zeros(6, np.int32)
    kernel[1, 1](Shape.circle, Colour.red, out)
    assert list(out) == [0, 1, 0, 1, 1, 1]


def test_checks_can_be_turned_off_for_a_harmless_overrun():
    def kernel(x, out):
        out[0] = x[x.size]

    x, out = cuda.to_device(np.arange(4.0)), np.zeros(1)
    cuda.jit(lambda m, out: kernel(m[0], out), boundscheck=False)[1, 1](x.reshape(2, 2), out)
    assert out[0] == 2


def test_large_functions_are_called_once_inlining_them_is_too_much(monkeypatch):
    def mix(source, target):
        scratch = cuda.local.array(2, float64)
        for k in (0, 1, 2) * 4:
            scratch[k % 2] = source[k] * 0.5
            target[k] += scratch[k % 2]
        return target[0]

    def twice(source, target):
        return mix(source, target) + mix(target, source)

    def body(x, own, out):
        for _ in (0,) * 30:
            out[0] += twice(x, own)

    @cuda.jit
    def kernel(x, out):
        i, own = cuda.grid(1), cuda.local.array(3, float64)
        own[:] = 0
        body(x[i], own, out[i])

    monkeypatch.setattr(limits, "STEPS", 3000)
    monkeypatch.setattr(large_functions, "_LARGE", 50)
    x, out = np.arange(12.0).reshape(4, 3), np.zeros((4, 1))
    expected, rows = out.copy(), x.copy()
    kernel[1, 4](x, out)
    monkeypatch.setattr(cuda.local, "array", lambda size, _: np.zeros(size))
    for row, total in zip(rows, expected, strict=True):
        body(row, np.zeros(3), total)
    np.testing.assert_allclose(out, expected, rtol=1e-13)
    np.testing.assert_allclose(x, rows, rtol=1e-13)

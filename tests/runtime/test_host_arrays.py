"""Host arrays give the same results on every place, whether or not they are copied there."""

import numpy as np
import pytest
from launch_kit import REPEATS, add_one, copy, copy_2d, fresh, store_at

import lanewise as lw
from lanewise import gpu

VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "reversed and stepped": lambda x: x[::-3, 2:],
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(place, view):
    kernel = fresh(copy_2d).on(place)
    for turn in range(REPEATS):
        values = np.arange(120, dtype=np.int16).reshape(10, 12) + turn
        whole, expected = np.full_like(values, -1), np.full_like(values, -1)
        view(expected)[...] = view(values)
        kernel.over(view(values).shape)(view(values), view(whole))
        assert (whole == expected).all()


def test_a_broadcast_input(place):
    kernel, target = fresh(copy_2d).on(place), np.zeros((5, 7))
    for turn in range(REPEATS):
        kernel.over((5, 7))(np.broadcast_to(np.arange(7.0) + turn, (5, 7)), target)
        assert (target == np.arange(7.0) + turn).all()


def test_unaligned_arrays(place):
    kernel = fresh(add_one).on(place)
    raw, records = np.zeros(83, np.uint8), np.zeros(10, "u1,f8,u1")
    for _ in range(REPEATS):
        kernel[1, 32](raw[1:81].view(np.float64))
        kernel[1, 32](records["f1"])
    assert raw[1:81].view(np.float64).tolist() == [REPEATS] * 10
    assert not raw[[0, 81, 82]].any()
    assert records.tolist() == [(0, REPEATS, 0)] * 10


def test_overlapping_arrays_overlap_on_every_place(place):
    @lw.kernel
    def carry(source, target):
        for i in range(len(target)):
            target[i] = source[i] + 1

    for _ in range(REPEATS):
        carry.on(place)[1, 1](np.zeros(99), np.zeros(99))
    for _ in range(REPEATS):
        x = np.zeros(100)
        carry.on(place)[1, 1](x[:-1], x[1:])
        assert x.tolist() == list(range(100))


def test_interleaved_outputs(place):
    @lw.kernel
    def fill(first, second):
        i = gpu.global_id(0)
        first[i], second[i] = 1, 2

    for _ in range(REPEATS):
        x = np.full(30, 9)
        fill.on(place).over(10)(x[::3], x[1::3])
        assert x.tolist() == [1, 2, 9] * 10


def test_inputs_are_not_written_back(place, tmp_path):
    np.arange(4096, dtype=np.float32).tofile(tmp_path / "data")
    protected = np.memmap(tmp_path / "data", np.float32, "r")  # Writing it would end the process.
    kernel, target = fresh(copy).on(place), np.zeros(4096, np.float32)
    for _ in range(REPEATS):
        kernel[16, 256](protected, target)
    assert (target == np.arange(4096)).all()


def test_empty_arrays_and_grids(place):
    kernel, x = fresh(add_one).on(place), np.zeros(4)
    for _ in range(REPEATS):
        kernel[1, 32](x[:0])
        kernel[0, 32](x)
        kernel[(1, 0), 32](x)
        kernel.over(0)(x)
    assert not x.any()


def test_a_fault_is_raised_at_once(place):
    kernel, x = fresh(store_at).on(place), np.zeros(10)
    for _ in range(REPEATS):
        with pytest.raises(lw.KernelError, match=r"(?s)-11.*10.*x\[where\[0\]\] = 7"):
            kernel[1, 1](x, np.array([-11]))
        kernel[1, 1](x, np.array([-1]))
    assert x.tolist() == [0] * 9 + [7]


def test_a_captured_array_is_copied_each_time(place):
    table = np.zeros(4)

    @lw.kernel
    def look_up(x):
        x[gpu.global_id(0)] = table[gpu.global_id(0)]

    x = np.zeros(4)
    for turn in range(REPEATS):
        table[:] = turn
        look_up.on(place).over(4)(x)
        assert x.tolist() == [turn] * 4


def test_the_default_place(place, monkeypatch):
    @lw.kernel
    def probe(x):
        x[0] = gpu.has("cp_async")

    x, expected = np.zeros(1), np.zeros(1)
    probe.on(place)[1, 1](expected)
    for _ in range(REPEATS):
        probe[1, 1](x)
    monkeypatch.setenv("LANEWISE_PLACE", place)
    for _ in range(REPEATS):
        probe[1, 1](x)
        assert x == expected
    monkeypatch.setenv("LANEWISE_PLACE", "moon")
    with pytest.raises(lw.LaunchError, match="LANEWISE_PLACE='moon' is not a place"):
        probe[1, 1](x)

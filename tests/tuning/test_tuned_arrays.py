"""Tuning leaves arrays as one run of the winner would."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from tuning_kit import add, grid_of_total, total, tuned

import lanewise as lw
from lanewise import gpu
from lanewise.kernels.tuning import snapshots


def test_an_atomic_sum_is_right_on_the_first_call(place):
    kernel = tuned(total, EACH=[1, 2, 4]).on(place)
    for _ in range(4):
        kernel[grid_of_total(120)](np.ones(120, np.int32), out := np.zeros(1, np.int32))
        assert out[0] == 120
    assert all(each.seconds > 0 for each in kernel.results[0].timings)


@pytest.mark.parametrize("dtype", [np.int8, np.complex128])
@pytest.mark.parametrize("part", [np.s_[1::3], np.s_[::-2]])
def test_strided_arrays(place, dtype, part):
    kernel, whole = tuned(add, STEP=[1, 2]).on(place), np.arange(24).astype(dtype)
    expected = whole.copy()
    kernel.over(len(whole[part]))(whole[part])
    expected[part] += kernel.best["STEP"]
    np.testing.assert_array_equal(whole, expected)


def test_overlapping_empty_and_captured_arrays(place):
    calls = np.zeros(2, np.int64)

    def mix(first, second, empty, WHICH: lw.Const[int]):
        first[3] += 1
        second[0] += 10
        if len(empty):
            empty[0] = 1
        calls[WHICH] += 1

    kernel, whole = tuned(mix, WHICH=[0, 1]).on(place), np.zeros(8, np.int64)
    kernel.over(1)(whole[:5], as_strided(whole[3:], (100,), (0,)), whole[:0])
    assert whole.tolist() == [0, 0, 0, 11, 0, 0, 0, 0]
    assert calls.tolist() == [int(which == kernel.best["WHICH"]) for which in (0, 1)]


def test_an_array_that_only_a_loser_writes(place):
    def either(x, y, FIRST: lw.Const[bool]):
        (x if FIRST else y)[0] += 1

    kernel, x, y = tuned(either, FIRST=[True, False]).on(place), np.zeros(1), np.zeros(1)
    kernel.over(1)(x, y)
    assert (x[0], y[0]) == ((1, 0) if kernel.best["FIRST"] else (0, 1))


def append(count, items, ITEM: lw.Const[int]):
    items[gpu.atomic_add(count, 0, 1)] = 1
    assert ITEM < 3


def test_no_run_sees_the_output_of_an_earlier_one(place):
    count, items = np.zeros(1, np.int32), np.zeros(8, np.int32)
    tuned(append, ITEM=[1, 2]).on(place).over(8)(count, items)
    assert (count[0], items.tolist()) == (8, [1] * 8)


def test_a_fault_is_raised_and_undone(place):
    count, items = np.zeros(1, np.int32), np.zeros(8, np.int32)
    with pytest.raises(lw.KernelError) as caught:
        tuned(append, ITEM=[1, 3]).on(place).over(8)(count, items)
    assert "ITEM=3" in caught.value.__notes__[0]
    assert (count[0], items.any()) == (0, False)


def test_an_interruption_is_undone_even_if_it_comes_again(monkeypatch):
    restore, calls = snapshots.Snapshot.restore, []

    def interrupted(self):
        calls.append(x[0])
        if len(calls) in (4, 5):
            raise KeyboardInterrupt
        restore(self)

    monkeypatch.setattr(snapshots.Snapshot, "restore", interrupted)
    kernel, x = tuned(add, STEP=[1, 2]), np.zeros(8, np.int32)
    with pytest.raises(KeyboardInterrupt):
        kernel.over(8)(x)
    assert (calls, x.any(), kernel.results) == ([0, 1, 1, 2, 2, 2], False, [])


def test_tensors_on_a_side_stream(torch_gpu):
    torch, kernel = torch_gpu, tuned(add, STEP=[1, 2])
    with torch.cuda.stream(torch.cuda.Stream()):
        whole = torch.zeros(1 << 20, dtype=torch.int32, device="cuda") + 5
        for launches in range(1, 5):
            kernel.over(1 << 19)(whole[::2])
            assert whole[::2].unique().tolist() == [5 + launches * kernel.best["STEP"]]
        assert whole[1::2].unique().tolist() == [5]
    assert all(each.seconds > 0 for each in kernel.results[0].timings)


@pytest.mark.parametrize("tuned_before", [False, True])
def test_a_graph_is_captured_without_tuning(torch_gpu, tuned_before):
    torch, steps = torch_gpu, [31, 32]
    x, graph = torch.zeros(8, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    kernel, earlier = tuned(add, STEP=steps), tuned(add, STEP=steps)
    if tuned_before:
        earlier.over(8)(x.clone())
    with torch.cuda.graph(graph):
        for _ in range(4):
            kernel.over(8)(x)
    assert (x.any().item(), len(kernel.results)) == (False, tuned_before)
    graph.replay()
    assert x.tolist() == [4 * (earlier.best["STEP"] if tuned_before else 31)] * 8

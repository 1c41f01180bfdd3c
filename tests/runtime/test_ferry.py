"""Launches on a GPU with small host arrays, which the native launcher copies in and out."""

import ctypes
import threading

import numpy as np
import pytest
from fake_driver import CONTEXT
from launch_kit import REPEATS, fresh, is_native, saxpy, store_at

import lanewise as lw


def spread(before, source, target, after):
    i = lw.gpu.global_id(0)
    if i < len(target):
        target[i] = source[i] + before[0]
        after[0] = 1


def doubles_at(address, count):
    return np.ctypeslib.as_array((ctypes.c_double * count).from_address(address))


@pytest.fixture
def add_one(fake):
    """A kernel whose part the fake driver plays, for four doubles."""

    def add_one(x):
        x[lw.gpu.thread_id(0)] += 1

    def play(launch):
        doubles_at(launch.parameter(0), 4)[:] += 1
        return 0

    fake.on_launch = play
    launch = lw.kernel(boundscheck=False)(add_one).on("cuda")[1, 4]
    for _ in range(REPEATS):
        launch(np.zeros(4))
    return launch


def test_only_the_array_comes_back(add_one):
    x = np.arange(8.0)
    assert is_native(lambda: add_one(x[2:6]))
    assert x.tolist() == [0, 1, 3, 4, 5, 6, 6, 7]


def test_a_launch_that_the_driver_refuses_changes_nothing(add_one, fake):
    play, x = fake.on_launch, np.zeros(4)
    fake.on_launch = lambda launch: play(launch) or 1
    with pytest.raises(lw.LaunchError, match="cuLaunchKernel"):
        add_one(x)
    fake.on_launch = play
    assert is_native(lambda: add_one(x)) and x.tolist() == [1] * 4


def test_a_launch_during_another_has_buffers_of_its_own(add_one, fake):
    play, x, y = fake.on_launch, np.zeros(4), np.full(4, 10.0)

    def interrupt(launch):
        fake.on_launch = play
        (other := threading.Thread(target=add_one, args=(y,))).start()
        other.join()
        return play(launch)

    fake.on_launch = interrupt
    add_one(x)
    assert (x.tolist(), y.tolist()) == ([1] * 4, [11] * 4)


def test_earlier_work_of_the_stream_is_seen(fake):
    queued, kernel, x = [], fresh(saxpy).on("cuda"), np.zeros(4)
    fake._cuStreamSynchronize = lambda: queued.pop().fill(5) or 0 if queued else 0
    for _ in range(REPEATS):
        kernel[1, 4](2.0, np.ones(4), x)
    queued.append(x)
    assert is_native(lambda: kernel[1, 4](2.0, np.ones(4), x)) and x.tolist() == [5] * 4


def test_python_is_asked_once_another_device_is_current(add_one, fake):
    fake.context = CONTEXT + 1
    assert not is_native(lambda: add_one(np.zeros(4)))


def test_a_crash_is_raised_and_the_kernel_is_not_run_again(fake):
    status, kernel = [0], fresh(saxpy).on("cuda")
    fake._cuStreamSynchronize = lambda: status[0]
    for _ in range(REPEATS):
        kernel[1, 4](2.0, np.ones(4), np.ones(4))
    fake.on_launch = lambda launch: status.insert(0, 700) or 0
    with pytest.raises(lw.KernelError, match="crashed"):
        kernel[1, 4](2.0, np.ones(4), np.ones(4))
    assert len(fake.launches) == REPEATS + 1


CASES = {
    "apart": (True, lambda x: (x[:1], x[4:12], x[16:24], x[28:])),
    "reversed and sparse": (True, lambda x: (x[:1], x[15:0:-2], x[27:19:-1], x[28:])),
    "odd addresses": (True, lambda x: (x[1:2], x[3:11], x[13:21], x[23:24])),
    "empty": (True, lambda x: (x[:1], x[:0], x[:0], x[28:])),
    "overlapping": (False, lambda x: (x[:1], x[4:12], x[4:12], x[28:])),
    "written with gaps": (False, lambda x: (x[:1], x[1:9], x[10:26:2], x[28:])),
}


@pytest.mark.parametrize("name", CASES)
def test_several_arrays(name, gpu_place):
    (native, views), kernel = CASES[name], fresh(spread).on(gpu_place)
    for _ in range(REPEATS):
        x, expected = np.arange(1.0, 33, dtype=np.float32), np.arange(1.0, 33, dtype=np.float32)
        was_native = is_native(lambda x=x: kernel[1, 8](*views(x)))
        fresh(spread)[1, 8](*views(expected))
        assert x.tolist() == expected.tolist()
    assert was_native == native


@pytest.mark.parametrize("name", CASES)
def test_several_arrays_make_one_copy_each_way(name, fake):
    def counted(copies):
        return lambda target, source, size: copies.append(size) or fake._copy(target, source, size)

    (native, views), kernel, ins, outs = CASES[name], fresh(spread).on("cuda"), [], []
    fake._cuMemcpyHtoDAsync_v2, fake._cuMemcpyDtoHAsync_v2 = counted(ins), counted(outs)
    for _ in range(REPEATS):
        x, ins[:], outs[:] = np.arange(32, dtype=np.float32), [], []
        was_native = is_native(lambda x=x: kernel[1, 8](*views(x)))
    assert x.tolist() == list(range(32))  # No kernel runs, so each comes back as it went.
    assert was_native == native and (not native or len(ins) == len(outs) == 1)


def test_a_fault_is_raised_at_once(gpu_place):
    kernel, x = fresh(store_at).on(gpu_place), np.zeros(4, np.int64)
    for _ in range(REPEATS):
        kernel[1, 1](x, np.array([1]))
    with pytest.raises(lw.KernelError, match="9"):
        kernel[1, 1](x, np.array([9]))
    assert is_native(lambda: kernel[1, 1](x, np.array([2])))

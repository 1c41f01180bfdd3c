"""One GPU thread that runs several of a kernel's threads."""

import math
import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda as numba_style
from lanewise import gpu
from lanewise.compiler.pipeline import Compiled
from lanewise.kernels.ahead_of_time import make_job
from lanewise.targets.launch_record import Merging
from tests.machine import GPUS
from tests.runtime.fake_driver import DeviceArray
from tests.runtime.launch_kit import REPEATS, is_native, saxpy

PLACES = ["sim:sm_90a", *(place for place in GPUS if place == "cuda")]
MANY = 1 << 23
rng = np.random.default_rng(11)


def count_visits(x):
    gpu.atomic_add(x, (gpu.global_id(2), gpu.global_id(1), gpu.global_id(0)), 1)


def add_by_block(x):
    x[gpu.block_id(2), gpu.global_id(1), gpu.block_id(0) * gpu.block_dim(0) + gpu.thread_id(0)] += (
        1 + gpu.thread_id(0) * 0 + (gpu.block_id(0) >= gpu.grid_dim(0))
    )


def stencil(x, out):
    j, i = gpu.global_id(0), gpu.global_id(1)
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        out[i, j] = x[i - 1, j] + 2 * x[i + 1, j] + 3 * x[i, j - 1] + 4 * x[i, j + 1]


def clamped(x, out):
    j, i = gpu.global_id(0), gpu.global_id(1)
    if i < out.shape[0] and j < out.shape[1]:
        out[i, j] = x[i, max(j - 2, 0)] - x[i, min(j + 4, x.shape[1] - 1)] + x[i, -1 - j]


def transpose(x, out):
    j, i = gpu.global_id(0), gpu.global_id(1)
    if i < x.shape[0] and j < x.shape[1]:
        out[j, i] = x[i, j]


def collatz(x, out):
    j, i = gpu.global_id(0), gpu.global_id(1)
    if i >= x.shape[0] or j >= x.shape[1] or x[i, j] % 7 == 0:
        return
    n, steps = int(x[i, j]), 0
    while n > 1 and steps < 9:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    out[i, j] = n
    if j % 3:
        out[i, j] += steps


def column_sums(x, out):
    j, i = gpu.global_id(0), gpu.global_id(1)
    if i < x.shape[0] and j < x.shape[1]:
        for k in range(min(x.shape[0], 3)):
            out[i, j] += x[k, j]


def in_python(function, extent, *arguments):
    for ids in np.ndindex(*extent):
        stand_in = type("gpu", (), {"global_id": ids.__getitem__})
        type(function)(function.__code__, {"gpu": stand_in})(*arguments)


def merged_for(function, extent, *arguments, **options):
    job = make_job(lw.kernel(function, **options), arguments, {}, lw.target("sm_90a"))
    return Compiled(job._replace(extent=(*extent, 1, 1)[:3]))


def accesses(compiled):
    return set(re.findall(r"(ld|st)\.global(?:\.nc)?\.(\S+)", compiled.asm))


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("function", [stencil, clamped, transpose, collatz, column_sums])
@pytest.mark.parametrize(
    ("lanes", "dtype", "shape"),
    [(4, np.int32, (9, 152)), (2, np.int64, (5, 67)), (8, np.int16, (16, 40))],
)
def test_results_are_those_of_python(where, function, lanes, dtype, shape):
    x = rng.integers(0, 100, shape).astype(dtype)
    kernel = lw.kernel(function, merge=lanes).on(where)
    blank = np.full(shape[::-1] if function is transpose else shape, -1, dtype)
    in_python(function, shape[::-1], x, expected := blank.copy())
    grid = lw.cdiv(shape[1], 24), lw.cdiv(shape[0], 3)
    for launch in (kernel.over(shape[::-1]), kernel[grid, (24, 3)]):
        launch(x, out := blank.copy())
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("function", [count_visits, add_by_block])
@pytest.mark.parametrize(("blocks", "threads"), [(1, 1), (7, 5), (5, 100), (3, 32), (130, 1)])
def test_each_thread_runs_once(where, function, blocks, threads):
    x = np.zeros((2, 6, blocks * threads), np.int32)
    lw.kernel(function, merge=4).on(where)[(blocks, 3, 2), (threads, 2)](x)
    assert (x == 1).all()


@pytest.mark.parametrize("where", PLACES)
def test_a_thread_sees_its_own_writes_through_another_argument(where):
    @lw.kernel(merge=4)
    def rewrite(first, second, out):
        i = gpu.global_id(0)
        before = second[i]
        first[i] = before + 1
        out[i] = second[i] * 10
        first[i] += before

    x, out = np.arange(203), np.zeros(203, int)
    rewrite.on(where).over(203)(x, x, out)
    np.testing.assert_array_equal([x, out], [2 * np.arange(203) + 1, 10 * np.arange(1, 204)])


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("position", [0, 33, 98, 130])
def test_a_fault_names_the_index_of_the_thread_that_had_it(where, position):
    @lw.kernel(merge=4)
    def gather(table, codes, out):
        i = gpu.global_id(0)
        out[i] = table[codes[i]]

    codes = np.zeros(131, np.int32)
    codes[position] = 777
    with pytest.raises(lw.KernelError, match="777"):
        gather.on(where).over(131)(np.ones(5), codes, np.zeros(131))


@pytest.mark.parametrize(
    ("dtype", "lanes"), [(np.float64, 2), (np.float32, 4), (np.float16, 8), (np.uint8, 16)]
)
def test_aligned_arrays_are_moved_sixteen_bytes_at_a_time(dtype, lanes):
    compiled = merged_for(saxpy, (MANY,), 2, np.zeros(64, dtype), np.zeros(64, dtype))
    assert compiled.program.merging == Merging(0, lanes, 1)
    whole = "v2.b64" if lanes == 2 else "v4.b32"
    assert {("ld", whole), ("st", whole)} <= accesses(compiled)


def test_a_store_that_is_out_of_line_stays_whole_in_each_warp():
    compiled = merged_for(saxpy, (MANY,), 2, np.zeros(64, "f4"), np.zeros(64, "f4")[1:])
    assert compiled.program.merging == Merging(0, 4, 32)


def test_a_transpose_is_merged_along_the_axis_that_a_warp_scatters():
    compiled = merged_for(transpose, (4096, 4096), np.zeros((8, 8), "f4"), np.zeros((8, 8), "f4"))
    assert compiled.program.merging == Merging(1, 4, 1)
    assert ("st", "v4.b32") in accesses(compiled)


def test_numbas_spelling_of_a_global_id_is_recognised():
    @numba_style.jit
    def double(x):
        i = numba_style.threadIdx.x + numba_style.blockIdx.x * numba_style.blockDim.x
        x[i] += x[i]

    assert "block_id" not in lw.compile(double, np.zeros(4), target="sm_90a").ir


def with_barrier(x):
    x[gpu.global_id(0)] += 1
    gpu.barrier()


def with_shared_memory(x):
    own = gpu.shared(256, np.int32)
    own[gpu.thread_id(0)] = 1
    x[gpu.global_id(0)] = own[x[0]]


def with_shuffle(x):
    x[gpu.global_id(0)] = gpu.shuffle(x[gpu.global_id(0)], 0)


def with_lane_id(x):
    x[gpu.global_id(0)] = gpu.lane_id()


def with_lock(x):
    while gpu.atomic_cas(x, 0, 0, 1):
        pass
    x[gpu.global_id(0)] += 1
    gpu.atomic_exchange(x, 0, 0)


def with_print(x):
    print(x[gpu.global_id(0)])


@pytest.mark.parametrize(
    "function",
    [with_barrier, with_shared_memory, with_shuffle, with_lane_id, with_lock, with_print],
)
def test_threads_that_could_tell_are_never_merged(function):
    assert merged_for(function, (MANY,), np.zeros(4, "i4"), merge=4).program.merging.lanes == 1


def row_sums(x, out):
    j = gpu.global_id(0)
    for k in range(x.shape[1]):
        out[j, 0] += x[j, k]


def heavy(x, out):
    j = gpu.global_id(0)
    out[0, j] = math.lgamma(x[0, j]) ** math.erf(x[0, j])


@pytest.mark.parametrize("function", [collatz, row_sums, heavy])
def test_kernels_that_would_lose_are_left_alone(function):
    arrays = np.zeros((4, 4), "f4"), np.zeros((4, 4), "f4")
    assert merged_for(function, (MANY, 8), *arrays).program.merging.lanes == 1


def test_the_driver_gets_a_smaller_grid_only_for_a_large_launch(fake):
    kernel = lw.kernel(saxpy)
    arguments = 2.0, DeviceArray(np.zeros(64, "f4")), DeviceArray(np.zeros(64, "f4"))
    for _ in range(REPEATS):
        for blocks, expected in ((100_001, 25_001), (101, 101), (40_000, 10_000)):
            kernel[blocks, 256](*arguments)
            assert fake.launches[-1].sizes == [expected, 1, 1, 256, 1, 1]
    assert is_native(lambda: kernel[100_001, 256](*arguments))
    kernel.with_options(merge=1)[100_001, 256](*arguments)
    assert fake.launches[-1].sizes[0] == 100_001


def test_the_simulator_finds_a_race_between_threads_that_a_gpu_would_merge(monkeypatch):
    monkeypatch.setattr("lanewise.passes.merging._MANY_THREADS", 1)

    @lw.kernel
    def pairs(x):
        i = gpu.global_id(0)
        x[i] = i
        if i == 1:
            x[0] += 1

    assert merged_for(pairs.function, (1024,), np.zeros(1024)).program.merging.lanes > 1
    with pytest.raises(lw.KernelError, match="race"):
        pairs.on("sim:sm_90a")[4, 256](np.zeros(1024))


@pytest.mark.parametrize("function", [stencil, clamped, transpose, column_sums])
@pytest.mark.parametrize("shape", [(2100, 2048), (4099, 1031), (20_000, 300), (700_001, 7)])
def test_large_launches_agree_with_the_cpu(cuda, function, shape):
    x, kernel = rng.integers(0, 100, shape).astype(np.int32), lw.kernel(function)
    blank = np.full(shape[::-1] if function is transpose else shape, -1, np.int32)
    kernel.over(shape[::-1])(x, expected := blank.copy())
    grid = lw.cdiv(shape[1], 32), lw.cdiv(shape[0], 32)
    for launch in (kernel.on(cuda).over(shape[::-1]), kernel.on(cuda)[grid, (32, 32)]):
        launch(x, out := blank.copy())
        np.testing.assert_array_equal(out, expected)

"""Uninitialised, out-of-range and misaligned accesses, and code that the simulator cannot run."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, nvgpu


def test_an_uninitialised_shared_read(portable, reported):
    @portable
    def last(out, filled):
        t, staged = gpu.thread_id(0), gpu.shared(64, np.int32)
        if t < filled[gpu.block_id(0)]:
            staged[t] = t
        gpu.barrier()
        out[gpu.global_id(0)] = staged[63 - t]

    out = np.zeros(128, np.int32)
    last[2, 64](out, np.array([64, 64]))
    assert out.tolist() == 2 * list(range(63, -1, -1))
    problem = "Thread 0 of block 1 reads uninitialised shared memory: byte 252"
    reported(last[2, 64], (out, np.array([64, 63])), problem, "= staged[63 - t]")


def test_an_atomic_on_a_counter_that_was_never_zeroed(portable, reported):
    @portable
    def count():
        gpu.atomic_add(gpu.shared(1, np.int32), 0, 1)

    reported(count[1, 32], (), "uninitialised shared memory", "gpu.atomic_add")


def in_global(x, index):
    x[index] = 1


def in_shared(x, index):
    first, second = gpu.shared(8, np.int32), gpu.shared(8, np.int32)
    second[0] = 0
    first[index] = 1
    x[0] = second[0]


def in_local(x, index):
    own = gpu.local(8, np.int32)
    own[index] = 1
    x[0] = own[x[1]]


@pytest.mark.parametrize("index", [8, 1000])
@pytest.mark.parametrize(
    ("function", "name"), [(in_global, "`x`"), (in_shared, "the shared"), (in_local, "a local")]
)
def test_an_unchecked_index_out_of_range(portable, reported, function, name, index):
    launch = portable(function, boundscheck=False)[1, 1]
    problem = f"out of bounds: 4 bytes at byte {4 * index:,} of {name}"
    reported(launch, (np.zeros(8, np.int32), index), problem, "32 bytes", "[index] = 1")


def test_a_checked_index_is_reported_as_on_a_gpu_and_the_device_stays_usable(portable, reported):
    launch, x = portable(in_global)[1, 1], np.zeros(8, np.int32)
    reported(launch, (x, 8), "index 8 is out of bounds", "x[index] = 1")
    launch(x, -1)
    assert x.tolist() == [0] * 7 + [1]


def test_a_misaligned_copy(simulated, reported):
    def fetch(x, out, start):
        staged = gpu.shared(4, np.float32)
        nvgpu.cp_async(staged, x[start:])
        nvgpu.cp_async_commit()
        nvgpu.cp_async_wait()
        out[:] = staged

    launch = simulated(fetch, boundscheck=False)[1, 1]
    x, out = np.arange(16, dtype=np.float32), np.zeros(4, np.float32)
    launch(x, out, 4)
    assert out.tolist() == [4, 5, 6, 7]
    reported(launch, (x, out, 5), "misaligned", "multiple of 16, and is 4 past", "nvgpu.cp_async(")


def test_inline_assembly_is_refused(simulated, reported):
    @simulated
    def mask(out):
        out[0] = nvgpu.asm("activemask.b32 %0;", returns=lw.uint32)

    texts = "The simulator cannot run inline assembly", "activemask", "Run the kernel on a GPU"
    reported(mask[1, 1], (np.zeros(1, np.uint32),), *texts, error=lw.LaunchError)


def test_linked_code_is_refused(simulated, reported):
    source = lw.CudaSource('extern "C" __device__ float twice(float x) { return 2 * x; }')
    twice = lw.extern("twice", lw.float32, [lw.float32], link=[source])

    @simulated
    def double(x):
        x[0] = twice(x[0])

    texts = "The simulator cannot run linked code", "twice(x[0])"
    reported(double[1, 1], (np.ones(1, np.float32),), *texts, error=lw.LaunchError)

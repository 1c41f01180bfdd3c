import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from lanewise.passes import lockstep


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.float32, np.complex128])
def test_reverse_through_shared_memory(kernel, dtype):
    @kernel
    def reverse(x):
        staged, t = gpu.shared(100, x.dtype), gpu.thread_id(0)
        staged[t] = x[gpu.global_id(0)]
        gpu.barrier()
        x[gpu.global_id(0)] = staged[-1 - t]

    x = (np.arange(300) % 7).astype(dtype)
    expected = x.reshape(3, 100)[:, ::-1].flatten()
    reverse[3, 100](x)
    assert np.array_equal(x, expected)


def test_transpose_in_tiles(kernel):
    @kernel
    def transpose(x, out):
        tile, i, j = gpu.shared((12, 13), np.float32), gpu.thread_id(1), gpu.thread_id(0)
        top, left = gpu.block_id(1) * 12, gpu.block_id(0) * 12
        if top + i < x.shape[0] and left + j < x.shape[1]:
            tile[i, j] = x[top + i, left + j]
        gpu.barrier()
        if left + i < out.shape[0] and top + j < out.shape[1]:
            out[left + i, top + j] = tile[j, i]

    x, out = np.arange(600, dtype=np.float32).reshape(20, 30), np.zeros((30, 20), np.float32)
    transpose[(3, 2), (12, 12)](x, out)
    assert np.array_equal(out, x.T)


def test_barriers_in_a_loop(kernel):
    @kernel
    def tree(x, out):
        partial, t = gpu.dynamic_shared(np.int64), gpu.thread_id(0)
        partial[t] = x[gpu.global_id(0)]
        step = gpu.block_dim(0) // 2
        while step > 0:
            gpu.barrier()
            if t < step:
                partial[t] += partial[t + step]
            step //= 2
        if t == 0:
            out[gpu.block_id(0)] = partial[0]

    for threads in (1, 4, 64, 1024):
        x, out = np.arange(5 * threads) ** 2, np.zeros(5, np.int64)
        tree[5, threads, None, 8 * threads](x, out)
        assert np.array_equal(out, x.reshape(5, -1).sum(1))


def test_branches_and_returns_before_a_barrier(kernel):
    @kernel
    def gather(out):
        seen, t = gpu.shared(96, np.int32), gpu.thread_id(0)
        if t % 3 == 0:
            seen[t] = t
        elif t % 3 == 1:
            seen[t] = 2 * t
        else:
            seen[t] = -t
            return
        if 32 <= t < 64:
            return
        gpu.barrier()
        for k in range(96):
            out[t, k] = seen[k]

    out, t = np.zeros((96, 96), np.int32), np.arange(96)
    gather[1, 96](out)
    stays = (t % 3 != 2) & (t // 32 != 1)
    assert np.array_equal(out, np.outer(stays, t * np.array([1, 2, -1])[t % 3]))


def test_threads_drop_out_of_a_loop_of_barriers(place):
    @lw.kernel
    def relay(out):
        baton, t = gpu.shared(1, np.int32), gpu.thread_id(0)
        for turn in range(t + 1):
            if turn == t:
                out[t] = baton[0] if t else 0
                baton[0] = out[t] + t
            gpu.barrier()

    out = np.zeros(70, np.int32)
    relay.on(place)[1, 70](out)
    assert out.tolist() == [sum(range(t)) for t in range(70)]


def test_a_barrier_in_each_arm(place, monkeypatch):
    # The simulator takes this for a mistake, unless it is not told where lanes wait.
    set_state = lockstep._Turns.set_state
    monkeypatch.setattr(lockstep._Turns, "set_state", lambda self, to, **_: set_state(self, to))

    @lw.kernel
    def swap(out):
        values, t = gpu.shared(64, np.int32), gpu.thread_id(0)
        if t % 2:
            values[t] = t
            gpu.barrier()
            out[t] = values[63 - t]
        else:
            values[t] = -t
            gpu.barrier()
            out[t] = 2 * values[63 - t]

    out = np.zeros(64, np.int32)
    swap.on(place)[1, 64](out)
    assert out.tolist() == [t - 63 if t % 2 else 2 * (63 - t) for t in range(64)]


def test_static_and_dynamic_shared_memory_up_to_the_limit(place):
    @lw.kernel
    def fill(out):
        fixed, rest, t = gpu.shared(64, np.int32), gpu.dynamic_shared(np.uint8), gpu.thread_id(0)
        fixed[t] = 1000
        for k in range(t, len(rest), 64):
            rest[k] = 7
        gpu.barrier()
        out[t] = fixed[63 - t] + rest[t] + rest[-1 - t] + len(rest)

    out = np.zeros(64, np.int64)
    with pytest.raises(lw.LaunchError, match=r"has [\d,]+: 256 for int32\[64\]") as caught:
        fill.on(place)[1, 64, None, 1 << 30](out)
    limit = int(str(caught.value).split(" has ")[1].split(":")[0].replace(",", ""))
    for size in (48 * 1024, limit - 256):
        fill.on(place)[2, 64, None, size](out)
        assert (out == 1014 + size).all()
    with pytest.raises(lw.LaunchError, match=f"needs {limit + 1:,} bytes"):
        fill.on(place)[1, 64, None, limit - 255](out)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex64])
def test_local_arrays_are_private(kernel, dtype):
    @kernel
    def tally(keys, out):
        counts, i = gpu.local((2, 4), out.dtype), gpu.global_id(0)
        counts[:] = 0
        for key in keys[i]:
            counts[key % 2, key // 2] += 1
        gpu.barrier()
        for key in range(8):
            out[i, key] = counts.T[key // 2][key % 2]

    keys, out = np.random.default_rng(0).integers(0, 8, (90, 20)), np.zeros((90, 8), dtype)
    tally[2, 45](keys, out)
    assert np.array_equal(out, [np.bincount(row, minlength=8) for row in keys])


def test_a_large_local_array(place):
    @lw.kernel
    def spread(out):
        scratch, i = gpu.local(20_000, np.int32), gpu.global_id(0)
        for k in range(len(scratch)):
            scratch[k] = k + i
        out[i] = scratch[i * 100]

    out = np.zeros(64, np.int32)
    spread.on(place)[2, 32](out)
    assert np.array_equal(out, np.arange(64) * 101)


def test_a_thread_fails_while_others_wait(kernel):
    @kernel
    def total(x, out):
        staged, t = gpu.shared(128, np.float32), gpu.thread_id(0)
        staged[t] = x[t]
        gpu.barrier()
        out[t] = gpu.block_sum(staged[127 - t])

    x, out = np.ones(128, np.float32), np.zeros(128, np.float32)
    with pytest.raises(lw.KernelError, match=r"index 127 is out of bounds.*\(127,\)"):
        total[2, 128](x[:-1], out)
    total[2, 128](x, out)
    assert (out == 128).all()


def test_shared_arrays_are_checked(kernel):
    @kernel
    def overrun(out):
        staged = gpu.shared(32, np.float32)
        staged[gpu.thread_id(0)] = 1
        out[0] = staged[0]

    with pytest.raises(lw.KernelError, match="index 32 is out of bounds"):
        overrun[1, 33](np.zeros(1, np.float32))

"""cp.async, TMA, tensor maps and the ring."""

import numpy as np
import pytest
from operand_kit import copy_by_hand, small_integers

import lanewise as lw
from lanewise import gpu, nvgpu


def numbered(shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) % 251 + 1).astype(dtype).reshape(shape)


def window(array, start, shape):
    """The part of `array` at `start`, with zeros for what lies outside."""
    padded = np.pad(array, 300)
    return padded[tuple(slice(300 + s, 300 + s + n) for s, n in zip(start, shape, strict=True))]


@pytest.mark.parametrize("run", [1, 2, 4])
def test_cp_async_with_groups(hopper, run):
    @lw.kernel
    def reverse(x, out):
        i, staged = gpu.thread_id(0), gpu.shared((2, 32, run), lw.float32)
        for half in (0, 1):
            nvgpu.cp_async(staged[half, i], x[(32 * half + i) * run :])
            nvgpu.cp_async_commit()
        for half in (0, 1):
            nvgpu.cp_async_wait(pending=1 - half)
            gpu.barrier()
            out[half, i] = staged[half, 31 - i]

    x, out = numbered((61 * run - 1,)), np.full((2, 32, run), -1, np.float32)
    reverse.on(hopper)[1, 32](x, out)
    assert (out[:, ::-1].ravel() == window(x, (0,), (64 * run,))).all()


def test_cp_async_arrives_at_an_mbarrier(hopper):
    @lw.kernel
    def reverse(x, out):
        i, staged, done = (
            gpu.thread_id(0),
            gpu.shared((64, 4), lw.float32),
            nvgpu.mbarriers(1, 64)[0],
        )
        nvgpu.cp_async(staged[i], x[i])
        nvgpu.cp_async_arrive(done)
        done.wait(0)
        out[i] = staged[63 - i]

    x, out = numbered((64, 4)), np.zeros((64, 4), np.float32)
    reverse.on(hopper)[1, 64](x, out)
    assert (out == x[::-1]).all()


def fetch(tile, source, start):
    arrived = nvgpu.mbarriers(1)[0]
    if gpu.thread_id(0) == 0:
        arrived.arrive(expect=tile.nbytes)
        nvgpu.tma_load(tile, source, start, arrived)
    arrived.wait(0)


@lw.kernel
def load_tile(
    x,
    out,
    start,
    shape: lw.Const[tuple],
    swizzle: lw.Const[bool] = False,
    flip: lw.Const[bool] = False,
):
    tile = (
        gpu.shared(shape[::-1], x.dtype, swizzle).T if flip else gpu.shared(shape, x.dtype, swizzle)
    )
    fetch(tile, x, start)
    copy_by_hand(out, tile)


@pytest.mark.parametrize(
    ("dtype", "shape", "swizzle"),
    [
        (lw.float32, (8, 12), False),
        (lw.float16, (16, 16), True),
        (lw.uint8, (24, 64), True),
        (lw.bfloat16, (32, 64), True),
        (lw.float64, (9, 16), True),
    ],
)
def test_tma_load(hopper, dtype, shape, swizzle):
    x, out = numbered((40, 80), dtype), np.zeros(shape, dtype)
    for start in [(0, 0), (3, 16), (-2, -16), (35, 64), (100, 0)]:
        load_tile.on(hopper)[1, 64](x, out, start, shape, swizzle)
        assert (out == window(x.astype(float), start, shape)).all()


def test_tma_takes_transposed_strided_and_empty_arrays(hopper):
    x, out = numbered((3, 20, 32)), np.zeros((8, 16), np.float32)
    load_tile.on(hopper)[1, 64](x, out, (2, 15, 8), (8, 16))
    assert (out == window(x[2], (15, 8), (8, 16))).all()
    load_tile.on(hopper)[1, 64](x[1, ::2, :24].T, out, (20, 1), (8, 16), flip=True)
    assert (out == window(x[1, ::2, :24].T, (20, 1), (8, 16))).all()
    load_tile.on(hopper)[1, 64](x[0, :0], out, (0, 0), (8, 16))
    assert not out.any()


@lw.kernel
def store_tile(x, out, start, reduce: lw.Const[str] = None):
    tile = gpu.shared((8, 64 // x.itemsize), x.dtype, swizzle=True)
    copy_by_hand(tile, x)
    nvgpu.proxy_fence()
    gpu.barrier()
    if gpu.warp_id() == 1 and nvgpu.elect():
        nvgpu.tma_store(out, start, tile, reduce)
        nvgpu.tma_commit()
        nvgpu.tma_wait()


@pytest.mark.parametrize(
    ("dtype", "reduce", "combine"),
    [
        (lw.float32, None, lambda old, new: new),
        (lw.float32, "add", np.add),
        (lw.bfloat16, "add", np.add),
        (lw.float16, "max", np.maximum),
        (lw.int32, "min", np.minimum),
        (lw.int32, "xor", np.bitwise_xor),
        (lw.uint64, "add", np.add),
        (lw.uint32, "and", np.bitwise_and),
        (lw.uint64, "or", np.bitwise_or),
        (lw.int64, "max", np.maximum),
        (lw.uint64, "min", np.minimum),
        (lw.int32, "add", np.add),
    ],
)
def test_tma_store_and_reduce(hopper, dtype, reduce, combine):
    width = 64 // np.dtype(dtype).itemsize
    x, out = small_integers((8, width), dtype), small_integers((10, width), dtype)
    expected = out.copy()
    expected[5:, width // 2 :] = combine(out[5:, width // 2 :], x[:5, : width // 2])
    store_tile.on(hopper)[1, 64](x, out, (5, width // 2), reduce)
    assert (out == expected).all()


def test_tma_multicast(hopper):
    @lw.kernel(cluster=4)
    def spread(x, out):
        tile, arrived = gpu.shared((4, 8, 8), lw.float32), nvgpu.mbarriers(1)[0]
        rank = nvgpu.cluster_rank()
        if gpu.thread_id(0) == 0:
            arrived.arrive(expect=tile.nbytes)
            nvgpu.tma_load(
                tile[rank], x, (8 * rank, 8 * nvgpu.cluster_id(0)), arrived, multicast=True
            )
        arrived.wait(0)
        copy_by_hand(out[gpu.block_id(0)], tile.reshape(32, 8))
        nvgpu.cluster_barrier()

    x, out = numbered((32, 16)), np.zeros((8, 32, 8), np.float32)
    spread.on(hopper)[8, 32](x, out)
    assert (out[:4] == x[:, :8]).all() and (out[4:] == x[:, 8:]).all()


def test_tensormap_replace(hopper):
    @lw.kernel
    def ragged(x, y, bounds, maps, out):
        block, tile = gpu.block_id(0), gpu.shared((8, 16), lw.float32, swizzle=True)
        part = y[bounds[block] : bounds[block + 1], 4:16]
        fetch(tile, nvgpu.tensormap_replace(nvgpu.tensor_map(x, tile), part, maps[block]), (0, 0))
        copy_by_hand(out[block], tile)

    raw = np.zeros(3 * 128, np.uint8)
    maps = raw[-raw.ctypes.data % 128 :][:256].reshape(2, 128)
    y, out = numbered((20, 24)), np.zeros((2, 8, 16), np.float32)
    ragged.on(hopper)[2, 32](np.zeros((8, 16), np.float32), y, np.array([1, 4, 20]), maps, out)
    assert (out[0] == window(y[1:4, 4:16], (0, 0), (8, 16))).all()
    assert (out[1] == window(y[4:, 4:16], (0, 0), (8, 16))).all()


@lw.kernel
def pipelined_sums(x, out, stages: lw.Const[int]):
    ring = gpu.ring(gpu.shared((stages, 8, 32), x.dtype, swizzle=True))
    steps, i = lw.cdiv(len(x), 8), gpu.thread_id(0)
    total = 0.0
    for step in range(steps + stages - 1):
        if step < steps:
            ring.load(step, ring.acquire(step), x, (8 * step, 0))
            ring.commit(step)
        if step >= stages - 1:
            total += ring.wait(step - stages + 1)[:, i % 32].sum()
            ring.release(step - stages + 1)
    out[i] = total


@lw.kernel
def specialised_sums(x, out, stages: lw.Const[int], producers: lw.Const[int] = 1):
    ring = gpu.ring(
        gpu.shared((stages, 8, 32), x.dtype, swizzle=True), producers=producers, consumers=64
    )
    steps, i = lw.cdiv(len(x), 8), gpu.thread_id(0)
    if i < 64:
        total = 0.0
        for step in range(steps):
            total += ring.wait(step)[:, i % 32].sum()
            ring.release(step)
        out[i] = total
    elif i < 64 + producers:
        for step in range(steps):
            ring.load(step, ring.acquire(step), x, (8 * step, 0))
            ring.commit(step)


def check_sums(launch):
    """With no step, one, and one fewer and more than the three stages, and unaligned."""
    whole = numbered((70, 32))
    for x in (
        whole[:0],
        whole[:5],
        whole[:16],
        whole[:24],
        whole[:31],
        whole[:, :30],
        whole[:, 1:],
    ):
        out = np.full(64, -1, np.float32)
        launch(x, out)
        assert (out == np.tile(window(x.sum(0), (0,), (32,)), 2)).all()


def test_a_ring_as_a_pipeline(hopper):
    check_sums(lambda x, out: pipelined_sums.on(hopper)[1, 64](x, out, 3))


@pytest.mark.parametrize("older", ["cpu", "sim:sm_75", "sim:sm_80"])
def test_a_ring_as_a_pipeline_elsewhere(older):
    check_sums(lambda x, out: pipelined_sums.on(older)[1, 64](x, out, 3))


@pytest.mark.parametrize("producers", [1, 32])
def test_a_ring_between_warps(hopper, producers):
    check_sums(lambda x, out: specialised_sums.on(hopper)[1, 96](x, out, 3, producers))


def test_a_ring_picks_the_best_copy():
    def features(kernel, target):
        types = lw.Array[lw.float32, 2], lw.Array[lw.float32, 1]
        return lw.compile(kernel, *types, 3, target=target).features

    assert "cp_async_bulk_tensor" in features(specialised_sums, "sm_90")
    assert "cp_async" in features(pipelined_sums, "sm_80")
    assert not features(pipelined_sums, "sm_75")
    with pytest.raises(lw.UnsupportedFeature, match="mbarrier"):
        features(specialised_sums, "sm_75")


def test_a_misaligned_copy_is_an_error_and_not_a_crash(hopper):
    x, out = numbered((40, 80)), np.zeros((8, 16), np.float32)
    with pytest.raises(lw.KernelError, match="aligned to 16 bytes"):
        load_tile.on(hopper)[1, 64](x, out, (0, 1), (8, 16))
    load_tile.on(hopper)[1, 64](x, out, (0, 4), (8, 16))
    assert (out == x[:8, 4:20]).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, tile: fetch(tile, x[1:], (0, 0)), "whole array"),
        (lambda x, tile: fetch(tile, x.T, (0, 0)), "same axis"),
        (lambda x, tile: fetch(tile[:, :8], x, (0, 0)), "must be dense"),
        (lambda x, tile: fetch(tile, x, (0,)), "2 axes"),
        (lambda x, tile: fetch(tile, x, (0, 3)), "aligned to 16 bytes"),
        (lambda x, tile: fetch(gpu.shared((300, 4), x.dtype), x, (0, 0)), "pass 256"),
        (lambda x, tile: fetch(gpu.shared((8, 8), lw.int32), x, (0, 0)), "cannot copy between"),
        (lambda x, tile: nvgpu.tma_load(tile, x, (0, 0), nvgpu.mbarriers(2)), "One mbarrier"),
        (lambda x, tile: nvgpu.tma_store(x, (0, 0), tile, "min"), "It has add"),
        (lambda x, tile: nvgpu.cp_async(tile[0], x[0]), "4, 8 or 16"),
        (lambda x, tile: nvgpu.cp_async_wait(x.shape[0]), "compile time"),
        (lambda x, tile: gpu.ring(tile, gpu.shared((3, 4), x.dtype)), "first axis"),
    ],
)
def test_refusals(body, message):
    def kernel(x):
        body(x, gpu.shared((8, 16), lw.float32))

    with pytest.raises(lw.CompileError, match=message) as caught:
        lw.compile(kernel, lw.Array[lw.float32, 2], target="sm_90a")
    assert "lambda x" in str(caught.value)

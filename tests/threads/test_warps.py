import ml_dtypes
import numpy as np
import pytest

from lanewise import gpu

DTYPES = [
    *(np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64),
    *(np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
    *(np.float32, np.float64, np.complex64, np.complex128),
]


def bits(flags):
    return sum(1 << lane for lane, flag in enumerate(flags) if flag)


def test_shuffles_keep_the_bits_of_every_dtype(kernel):
    @kernel
    def exchange(arrays):
        t = gpu.thread_id(0)
        for x in arrays:
            x[t] = gpu.shuffle_xor(x[t], 5)

    random = np.random.default_rng(1)
    arrays = [np.frombuffer(random.bytes(1024), dtype)[:64].copy() for dtype in DTYPES[1:]]
    arrays.append(random.random(64) < 0.5)
    expected = [x[np.arange(64) ^ 5].tobytes() for x in arrays]
    exchange[1, 64](tuple(arrays))
    assert [x.tobytes() for x in arrays] == expected


def test_each_kind_of_shuffle(kernel, warp):
    @kernel
    def move(out, distance):
        t = gpu.thread_id(0)
        out[0, t] = gpu.shuffle(t, distance)
        out[1, t] = gpu.shuffle(t, t * 7 + distance)
        out[2, t] = gpu.shuffle_up(t, distance)
        out[3, t] = gpu.shuffle_down(t, distance)
        out[4, t], out[5, t] = gpu.shuffle_xor((t, -t), distance)
        out[6, t] = gpu.shuffle_up(t, 3) + gpu.shuffle_down(t, 2) + gpu.shuffle(4, t)

    t = np.arange(2 * warp)
    lane, out = t % warp, np.zeros((7, 2 * warp), np.int64)
    for distance in (0, 1, 13, warp - 1):
        move[1, 2 * warp](out, distance)
        assert np.array_equal(out[0], t - lane + distance)
        assert np.array_equal(out[1], t - lane + (t * 7 + distance) % warp)
        assert np.array_equal(out[2], np.where(lane >= distance, t - distance, t))
        assert np.array_equal(out[3], np.where(lane + distance < warp, t + distance, t))
        assert np.array_equal(out[4:6], [t ^ distance, -(t ^ distance)])
        assert np.array_equal(out[6], 2 * t - 3 * (lane >= 3) + 2 * (lane < warp - 2) + 4)


def test_votes_leave_out_returned_and_missing_lanes(kernel, warp):
    @kernel
    def vote(stays, flags, out):
        t = gpu.thread_id(0)
        if not stays[t]:
            return
        out[t, :] = gpu.ballot(flags[t]), gpu.any(flags[t]), gpu.all(flags[t]), gpu.ballot(True)

    random = np.random.default_rng(2)
    count, second, third = 3 * warp + 14, slice(warp, 2 * warp), slice(2 * warp, 3 * warp)
    stays, flags = random.random(count) < 0.7, random.random(count) < 0.5
    flags[second], flags[third] = stays[second], ~stays[third]
    out = np.zeros((count, 4), np.uint64)
    vote[1, count](stays, flags, out)
    for t in np.flatnonzero(stays):
        here, said = (each[t // warp * warp :][:warp] for each in (stays, flags))
        assert out[t].tolist() == [
            bits(here & said),
            said[here].any(),
            said[here].all(),
            bits(here),
        ]


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.int64])
def test_match(kernel, warp, dtype):
    @kernel
    def group(keys, out):
        t = gpu.thread_id(0)
        if t % 5:
            out[t] = gpu.match(keys[t])

    keys = np.random.default_rng(3).choice([0, 1, -1, 2**32, 2**32 + 1], 90).astype(dtype)
    out, takes_part = np.zeros(90, np.uint64), np.arange(90) % 5 != 0
    group[1, 90](keys, out)
    for t in np.flatnonzero(takes_part):
        assert out[t] == bits((takes_part & (keys == keys[t]))[t // warp * warp :][:warp])


def test_sync_warp_orders_shared_memory(kernel):
    @kernel
    def rotate(out):
        ring, t = gpu.shared(32, np.int32), gpu.thread_id(0)
        ring[t] = t
        for _ in range(5):
            gpu.sync_warp()
            value = ring[(t + 1) % 32]
            gpu.sync_warp()
            ring[t] = value
        out[t] = ring[t]

    out = np.zeros(32, np.int32)
    rotate[1, 32](out)
    assert np.array_equal(out, (np.arange(32) + 5) % 32)


def test_lanes_part_and_meet_again(kernel):
    def search(t, out):
        for trip in range(6):
            if t % 4 == trip:
                continue
            if t % 7 == trip:
                break
            if t % 11 == trip:
                return trip
            out[t, trip] = gpu.ballot(True)
        out[t, 6] = gpu.ballot(True)
        return -1

    @kernel
    def record(out):
        t = gpu.thread_id(0)
        found = search(t, out)
        out[t, 7] = gpu.ballot(found >= 0)

    out, t = np.zeros((32, 8), np.uint64), np.arange(32)
    record[1, 32](out)
    looping, returned = np.ones(32, bool), np.zeros(32, bool)
    for trip in range(6):
        here = looping & (t % 4 != trip)
        breaks = here & (t % 7 == trip)
        returned |= here & ~breaks & (t % 11 == trip)
        looping &= ~breaks & ~returned
        assert np.array_equal(out[:, trip], (here & looping) * bits(here & looping))
    assert np.array_equal(out[:, 6], ~returned * bits(~returned))
    assert (out[:, 7] == bits(returned)).all()

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu

WORD = 2**32


def philox(seed, first, second=0):
    (b, a), (d, c), (high, low) = (divmod(n % WORD**2, WORD) for n in (first, second, seed))
    for _ in range(10):
        (upper_a, lower_a), (upper_c, lower_c) = (
            divmod(a * 0xD2511F53, WORD),
            divmod(c * 0xCD9E8D57, WORD),
        )
        a, b, c, d = upper_c ^ b ^ low, lower_c, upper_a ^ d ^ high, lower_a
        low, high = (low + 0x9E3779B9) % WORD, (high + 0xBB67AE85) % WORD
    return [a, b, c, d]


def test_the_reference_gives_the_known_answers():
    assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox(-1, -1, -1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


def test_bits(place):
    @lw.kernel
    def draw(seed, counters, out):
        i = gpu.global_id(0)
        out[i, 0, :] = lw.random.bits(seed, counters[i])
        out[i, 1, :] = lw.random.bits(seed, (i, counters[i]))
        out[i, 2, :] = lw.random.bits(-1, (-1, 3))

    counters, out = np.array([0, 1, -1, 2**40 + 3, -(2**63)]), np.zeros((5, 3, 4), np.uint32)
    for seed in (0, 12345, -7, 2**62 + 1, np.uint64(2**64 - 2), np.int32(-3)):
        draw.on(place).over(5)(seed, counters, out)
        for i, n in enumerate(counters.tolist()):
            expected = [philox(int(seed), n), philox(int(seed), i, n), philox(-1, -1, 3)]
            assert out[i].tolist() == expected


@lw.kernel
def sample(out):
    i = gpu.global_id(0)
    out[0, i] = lw.random.uniform(11, i, out.dtype)
    out[1, i] = lw.random.normal(11, (i, 1), out.dtype)
    out[2, i] = lw.random.integers(11, (i, 2), -3, 7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.large
def test_distributions(place, dtype):
    count = 200_000
    out, on_cpu = np.zeros((2, 3, count), dtype)
    sample.on(place).over(count)(out)
    sample.on("cpu").over(count)(on_cpu)
    assert out.tobytes() == on_cpu.tobytes()
    uniform, normal, whole = out.astype(np.float64)
    low, high, _, _ = philox(11, 9)
    wide = dtype is np.float64
    assert uniform[9] == (((high * WORD + low) >> 11) / 2**53 if wide else (low >> 8) / 2**24)
    assert 0 <= uniform.min() < uniform.max() < 1
    assert abs(np.sort(uniform) - np.arange(count) / count).max() < 0.005
    assert [(normal**k).mean() for k in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], abs=0.06)
    assert np.bincount(whole.astype(int) + 3) / count == pytest.approx([0.1] * 10, abs=0.003)
    assert abs(np.corrcoef([uniform, normal, whole, np.roll(uniform, 1)]) - np.eye(4)).max() < 0.01


def test_an_empty_range_of_integers(place):
    @lw.kernel
    def draw(out, high):
        out[0] = lw.random.integers(0, 0, 5, high)

    with pytest.raises(lw.KernelError, match="no integer from 5 up to 5"):
        draw.on(place).over(1)(np.zeros(1, np.int64), 5)

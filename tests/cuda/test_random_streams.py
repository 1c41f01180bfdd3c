"""cuda.random, against xoroshiro128+ in Python's integers."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.cuda import random

WORD = 2**64


@pytest.fixture(autouse=True)
def _at(place, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", place)


def stream_from(a, b):
    while True:
        yield (a + b) % WORD
        b ^= a
        a, b = ((a << 55 | a >> 9) ^ b ^ b << 14) % WORD, (b << 36 | b >> 28) % WORD


@cuda.jit
def draw(states, bits, out):
    i = cuda.grid(1)
    bits[i] = random.xoroshiro128p_next(states, i)
    out[i, 0] = random.xoroshiro128p_uniform_float64(states, i)
    out[i, 1] = random.xoroshiro128p_uniform_float32(states, i)
    out[i, 2] = random.xoroshiro128p_normal_float32(states, i)
    out[i, 3] = random.xoroshiro128p_normal_float64(states, i)


def test_draws_follow_the_generator():
    states = random.create_xoroshiro128p_states(8, seed=3)
    start, bits, out = states.copy_to_host(), np.zeros(8, np.uint64), np.zeros((8, 4))
    draw[1, 8](states, bits, out)
    for state, word, row in zip(start.tolist(), bits, out, strict=True):
        stream = stream_from(*state)
        assert word == next(stream)
        units = [(next(stream) >> 11) / 2**53 for _ in range(6)]
        singles = np.float32(units).tolist()
        assert row[:2].tolist() == [units[0], singles[1]]
        for found, u, v in zip(row[2:], singles[2::2], singles[3::2], strict=True):
            wanted = math.sqrt(-2 * math.log(u)) * math.cos(2 * math.pi * v)
            assert found == pytest.approx(wanted, abs=2e-6)


def test_states_are_a_jump_apart():
    @cuda.jit
    def jump(states):
        random.xoroshiro128p_jump(states, cuda.grid(1))

    states = random.create_xoroshiro128p_states(37, seed=0)
    # The first output of SplitMix64 from a seed of zero.
    assert states.copy_to_host()[0].tolist() == (0xE220A8397B1DCDAF,) * 2
    jump[1, 37](states)
    later = random.create_xoroshiro128p_states(37, seed=0, subsequence_start=1)
    assert states.copy_to_host().tolist() == later.copy_to_host().tolist()
    last = random.create_xoroshiro128p_states(1, 0, subsequence_start=37, stream=cuda.stream())
    cuda.synchronize()
    assert last.copy_to_host()[0] == later.copy_to_host()[-1]


def test_the_host_can_draw_too():
    states = np.zeros(2, random.xoroshiro128p_dtype)
    random.init_xoroshiro128p_state(states, 1, 5)
    stream = stream_from(*states[1].tolist())
    assert [random.xoroshiro128p_next(states, 1) for _ in "ab"] == [next(stream), next(stream)]


def test_too_few_states_are_reported():
    @cuda.jit(debug=True, opt=False)
    def kernel(states):
        random.xoroshiro128p_next(states, cuda.grid(1))

    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        kernel[1, 3](np.ones(2, random.xoroshiro128p_dtype))
    with pytest.raises(lw.CompileError, match="array of random states"):
        kernel[1, 1](np.ones(2))

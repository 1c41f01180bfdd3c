"""Correct kernels give NumPy's results on every simulated chip, and nothing is reported."""

import numpy as np
import pytest

import lanewise as lw
from examples import (
    ampere_gemm,
    histogram,
    mandelbrot,
    matmul,
    nbody,
    reduction,
    scan,
    sparse,
    stencil,
)
from lanewise import gpu

NVIDIA = "sm_75", "sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120"
AMD = "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"


@pytest.fixture(params=[*NVIDIA, *AMD])
def chip(request):
    return f"sim:{request.param}"


def integers(shape, dtype, below=8):
    """Sums and products of these are exact, in any order."""
    return np.random.default_rng(0).integers(0, below, shape).astype(dtype)


def test_histogram(chip):
    data = integers(3000, np.uint8, 256)
    assert np.array_equal(histogram.histogram(data, chip), np.bincount(data, minlength=256))


def test_reduction(chip):
    values = integers(3000, np.float32)
    assert reduction.total(values, chip) == values.sum()


def test_scan(chip):
    values = integers(1000, np.int64)
    assert np.array_equal(scan.cumsum(values, chip), values.cumsum())


def test_matmul(chip):
    a, b = integers((20, 37), np.float32), integers((37, 35), np.float32)
    assert np.array_equal(matmul.matmul(a, b, chip), a @ b)


def test_sparse(chip):
    dense, x = integers((19, 150), np.float32, 3), integers(150, np.float32)
    assert np.array_equal(sparse.product(*sparse.compress(dense), x, chip), dense @ x)


def test_stencil(chip):
    plate = integers((11, 40), np.float32)
    expected = plate.copy()
    expected[1:-1, 1:-1] = (
        plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
    ) / 4
    assert np.array_equal(stencil.simulate(plate, 1, chip, rate=0.25), expected)


def test_mandelbrot(chip):
    """Three steps from multiples of a quarter are exact in float32."""
    counts = np.zeros((9, 13), np.int32)
    mandelbrot.escape.on(chip)[mandelbrot.geometry(9, 13)](counts, -2.0, 1.0, 0.25, 3)
    for (y, x), count in np.ndenumerate(counts):
        c = complex(-2 + x / 4, 1 - y / 4)
        inside = [z.real**2 + z.imag**2 <= 4 for z in (c, c * c + c, (c * c + c) ** 2 + c)]
        assert count == [*inside, False].index(False)


def test_nbody(chip):
    bodies = np.random.default_rng(0).random((40, 4))
    apart = bodies[None, :, :3] - bodies[:, None, :3]
    strength = bodies[:, 3] * ((apart**2).sum(axis=2) + nbody.SOFTENING) ** -1.5
    expected = (strength[..., None] * apart).sum(axis=1)
    np.testing.assert_allclose(nbody.accelerations(bodies, chip), expected, rtol=1e-12)


@pytest.mark.parametrize("chip", ["sim:sm_80", "sim:sm_89", "sim:sm_100a", "sim:sm_120"])
def test_the_ampere_gemm(chip):
    a, b = integers((130, 264), np.float16, 3), integers((40, 264), np.float16, 3)
    assert np.array_equal(ampere_gemm.matmul(a, b, chip), a.astype(int) @ b.astype(int).T)


def test_a_chip_refuses_what_it_lacks():
    a = np.zeros((16, 16), np.float16)
    with pytest.raises(lw.UnsupportedFeature, match="sm_75"):
        ampere_gemm.matmul(a, a, "sim:sm_75")


def test_tickets_and_a_lock(chip):
    @lw.kernel
    def queue(counters, order, total):
        order[gpu.atomic_add(counters, 0, 1)] = gpu.global_id(0)
        while gpu.atomic_cas(counters, 1, 0, 1) != 0:
            pass
        gpu.fence()
        total[0] += gpu.global_id(0)
        gpu.fence()
        gpu.atomic_store(counters, 1, 0)

    order, total = np.zeros(70, np.int32), np.zeros(1, np.int32)
    queue.on(chip)[2, 35](np.zeros(2, np.int32), order, total)
    assert sorted(order) == list(range(70)) and total[0] == sum(range(70))


def test_a_grid_barrier(chip):
    @lw.kernel
    def rotate(x):
        i = gpu.global_id(0)
        for _ in range(3):
            value = x[i - 51]
            gpu.grid_barrier()
            x[i] = value
            gpu.grid_barrier()

    x = np.arange(250)
    rotate.on(chip)[5, 50](x)
    assert np.array_equal(x, np.roll(np.arange(250), 3 * 51))

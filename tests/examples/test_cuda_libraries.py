"""The examples that link NVIDIA's libraries."""

import numpy as np
import pytest

import lanewise as lw
from examples.cuda_libraries import block_sort, fft


@pytest.fixture
def mathdx():
    if fft.mathdx() is None:
        pytest.skip(fft.MISSING)


def test_block_sort_compiles():
    compiled = lw.compile(block_sort.sort_rows, lw.Array[lw.int32, 2], target="sm_90a")
    assert compiled.resources.shared_bytes >= 4 * block_sort.ROW
    assert "call" not in compiled.asm


def test_block_sort(cuda):
    rows = np.random.default_rng(0).integers(-(2**31), 2**31, (5, block_sort.ROW), np.int32)
    np.testing.assert_array_equal(block_sort.sorted_rows(rows), np.sort(rows))


def test_low_pass_compiles(mathdx):
    compiled = lw.compile(fft.low_pass, lw.Array[lw.complex64, 2], int, target="sm_90a")
    assert compiled.resources.spill_bytes == 0


def test_low_pass(cuda, mathdx):
    signals = np.random.default_rng(0).standard_normal((3, 2 * fft.SIZE)).view(np.complex128)
    kept = abs(np.fft.fftfreq(fft.SIZE, 1 / fft.SIZE)) <= 40
    expected = np.fft.ifft(np.fft.fft(signals) * kept)
    np.testing.assert_allclose(fft.filtered(signals, 40), expected, atol=1e-5)

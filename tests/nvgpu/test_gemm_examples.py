"""The two matrix products that are written by hand."""

import numpy as np
import pytest
from operand_kit import product, small_integers

import lanewise as lw
from examples import ampere_gemm, hopper_gemm


def check(matmul, place, m, n, k, dtype):
    a, b = small_integers((m, k), dtype), small_integers((n, k), dtype, seed=1)
    assert (matmul(a, b, place) == product(a, b.T).astype(dtype)).all()


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype"),
    [
        (256, 256, 64, lw.bfloat16),
        (300, 264, 328, lw.float16),
        (1, 8, 8, lw.bfloat16),
        (8, 8, 0, lw.float16),
    ],
)
def test_hopper_gemm(hopper, m, n, k, dtype):
    check(hopper_gemm.matmul, hopper, m, n, k, dtype)


def test_hopper_gemm_with_several_tiles_a_block(hopper):
    a, b = small_integers((264, 72), np.float16), small_integers((520, 72), np.float16)
    c = np.zeros((264, 520), np.float16)
    hopper_gemm.gemm.on(hopper)[2, hopper_gemm.THREADS](a, b, c)
    assert (c == product(a, b.T)).all()


def test_ptxas_keeps_the_hopper_gemm_pipelined():
    compiled = lw.compile(hopper_gemm.gemm, *[lw.Array[lw.bfloat16, 2]] * 3, chip="sm_90")
    assert (str(compiled.target), compiled.resources.spill_bytes) == ("sm_90a", 0)
    # A serialised kernel waits after every product. Ours waits in its loop and after it.
    assert compiled.disassembly.count("HGMMA.64x256x16") > compiled.disassembly.count(
        "WARPGROUP.DEPBAR"
    )
    assert "USETMAXREG" in compiled.disassembly


@pytest.mark.parametrize(("m", "n", "k"), [(130, 140, 264), (20, 9, 37)])
def test_ampere_gemm(hopper, m, n, k):
    check(ampere_gemm.matmul, hopper.replace("sm_90a", "sm_80"), m, n, k, lw.bfloat16)


def test_hopper_gemm_is_refused_elsewhere():
    with pytest.raises(lw.UnsupportedFeature) as caught:
        lw.compile(hopper_gemm.gemm, *[lw.Array[lw.bfloat16, 2]] * 3, target="sm_120a")
    assert caught.value.feature == "wgmma_f16"

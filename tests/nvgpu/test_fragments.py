"""The portable fragments and their product."""

import numpy as np
import pytest
from operand_kit import MATRIX_TYPES, product, small_integers, sum_type

import lanewise as lw
from lanewise import gpu
from lanewise.runtime import places
from tests.machine import GPUS

AMD = ["sim:gfx90a", "sim:gfx942", "sim:gfx950", "sim:gfx1100", "sim:gfx1201", *{"hip"} & {*GPUS}]


def lanes(place):
    return places.device(place).target.warp_size


@lw.kernel
def portable_product(a, b, c, tf32: lw.Const[bool] = False):
    row, column = 16 * gpu.block_id(0), 16 * gpu.block_id(1)
    depth = max(32 // a.itemsize, 8)
    total = gpu.load_fragment("c", c, (row, column), (16, 16))
    for k in range(0, a.shape[1], depth):
        left = gpu.load_fragment("a", a, (row, k), (16, depth))
        total = gpu.mma(left, gpu.load_fragment("b", b, (k, column), (depth, 16)), total, tf32=tf32)
    gpu.store_fragment(c, (row, column), total)


def check_portable_product(place, dtype):
    a, b = small_integers((20, 37), dtype), small_integers((19, 37), dtype).T
    c = small_integers((20, 19), sum_type(dtype))
    expected = c + product(a, b)
    portable_product.on(place)[(2, 2), lanes(place)](a, b, c, True)
    assert (c == expected).all()


@pytest.mark.parametrize("dtype", [*MATRIX_TYPES, lw.float64])
def test_the_portable_product_on_hopper(hopper, dtype):
    check_portable_product(hopper, dtype)


@pytest.mark.parametrize("dtype", [lw.float16, lw.bfloat16, lw.int8, lw.float64])
@pytest.mark.parametrize("older", ["cpu", "sim:sm_75", "sim:sm_80", *AMD])
def test_the_portable_product_elsewhere(older, dtype):
    check_portable_product(older, dtype)


@pytest.mark.parametrize("dtype", [lw.float32, lw.uint8, lw.float8_e4m3fn, lw.float8_e5m2fnuz])
@pytest.mark.parametrize("chip", AMD)
def test_types_that_only_some_amd_chips_multiply(chip, dtype):
    check_portable_product(chip, dtype)


@pytest.mark.parametrize(
    ("chip", "dtype", "instruction"),
    [
        ("gfx90a", lw.float64, "v_mfma_f64_16x16x4"),
        ("gfx942", lw.float8_e4m3fnuz, "v_mfma_f32_16x16x32_fp8_fp8"),
        ("gfx942", lw.float8_e4m3fn, "ds_bpermute"),
        ("gfx1100", lw.bfloat16, "v_wmma_f32_16x16x16_bf16"),
    ],
)
def test_the_portable_product_uses_what_an_amd_chip_has(chip, dtype, instruction):
    types = lw.Array[dtype, 2], lw.Array[dtype, 2], lw.Array[sum_type(dtype), 2]
    assert instruction in lw.compile(portable_product, *types, target=chip).asm


@lw.kernel
def chained(a, b, c):
    """Eight columns fill only half of a square instruction."""
    left, right = (
        gpu.load_fragment("a", a, shape=(32, 16)),
        gpu.load_fragment("b", b, shape=(16, 24)),
    )
    again = gpu.mma(left, right)[:, 4:20].map(lambda x: x + 1).astype(a.dtype, role="a")
    gpu.store_fragment(c, (0, 0), gpu.mma(again, right[:, 16:]).astype(np.float64))


@pytest.mark.parametrize("where", [*GPUS, "sim:sm_80", *AMD])
def test_slices_and_new_roles_move_elements_between_lanes(where):
    a, b = small_integers((32, 16), lw.float16), small_integers((16, 24), lw.float16)
    chained.on(where)[1, lanes(where)](a, b, c := np.zeros((32, 8)))
    assert (c == product(product(a, b)[:, 4:20] + 1, b[:, 16:])).all()


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_89", "sm_120"])
def test_the_portable_product_uses_what_a_chip_has(target):
    for dtype, feature in [
        (lw.float16, "mma_f16_m16n8k8"),
        (lw.int8, "mma_int8_m8n8k16"),
        (lw.float64, "mma_f64_m8n8k4"),
        (lw.float8_e5m2, "mma_fp8"),
    ]:
        types = lw.Array[dtype, 2], lw.Array[dtype, 2], lw.Array[sum_type(dtype), 2]
        compiled = lw.compile(portable_product, *types, target=target)
        assert ("mma.sync" in compiled.asm) == lw.target(target).has(feature)
        assert compiled.binary


@pytest.mark.parametrize("tf32", [False, True])
def test_float32_keeps_its_accuracy_unless_asked(hopper, tf32):
    a, c = np.full((16, 16), 1 + 2**-12, np.float32), np.zeros((16, 16), np.float32)
    portable_product.on(hopper)[1, 32](a, np.eye(16, dtype=np.float32), c, tf32)
    assert (c == (1 if tf32 else a)).all()

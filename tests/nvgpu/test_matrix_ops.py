"""ldmatrix, stmatrix, mma.sync and wgmma."""

import numpy as np
import pytest
from operand_kit import MATRIX_TYPES, copy_by_hand, product, small_integers, sum_type

import lanewise as lw
from lanewise import gpu, nvgpu


@lw.kernel
def through_ldmatrix(a, b, c, transposed: lw.Const[bool], swizzle: lw.Const[bool]):
    depth = 64 // a.itemsize
    a_tile = gpu.shared((depth, 32) if transposed else (32, depth), a.dtype, swizzle)
    b_tile = gpu.shared((depth, 32) if transposed else (32, depth), a.dtype, swizzle)
    left, right = (a_tile.T, b_tile) if transposed else (a_tile, b_tile.T)
    copy_by_hand(left, a)
    copy_by_hand(right, b)
    gpu.barrier()
    gpu.store_fragment(c, (0, 0), nvgpu.mma(nvgpu.ldmatrix("a", left), nvgpu.ldmatrix("b", right)))


@pytest.mark.parametrize(
    ("dtype", "transposed", "swizzle"),
    [
        *((each, False, True) for each in MATRIX_TYPES),
        (lw.float16, False, False),
        (lw.bfloat16, True, True),
    ],
)
def test_ldmatrix_and_mma(hopper, dtype, transposed, swizzle):
    depth = 64 // np.dtype(dtype).itemsize
    a, b = small_integers((32, depth), dtype), small_integers((depth, 32), dtype, seed=1)
    c = np.zeros((32, 32), sum_type(dtype))
    through_ldmatrix.on(hopper)[1, 32](a, b, c, transposed, swizzle)
    assert (c == product(a, b)).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_stmatrix(hopper, transposed):
    @lw.kernel
    def through_stmatrix(x, out):
        tile = (
            gpu.shared((24, 16), lw.bfloat16, swizzle=True).T
            if transposed
            else gpu.shared((16, 24), lw.bfloat16)
        )
        nvgpu.stmatrix(tile, gpu.load_fragment("c", x, shape=(16, 24)).map(lambda v: 2 * v))
        gpu.barrier()
        copy_by_hand(out, tile)

    x, out = (
        np.arange(16 * 24, dtype=np.float32).reshape(16, 24) - 200,
        np.zeros((16, 24), np.float32),
    )
    through_stmatrix.on(hopper)[1, 32](x, out)
    assert (out == 2 * x).all()


def tile_for(array, rows, columns, width, dense_rows):
    """A swizzled operand with the contents of `array`, in panels of `width` bytes."""
    outer, inner = (rows, columns) if dense_rows else (columns, rows)
    run = width // array.itemsize
    tile = gpu.shared((inner // run, outer, run), array.dtype, swizzle=True)
    for panel in range(inner // run):
        copy_by_hand(tile[panel], (array if dense_rows else array.T)[:, panel * run :])
    return tile if dense_rows else tile.transpose(0, 2, 1)


@lw.kernel(block=128)
def through_wgmma(a, b, c, shape: lw.Const[tuple], width: lw.Const[int], majors: lw.Const[str]):
    columns, depth = shape
    row = 16 * gpu.warp_id()
    if majors[0] == "r":
        left = gpu.load_fragment("a", a, (row, 0), (16, depth))
    else:
        left = tile_for(a, 64, depth, width, majors[0] == "k")
    right = tile_for(b, depth, columns, width, majors[1] != "k")
    nvgpu.proxy_fence()
    gpu.barrier()
    total = nvgpu.wgmma(left, right, gpu.load_fragment("c", c, (row, 0), (16, columns)))
    gpu.store_fragment(c, (row, 0), nvgpu.wgmma_wait(total))


@pytest.mark.parametrize(
    ("dtype", "columns", "width", "majors"),
    [
        *((each, 48, 128, "kk") for each in MATRIX_TYPES),
        *((each, 16, 64, "rk") for each in (lw.bfloat16, lw.float32, lw.int8, lw.float8_e4m3fn)),
        (lw.float16, 8, 32, "kk"),
        (lw.float16, 256, 128, "kn"),
        (lw.bfloat16, 64, 128, "mk"),
        (lw.float16, 64, 64, "mn"),
        (lw.float16, 32, 32, "mn"),
        (lw.bfloat16, 128, 128, "rn"),
    ],
)
def test_wgmma(hopper, dtype, columns, width, majors):
    depth = 128 // np.dtype(dtype).itemsize
    a, b = small_integers((64, depth), dtype), small_integers((depth, columns), dtype, seed=1)
    c = small_integers((64, columns), sum_type(dtype), seed=2)
    expected = c + product(a, b)
    through_wgmma.on(hopper)[1, 128](a, b, c, (columns, depth), width, majors)
    assert (c == expected).all()


def test_a_result_feeds_the_next_product(hopper):
    @lw.kernel(block=128)
    def twice(x, out):
        tile = tile_for(x, 64, 64, 128, True)
        nvgpu.proxy_fence()
        gpu.barrier()
        first = nvgpu.wgmma_wait(nvgpu.wgmma(tile, tile))
        second = nvgpu.wgmma(first.astype(x.dtype, role="a"), tile, first, accumulate=False)
        gpu.store_fragment(out, (16 * gpu.warp_id(), 0), nvgpu.wgmma_wait(second))

    x, out = small_integers((64, 64), np.float16), np.zeros((64, 64), np.float32)
    twice.on(hopper)[1, 128](x, out)
    assert (out == product(product(x, x), x)).all()


def swizzled(shape, dtype=lw.float16):
    return gpu.shared(shape, dtype, swizzle=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: gpu.store_fragment(x, (0, 0), nvgpu.accumulator(8)), "InFlight"),
        (lambda x: nvgpu.wgmma(gpu.shared((64, 64), lw.float16), swizzled((64, 64))), "swizzled"),
        (
            lambda x: nvgpu.wgmma(swizzled((32, 64)), swizzled((64, 64))),
            r"cannot multiply \(32, 64\)",
        ),
        (
            lambda x: nvgpu.wgmma(swizzled((64, 32), lw.float32), swizzled((32, 32), lw.float32)),
            "dense along K",
        ),
        (
            lambda x: nvgpu.wgmma(swizzled((64, 64)), swizzled((64, 64)), nvgpu.accumulator(8)),
            "accumulator.64",
        ),
        (lambda x: nvgpu.wgmma_wait(nvgpu.accumulator(8), pending=1), "no product is pending"),
        (lambda x: nvgpu.ldmatrix("a", x), "shared memory"),
        (lambda x: nvgpu.ldmatrix("a", gpu.shared((16, 20), lw.float16)[:, :16]), "16 bytes apart"),
        (lambda x: gpu.load_fragment("a", x, shape=(8, 8)), r"multiple of \(16, 8\)"),
        (lambda x: gpu.load_fragment("d", x, shape=(16, 8)), "role"),
        (lambda x: gpu.load_fragment("a", x), "known at compile time"),
        (lambda x: gpu.mma(gpu.zero_fragment((16, 8), x.dtype), x), 'fragment "a"'),
        (lambda x: gpu.zero_fragment((16, 16), x.dtype)[:, 4:8], r"multiple of \(16, 8\)"),
        (lambda x: swizzled((8, 24)), "rows of 48 bytes"),
        (lambda x: nvgpu.setmaxnreg(40), "block="),
    ],
)
def test_refusals(body, message):
    def kernel(x):
        body(x)

    with pytest.raises(lw.CompileError, match=message) as caught:
        lw.compile(kernel, lw.Array[lw.float32, 2], target="sm_90a")
    assert "lambda x" in str(caught.value)

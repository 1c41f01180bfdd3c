"""Tile kernels, against the same tiles in Triton or against cuBLAS."""

from functools import cache, partial

import torch
from torch.nn import functional

import lanewise as lw
from benchmarks.survey import shapes
from benchmarks.survey.arrays import NO_DOUBLES
from benchmarks.survey.cases import NUMBERS, Program
from benchmarks.survey.threads import checked
from examples.tiles import layer_norm, matmul, softmax
from lanewise import gpu, tile

WARPS = 4, 8, 16
# The tiles that a product is tried with, by the bytes of an element, as tuning would.
_PRODUCT_TILES = {
    2: [(128, 256, 64), (128, 128, 64), (64, 64, 64)],
    4: [(128, 128, 16), (64, 64, 32), (32, 32, 32)],
    8: [(128, 128, 16), (64, 64, 16), (32, 32, 32)],
}
_SKINNY, _SIDE, _FEW_TILES = 32, 64, 128


@tile.kernel
def add_transposed(x, y, out, ROWS: lw.Const[int], WIDTH: lw.Const[int]):
    across = lw.cdiv(out.shape[1], WIDTH)
    i, j = gpu.block_id(0) // across * ROWS, gpu.block_id(0) % across * WIDTH
    total = tile.load(x, (i, j), (ROWS, WIDTH)) + tile.load(y, (j, i), (WIDTH, ROWS)).T
    tile.store(out, (i, j), total)


@tile.kernel
def double_matmul(a, b, c, BM: lw.Const[int], BN: lw.Const[int], BK: lw.Const[int]):
    m, n = gpu.block_id(0) * BM, gpu.block_id(1) * BN
    acc = tile.zeros((BM, BN), lw.float64)
    for k in range(0, a.shape[1], BK):
        acc = tile.dot(tile.load(a, (m, k), (BM, BK)), tile.load(b, (k, n), (BK, BN)), acc)
    tile.store(c, (m, n), acc)


def _covering(size):
    return 1 << (size - 1).bit_length()


def _triton(name, blocks, arrays, shape):
    from benchmarks.survey import triton_kernels

    numbers = [*(step for each in arrays for step in each.stride()), *arrays[0].shape]
    launch = partial(getattr(triton_kernels, name)[(blocks,)], *arrays, *numbers, *shape)
    return {f"Triton, {warps} warps": partial(launch, num_warps=warps) for warps in WARPS}


def _triton_rows(name, *arrays):
    rows, width = layer_norm.tile_for(arrays[0].shape[1])
    return _triton(name, lw.cdiv(len(arrays[0]), rows), arrays, (rows, _covering(width)))


@cache
def _with_warps(kernel):
    """As it is, and with each number of warps that Triton is given."""
    return {"": kernel} | {f"{each} warps": kernel.with_options(warps=each) for each in WARPS}


def _softmax(x, out):
    kernels = _with_warps(softmax.softmax_rows)
    ours = {name: partial(softmax.launch, each, x, out) for name, each in kernels.items()}
    return ours, _triton_rows("softmax", x, out)


def _launches(kernel, blocks, *given):
    return {name: partial(each[blocks], *given) for name, each in _with_warps(kernel).items()}


def _layer_norm(x, weight, bias, out):
    saved, shape = x.new_empty((2, len(x)), dtype=torch.float32), layer_norm.tile_for(x.shape[1])
    arrays = x, weight, bias, out, *saved
    ours = _launches(layer_norm.forward, lw.cdiv(len(x), shape[0]), *arrays, 1e-5, *shape)
    return ours, _triton_rows("layer_norm", *arrays)


def _add_transposed(x, y, out):
    rows, width = (min(_covering(size), _SIDE) for size in x.shape)
    shape = (_SIDE**2 // width, width) if width < rows else (rows, _SIDE**2 // rows)
    blocks = lw.cdiv(x.shape[0], shape[0]) * lw.cdiv(x.shape[1], shape[1])
    ours = _launches(add_transposed, blocks, x, y, out, *shape)
    return ours, _triton("add_transposed", blocks, (x, y, out), shape)


def _product(a, b, out):
    (m, n), tiles, ours = out.shape, _PRODUCT_TILES[a.itemsize], {}
    if min(m, n) <= _SKINNY:
        tiles = [(width, width, 512 // a.itemsize) for width in (16, 32, 64)]
    elif m * n < _FEW_TILES * _SIDE**2:
        tiles = [*tiles[1:], (32, 32, 256 // a.itemsize)]
    kernel = double_matmul if a.itemsize == 8 else matmul.matmul
    for rows, columns, depth in tiles:
        shape = min(rows, _covering(max(m, 16))), min(columns, _covering(max(n, 16))), depth
        grid = lw.cdiv(m, shape[0]), lw.cdiv(n, shape[1])
        ours[" x ".join(map(str, shape))] = partial(kernel[grid], a, b, out, *shape)
    return ours, {"cuBLAS": partial(torch.mm, a, b, out=out)}


_rows = partial(shapes.matrix, columns=16384)  # A block holds whole rows.
_products = partial(shapes.product, most_short=1)  # One block works out a whole sum.
KERNELS = {
    "softmax": Program(_rows, "rc", _softmax, lambda x: x.softmax(1), NO_DOUBLES),
    "layer norm": Program(
        _rows,
        "rc c c",
        _layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        NO_DOUBLES,
    ),
    "x + y.T": Program(shapes.matrix, "rc cr", _add_transposed, lambda x, y: x + y.T, NUMBERS),
    "product": Program(_products, "mk kn", _product, torch.mm),
}


def kernels(case, program, given):
    out = given[0].new_empty([case.sizes[each] for each in ("mn" if "m" in case.sizes else "rc")])
    return checked(case, program, given, out, *program.ours(*given, out))

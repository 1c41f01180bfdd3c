"""Kernels that the tests of both frameworks make operators of."""

import numpy as np

import lanewise as lw
from lanewise import gpu, tile


@lw.kernel
def scaled_product(a: float, x, w, y):
    i = gpu.global_id(0)
    y[i] = a * x[i] * w[i]


@lw.kernel
def scaled_product_backward(a: float, x, w, grad_y, grad_x, grad_w):
    i = gpu.global_id(0)
    grad_x[i] = a * w[i] * grad_y[i]
    grad_w[i] = a * x[i] * grad_y[i]


def product_for(make):
    backward = make(
        scaled_product_backward, outputs={"grad_x": "x", "grad_w": "w"}, over=lambda x: x.shape
    )
    return make(scaled_product, outputs={"y": "x"}, over=lambda y: y.shape, backward=backward)


@lw.kernel
def accumulate(x, total, a=1.0):
    i = gpu.global_id(0)
    total[i] += a * x[i]


@lw.kernel
def count(keys, counts, bins: lw.Const[int] = 4):
    gpu.atomic_add(counts, keys[gpu.global_id(0)], 1)


def histogram_for(make):
    return make(
        count,
        outputs={"counts": lambda bins: (bins, np.int32)},
        zeroed=["counts"],
        over=lambda keys: keys.shape,
    )


@lw.autotune(ROWS=[2, 4])
@tile.kernel
def row_sums(x, y, ROWS: lw.Const[int]):
    first = gpu.block_id(0) * ROWS
    tile.store(y, (first,), tile.load(x, (first, 0), (ROWS, 16)).sum(axis=1))


def row_sums_for(make, **more):
    return make(
        row_sums,
        outputs={"y": lambda x: (x.shape[:1], x.dtype)},
        grid=lambda y, ROWS: lw.cdiv(y.shape[0], ROWS),
        **more,
    )


@lw.cuda.jit
def shifted(x, by, y):
    i = lw.cuda.grid(1)
    if i < len(x):
        y[i] = x[i] + by


def shifted_for(make, **more):
    sizes = {"grid": lambda x: lw.cdiv(x.shape[0], 32), "block": 32}
    return make(shifted, outputs={"y": "x"}, **sizes, **more)


@lw.kernel
def with_sign(x, size, sign):
    i = gpu.global_id(0)
    size[i], sign[i] = abs(x[i]), np.sign(x[i])


def with_sign_for(make, **more):
    return make(
        with_sign,
        outputs={"size": "x", "sign": "x"},
        over=lambda x: x.shape,
        backward=lambda sign, dsize: {"x": sign * dsize},
        **more,
    )

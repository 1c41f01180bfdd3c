"""The kernels of `tiles` in Triton. Each takes arrays, their strides, the shape and the tile."""

import triton
import triton.language as tl


@triton.jit
def _places(first_row, first_column, rows, columns, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    i, j = first_row + tl.arange(0, ROWS)[:, None], first_column + tl.arange(0, WIDTH)[None, :]
    return i, j, (i < rows) & (j < columns)


@triton.jit
def softmax(x, y, x_i, x_j, y_i, y_j, rows, columns, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    i, j, inside = _places(tl.program_id(0) * ROWS, 0, rows, columns, ROWS, WIDTH)
    values = tl.load(x + i * x_i + j * x_j, inside, -float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(y + i * y_i + j * y_j, powers * (1 / tl.sum(powers, 1))[:, None], inside)


# fmt: off
@triton.jit
def layer_norm(
    x, weight, bias, y, means, scales, x_i, x_j, weight_j, bias_j, y_i, y_j, means_i, scales_i,
    rows, columns, ROWS: tl.constexpr, WIDTH: tl.constexpr,
):
    i, j, inside = _places(tl.program_id(0) * ROWS, 0, rows, columns, ROWS, WIDTH)
    values = tl.load(x + i * x_i + j * x_j, inside, 0).to(tl.float32)
    mean = tl.sum(values, 1)[:, None] / columns
    centred = tl.where(inside, values - mean, 0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / columns + 1e-5)
    normal = centred * scale * tl.load(weight + j * weight_j, j < columns)
    tl.store(y + i * y_i + j * y_j, normal + tl.load(bias + j * bias_j, j < columns), inside)
    tl.store(means + i * means_i, mean, i < rows)
    tl.store(scales + i * scales_i, scale, i < rows)


@triton.jit
def add_transposed(
    x, y, out, x_i, x_j, y_j, y_i, out_i, out_j,
    rows, columns, ROWS: tl.constexpr, WIDTH: tl.constexpr,
):
    block, across = tl.program_id(0), tl.cdiv(columns, WIDTH)
    top, left = block // across * ROWS, block % across * WIDTH
    i, j, inside = _places(top, left, rows, columns, ROWS, WIDTH)
    total = tl.load(x + i * x_i + j * x_j, inside) + tl.load(y + i * y_i + j * y_j, inside)
    tl.store(out + i * out_i + j * out_j, total, inside)
# fmt: on

"""Kernels that memory limits, written for one element a thread. merging.cu has each in CUDA C++."""

import math

import numpy as np

import lanewise as lw
from lanewise import cuda, gpu


@lw.kernel
def saxpy(a, x, y):
    i = gpu.global_id(0)
    if i < len(y):
        y[i] += a * x[i]


@cuda.jit
def vector_add(x, y, out):
    i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if i < out.size:
        out[i] = x[i] + y[i]


@lw.kernel
def triad(a, x, y, out):
    i = gpu.global_id(0)
    if i < len(out):
        out[i] = x[i] + a * y[i]


@cuda.jit
def scale_by_strides(a, x, out):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = np.float32(a) * x[i]


@lw.kernel
def to_half(x, out):
    i = gpu.global_id(0)
    if i < len(out):
        out[i] = x[i]


@lw.kernel
def threshold(level, image, out):
    i = gpu.global_id(0)
    if i < len(out):
        out[i] = 255 if image[i] > level else 0


@lw.kernel
def silu(x, out):
    i = gpu.global_id(0)
    if i < len(out):
        out[i] = x[i] / (1 + math.exp(-x[i]))


@lw.kernel
def adam(rate, gradient, mean, variance, weights):
    i = gpu.global_id(0)
    if i >= len(weights):
        return
    mean[i] = 0.9 * mean[i] + 0.1 * gradient[i]
    variance[i] = 0.999 * variance[i] + 0.001 * gradient[i] * gradient[i]
    weights[i] -= rate * mean[i] / (math.sqrt(variance[i]) + 1e-8)


@lw.kernel
def differences(x, out):
    i = gpu.global_id(0)
    if i + 1 < len(x):
        out[i + 1] = x[i + 1] - x[i]


@lw.kernel
def masked_update(mask, x, out):
    i = gpu.global_id(0)
    if i < len(out) and mask[i]:
        out[i] = 2 * x[i]


@lw.kernel
def look_up(table, codes, out):
    i = gpu.global_id(0)
    if i < len(out):
        out[i] = table[codes[i]]


@lw.kernel
def grey(pixels, out):
    i = gpu.global_id(0)
    if i < len(out):
        red, green, blue = np.int32(pixels[i, 0]), np.int32(pixels[i, 1]), np.int32(pixels[i, 2])
        out[i] = (77 * red + 150 * green + 29 * blue) >> 8


@lw.kernel
def add_bias(x, bias, out):
    column, row = gpu.global_id(0), gpu.global_id(1)
    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = max(x[row, column] + bias[column], 0)


@lw.kernel
def scale_rows(x, scales, out):
    row, column = gpu.block_id(0), gpu.thread_id(0)
    out[row, column] = x[row, column] * scales[row]


@lw.kernel
def transpose(x, out):
    column, row = gpu.global_id(0), gpu.global_id(1)
    if row < x.shape[0] and column < x.shape[1]:
        out[column, row] = x[row, column]


@cuda.jit
def five_points(x, out):
    j, i = cuda.grid(2)
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        out[i, j] = np.float32(0.25) * (x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])


@lw.kernel
def blur(x, out):
    j, i = gpu.global_id(0), gpu.global_id(1)
    rows, columns = x.shape
    if i < rows and j < columns:
        total = np.float32(0)
        for down in (-1, 0, 1):
            for right in (-1, 0, 1):
                total += x[min(max(i + down, 0), rows - 1), min(max(j + right, 0), columns - 1)]
        out[i, j] = total * (1 / 9)


@lw.kernel
def seven_points(x, out):
    k, j, i = gpu.global_id(0), gpu.global_id(1), gpu.global_id(2)
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1 and 0 < k < x.shape[2] - 1:
        around = x[i - 1, j, k] + x[i + 1, j, k] + x[i, j - 1, k] + x[i, j + 1, k]
        out[i, j, k] = around + x[i, j, k - 1] + x[i, j, k + 1] - 6 * x[i, j, k]


@lw.kernel
def sum_frames(frames, out):
    i = gpu.global_id(0)
    if i < len(out):
        total = np.float32(0)
        for frame in range(len(frames)):
            total += frames[frame, i]
        out[i] = total

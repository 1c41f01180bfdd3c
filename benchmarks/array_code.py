"""The array code that `lw.fuse` is timed on: each function in NumPy, and in torch's best words."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

import lanewise as lw


class Integers(NamedTuple):
    """An argument with values from 0 to `below`. Any other shape stands for normal floats."""

    shape: tuple
    below: int
    dtype: str = "int64"


class Case(NamedTuple):
    name: str
    ours: Callable
    theirs: Callable
    shapes: list
    streams: bool = True  # Whether memory limits it.
    dtypes: tuple = ("bfloat16", "float32")


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def swiglu(x, gates, values):
    gate = x @ gates.T
    return gate / (1 + np.exp(-gate)) * (x @ values.T)


def distances(x, centres):
    """Squared, and less the square of each point, which does not change the nearest."""
    return (centres * centres).sum(1) - 2 * (x @ centres.T)


def residual_norm(x, residual, weight):
    total = x + residual
    return total, total / np.sqrt((total * total).mean(-1, keepdims=True) + 1e-5) * weight


def torch_residual_norm(x, residual, weight):
    total = x + residual
    return total, functional.rms_norm(total, weight.shape, weight, 1e-5)


def adam(xp):
    def step(weights, gradient, mean, square):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square**2 + 0.01 * gradient**2
        return weights - 0.1 * mean / (xp.sqrt(square) + 0.01), mean, square

    return step


def cross_entropy(logits, labels):
    top = logits.max(1, keepdims=True)
    total = np.log(np.exp(logits - top).sum(1)) + top[:, 0]
    return total - logits[np.arange(len(labels)), labels]


def rotary(xp):
    def rotate(x, cos, sin):
        first, second = x[..., :64], x[..., 64:]
        return xp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    return rotate


def stencil(u):
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) - u[1:-1, 1:-1]


def attention(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return softmax(np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)) @ v


def plain_attention(q, k, v):
    return softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v


def same(name, function, *shapes, **options):
    return Case(name, function, function, list(shapes), **options)


def softmax_case(*shape):
    return Case("Softmax", softmax, lambda x: x.softmax(-1), [shape])


PEERS = [
    *(softmax_case(*shape) for shape in ((32768, 4096), (4096, 32768), (1024, 131072))),
    *(softmax_case(*shape) for shape in ((4096, 50257), (1048576, 100))),
    Case(
        "Layer norm",
        layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        [(32768, 4096), (4096,), (4096,)],
    ),
    same("Column sums", lambda x: x.sum(0), (32768, 4096)),
    same("x.T + y", lambda x, y: x.T + y, (8192, 8192), (8192, 8192)),
    same("Running sum", lambda x: x.cumsum(0), (1 << 27,), dtypes=("float32",)),
    same("Skinny product", lambda x, w: x @ w.T, (16, 4096), (14336, 4096)),
    Case(
        "Linear, bias, GELU",
        lambda x, w, bias: gelu(x @ w.T + bias),
        lambda x, w, bias: functional.gelu(functional.linear(x, w, bias), approximate="tanh"),
        [(8192, 1024), (4096, 1024), (4096,)],
        streams=False,
    ),
    Case(
        "SwiGLU",
        swiglu,
        lambda x, gates, values: functional.silu(x @ gates.T) * (x @ values.T),
        [(4096, 4096), (14336, 4096), (14336, 4096)],
        streams=False,
    ),
    same(
        "Nearest centroid",
        lambda x, centres: distances(x, centres).argmin(1),
        (262144, 128),
        (4096, 128),
        streams=False,
    ),
]

OTHERS = [
    Case(
        "Bias and GELU",
        lambda x, bias: gelu(x + bias),
        lambda x, bias: functional.gelu(x + bias, approximate="tanh"),
        [(16384, 6144), (6144,)],
    ),
    Case("Adam step", adam(np), adam(torch), [(30_000_000,)] * 4),
    Case(
        "Residual and RMS norm", residual_norm, torch_residual_norm, [*[(16384, 5120)] * 2, (5120,)]
    ),
    Case(
        "Cross entropy",
        cross_entropy,
        lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
        [(8192, 32000), Integers((8192,), 32000)],
    ),
    same("Sum of squared differences", lambda x, y: ((x - y) ** 2).sum(), *[(100_000_000,)] * 2),
    same("Row argmax", lambda x: x.argmax(1), (20000, 10000)),
    same("Row running sums", lambda x: x.cumsum(1), (30000, 3000)),
    same("Matrix times vector", lambda a, x: a @ x, (16384, 12288), (12288,)),
    Case("Rotary embedding", rotary(np), rotary(torch), [(8, 32, 4096, 128), *[(4096, 64)] * 2]),
    same("Five-point stencil", stencil, (10000, 10000)),
    same("Embedding", lambda table, ids: table[ids], (200000, 1024), Integers((100000,), 200000)),
    same("Product", lambda a, b: a @ b, (4096, 4096), (4096, 4096), streams=False),
    same("Batched product", lambda a, b: a @ b, (64, 1024, 512), (64, 512, 768), streams=False),
    same("Long thin product", lambda a, b: a.T @ b, (200000, 256), (200000, 384), streams=False),
    Case(
        "int8 weights",
        lambda x, w, scales: x @ (w.astype(x.dtype) * scales[:, None]).T,
        lambda x, w, scales: x @ (w.to(x.dtype) * scales[:, None]).T,
        [(16, 8192), Integers((28672, 8192), 100, "int8"), (28672,)],
        streams=False,
    ),
    Case(
        "Causal attention",
        attention,
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(2, 16, 4096, 128)] * 3,
        streams=False,
    ),
]


def _decoding(heads, length):
    return Case(
        f"Decoding attention, {length} keys",
        plain_attention,
        functional.scaled_dot_product_attention,
        [(*heads, 1, 128), *[(*heads, length, 128)] * 2],
        dtypes=("bfloat16",),
    )


def _convolution(images, filters, stride):
    options = {"stride": stride, "padding": filters[-1] // 2}
    return Case(
        f"Convolution, {filters[-1]} x {filters[-1]}, stride {stride}",
        lambda x, w: np.maximum(lw.conv2d(x, w, **options), 0),
        lambda x, w: functional.conv2d(x, w, **options).relu(),
        [images, filters],
        streams=False,
        dtypes=("bfloat16",),
    )


# These are shown, but are not part of any mean.
BESIDES = [
    _decoding((1, 32), 32768),
    _decoding((16, 32), 2000),
    _convolution((32, 128, 56, 56), (128, 128, 3, 3), 1),
    _convolution((64, 256, 14, 14), (256, 256, 3, 3), 1),
    _convolution((64, 128, 28, 28), (256, 128, 3, 3), 2),
    _convolution((32, 3, 224, 224), (64, 3, 7, 7), 2),
]


def arguments(case, dtype, device="cuda"):
    def make(shape):
        if isinstance(shape, Integers):
            return torch.randint(shape.below, shape.shape, device=device).to(
                getattr(torch, shape.dtype)
            )
        return torch.randn(shape, device=device, dtype=getattr(torch, dtype))

    return list(map(make, case.shapes))

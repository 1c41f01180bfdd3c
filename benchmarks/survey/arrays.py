"""Array code: `lw.fuse` against torch, and our back end of torch.compile against Inductor."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

import lanewise as lw
from benchmarks import array_code
from benchmarks.array_code import gelu, layer_norm, softmax
from benchmarks.survey.cases import FLOATS, HALVES, NUMBERS, Program, checker
from benchmarks.survey.shapes import attention, batch, images, matrix, product

EVERY = (*NUMBERS, "complex64")
NO_DOUBLES = (*HALVES, "float32")


def _same(sizes, operands, function, dtypes=FLOATS):
    return Program(sizes, operands, function, function, dtypes)


def _standardised(x):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)


def _torch_attention(*given):
    """Torch's kernels need aligned arrays."""
    aligned = (each.clone() if each.storage_offset() else each for each in given)
    return functional.scaled_dot_product_attention(*aligned)


def _convolution(x, w):
    return np.maximum(lw.conv2d(x, w, padding=w.shape[-1] // 2), 0)


FUSED = {
    "x * y + x": _same(matrix, "rc rc", lambda x, y: x * y + x, EVERY),
    "bias and GELU": Program(
        matrix,
        "rc c",
        lambda x, bias: gelu(x + bias),
        lambda x, bias: functional.gelu(x + bias, approximate="tanh"),
    ),
    "where": Program(
        matrix,
        "rc r",
        lambda x, least: np.where(x > least[:, None], x, least[:, None] * 2),
        lambda x, least: torch.where(x > least[:, None], x, least[:, None] * 2),
        NUMBERS,
    ),
    "x + y.T": _same(matrix, "rc cr", lambda x, y: x + y.T, EVERY),
    "differences": _same(matrix, "rc", lambda x: x[1:, 1:] - x[:-1, :-1], NUMBERS),
    "concatenation": Program(
        matrix,
        "rc rc",
        lambda x, y: np.concatenate([x, y], 1),
        lambda x, y: torch.cat([x, y], 1),
        NUMBERS,
    ),
    "lookup of rows": _same(matrix, "rc r<r", lambda x, rows: x[rows], NUMBERS),
    "sum of squares": _same(matrix, "rc", lambda x: (x * 0.125 * (x * 0.125) * 2**-8).sum()),
    "row sums": _same(matrix, "rc", lambda x: x.sum(1), EVERY),
    "column sums": _same(matrix, "rc", lambda x: x.sum(0), EVERY),
    "row maxima": Program(matrix, "rc", lambda x: x.max(1), lambda x: x.amax(1), NUMBERS),
    "row argmax": _same(matrix, "rc", lambda x: x.argmax(1), NUMBERS),
    "column argmin": _same(matrix, "rc", lambda x: x.argmin(0), NUMBERS),
    "row running sums": _same(matrix, "rc", lambda x: x.cumsum(1), NUMBERS),
    "column running sums": _same(matrix, "rc", lambda x: x.cumsum(0), NUMBERS),
    "softmax": Program(matrix, "rc", softmax, lambda x: x.softmax(1)),
    "column softmax": Program(matrix, "rc", lambda x: softmax(x, 0), lambda x: x.softmax(0)),
    "layer norm": Program(
        matrix,
        "rc c c",
        layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    ),
    "standardised columns": Program(
        matrix, "rc", _standardised, lambda x: functional.batch_norm(x, None, None, training=True)
    ),
    "matrix times vector": _same(matrix, "rc c", lambda a, x: a @ x),
    "vector times matrix": _same(matrix, "rc r", lambda a, x: x @ a),
    "product": _same(product, "mk kn", lambda a, b: a @ b),
    "linear and ReLU": Program(
        product,
        "mk nk n",
        lambda x, w, bias: np.maximum(x @ w.T + bias, 0),
        lambda x, w, bias: functional.linear(x, w, bias).relu(),
    ),
    "int8 weights": Program(
        product,
        "mk nk:int8",
        lambda x, w: x @ w.astype(x.dtype).T,
        lambda x, w: x @ w.to(x.dtype).T,
        HALVES,
    ),
    "batched product": _same(batch, "bmk bkn", lambda a, b: a @ b),
    "attention": Program(
        attention,
        "bhqd bhkd bhkd",
        array_code.plain_attention,
        _torch_attention,
        NO_DOUBLES,
    ),
    "convolution": Program(
        images,
        "nchw ocff",
        _convolution,
        lambda x, w: functional.conv2d(x, w, padding=w.shape[-1] // 2).relu(),
        NO_DOUBLES,
    ),
}

LAYERS = {
    "log softmax": _same(matrix, "rc", lambda x: x.log_softmax(1)),
    "residual and RMS norm": _same(
        matrix,
        "rc rc c",
        lambda x, y, weight: functional.rms_norm(x + y, weight.shape, weight, 1e-5),
    ),
    "cross entropy": _same(
        matrix, "rc r<c", lambda x, labels: functional.cross_entropy(x, labels, reduction="none")
    ),
    "SiLU gate": _same(matrix, "rc rc", lambda x, y: functional.silu(x) * y),
    "padding and clamp": _same(
        matrix, "rc", lambda x: functional.pad(x, (1, 2)).clamp(0, 9), NUMBERS
    ),
    "two linear layers": _same(
        product, "mk nk kn", lambda x, up, down: functional.gelu(x @ up.T / 64) @ down.T
    ),
    "group norm": _same(images, "nchw c c", lambda x, *both: functional.group_norm(x, 1, *both)),
    "batch norm and ReLU": _same(
        images,
        "nchw c c",
        lambda x, *both: functional.batch_norm(x, None, None, *both, training=True).relu(),
    ),
    "max pooling": _same(images, "nchw", lambda x: functional.max_pool2d(x, 3, 2, 1)),
    "mean of each image": _same(images, "nchw", lambda x: x.mean((2, 3))),
    "strided convolution": _same(
        images, "nchw ocff o", lambda *given: functional.conv2d(*given, stride=2), NO_DOUBLES
    ),
}


def _compiled(function, backend="inductor"):
    # Every case is another shape for the same code, and none may fall back to eager mode.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    return torch.compile(function, backend=backend, dynamic=False)


def _runs(case, program, given, ours, **peers):
    checker(case, program, given)(ours(*given))
    return {"": partial(ours, *given)}, {name: partial(run, *given) for name, run in peers.items()}


def fused(case, program, given):
    peers = {"torch eager": program.theirs, "torch.compile": _compiled(program.theirs)}
    return _runs(case, program, given, lw.fuse(program.ours), **peers)


def layers(case, program, given):
    import lanewise.integrations.torch_compile  # noqa: F401

    ours, theirs = _compiled(program.ours, "lanewise"), _compiled(program.theirs)
    return _runs(case, program, given, ours, Inductor=theirs)

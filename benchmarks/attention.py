"""The attention of examples/tiles against torch's flash kernel and cuDNN's, in bfloat16."""

import itertools
from functools import partial
from statistics import geometric_mean

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from benchmarks import graphs, table
from examples.tiles import attention

TOKENS, WIDTH = 16384, 2048  # The batch times the length, and the heads times their depth.
LENGTHS, DEPTHS = (2048, 4096, 8192, 16384), (64, 128)
FLASH, CUDNN = "torch's flash kernel", "cuDNN"
ROUNDING = 2.0**-6  # The weights are rounded to bfloat16, and so is the result.


def _with_backend(backend, q, k, v, causal):
    with sdpa_kernel(backend):
        scaled_dot_product_attention(q, k, v, is_causal=causal)


def _exact(q, k, v, causal):
    scores = q.float() @ k.float().T * q.shape[1] ** -0.5
    if causal:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(1) @ v.float()


def times(depth, length, causal, launch):
    shape = TOKENS // length, WIDTH // depth, length, depth
    (q, k, v), out = (graphs.normal(*shape) for _ in range(3)), graphs.poisoned(*shape)
    runs = {
        "ours": partial(launch, q, k, v, out, causal),
        FLASH: partial(_with_backend, SDPBackend.FLASH_ATTENTION, q, k, v, causal),
        CUDNN: partial(_with_backend, SDPBackend.CUDNN_ATTENTION, q, k, v, causal),
    }
    runs["ours"]()
    for head in ((0, 0), (-1, -1)):
        exact = _exact(q[head], k[head], v[head], causal)
        scale = exact.abs().mean(
            1, keepdim=True
        )  # Early causal rows are far larger than late ones.
        graphs.require_close("Attention", out[head] / scale, exact / scale, ROUNDING)
    return graphs.times(runs, batch=2, rounds=7)


def measure():
    measured = []
    for depth, causal, length in itertools.product(DEPTHS, (False, True), LENGTHS):
        measured.append(
            taken := times(depth, length, causal, partial(attention.launch, attention.tuned))
        )
        rate = 4e-12 * TOKENS * WIDTH * length / (1 + causal) / taken["ours"]
        title = (
            f"Attention, head {depth}, length {length}{', causal' * causal} ({rate:.0f} TFLOP/s)"
        )
        yield table.comparison(title, taken["ours"], FLASH, taken[FLASH])
    means = {name: geometric_mean(each[name] for each in measured) for name in measured[0]}
    title = "Attention, geometric mean"
    yield table.comparison(title, means["ours"], FLASH, means[FLASH], floor=1.4)
    yield table.comparison(title, means["ours"], CUDNN, means[CUDNN], goal=1.05)

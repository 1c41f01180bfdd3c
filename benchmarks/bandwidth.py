"""The tile kernels that memory limits, against the time to copy as many bytes as they must move."""

from functools import partial
from statistics import geometric_mean

import torch

import lanewise as lw
from benchmarks import graphs, table
from benchmarks.gemm import ROUNDING
from examples.tiles import int4_matmul, layer_norm, paged_attention, softmax

PEER = "copying as many bytes"
ROWS = [(131072, 768), (65536, 1024), (32768, 4096), (16384, 5120), (8192, 16384)]
DECODES = [(128, 2048), (64, 8192)]  # The sequences, and their mean length.
LAYERS = [(28672, 8192), (14336, 16384)]  # N and K. The weights must not fit in L2.


def beside_copies(size, **runs):
    """The times of `runs`, then that of `size` bytes at the faster way to copy 256 MiB."""
    source, copy = graphs.normal(1 << 27), graphs.poisoned(1 << 27)
    copies = {"memcpy": partial(copy.copy_, source), "kernel": partial(torch.neg, source, out=copy)}
    times = graphs.times(runs | copies)
    return *map(times.pop, runs), min(times.values()) * size / (2 * source.nbytes)


def softmax_case(rows, width, kernel=softmax.softmax_rows):
    x, y = graphs.normal(rows, width), graphs.poisoned(rows, width)
    (run := partial(softmax.launch, kernel, x, y))()
    graphs.require_close("Softmax", y, x.float().softmax(1), ROUNDING)
    return run, 2 * x.nbytes


def layer_norm_case(rows, width, kernel=layer_norm.forward):
    x, y, (weight, bias) = (
        graphs.normal(rows, width),
        graphs.poisoned(rows, width),
        graphs.normal(2, width),
    )
    saved, shape = graphs.poisoned(2, rows, dtype=torch.float32), layer_norm.tile_for(width)
    (run := partial(kernel[lw.cdiv(rows, shape[0])], x, weight, bias, y, *saved, 1e-5, *shape))()
    exact = torch.nn.functional.layer_norm(x.float(), (width,), weight.float(), bias.float())
    graphs.require_close("Layer norm", y, exact, ROUNDING)
    return run, 2 * x.nbytes


def decode_case(sequences, mean_length, kernel=paged_attention.decode, page=64, heads=8, depth=128):
    """32 query heads share 8 of the cache. Lengths are from half to one and a half of the mean."""
    lengths = torch.randint(
        mean_length // 2, mean_length * 3 // 2, (sequences,), device="cuda"
    ).int()
    most = lw.cdiv(mean_length * 3 // 2, page)
    pages = torch.randperm(sequences * most, device="cuda").int().reshape(sequences, most)
    keys, values = (graphs.normal(sequences * most, page, heads, depth) for _ in range(2))
    q, out = graphs.normal(sequences, 32, depth), graphs.poisoned(sequences, 32, depth)
    (run := partial(paged_attention.launch, kernel, q, keys, values, pages, lengths, out))()
    for one in (0, -1):
        k, v = (each[pages[one]].flatten(0, 1)[: lengths[one]].float() for each in (keys, values))
        scores = torch.einsum("hgd,thd->hgt", q[one].float().reshape(heads, -1, depth), k)
        exact = torch.einsum("hgt,thd->hgd", (scores * depth**-0.5).softmax(2), v)
        graphs.require_close("Decoding", out[one], exact.flatten(0, 1), 4 * ROUNDING)
    return run, 2 * int(lengths.sum()) * keys[0, 0].nbytes


def int4_case(n, k, kernel=int4_matmul.tuned, **constants):
    packed = torch.randint(-(2**31), 2**31, (n, k // 8), device="cuda").int()
    x, scales, out = (
        graphs.normal(16, k),
        graphs.normal(k // int4_matmul.GROUP, n),
        graphs.poisoned(16, n),
    )
    grid = (
        (lambda BN: lw.cdiv(n, BN)) if kernel is int4_matmul.tuned else lw.cdiv(n, constants["BN"])
    )
    (run := partial(kernel[grid], x, packed, scales, out, **constants))()
    fields = packed[-1024:, :, None] << torch.arange(28, -1, -4, device="cuda").int() >> 28
    weights = fields.reshape(1024, len(scales), -1) * scales.T[-1024:, :, None].double()
    exact = x.double() @ weights.flatten(1).T
    graphs.require_close("The int4 product", out[:, -1024:], exact, ROUNDING)
    return run, packed.nbytes + scales.nbytes


def measure():
    for title, make, shapes, floor, goal in (
        ("Softmax", softmax_case, ROWS, 0.90, 0.95),
        ("Layer norm", layer_norm_case, ROWS, 0.90, 0.95),
        ("Paged decode attention", decode_case, DECODES, 0.70, 0.90),
        ("int4 weights, 16 rows", int4_case, LAYERS, 0.50, 0.90),
    ):
        measured = []
        for shape in shapes:
            run, size = make(*shape)
            measured.append(pair := beside_copies(size, ours=run))
            name = f"{title}, {shape[0]} x {shape[1]} ({size / pair[0] / 1e12:.2f} TB/s)"
            yield table.comparison(name, pair[0], PEER, pair[1])
        ours, theirs = map(geometric_mean, zip(*measured, strict=True))
        yield table.comparison(f"{title}, geometric mean", ours, PEER, theirs, floor, goal)

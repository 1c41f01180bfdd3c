"""`lw.fuse` on a GPU, against the faster of torch eager and torch.compile."""

from functools import partial
from statistics import geometric_mean

import torch

import lanewise as lw
from benchmarks import array_code, graphs, table
from benchmarks.bandwidth import PEER, beside_copies

# In the 2-norm. A bfloat16 result is rounded to 8 bits, and so are the weights of attention.
TOLERANCES = {"bfloat16": 2**-8, "float32": 1e-5}


def relative_error(result, exact):
    return float(torch.linalg.vector_norm(result - exact) / torch.linalg.vector_norm(exact))


def require_right(case, dtype, given, results):
    """Against torch in a wider type."""
    wide = torch.float32 if dtype == "bfloat16" else torch.float64
    given = [each.to(wide) if each.is_floating_point() else each for each in given]
    if case.name == "Nearest centroid":  # Rounding may choose another that is as near.
        exact = array_code.distances(given[0][:4096], given[1])
        pairs = [(exact.gather(1, results[:4096, None])[:, 0], exact.amin(1))]
    else:
        exact = case.theirs(*given)
        pairs = zip(results, exact, strict=True) if isinstance(exact, tuple) else [(results, exact)]
    for result, exact in pairs:
        if result.shape != exact.shape or not (
            relative_error(result, exact) <= TOLERANCES[dtype]
            if exact.is_floating_point()
            else torch.equal(result, exact)
        ):
            raise AssertionError(f"{case.name} is wrong in {dtype}.")


def timed(case, dtype):
    """Its title, our time, each peer's, and the bytes that it must move."""
    given, fused = array_code.arguments(case, dtype), lw.fuse(case.ours)
    results = fused(*given)
    require_right(case, dtype, given, results)
    torch.compiler.reset()
    runs = {
        "ours": fused,
        "eager": case.theirs,
        "compile": torch.compile(case.theirs, dynamic=False),
    }
    times = graphs.times({name: partial(run, *given) for name, run in runs.items()}, 3, 9)
    size = sum(each.bytes for each in fused.explain(*given).dispatches)
    shape = " x ".join(map(str, given[0].shape))
    return f"{case.name}, {shape}, {dtype}", times.pop("ours"), times, size


def row(title, ours, peers, floor=None):
    peer = min(peers, key=peers.get)
    return table.comparison(title, ours, f"torch {peer}", peers[peer], floor, 2 if floor else None)


def float32_product(size):
    a, b = torch.randn(2, size, size, device="cuda")
    fused, exact = lw.fuse(lambda a, b: a @ b), a.double() @ b.double()
    ours, theirs = relative_error(fused(a, b), exact), relative_error(a @ b, exact)
    if not ours <= theirs:
        raise AssertionError(f"The product's error is {ours:.1e}, and that of cuBLAS {theirs:.1e}.")
    times = graphs.times({"ours": partial(fused, a, b), "cuBLAS": partial(torch.mm, a, b)}, 3, 9)
    title = f"float32 product, {size} cubed (error {ours:.1e} against {theirs:.1e})"
    return table.comparison(title, times["ours"], "cuBLAS", times["cuBLAS"], 1.2, 2)


def measure():
    pairs, streams, (seconds_per_byte,) = [], [], beside_copies(1)
    for case in (*array_code.PEERS, *array_code.OTHERS):
        for dtype in case.dtypes:
            title, ours, peers, size = timed(case, dtype)
            pairs.append((ours, min(peers.values())))
            if case.streams:
                streams.append((ours, size * seconds_per_byte))
                title += f" ({streams[-1][1] / ours:.0%} of copying)"
            yield row(title, ours, peers, 0.85)
    ours, theirs = map(geometric_mean, zip(*pairs, strict=True))
    yield table.comparison("Fused code, geometric mean", ours, "the faster", theirs, 1.25, 2)
    for name, (ours, theirs) in {
        "geometric mean": map(geometric_mean, zip(*streams, strict=True)),
        "the worst": min(streams, key=lambda pair: pair[1] / pair[0]),
    }.items():
        yield table.comparison(f"Rows that memory limits, {name}", ours, PEER, theirs, 0.8, 0.95)
    yield from map(float32_product, (2048, 4096, 8192))
    for case in array_code.BESIDES:
        yield row(*timed(case, "bfloat16")[:3])

"""What a fused function costs besides its kernels: host time, its first call, and memory."""

import os
import tempfile
import timeit
from functools import partial
from statistics import geometric_mean

import numpy as np
import torch
from torch.nn import functional

import lanewise as lw
from benchmarks import array_code, table
from benchmarks.fusion import relative_error, require_right
from benchmarks.launch import BATCH, ROUNDS
from benchmarks.measuring import interleaved, seconds

FIRST_CALLS = ("Bias and GELU", "Softmax", "Layer norm", "Column sums", "Linear, bias, GELU")
LENGTH = 32768


def host_time():
    x, y = torch.randn(2, 256, device="cuda")
    runs = {
        "ours": lw.fuse(lambda x, y: np.tanh(x * y + x) - y),
        "theirs": torch.compile(lambda x, y: torch.tanh(x * y + x) - y),
    }
    torch.testing.assert_close(runs["ours"](x, y), runs["theirs"](x, y))

    def batch(run):
        torch.cuda.synchronize()
        return (
            timeit.timeit("run(x, y)", globals={"run": run, "x": x, "y": y}, number=BATCH) / BATCH
        )

    times = interleaved({name: partial(batch, run) for name, run in runs.items()}, ROUNDS)
    title = "Host time of a fused call"
    return table.comparison(title, times["ours"], "torch.compile", times["theirs"], 3, 5)


def first_call(case):
    given = array_code.arguments(case, "bfloat16")
    case.theirs(*given)  # Both then find their memory in torch's cache, and cuBLAS loaded.
    torch.cuda.synchronize()
    runs = lw.fuse(case.ours), torch.compile(case.theirs, dynamic=False)
    times = [seconds(lambda run=run: (run(*given), torch.cuda.synchronize())) for run in runs]
    require_right(case, "bfloat16", given, runs[0](*given))
    return times


def attention_memory():
    q, k, v = torch.randn(3, 1, 16, LENGTH, 128, device="cuda", dtype=torch.bfloat16)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    out = lw.fuse(array_code.attention)(q, k, v)
    used = torch.cuda.max_memory_allocated() - before + 3 * q.nbytes
    exact = functional.scaled_dot_product_attention(
        *(x[:, :1].float() for x in (q, k, v)), is_causal=True
    )
    if not relative_error(out[:, :1], exact) <= 2**-8:
        raise AssertionError("Attention is wrong.")
    return table.footprint(f"Attention at length {LENGTH}, all memory", used, 2 * 4 * q.nbytes)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = folder
        cases = {case.name: case for case in reversed(array_code.PEERS + array_code.OTHERS)}
        ours, theirs = first_call(cases["Adam step"])
        yield table.comparison(
            "First fused call of a process", ours, "torch.compile", theirs, 4, 10
        )
        pairs = [first_call(cases[name]) for name in FIRST_CALLS]
        for name, (ours, theirs) in zip(FIRST_CALLS, pairs, strict=True):
            yield table.comparison(f"First call, {name}", ours, "torch.compile", theirs)
        ours, theirs = map(geometric_mean, zip(*pairs, strict=True))
        yield table.comparison("First call, geometric mean", ours, "torch.compile", theirs, 4, 10)
        yield host_time()
    yield attention_memory()

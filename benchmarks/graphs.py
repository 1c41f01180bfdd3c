"""Times work on the GPU by replaying CUDA graphs, which leaves out the host's time."""

import time
from functools import partial

import torch

from benchmarks.measuring import interleaved

BATCH, ROUNDS = 10, 15
_SETTLE = 0.25  # Capturing frees torch's cache, and memory is slower for a while after that.


def _graph(run, batch, pool):
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool):
        for _ in range(batch):
            run()
    return graph


def _seconds(graph, batch, _run):
    """`_run` keeps alive the arrays and the code that the graph uses."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / batch


def timers(runs, batch=BATCH):
    """For each of `runs`, a function that gives the seconds of one call."""
    pool = torch.cuda.graph_pool_handle()  # They never run at once, so they can share memory.
    return {
        name: partial(_seconds, _graph(run, batch, pool), batch, run) for name, run in runs.items()
    }


def times(runs, batch=BATCH, rounds=ROUNDS):
    """The median seconds of one call of each of `runs`, by name. They take turns."""
    captured = timers(runs, batch)
    time.sleep(_SETTLE)
    return interleaved(captured, rounds)


def require_close(name, result, exact, rounding, typical=None):
    """An element may be off by `rounding` times its own size plus that of a typical one."""
    exact = exact.double()
    typical = exact.abs().mean() if typical is None else typical
    if not ((result - exact).abs() <= rounding * (exact.abs() + typical)).all():
        raise AssertionError(f"{name} is wrong.")


def poisoned(*shape, dtype=torch.bfloat16):
    return torch.full(shape, torch.nan, device="cuda", dtype=dtype)


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(dtype)

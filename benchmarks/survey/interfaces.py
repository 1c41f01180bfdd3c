"""The interfaces that are surveyed."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from benchmarks import graphs
from benchmarks.survey import arrays, cases, processor, shapes, threads, tiles, web

_SMALL = 1 << 21  # Of the elements in the largest argument, before scaling.


def _graph_timers(runs, is_small):
    """The graph of a small case has many calls, to hide its own launch."""
    return graphs.timers(runs, 20 if is_small else 3)


class Interface(NamedTuple):
    programs: dict
    runs: (
        Callable  # From a case, its program and its arguments to our runs and the peers', checked.
    )
    count: int  # The cases that a seed gives.
    device: str = "cuda"
    timers: Callable = _graph_timers
    scale: int = 1  # What the sizes for a GPU are divided by.
    kinds: tuple = shapes.KINDS


INTERFACES = {
    "fuse": Interface(arrays.FUSED, arrays.fused, 135),
    "torch.compile": Interface(arrays.LAYERS, arrays.layers, 33),
    "tile": Interface(tiles.KERNELS, tiles.kernels, 28),
    "lw.kernel": Interface(threads.KERNELS, threads.kernels, 16),
    "lanewise.cuda": Interface(threads.NUMBA_KERNELS, threads.numba_kernels, 16),
    "CPU": Interface(processor.PROGRAMS, processor.runs, 58, "cpu", processor.timers, 16),
    "wasm": Interface(web.PROGRAMS, web.runs, 24, "cpu", lambda runs, _: runs, 64, web.KINDS),
}


def draw(seed, name):
    own = INTERFACES[name]
    return list(cases.draw(seed, name, own.programs, own.count, own.scale, own.kinds))


def prepare(case):
    """Compiles and checks a case."""
    interface = INTERFACES[case.interface]
    program = interface.programs[case.program]
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # Ours has float32's accuracy, so theirs must.
    given = cases.arguments(case, program, interface.device)
    is_small = max(each.numel() for each in given) < _SMALL // interface.scale**2
    sides = interface.runs(case, program, given)
    return cases.Trial(*(interface.timers(runs, is_small) for runs in sides))

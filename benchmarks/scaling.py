"""How compile time grows with a program, and how soon one that is past a limit is refused.

Times are the processor's, with the tools' processes included. Each program runs apart.
"""

import multiprocessing
import os
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import lanewise as lw
from benchmarks import table
from benchmarks.scaling_programs import GROWING, OVERSIZED, long_graph

TARGETS = "cpu", "sm_90a", "gfx942", "wasm"
FACTOR, MOST_GROWTH = 10, 15
MOST_SECONDS, MOST_BYTES = 2, 1e9


def _descendants(process):
    for thread in os.listdir(f"/proc/{process}/task"):
        with open(f"/proc/{process}/task/{thread}/children") as listing:
            for child in listing.read().split():
                yield from (child, *_descendants(child))


def _clock():
    """LLVM's workers stay alive, so `os.times` leaves them out."""
    ticks = 0
    for process in _descendants("self"):
        with open(f"/proc/{process}/stat") as status:
            ticks += sum(map(int, status.read().rpartition(")")[2].split()[11:15]))
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + ended.ru_utime + ended.ru_stime + ticks / os.sysconf("SC_CLK_TCK")


def _seconds(program, target):
    start = _clock()
    program.binaries(target)
    return _clock() - start


def _growth(shape, target):
    warnings.simplefilter("ignore", lw.PromotionWarning)
    shape(2).binaries(target)  # This imports what it needs.
    return [_seconds(shape(GROWING[shape] * factor), target) for factor in (1, FACTOR)]


def _refusal(name, target):
    long_graph(1).binaries(target)
    make, words = OVERSIZED[name]
    program, start = make(), _clock()
    try:
        program.binaries(target)
    except lw.CompileError as error:
        if words not in error.message:
            raise
        return _clock() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    raise AssertionError(f"The program with {name} was accepted.")


def _apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def measure():
    for name in OVERSIZED:
        seconds, peaks = zip(*(_apart(_refusal, name, each) for each in TARGETS[:2]), strict=True)
        yield table.deadline(f"Refusing {name}", max(seconds), MOST_SECONDS)
        yield table.footprint(f"Refusing {name}, peak memory", max(peaks), MOST_BYTES)
    for shape, size in GROWING.items():
        for target in TARGETS:
            usual, large = _apart(_growth, shape, target)
            title = f"Compiling {shape.__name__.replace('_', ' ')} for {target}"
            yield table.growth(f"{title}, {size} to {FACTOR * size}", usual, large, MOST_GROWTH)

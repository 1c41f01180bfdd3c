"""A numba-cuda stencil with no GPU: `lanewise.cuda` on the CPU against numba's simulator."""

import os
import tempfile

from benchmarks import numba_cases, table
from benchmarks.measuring import interleaved, seconds
from benchmarks.numba_cases import CASES, OURS, PEER

SIDE, ROUNDS = 128, 3


def _timer(programs):
    case = CASES["stencil"]
    inputs = case.inputs(SIDE)
    run, output = programs.stencil(*inputs)
    run()
    numba_cases.require_right(programs.__name__, case, inputs, output)
    return lambda: seconds(run)


def measure():
    os.environ |= {"NUMBA_ENABLE_CUDASIM": "1", "LANEWISE_PLACE": "cpu"}
    with tempfile.TemporaryDirectory() as folder:
        timers = {each: _timer(numba_cases.load(each, folder)) for each in (OURS, PEER)}
        times = interleaved(timers, ROUNDS)
    title = f"Stencil of {SIDE} x {SIDE} with no GPU"
    yield table.comparison(title, times[OURS], "numba's simulator", times[PEER], floor=1000)

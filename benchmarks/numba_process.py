"""The new process that `numba_programs` times. It prints the seconds that each step took."""

import json
import sys
import time
import traceback

from benchmarks import numba_cases
from benchmarks.numba_cases import CASES

IMPORTING, STARTING = "importing", "starting the driver"


def first_call(programs, name):
    inputs = CASES[name].inputs(CASES[name].small)
    start = time.perf_counter()
    run, output = getattr(programs, name)(*inputs)
    run()
    programs.cuda.synchronize()
    taken = time.perf_counter() - start
    numba_cases.require_right(f"{name} of {programs.__name__}", CASES[name], inputs, output)
    return taken


def main(compiler, folder, *names):
    start = time.perf_counter()
    programs = numba_cases.load(compiler, folder)
    imported = time.perf_counter()
    programs.cuda.device_array(1)
    programs.cuda.synchronize()
    times = {IMPORTING: imported - start, STARTING: time.perf_counter() - imported}
    for name in names:
        try:
            times[name] = first_call(programs, name)
        except Exception:
            traceback.print_exc()
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])

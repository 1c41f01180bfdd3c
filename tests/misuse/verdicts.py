"""Compiles odd programs, and reports any end but a binary or a foreseen error.

    python tests/misuse/verdicts.py FIRST LAST

Each batch runs in a child process, so that an abort or a hang is reported with its program.
"""

import copy
import linecache
import multiprocessing
import os
import random
import re
import signal
import sys
import traceback
import warnings
from collections import Counter
from contextlib import suppress

from odd_programs import NAMES, mutant, odd_call, odd_setting, source_of
from valid_programs import ARGUMENTS

import lanewise as lw
from lanewise import cuda, tile
from lanewise.dialects.verifier import verify

BINARY, REFUSED = "binary", "refused"
_PATIENCE = 20  # Seconds of processor time, after which a compilation counts as hung.
_NVIDIA, _AMD = ["sm_75", "sm_80", "sm_90a", "sm_90a", "sm_100a"], ["gfx942", "gfx950", "gfx1100"]
_ANY = ["cpu", "cpu", "wasm", "sm_80", "sm_90a", "gfx942", "gfx1201"]
TARGETS = {"nvidia": _NVIDIA, "amd": _AMD}
_DECORATORS = {"tiles": tile.kernel, "numba": cuda.jit, "fused": lw.fuse}
_SLIPS = AssertionError, AttributeError, KeyError, NameError, StopIteration, ZeroDivisionError
_TOOLS, _FORESEEN = "ptxas|LLVM|lld", "needs the|cannot keep to"


def _function(case):
    source = source_of(case.body)
    file, scope = f"<odd program {hash(source)}>", {"__name__": "odd", **NAMES}
    if case.kind != "numba" or len(source) % 2:  # The others are compiled from their bytecode.
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    options = eval(f"dict({case.options})", scope)
    return _DECORATORS.get(case.kind, lw.kernel)(scope["f"], **options)


def _arguments(case):
    return list((ARGUMENTS | eval(f"dict({case.arguments})", NAMES | ARGUMENTS)).values())


def _build(case, target):
    function = _function(case)
    if case.kind == "fused":
        plan = function.explain(*_arguments(case), target=target)
        kernels = [each.compiled for each in plan.dispatches]
    else:
        kernels = [lw.compile(function, *_arguments(case), target=target)]
    for compiled in kernels:
        for module in compiled.stages.values():
            verify(module)
        assert compiled.binary


def _origin(error):
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if each.filename.startswith(lw.__path__[0])] or frames
    return f"{type(error).__name__} at {os.path.basename(own[-1].filename)}:{own[-1].lineno}"


def _is_our_slip(case, error):
    """A fused function runs as Python, so its errors are wrapped. Some of those may be our own."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = last.filename.startswith(lw.__path__[0]) and not last.line.startswith("raise")
    if case.kind != "fused" or not is_ours or not isinstance(error, _SLIPS):
        return False
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        _function(case).function(*copy.deepcopy(_arguments(case)))
        return True
    return False  # NumPy refuses it too.


def verdict(case, target):
    """`BINARY`, `REFUSED`, or else a fault: where it is, and on a second line what it says."""
    try:
        with warnings.catch_warnings(action="ignore"):
            _build(case, target)
    except (lw.CompileError, lw.LaunchError) as error:
        cause = error.__cause__
        if cause and ("fault in Lanewise" in error.remedy or _is_our_slip(case, cause)):
            return f"{_origin(cause)}\n{cause}"
        if error.location.chain()[-1].source.internal if error.location else not any(case[2:]):
            return f"No line of the user's: {_origin(error)}\n{error}"
        if re.search(_TOOLS, error.message) and not re.search(_FORESEEN, error.message):
            return f"A tool's refusal: {error.message[:60]!r}\n{error}"
        return REFUSED
    except Exception as error:
        return f"Bare {_origin(error)}\n{error}"
    return BINARY


def case_of(seed):
    case = (mutant, odd_call, odd_setting)[seed % 3](seed // 3)
    return case, random.Random(seed).choice(TARGETS.get(case.kind, _ANY))


def _work(seeds, connection):
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, _PATIENCE)
        connection.send(verdict(*case_of(seed)))


def verdicts(seeds, method="spawn"):
    """Each seed with its verdict."""
    context, seeds = multiprocessing.get_context(method), list(seeds)
    while seeds:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(seeds, sender))
        child.start()
        sender.close()
        try:
            while seeds:
                result = receiver.recv()
                yield seeds.pop(0), result
        except EOFError:
            child.join()
            is_hung = child.exitcode == -signal.SIGPROF
            yield seeds.pop(0), "It hung" if is_hung else f"The process ended with {child.exitcode}"
        finally:
            child.kill()
            child.join()


def report(seed, fault):
    case, target = case_of(seed)
    return f"Seed {seed}, {case.kind} for {target}: {fault}\n{source_of(case.body)}{case[2:]}"


if __name__ == "__main__":
    counts = Counter()
    for seed, result in verdicts(range(*map(int, sys.argv[1:])), "fork"):
        counts[heading := result.partition("\n")[0]] += 1
        if result not in (BINARY, REFUSED) and (counts[heading] == 1 or heading == result):
            print(report(seed, result[:400]), flush=True)
    print(*(f"{count:6} {heading}" for heading, count in counts.most_common()), sep="\n")

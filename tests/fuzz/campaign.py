"""Runs random programs in worker processes, any of which may crash or hang."""

import faulthandler
import hashlib
import importlib
import multiprocessing
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import NamedTuple
from unittest import mock

import lanewise as lw
from lanewise.compiler.pipeline import Compiled
from lanewise.runtime import places
from tests.fuzz.kit import Unfit

# The module `random_KIND` has a class `Program(seed)`, with `source` and `check(place)`.
KINDS = [
    "integers",
    "scalars",
    "elements",
    "divergence",
    "barriers",
    "tiles",
    "pipelines",
    "graphs",
]
OUTCOMES = ["passed", "unfit", "failed", "crashed", "hung"]


class Trial(NamedTuple):
    kind: str
    seed: int
    place: str

    def program(self):
        return importlib.import_module(f"tests.fuzz.random_{self.kind}").Program(self.seed)

    @property
    def command(self):
        return f"python -m tests.fuzz --kinds {self.kind} --places {self.place} --seeds {self.seed}"


class Result(NamedTuple):
    trial: Trial
    outcome: str
    digest: str = ""  # Of the source, since two seeds may give one program.
    seconds: float = 0
    details: str = ""

    @property
    def is_bad(self):
        return self.outcome not in OUTCOMES[:2]


@contextmanager
def _opened(place):
    """`built:CHIP` simulates a chip and makes its binary. `ptx:CHIP` runs its code on a GPU."""
    kind, _, chip = place.partition(":")
    compile_job = Compiled.__init__

    def compile_and_build(self, job):
        compile_job(self, job)
        assert self.binary

    if kind == "built":
        with mock.patch.object(Compiled, "__init__", compile_and_build):
            yield f"sim:{chip}"
    elif kind == "ptx":
        with mock.patch.object(places.device("cuda"), "target", lw.target(chip)):
            yield "cuda"
    else:
        yield place


def attempt(trial):
    start, source, outcome, details = time.process_time(), "", "passed", ""
    try:
        with warnings.catch_warnings(action="ignore"), _opened(trial.place) as place:
            program = trial.program()
            source = program.source
            program.check(place)
    except Unfit:
        outcome = "unfit"
    except Exception:
        outcome, details = "failed", f"{source}\n{traceback.format_exc()}"
    digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    return Result(trial, outcome, digest, round(time.process_time() - start, 3), details)


def _serve(pipe, attempt):
    while True:
        try:
            trial, patience = pipe.recv()
            faulthandler.dump_traceback_later(0.9 * patience)  # It shows where a trial hangs.
            result = attempt(trial)
            faulthandler.cancel_dump_traceback_later()
            pipe.send(result)
        except (EOFError, BrokenPipeError, KeyboardInterrupt):
            return


class _Worker:
    def __init__(self, attempt):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, attempt))
        self.process.start()
        theirs.close()

    def begin(self, trial, patience):
        self.trial, self.deadline = trial, time.monotonic() + patience
        self.pipe.send((trial, patience))

    def result(self):
        """None while it is still at work."""
        try:
            if self.pipe.poll():
                return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Result(self.trial, "crashed", details=f"Exit code {self.process.exitcode}.")
        return Result(self.trial, "hung") if time.monotonic() > self.deadline else None

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


def run(trials, processes, seconds, patience, attempt=attempt):
    """The result of each trial that ends within `seconds`. One has hung after `patience`."""
    trials, end, idle, busy = iter(trials), time.monotonic() + seconds, [], []
    try:
        while time.monotonic() < end:
            while len(busy) < processes and (trial := next(trials, None)):
                busy.append(idle.pop() if idle else _Worker(attempt))
                busy[-1].begin(trial, patience)
            if not busy:
                return
            soonest = min(end, *(worker.deadline for worker in busy))
            wait([worker.pipe for worker in busy], soonest - time.monotonic())
            for worker in list(busy):
                if result := worker.result():
                    busy.remove(worker)
                    if result.is_bad:  # It may have damaged its process, or its GPU's context.
                        worker.stop()
                    else:
                        idle.append(worker)
                    yield result
    finally:
        for worker in idle + busy:
            worker.process.kill()
        for worker in idle + busy:
            worker.stop()


def summary(results):
    """A table of the distinct programs that passed, by kind and place, and the other outcomes."""
    passed = {
        (each.trial.kind, each.trial.place, each.digest)
        for each in results
        if each.outcome == "passed"
    }
    cells = {
        (row, column, kind, digest)
        for kind, place, digest in passed
        for row in (kind, "all")
        for column in (place, "anywhere")
    }
    counts = Counter(cell[:2] for cell in cells)
    columns = [*sorted({place for _, place, _ in passed}), "anywhere"]
    rows = [["passed", *columns]]
    rows += [
        [kind, *(f"{counts[kind, place]:,}" for place in columns)]
        for kind in [*sorted({kind for kind, _, _ in passed}), "all"]
    ]
    outcomes = Counter(each.outcome for each in results)
    totals = ", ".join(f"{outcomes[each]:,} {each}" for each in OUTCOMES)
    table = [f"{row[0]:10}" + "".join(f"{cell:>14}" for cell in row[1:]) for row in rows]
    return "\n".join([*table, f"Runs: {totals}."])

"""Processes that compile cases side by side, and time them while all the others are idle."""

import gc
import multiprocessing
import os
import time
import traceback
from multiprocessing.connection import wait

from benchmarks.measuring import interleaved, seconds

_WAVE = 4  # The cases that a worker holds, on average, before all are timed.
_PATIENCE = 120  # The seconds that a case may take to compile.
_SETTLE = 0.25  # Memory is slower for a while after some is freed.
_ROUNDS, _SECONDS = range(3, 12), 0.05


def _fastest(trial):
    timers = {(side, name): run for side, runs in enumerate(trial) for name, run in runs.items()}
    rounds = int(_SECONDS / seconds(interleaved, timers, 1))
    times = interleaved(timers, min(max(rounds, _ROUNDS[0]), _ROUNDS[-1]))
    return [{name: times[side, name] for name in runs} for side, runs in enumerate(trial)]


def _serve(connection, prepare):
    """A case is to be prepared, and None asks for the times of the earliest that is."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    import torch

    trials = []
    while True:
        try:
            case = connection.recv()
        except EOFError:
            return
        if case is None:
            connection.send(_fastest(trials.pop(0)))
            continue
        try:
            trials.append(prepare(case))
            problem = None
        except Exception as error:
            traceback.print_exc(-6)
            problem = f"{type(error).__name__}: {error}".splitlines()[0]
        gc.collect(1)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # After a fault of the GPU, this ends the worker.
            torch.cuda.empty_cache()
        connection.send(problem)


class _Worker:
    def __init__(self, prepare):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, prepare))
        self.process.start()
        theirs.close()
        self.ready, self.case, self.since = [], None, 0.0

    def take(self, waiting):
        """It keeps to one interface while it can, since each has its own compilers to import."""
        same = (each for each in waiting if self.case and each.interface == self.case.interface)
        self.case, self.since = next(same, waiting[0]), time.monotonic()
        waiting.remove(self.case)
        self.connection.send(self.case)

    def end(self):
        self.process.kill()
        self.process.join()


def _prepare_wave(workers, waiting, prepare):
    """Yields the cases that fail, each with its reason."""
    busy, room = [], _WAVE * len(workers)
    while True:
        for worker in workers:
            if worker not in busy and waiting and room:
                worker.take(waiting)
                busy.append(worker)
                room -= 1
        if not busy:
            return
        answered = wait([each.connection for each in busy], 1)
        for worker in list(busy):
            if worker.connection not in answered and time.monotonic() < worker.since + _PATIENCE:
                continue
            busy.remove(worker)
            try:
                if worker.connection not in answered:
                    worker.end()
                problem = worker.connection.recv()
            except (EOFError, ConnectionError):
                worker.end()
                waiting += worker.ready
                workers[workers.index(worker)] = _Worker(prepare)
                problem = "Its process died, or took too long."
            if problem:
                yield worker.case, problem
            else:
                worker.ready.append(worker.case)


def measured(cases, prepare, count):
    """Yields each case with our times and the peers' by name, or with why it failed."""
    waiting, workers = list(cases), [_Worker(prepare) for _ in range(count)]
    try:
        while waiting:
            yield from _prepare_wave(workers, waiting, prepare)
            time.sleep(_SETTLE)
            for worker in workers:
                while worker.ready:
                    worker.connection.send(None)
                    yield worker.ready.pop(0), worker.connection.recv()
    finally:
        for worker in workers:
            worker.end()

"""Runs LLVM outside this process, for text that a package wrote or a code generator that may fail.

LLVM ends its process when it fails, and llvmlite has no way to stop that. Workers stay for later
requests, and there are as many as there have been threads compiling at once.
"""

from __future__ import annotations

import atexit
import contextlib
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.forks import in_each_child
from lanewise.llvm import machine
from lanewise.llvm.workers import Died, Unavailable, Worker

_idle: list[Worker] = []  # Taking from a list, and adding to it, need no lock.


def start_early() -> None:
    """Have a worker ready by the time that there is something to compile."""
    if not _idle:
        with contextlib.suppress(Unavailable):
            _idle.append(Worker())


def _take() -> Worker:
    with contextlib.suppress(IndexError):
        while (worker := _idle.pop()).has_ended:
            worker.close()
        return worker
    return Worker()


def _in_worker(name: str, text: str, chip: machine.Machine) -> Any:
    worker = _take()
    try:
        reply = worker.run(name, text, chip)
    except BaseException:
        worker.close()
        raise
    _idle.append(worker)
    return reply


def _failure(chip: machine.Machine, cause: Exception) -> CompileError:
    return CompileError(
        f"LLVM could not generate code for {chip.processor or chip.triple}:\n{str(cause)[:2000]}",
        "Unless that names a limit of the chip, or comes from a declared op or a hook, it is a "
        "fault in LLVM or in Lanewise. Please report it, with the kernel.",
    )


def _generate(name: str, text: str, chip: machine.Machine) -> Any:
    try:
        return _in_worker(name, text, chip)
    except Unavailable:
        try:
            return getattr(machine, name)(text, chip)
        except RuntimeError as error:
            raise _failure(chip, error) from None
    except Died as death:
        raise _failure(chip, death) from None


def assembly(text: str, chip: machine.Machine) -> str:
    return str(_generate("assembly", text, chip))


def object_code(text: str, chip: machine.Machine) -> bytes:
    return bytes(_generate("object_code", text, chip))


@atexit.register
def _close_all() -> None:
    while _idle:
        _idle.pop().close()


@in_each_child
def _after_fork() -> None:
    while _idle:
        _idle.pop().disown()

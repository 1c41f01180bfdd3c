"""Arguments that share memory with one that is written."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.fusion.tracing.recording import Recording
from lanewise.fusion.tracing.values import Storage
from lanewise.runtime.arrays import View

_MOST_WORK = 100_000


def share_memory(first: View, second: View) -> bool:
    try:
        work: Any = _MOST_WORK
        return first.place == second.place and np.shares_memory(
            first.raw(), second.raw(), max_work=work
        )
    except np.exceptions.TooHardError:
        return True


def pairs(recording: Recording) -> list[tuple[int, int]]:
    """Each input that is written, with each other one."""
    storages = recording.storages
    return [
        (first, second)
        for first, second in itertools.permutations(range(len(storages)), 2)
        if storages[first].writes
        and storages[second].last_use >= 0
        and recording.inputs[second].variable
    ]


def is_done_with(other: Storage, written: Storage) -> bool:
    """Whether `other` is only read, and only before `written` changes."""
    return other.last_use <= written.first_write and not other.writes


def overwritten(recording: Recording) -> list[int]:
    """The inputs that a written one overlaps. They must not be used after the write."""
    found = []
    for first, second in pairs(recording):
        written, other = recording.storages[first], recording.storages[second]
        if share_memory(recording.inputs[first].view, recording.inputs[second].view):
            found.append(second)
            if not is_done_with(other, written):
                raise CompileError(
                    f"`{other.name}` is used here after `{written.name}` has been written, and the "
                    "two share memory.",
                    "Pass one array, and take both views inside the function.",
                    other.used_at,
                )
    return found


def require_same_overlaps(recording: Recording, addresses: Sequence[str]) -> None:
    """A later call's arrays must be apart, or overlap exactly as these do."""
    for first, second in pairs(recording):
        a, b = recording.inputs[first].view, recording.inputs[second].view
        (a_low, a_high), (b_low, b_high) = (each._replace(pointer=0).span() for each in (a, b))
        distance, text = b.pointer - a.pointer, f"{addresses[second]} - {addresses[first]}"
        if a_low - b_high < distance < a_high - b_low:
            recording.script.require(f"{text} == {distance}")
        else:
            recording.script.require(f"not {a_low - b_high} < {text} < {a_high - b_low}")

"""Says where a thread is in the kernel that was written, when `take_turns` has cut that into steps.

Such a kernel is one loop with one barrier. Each lane has a variable for its next step, or for zero
once it has ended. The ops that set it name the barrier or the loop at which the lane then waits.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from lanewise.backends.sim.batch import Batch, Here
from lanewise.backends.sim.lanes import Data, Lanes, groups
from lanewise.dialects import core
from lanewise.ir import Op, Value


def step_variable(ops: Iterable[Op]) -> Value | None:
    return next((op.operands[0] for op in ops if "waits_at" in op.attributes), None)


class _Places:
    def __init__(self, batch: Batch) -> None:
        self.numbers: dict[Op | None, int] = {None: 0}  # With none, a lane has ended.
        self.now = np.zeros(batch.size, np.int64)
        self.idle_loop = self.now.copy()  # The last that it went round with no progress since.


def note_step(here: Here, step: Data) -> None:
    places, index = here.batch.part(_Places), here.lanes.index
    place = here.op.attributes.get("waits_at", here.op)
    number = places.numbers.setdefault(place, len(places.numbers))
    places.now[index] = number * (step != 0)
    if place.kind is core.LOOP:
        places.idle_loop[index] = number


def note_progress(batch: Batch) -> None:
    if are_taken(batch):
        batch.part(_Places).idle_loop[:] = 0


def are_taken(batch: Batch) -> bool:
    return _Places in batch.parts


def as_written(here: Here, *, stuck: bool = False) -> Iterator[Here]:
    """The lanes of `here` that have not ended, by their barrier or loop, or else their last jump.

    Where they are `stuck`, one that is still going round a loop is at that loop.
    """
    places, index = here.batch.part(_Places), here.lanes.index
    ops, numbers, loops = list(places.numbers), places.now[index], places.idle_loop[index]
    for number, positions in groups(np.where(stuck & (loops * numbers > 0), loops, numbers)):
        if (op := ops[number]) is not None:
            yield Here(here.batch, op, Lanes(index[positions]))

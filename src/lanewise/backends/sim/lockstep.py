"""Warps that have one program counter.

Such a warp is at the earliest segment that any of its lanes is at. While those lanes wait, the
others are masked off, and so cannot be the ones to end the wait.
"""

from __future__ import annotations

import numpy as np

from lanewise.backends.sim.batch import Batch
from lanewise.backends.sim.lanes import Lanes


class MaskedLanes:
    """The lanes of one call that would be `ready`, were others of their warp not waiting."""

    def __init__(self, batch: Batch, ready: dict[int, Lanes]) -> None:
        self.by_segment: dict[int, Lanes] = {}
        self._batch, self._ready = batch, ready

    def mask_rest(self, waiting: Lanes) -> None:
        if self._batch.launch.target.in_lockstep:
            self._move(waiting, self._ready, self.by_segment)

    def unmask_rest(self, running: Lanes) -> None:
        self._move(running, self.by_segment, self._ready)

    def _move(self, members: Lanes, source: dict[int, Lanes], to: dict[int, Lanes]) -> None:
        """Move all that are in the same warp as one of `members`."""
        if not source:
            return
        warp = self._batch.warp
        chosen = np.zeros(self._batch.size // warp, bool)
        chosen[members.index // warp] = True
        for number in list(source):
            lanes = source.pop(number)
            moved, kept = lanes.split(chosen[lanes.index // warp])
            if moved is not None:
                to[number] = moved.joined(to.get(number))
            if kept is not None:
                source[number] = kept

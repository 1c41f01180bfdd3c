"""Cooperative groups: the whole grid as one."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.language import threads


class GridGroup(NamedTuple):
    """All the threads of a launch. They must all fit on the device at once."""

    extent: str = "grid"

    def sync(self) -> None:
        """Wait for the grid's other threads, and see what they wrote."""
        threads.grid_barrier()


def this_grid() -> GridGroup:
    """The group of all the threads of this launch."""
    return GridGroup()

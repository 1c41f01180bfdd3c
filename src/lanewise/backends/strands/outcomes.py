"""Explains how a run of the scheduler ended."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends import channels
from lanewise.backends.strands import scheduler
from lanewise.diagnostics import KernelError


def check_outcome(outcome: int, fault_channel: Sequence[int]) -> None:
    """Raise what went wrong in a launch, if anything did."""
    if error := channels.fault(fault_channel):
        raise error
    if outcome == scheduler.OUT_OF_MEMORY:
        raise KernelError("There is not enough memory for the local arrays of a block.")
    if outcome == scheduler.TOO_MANY_BLOCKS:
        raise KernelError(
            "The kernel has a grid barrier, and more blocks than can be resident at once.",
            "Launch fewer blocks, and have each loop over its share of the work.",
        )
    if outcome == scheduler.DEADLOCK:
        raise KernelError(
            "Deadlock: threads at a barrier wait for others that are in a warp operation or at "
            "another kind of barrier.",
            "Make all threads reach barriers, grid barriers and warp operations in the same order.",
        )

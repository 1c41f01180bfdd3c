"""Stamps, which say who made an access and when, and the vector clocks that cover them.

An agent is a thread, a thread's cp.async copies, or another asynchronous unit. A clock also has
entries for whole warps and blocks, so that a barrier costs one entry and not a thousand.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lanewise.backends.sim.lanes import Data, run_starts

MOST_THREADS = 1 << 29
# The first key of each sort. Only the first three are agents, and fit in a stamp.
THREAD, COPIES, UNIT, WHOLE_WARP, WHOLE_BLOCK = range(0, 5 * MOST_THREADS, MOST_THREADS)


def stamp(agent: Data, time: Data) -> Data:
    """Never zero, since time starts at one."""
    return agent << 32 | time


def agent_of(stamps: Data) -> Data:
    return stamps >> 32


def time_of(stamps: Data) -> Data:
    return stamps & 0xFFFFFFFF


class Clock(NamedTuple):
    """For each of the rising `agents`, the time up to which its accesses have happened."""

    agents: Data
    times: Data

    def time(self, agents: Data) -> Data:
        if not len(self.agents):
            return np.zeros_like(agents)
        positions = np.minimum(np.searchsorted(self.agents, agents), len(self.agents) - 1)
        return self.times[positions] * (self.agents[positions] == agents)


EMPTY = Clock(np.zeros(0, np.int64), np.zeros(0, np.int64))


def join(clocks: Iterable[Clock]) -> Clock:
    """The latest of each agent. These need not be in order, unless there is only one."""
    parts = [clock for clock in clocks if len(clock.agents)]
    if len(parts) < 2:
        return parts[0] if parts else EMPTY
    agents, times = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(agents, kind="stable")
    starts = run_starts(agents[order])
    return Clock(agents[order[starts]], np.maximum.reduceat(times[order], starts))


def covering(stamp: int) -> Clock:
    return at_time(agent_of(stamp), time_of(stamp))


def at_time(agents: Data, time: int) -> Clock:
    agents = np.atleast_1d(agents)
    return Clock(agents, np.full(len(agents), time))

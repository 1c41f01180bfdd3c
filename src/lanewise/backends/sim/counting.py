"""Counts the bank conflicts and the uncoalesced accesses of simulated kernels, by source line."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from lanewise.backends.sim.batch import Here
from lanewise.backends.sim.lanes import Data
from lanewise.backends.sim.memory import CHANNEL, LOCAL, Shared, Span

_SECTOR_BYTES = 32
_ADDRESS_BITS = 40


@dataclass
class LineCounts:
    """A request is one load or store by one warp."""

    shared_requests: int = 0
    bank_conflicts: int = 0  # The passes through the banks, beyond the fewest that could do.
    global_requests: int = 0
    sectors: int = 0
    uncoalesced: int = 0  # The requests that take at least two sectors more than their bytes fill.


@dataclass
class AccessCounts:
    lines: dict[tuple[str, int], LineCounts] = field(default_factory=dict)  # By file and line.

    @property
    def bank_conflicts(self) -> int:
        return sum(line.bank_conflicts for line in self.lines.values())

    @property
    def uncoalesced(self) -> int:
        return sum(line.uncoalesced for line in self.lines.values())

    def __str__(self) -> str:
        return "\n".join(
            f"{file}:{number}: {line.bank_conflicts:,} bank conflicts in {line.shared_requests:,} "
            f"shared requests, {line.uncoalesced:,} of {line.global_requests:,} global requests "
            "uncoalesced"
            for (file, number), line in sorted(self.lines.items())
        )


_ACTIVE: ContextVar[AccessCounts | None] = ContextVar("lanewise access counts", default=None)


@contextmanager
def count_accesses() -> Iterator[AccessCounts]:
    """Count the bank conflicts and uncoalesced accesses of the simulated launches inside."""
    token = _ACTIVE.set(counts := AccessCounts())
    try:
        yield counts
    finally:
        _ACTIVE.reset(token)


def _distinct(requests: Data, items: Data) -> tuple[Data, Data]:
    return np.divmod(np.unique(requests << _ADDRESS_BITS | items), 1 << _ADDRESS_BITS)


def count(here: Here, span: Span, *, writes: bool) -> None:
    counts, location = _ACTIVE.get(), here.op.location
    if counts is None or location is None or span.area.name in (CHANNEL, LOCAL):
        return
    frame, warps = location.chain()[-1], span.lanes // here.batch.warp
    line = counts.lines.setdefault((frame.source.file, frame.line), LineCounts())
    if isinstance(span.area, Shared):
        line.shared_requests += len(np.unique(warps))
        banks, offsets = here.batch.launch.target.banks, span.offsets % span.area.stride
        line.bank_conflicts += banks.conflicts(span.lanes, offsets, span.size, writes=writes)
        return
    sectors = np.bincount(_distinct(warps, span.offsets // _SECTOR_BYTES)[0])
    filled = -(-np.bincount(_distinct(warps, span.offsets)[0]) * span.size // _SECTOR_BYTES)
    line.global_requests += int(np.count_nonzero(sectors))
    line.sectors += int(sectors.sum())
    line.uncoalesced += int(np.count_nonzero(sectors > filled + 1))

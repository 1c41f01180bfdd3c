"""Says what each warp is waiting for, once none of them can go on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.backends.sim import turns
from lanewise.backends.sim.batch import Batch, Here, source_of
from lanewise.backends.sim.instructions import Gate
from lanewise.backends.sim.lanes import Data, Lanes, groups, run_starts
from lanewise.diagnostics import KernelError
from lanewise.dialects import core, gpu

_SPINNING = "in a loop, for a change that no thread makes"
_ONE_COUNTER = (
    "A warp of {} has one program counter, so a lane cannot wait for another of the same warp. "
    "Let the lane that is waited for do its part first, or inside the same loop."
)


class Waiters(NamedTuple):
    """Lanes at one gate, with a row of `operands` each. Without a gate, they spin in a loop."""

    here: Here
    gate: Gate | None = None
    operands: Sequence[Data] = ()


def _held(reason: str) -> Gate:
    return Gate(lambda *_: False, lambda *_: reason)


AT_BARRIER = _held("at a barrier for the rest of the block")
_MASKED = _held("masked off, behind other lanes of the same warp")


def as_written(waiters: Waiters) -> Iterator[Waiters]:
    """Lanes that take turns all go round one loop, whatever each of them is waiting for."""
    if not turns.are_taken(waiters.here.batch):
        yield waiters
        return
    for here in turns.as_written(waiters.here, stuck=True):
        if here.op.kind in gpu.BARRIERS:
            yield Waiters(here, AT_BARRIER)
        elif here.op.kind is core.LOOP:
            yield Waiters(here)
        else:
            yield Waiters(here, _held("at a warp operation for other lanes of the warp, after"))


def _numbers(noun: str, numbers: Data) -> str:
    starts = run_starts(numbers - np.arange(len(numbers)))
    runs = [f"{r[0]}-{r[-1]}" if len(r) > 1 else f"{r[0]}" for r in np.split(numbers, starts[1:])]
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(runs[:8])}{', ...' * (len(runs) > 8)}"


def _describe(waiters: Waiters, block: int) -> list[str]:
    (batch, op, lanes), reasons = waiters.here, dict[str, list[Data]]()
    inside = np.flatnonzero(lanes.index // batch.width == block)
    for _, positions in groups(lanes.index[inside] // batch.warp):
        chosen, reason = inside[positions], _SPINNING
        if waiters.gate is not None:
            operands = (each[chosen] for each in waiters.operands)
            reason = waiters.gate.awaited(Here(batch, op, Lanes(lanes.index[chosen])), *operands)
        reasons.setdefault(reason, []).append(lanes.index[chosen] % batch.width)
    lines = []
    for reason, parts in reasons.items():
        threads = np.concatenate(parts)
        who = (
            f"{_numbers('warp', np.unique(threads // batch.warp))} ({_numbers('thread', threads)})"
        )
        verb = "wait" if len(parts) > 1 else "waits"
        lines.append(f"In {batch.block_name(block)}, {who} {verb} {reason}:\n{source_of(op)}")
    return lines


def explain(batch: Batch, waiting: Sequence[Waiters], masked: Sequence[Here] = ()) -> KernelError:
    """It describes the cluster of the first thread at each place where threads wait."""
    launch, everyone = batch.launch, [*waiting, *(Waiters(here, _MASKED) for here in masked)]
    blocks_at = [np.unique(each.here.lanes.index // batch.width) for each in everyone]
    stuck, size = np.unique(np.concatenate(blocks_at)), launch.cluster_blocks
    shown = stuck[np.isin(stuck // size, [blocks[0] // size for blocks in blocks_at])]
    lines = [line for block in shown for each in everyone for line in _describe(each, block)]
    if len(stuck) > len(shown):
        lines.append(f"{len(stuck) - len(shown):,} more blocks wait at the same lines.")
    pairs = zip(waiting, blocks_at, strict=False)
    at_barriers = [blocks for each, blocks in pairs if each.here.op.kind in gpu.BARRIERS]
    heading, remedy = "Deadlock: no thread can go on.", ""
    if at_barriers and np.bincount(np.concatenate(at_barriers)).max() > 1:
        heading = "Divergent barrier: the threads of a block are in deadlock at different barriers."
        remedy = "Every thread of the block that has not returned must reach the same barrier."
    elif unstarted := launch.blocks - batch.first_block - batch.blocks:
        if any(each.gate is None for each in everyone):
            remedy = f"{unstarted:,} blocks have not started, and no thread may wait for those."
    if not remedy and masked and any(each.gate is None for each in waiting):
        remedy = _ONE_COUNTER.format(launch.target)
    return KernelError("\n".join([heading, *lines]), remedy)

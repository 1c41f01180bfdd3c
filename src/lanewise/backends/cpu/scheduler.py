"""The loops around a kernel on the CPU, in the kernel language. They are compiled with it.

A strand is the threads that run as the lanes of one SIMD program. `run(words, part, parts)` runs
one share of a launch. A resumable strand is a coroutine, which suspends where it has to wait.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.language.native import foreign, memory
from lanewise.language.primitives import Integer, trailing_zeros
from lanewise.targets.launch_record import BLOCK, DYNAMIC_SHARED, EXTENT, GRID

FINISHED, DEADLOCK, OUT_OF_MEMORY = range(3)  # What `run` returns.
# The words of a resumable strand's state.
STATUS, MASK, OFFERED, SOURCE, RECEIVED, VOTES = range(6)
STATE_WORDS = 6
RUNNABLE, AT_BARRIER, IN_WARP_OP, ENDED = range(4)
_WARP = 32
_LINE = 256  # Coroutine frames hold whole vectors, and this is enough alignment for any.


class Entry(NamedTuple):
    """What a strand is told when it starts. Ids are those of its first lane."""

    count: Any  # How many of its lanes have a thread.
    position: tuple[Any, Any, Any]
    thread: tuple[Any, Any, Any] = (0, 0, 0)
    block: tuple[Any, Any, Any] = (0, 0, 0)
    rank: Any = 0  # Among the threads of the block.
    shared: Any = 0
    state: Any = 0
    frame: Any = 0  # With none, a coroutine only gives the size of frame that it needs.


ENTRY_WORDS = 14


def _enter(words: Integer, entry: Entry) -> Integer:
    ids = (*entry.position, *entry.thread, *entry.block)
    return foreign(
        "enter", int, words, entry.count, *ids, entry.rank, entry.shared, entry.state, entry.frame
    )


def _share(total: Integer, part: Integer, parts: Integer) -> tuple[Integer, Integer]:
    each, spare = total // parts, total % parts
    first = each * part + min(part, spare)
    return first, first + each + int(part < spare)


def run_flat(address: Integer, part: Integer, parts: Integer, *, lanes: int, axis: int) -> Integer:
    """Run threads that know only their global ids, in rows along `axis`."""
    words = memory(address)
    middle, outer = {0: (1, 2), 1: (0, 2), 2: (1, 0)}[axis]
    width, height = int(words[EXTENT + axis]), int(words[EXTENT + middle])
    per_row = (width + lanes - 1) // lanes
    first, last = _share(per_row * height * int(words[EXTENT + outer]), part, parts)
    row, start = first // per_row, first % per_row
    y, z = row % height, row // height
    while first < last:
        stop = min(per_row, start + last - first)
        for x in range(start * lanes, stop * lanes, lanes):
            ids = {axis: x, middle: y, outer: z}
            _enter(address, Entry(min(width - x, lanes), (ids[0], ids[1], ids[2])))
        first, start = first + stop - start, 0
        y, z = (0, z + 1) if y + 1 == height else (y + 1, z)
    return FINISHED


def _rounded(size: Integer) -> Integer:
    return (size + _LINE - 1) & -_LINE


def run_blocks(
    address: Integer,
    part: Integer,
    parts: Integer,
    *,
    lanes: int,
    in_rows: bool,
    resumable: bool,
    warps: bool,
) -> Integer:
    """Run whole blocks. Without `in_rows`, strands take threads by rank alone."""
    words = memory(address)
    grid = [int(words[GRID + axis]) for axis in (0, 1, 2)]
    sizes = [int(words[BLOCK + axis]) for axis in (0, 1, 2)]
    first, last = _share(grid[0] * grid[1] * grid[2], part, parts)
    if first == last:
        return FINISHED
    width, height, depth = sizes if in_rows else (sizes[0] * sizes[1] * sizes[2], 1, 1)
    strands = (width + lanes - 1) // lanes * height * depth
    frame_size = _rounded(_enter(address, Entry(0, (0, 0, 0)))) if resumable else 0
    shared_size = _rounded(foreign("static_shared", int) + words[DYNAMIC_SHARED])
    scratch = foreign("malloc", int, _LINE + shared_size + strands * (frame_size + 8 * STATE_WORDS))
    if scratch == 0:
        return OUT_OF_MEMORY
    shared = _rounded(scratch)
    frames = shared + shared_size
    states = frames + strands * frame_size
    outcome = FINISHED
    for number in range(first, last):
        row = number // grid[0]
        block = number - row * grid[0], row % grid[1], row // grid[1]
        corner = [block[axis] * sizes[axis] for axis in (0, 1, 2)]
        strand = 0
        for z in range(depth):
            for y in range(height):
                for x in range(0, width, lanes):
                    position = corner[0] + x, corner[1] + y, corner[2] + z
                    rank = (z * height + y) * width + x
                    place = states + 8 * STATE_WORDS * strand, frames + frame_size * strand
                    _enter(
                        address,
                        Entry(
                            min(width - x, lanes), position, (x, y, z), block, rank, shared, *place
                        ),
                    )
                    strand += 1
        if resumable and not _finish_block(memory(states), strands, frames, frame_size, warps):
            outcome = DEADLOCK
            break
    foreign("free", None, scratch)
    return outcome


def _finish_block(
    states: Any, strands: Integer, frames: Integer, frame_size: Integer, warps: bool
) -> Any:
    """Resume strands until all have ended. False if they wait for each other in vain."""
    while True:
        if warps:
            for first in range(0, strands, _WARP):
                _release_lanes(states[first * STATE_WORDS :], min(strands - first, _WARP))
        seen = 0
        for strand in range(strands):
            seen |= 1 << int(states[strand * STATE_WORDS + STATUS])
        seen &= ~(1 << ENDED)
        if not seen & (1 << RUNNABLE) and seen != 1 << AT_BARRIER:
            return seen == 0
        wanted = RUNNABLE if seen & (1 << RUNNABLE) else AT_BARRIER
        for strand in range(strands):
            if states[strand * STATE_WORDS + STATUS] == wanted:
                foreign("resume", None, frames + strand * frame_size)


def _release_lanes(states: Any, count: Integer) -> None:
    """Complete each warp operation that all of its lanes have reached. A strand is one lane."""
    alive = waiting = 0
    for lane in range(count):
        status = states[lane * STATE_WORDS + STATUS]
        alive |= int(status != ENDED) << lane
        waiting |= int(status == IN_WARP_OP) << lane
    while waiting:
        mask = states[int(trailing_zeros(waiting)) * STATE_WORDS + MASK]
        group = votes = 0
        for lane in range(count):
            if waiting >> lane & 1 and states[lane * STATE_WORDS + MASK] == mask:
                group |= 1 << lane
                votes |= int(states[lane * STATE_WORDS + OFFERED] != 0) << lane
        waiting &= ~group
        if group == mask & alive:
            for lane in range(count):
                if group >> lane & 1:
                    state = states[lane * STATE_WORDS :]
                    source = min(state[SOURCE], np.int64(count - 1))
                    state[RECEIVED] = states[source * STATE_WORDS + OFFERED]
                    state[VOTES], state[STATUS] = votes, RUNNABLE

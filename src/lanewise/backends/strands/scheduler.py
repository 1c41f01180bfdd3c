"""The loops around a kernel on a processor, in the kernel language. They are compiled with it.

A strand is the threads that run as the lanes of one SIMD program. `run(words, part, parts)` runs
one share of a launch. A resumable strand is a coroutine, which suspends where it has to wait.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.language.native import foreign, memory
from lanewise.language.primitives import Integer, trailing_zeros
from lanewise.targets.launch_record import BLOCK, DYNAMIC_SHARED, EXTENT, GRID, WATCH

# The outcome of several blocks is the highest of theirs. `run` never gives HELD or UNFINISHED.
FINISHED, HELD, DEADLOCK, OUT_OF_MEMORY, TOO_MANY_BLOCKS, UNFINISHED = range(6)
# The words of a resumable strand's state.
STATUS, MASK, OFFERED, SOURCE, RECEIVED, VOTES = range(6)
STATE_WORDS = 6
RUNNABLE, AT_BARRIER, AT_GRID_BARRIER, IN_WARP_OP, ENDED, ABANDONED = range(6)
_WARP = 32
_RESIDENT_BYTES = 64 << 20
# More than any GPU holds, so that a grid barrier that works there works here.
_RESIDENT_THREADS, _RESIDENT_BLOCKS = 1 << 19, 1 << 13
_TURNS_BETWEEN_LOOKS = 1 << 12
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
        for strand in range(start, stop):
            x = strand * lanes
            ids = {axis: x, middle: y, outer: z}
            _enter(address, Entry(min(width - x, lanes), (ids[0], ids[1], ids[2])))
        first, start = first + stop - start, 0
        y, z = (0, z + 1) if y + 1 == height else (y + 1, z)
    return FINISHED


def _rounded(size: Integer) -> Integer:
    return (size + _LINE - 1) & -_LINE


def resident_blocks(threads: Integer, shared_bytes: Integer) -> Integer:
    """The largest grid that can have a grid barrier. This is ordinary Python too."""
    by_memory = _RESIDENT_BYTES // max(shared_bytes, 1)
    return min(_RESIDENT_THREADS // threads, _RESIDENT_BLOCKS, by_memory)


def run_blocks(
    address: Integer,
    part: Integer,
    parts: Integer,
    *,
    lanes: int,
    in_rows: bool,
    resumable: bool,
    waits: bool,
    cooperative: bool,
    looks: bool,
) -> Integer:
    """Run whole blocks. Without `in_rows`, strands take threads by rank alone."""
    words = memory(address)
    grid = [int(words[GRID + axis]) for axis in (0, 1, 2)]
    sizes = [int(words[BLOCK + axis]) for axis in (0, 1, 2)]
    width, height, depth = sizes if in_rows else (sizes[0] * sizes[1] * sizes[2], 1, 1)
    blocks, strands = grid[0] * grid[1] * grid[2], (width + lanes - 1) // lanes * height * depth
    frame_size = _rounded(_enter(address, Entry(0, (0, 0, 0)))) if resumable else 0
    # A block's memory holds its shared arrays, then its strands' frames, then their states.
    shared_bytes = foreign("static_shared", int) + words[DYNAMIC_SHARED]
    frames = _rounded(shared_bytes)
    states = frames + strands * frame_size
    block_size = _rounded(states + strands * 8 * STATE_WORDS)
    first, last = _share(blocks, part, parts)
    resident = 1
    if cooperative and blocks > resident_blocks(width * height * depth, shared_bytes):
        return TOO_MANY_BLOCKS
    if cooperative or (waits and blocks <= _RESIDENT_BYTES // block_size):
        # As on a GPU, the blocks of a small grid all run at once, and so may wait for each other.
        first, last, resident = 0, 0 if part else blocks, blocks
    if first == last:
        return FINISHED
    scratch = foreign("malloc", int, _LINE + resident * block_size)
    if scratch == 0:
        return OUT_OF_MEMORY
    lowest, outcome, turns = _rounded(scratch), FINISHED, 0
    row = first // grid[0]
    block = first % grid[0], row % grid[1], row // grid[1]
    for number in range(first, last):
        base = lowest + number % resident * block_size
        x = y = z = 0
        for strand in range(strands):
            position = block[0] * sizes[0] + x, block[1] * sizes[1] + y, block[2] * sizes[2] + z
            rank = (z * height + y) * width + x
            own = base + states + 8 * STATE_WORDS * strand, base + frames + frame_size * strand
            count = min(width - x, lanes)
            _enter(address, Entry(count, position, (x, y, z), block, rank, base, *own))
            x, y, z = _following((x, y, z), lanes, width, height)
        block = _following(block, 1, grid[0], grid[1])
        outcome = UNFINISHED if resumable and (number + 1) % resident == 0 else FINISHED
        while resumable and outcome == UNFINISHED:
            outcome = FINISHED
            for slot in range(resident):
                base = lowest + slot * block_size
                arguments = base + states, strands, base + frames, frame_size
                outcome = max(outcome, int(foreign("advance", int, *arguments)))
            if cooperative and outcome == HELD:
                for slot in range(resident):
                    _open_grid_barrier(memory(lowest + slot * block_size + states), strands)
                outcome = UNFINISHED
            # Many strands that take short turns would be slow to burn their own fuel.
            if looks and (turns := turns + resident * strands) > _TURNS_BETWEEN_LOOKS:
                outcome, turns = DEADLOCK if foreign("look", int, words[WATCH]) else outcome, 0
        if outcome == DEADLOCK:
            break
    foreign("free", None, scratch)
    return outcome


def _open_grid_barrier(states: Any, strands: Integer) -> None:
    for strand in range(strands):
        if states[strand * STATE_WORDS + STATUS] == AT_GRID_BARRIER:
            states[strand * STATE_WORDS + STATUS] = RUNNABLE


def _following(place: Any, step: int, width: Integer, height: Integer) -> Any:
    x, y, z = place
    if x + step < width:
        return x + step, y, z
    return (0, y + 1, z) if y + 1 < height else (0, 0, z + 1)


def advance(
    address: Integer, strands: Integer, frames: Integer, frame_size: Integer, *, warps: bool
) -> Integer:
    """Resume, once, each strand of a block that can go on. `address` is that of their states."""
    states = memory(address)
    if warps:
        for first in range(0, strands, _WARP):
            _release_lanes(states[first * STATE_WORDS :], min(strands - first, _WARP))
    seen = 0
    for strand in range(strands):
        seen |= 1 << int(states[strand * STATE_WORDS + STATUS] & 7)
    seen &= ~(1 << ENDED)
    if seen == 1 << AT_GRID_BARRIER:
        return HELD
    if not seen & (1 << RUNNABLE) and seen != 1 << AT_BARRIER:
        return DEADLOCK if seen else FINISHED
    wanted = RUNNABLE if seen & (1 << RUNNABLE) else AT_BARRIER
    for strand in range(strands):
        if states[strand * STATE_WORDS + STATUS] == wanted:
            foreign("resume", None, frames + strand * frame_size)
    return UNFINISHED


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
        if mask & alive & ~group == 0:
            for lane in range(count):
                if group >> lane & 1:
                    state = states[lane * STATE_WORDS :]
                    source = min(state[SOURCE], np.int64(count - 1))
                    state[RECEIVED] = states[source * STATE_WORDS + OFFERED]
                    state[VOTES], state[STATUS] = votes & mask, RUNNABLE

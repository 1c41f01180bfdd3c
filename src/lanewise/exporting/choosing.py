"""What a launcher does between filling a record and running a kernel, as kernel code.

It is compiled into each export, so that no other language restates `runtime/record.py`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.backends.exports import NO_VARIANT
from lanewise.language.native import memory
from lanewise.language.threads import local
from lanewise.runtime import record

# A table starts with the positions of its parts, which follow in this order.
_ARRAYS, _VARIANTS, _LIMITS, _HEADER = 0, 1, 2, 3
_ARRAY_WORDS, _LIMIT_WORDS = 4, record.GRID_LIMITS + 3


def encode(
    arrays: Sequence[Sequence[int]], limits: Sequence[int], facts: Sequence[Sequence[int]]
) -> tuple[int, ...]:
    """An array is its first word, rank, itemsize and least alignment. A variant has `facts`."""
    variants = _HEADER + _ARRAY_WORDS * len(arrays)
    table = [_HEADER, variants, variants + len(facts), *(n for each in arrays for n in each)]
    table += [*[0] * len(facts), *limits]
    for position, own in enumerate(facts):
        table[variants + position] = len(table)
        table += own
    return tuple(table)


def choose(record_address: int, table_address: int) -> int:
    words, table = memory(record_address), memory(table_address)
    for at in range(table[_ARRAYS], table[_VARIANTS], _ARRAY_WORDS):
        _, alignment = record.complete_array(words, table[at], table[at + 1], table[at + 2])
        if alignment < table[at + 3]:
            return NO_VARIANT
    problem = record.complete_geometry(words, memory(table_address + 8 * table[_LIMITS]))
    if problem != record.FITS:
        return NO_VARIANT - problem
    for at in range(table[_VARIANTS], table[_LIMITS]):
        if record.failing_fact(words, memory(table_address + 8 * table[at]), 0) < 0:
            return int(at - table[_VARIANTS])
    return NO_VARIANT


def refit(record_address: int, table_address: int, threads: int, shared: int, blocks: int) -> int:
    """Given the most threads, dynamic shared bytes and resident blocks. Gives 0, or a refusal."""
    own = memory(table_address + 8 * memory(table_address)[_LIMITS])
    limits = local(_LIMIT_WORDS, np.int64)
    for position in range(_LIMIT_WORDS):
        limits[position] = own[position]
    limits[record.MOST_THREADS] = min(own[record.MOST_THREADS], threads)
    limits[record.MOST_DYNAMIC_SHARED] = shared
    if blocks:
        limits[record.PERSISTENT_BLOCKS] = min(own[record.PERSISTENT_BLOCKS], blocks)
    problem = record.complete_geometry(memory(record_address), limits)
    return 0 if problem == record.FITS else NO_VARIANT - problem

"""The arithmetic that completes and checks a launch record.

This is both ordinary Python and kernel code. A first launch runs it on lists, and the native
launcher is compiled from the same text, so the two cannot disagree.
"""

from __future__ import annotations

from typing import Any

from lanewise.frontend.reads import Alignment
from lanewise.targets.launch_record import (
    BEYOND,
    BLOCK,
    DYNAMIC_SHARED,
    EXTENT,
    GRID,
    LOWEST,
    POINTER,
    SHAPE,
)

Words = Any  # A list of ints, or an array of int64.

# What a kernel on a device allows. The last two have a word for each axis.
EXACT_AXES, FIRST_AXIS, FOLDS_ROWS, MOST_THREADS, MOST_DYNAMIC_SHARED = range(5)
BLOCK_LIMITS, GRID_LIMITS, LIMIT_WORDS = 5, 8, 11
FITS, BLOCK_TOO_LARGE, GRID_TOO_LARGE, TOO_MUCH_SHARED = range(4)

_USUAL_BLOCK = 256
_ENOUGH_BLOCKS = 256  # To keep a large GPU busy. Smaller launches get smaller blocks.


def complete_array(words: Words, at: int, ndim: int, itemsize: int) -> tuple[int, int]:
    """Given its pointer, shape and byte strides, fill in the rest of an array's words.

    Gives its unit axis and its alignment.
    """
    sizes, strides = at + SHAPE, at + SHAPE + ndim
    unit_axis, empty = -1, False
    lowest = highest = words[at + POINTER]
    for axis in range(ndim):
        size, stride = words[sizes + axis], words[strides + axis]
        empty = empty or size == 0
        lowest += min((size - 1) * stride, 0)
        highest += max((size - 1) * stride, 0)
        if stride == itemsize or (size == 1 and axis == ndim - 1):
            unit_axis = axis
    bits = words[at + POINTER]
    for axis in range(ndim):
        if axis != unit_axis and words[sizes + axis] > 1:
            bits |= words[strides + axis]
    words[at + LOWEST], words[at + BEYOND] = lowest, highest + itemsize
    if empty:  # It has no address to speak of, so it passes for a typical array.
        words[at + LOWEST] = words[at + BEYOND] = bits = 0
        unit_axis = ndim - 1
    if bits & (itemsize - 1):
        return unit_axis, Alignment.BYTE
    shift = int(itemsize - 1).bit_count()
    for axis in range(ndim):
        words[strides + axis] >>= shift
    return unit_axis, Alignment.ELEMENT if bits & 15 else Alignment.VECTOR


def _power_of_two_covering(count: int, limit: int) -> int:
    size = 1
    while size < count and size < limit:
        size *= 2
    return size


def _choose_blocks(words: Words, limits: Words) -> None:
    first = limits[FIRST_AXIS]
    width = words[EXTENT + first]
    height = words[EXTENT + (0 if first == 1 else 1)]
    depth = words[EXTENT + (0 if first == 2 else 2)]
    plenty = _USUAL_BLOCK * _ENOUGH_BLOCKS
    total = min(width, plenty) * min(height, plenty) * min(depth, plenty)
    threads = max(_power_of_two_covering(total // _ENOUGH_BLOCKS, _USUAL_BLOCK), 32)
    x = _power_of_two_covering(width, min(threads, 64))
    y = _power_of_two_covering(height, threads // x)
    z = _power_of_two_covering(depth, min(threads // (x * y), limits[BLOCK_LIMITS + 2]))
    x = _power_of_two_covering(width, threads // (y * z))
    words[BLOCK], words[BLOCK + 1], words[BLOCK + 2] = x, y, z
    rows, layers = (height - 1) // y + 1, (depth - 1) // z + 1
    if limits[FOLDS_ROWS]:
        layers = (rows - 1) // limits[GRID_LIMITS + 1] + 1
        rows = (rows - 1) // layers + 1
    words[GRID], words[GRID + 1], words[GRID + 2] = (width - 1) // x + 1, rows, layers


def complete_geometry(words: Words, limits: Words) -> int:
    """Derive the extent from the grid and block, or those from an exact extent. All are positive."""
    if limits[EXACT_AXES]:
        _choose_blocks(words, limits)
    blocks = 1.0
    for axis in range(3):
        if words[BLOCK + axis] > limits[BLOCK_LIMITS + axis]:
            return BLOCK_TOO_LARGE
        if words[GRID + axis] > limits[GRID_LIMITS + axis]:
            return GRID_TOO_LARGE
        blocks *= float(words[GRID + axis])
        if not limits[EXACT_AXES]:
            words[EXTENT + axis] = words[GRID + axis] * words[BLOCK + axis]
    if words[BLOCK] * words[BLOCK + 1] * words[BLOCK + 2] > limits[MOST_THREADS]:
        return BLOCK_TOO_LARGE
    if blocks > 2.0**52:
        return GRID_TOO_LARGE
    return TOO_MUCH_SHARED if words[DYNAMIC_SHARED] > limits[MOST_DYNAMIC_SHARED] else FITS


def _evaluate(words: Words, table: Words, at: int) -> tuple[int, bool, int]:
    """The polynomial at `at`, whether it is small enough to be exact, and where the next starts."""
    total, size = 0, 0.0
    terms, at = table[at], at + 1
    for _ in range(terms):
        term, degree = table[at], table[at + 1]
        rough = float(term)
        for position in range(at + 2, at + 2 + degree):
            term *= words[table[position]]
            rough *= float(words[table[position]])
        total, size, at = total + term, size + abs(rough), at + 2 + degree
    return total, size < 2.0**63 - 2.0**20, at


def failing_fact(words: Words, table: Words, first: int) -> int:
    """The number of the first fact, from `first` on, that does not hold. -1 if they all do.

    `table` lists the derived words and then the facts, as `encode_facts` writes them.
    """
    at = 1
    for _ in range(table[0]):
        word, divisor = table[at], table[at + 1]
        value, exact, at = _evaluate(words, table, at + 2)
        words[word] = value // divisor if exact else 0
    count, at = table[at], at + 1
    for number in range(count):
        end, at, holds = table[at], at + 1, False
        while at < end and not holds:
            value, exact, at = _evaluate(words, table, at)
            holds = exact and value >= 0
        if not holds and number >= first:
            return number
        at = end
    return -1


def encode_facts(facts: Any) -> list[int]:
    def polynomial(terms: Any) -> list[int]:
        return [len(terms), *(n for words, factor in terms for n in (factor, len(words), *words))]

    table = [len(facts.quotients)]
    for (numerator, divisor), word in facts.quotients.items():
        table += [word, divisor, *polynomial(numerator)]
    table.append(len(facts.clauses))
    for clause in facts.clauses:
        alternatives = [number for each in clause for number in polynomial(each)]
        table += [len(table) + 1 + len(alternatives), *alternatives]
    return table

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
    WORK,
)

Words = Any  # A list of ints, or an array of int64.

# What a kernel on a device allows. The last two have a word for each axis.
EXACT_AXES, FIRST_AXIS, FOLDS_ROWS, MOST_THREADS, MOST_DYNAMIC_SHARED = range(5)
TILE_THREADS, PERSISTENT_BLOCKS = 5, 6  # Each is 0 for a kernel that is not of that sort.
WARP_SIZE, BLOCK_LIMITS, GRID_LIMITS = 7, 8, 11
FITS, BLOCK_TOO_LARGE, GRID_TOO_LARGE, TOO_MUCH_SHARED = range(4)

# Exponents of two. A launch gets smaller blocks until it has enough to keep a large GPU busy,
# but none smaller than a warp.
_USUAL_BLOCK, _WIDE_ENOUGH, _ENOUGH_BLOCKS = 8, 6, 8

# The words of one alternative of a fact. Most are `constant + sign * word + sign * word`. Any other
# has the position of its polynomial as _GENERAL.
_NEXT_FACT, _GENERAL, _CONSTANT, _FIRST_TERM, _SECOND_TERM, _ALTERNATIVE_WORDS = 0, 1, 2, 3, 5, 7
_MODEST = 2**60  # Two such words and a constant cannot overflow.


def complete_array(
    words: Words, at: int, ndim: int, itemsize: int, unit: int = 0
) -> tuple[int, int]:
    """Given its pointer, shape and byte strides, fill in the rest of an array's words.

    Gives its unit axis and its alignment. A `unit` is that of an element that is not a number.
    """
    unit = unit or itemsize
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
    if bits & (unit - 1):
        return unit_axis, Alignment.BYTE
    shift = int(unit - 1).bit_count()
    for axis in range(ndim):
        words[strides + axis] >>= shift
    return unit_axis, Alignment.ELEMENT if bits & 15 else Alignment.VECTOR


def _bits(count: int) -> int:
    """The exponent of the first power of two that covers `count`."""
    return int(count - 1).bit_length()


def _least_bits(count: int, most_blocks: int) -> int:
    return _bits((count - 1) // most_blocks + 1) if count > most_blocks else 0


def _choose_blocks(words: Words, limits: Words) -> None:
    """The sizes of a block are powers of two, and `threads`, `x`, `y` and `z` are exponents."""
    first, most_rows = limits[FIRST_AXIS], limits[GRID_LIMITS + 1]
    width = words[EXTENT + first]
    height = words[EXTENT + (0 if first == 1 else 1)]
    depth = words[EXTENT + (0 if first == 2 else 2)]
    plenty = 1 << (_USUAL_BLOCK + _ENOUGH_BLOCKS)
    total = min(width, plenty) * min(height, plenty) * min(depth, plenty)
    threads = min(max(_bits(total) - _ENOUGH_BLOCKS, _bits(limits[WARP_SIZE])), _USUAL_BLOCK)
    # A GPU's grid is short along y and z, so a long extent there takes threads from x.
    most_z = _bits(limits[BLOCK_LIMITS + 2])
    least_z = min(_least_bits(depth, limits[GRID_LIMITS + 2]), most_z, threads)
    least_y = 0 if limits[FOLDS_ROWS] else _least_bits(height, most_rows)
    x = min(_bits(width), _WIDE_ENOUGH, max(threads - least_y - least_z, 0))
    y = min(_bits(height), threads - x - least_z)
    z = min(_bits(depth), threads - x - y, most_z)
    x = min(_bits(width), threads - y - z)
    words[BLOCK], words[BLOCK + 1], words[BLOCK + 2] = 1 << x, 1 << y, 1 << z
    rows, layers = ((height - 1) >> y) + 1, ((depth - 1) >> z) + 1
    if limits[FOLDS_ROWS] and rows > most_rows:
        layers = (rows - 1) // most_rows + 1
        rows = (rows - 1) // layers + 1
    words[GRID], words[GRID + 1], words[GRID + 2] = ((width - 1) >> x) + 1, rows, layers


def _spread_work(words: Words, limits: Words) -> bool:
    """A tile kernel has a block for each of its grid, or a few that take those in turn."""
    for axis in range(3):
        words[GRID + axis] = 1 if limits[PERSISTENT_BLOCKS] else words[WORK + axis]
        words[BLOCK + axis] = 1 if axis else limits[TILE_THREADS]
    if limits[PERSISTENT_BLOCKS]:
        if float(words[WORK]) * float(words[WORK + 1]) * float(words[WORK + 2]) >= 2.0**31:
            return False
        words[GRID] = min(
            words[WORK] * words[WORK + 1] * words[WORK + 2], limits[PERSISTENT_BLOCKS]
        )
    return True


def complete_geometry(words: Words, limits: Words) -> int:
    """Derive the extent from the grid and block, or those from an exact extent. None is 0."""
    if limits[EXACT_AXES]:
        _choose_blocks(words, limits)
    if limits[TILE_THREADS] and not _spread_work(words, limits):
        return GRID_TOO_LARGE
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


def _evaluate(words: Words, table: Words, at: int) -> tuple[int, bool]:
    """The polynomial at `at`, and whether it is small enough to be exact."""
    total, size = 0, 0.0
    terms, at = table[at], at + 1
    for _ in range(terms):
        term, degree = table[at], table[at + 1]
        rough = float(term)
        for position in range(at + 2, at + 2 + degree):
            term *= words[table[position]]
            rough *= float(words[table[position]])
        total, size, at = total + term, size + abs(rough), at + 2 + degree
    return total, size < 2.0**63 - 2.0**20


def _holds(words: Words, table: Words, at: int) -> Any:
    if table[at + _GENERAL]:
        value, exact = _evaluate(words, table, table[at + _GENERAL])
        return exact and value >= 0
    first = table[at + _FIRST_TERM] * words[table[at + _FIRST_TERM + 1]]
    second = table[at + _SECOND_TERM] * words[table[at + _SECOND_TERM + 1]]
    modest = ((first + _MODEST) | (second + _MODEST)) & (-2 * _MODEST) == 0
    return modest & (table[at + _CONSTANT] + first + second >= 0)


def failing_fact(words: Words, table: Words, first: int) -> int:
    """The number of the first fact, from `first` on, that does not hold. -1 if they all do.

    It fills in the derived words too. `table` is from `encode_facts`.
    """
    at, facts, end, number = 2, table[0], table[1], 0
    while at < facts:
        value, exact = _evaluate(words, table, table[at + 2])
        words[table[at]] = value // table[at + 1] if exact else 0
        at += 3
    while at < end:
        following = table[at + _NEXT_FACT]
        if number < first or _holds(words, table, at):
            at, number = following, number + 1
        elif (at := at + _ALTERNATIVE_WORDS) == following:
            return number
    return -1


def encode_facts(facts: Any) -> list[int]:
    """Where the facts start and end, the derived words, the facts, and then their polynomials."""
    start = 2 + 3 * len(facts.quotients)
    end = start + _ALTERNATIVE_WORDS * sum(map(len, facts.clauses))
    table, polynomials = [start, end], list[int]()

    def general(terms: Any) -> int:
        position = end + len(polynomials)
        polynomials.append(len(terms))
        polynomials.extend(n for words, factor in terms for n in (factor, len(words), *words))
        return position

    def alternative(terms: Any) -> list[int]:
        varying = [(factor, *words) for words, factor in terms if words]
        if len(varying) > 2 or any(len(term) > 2 or abs(term[0]) > 1 for term in varying):
            return [general(terms), *[0] * (_ALTERNATIVE_WORDS - _CONSTANT)]
        first, second, *_ = *varying, (0, EXTENT), (0, EXTENT)
        return [0, dict(terms).get((), 0), *first, *second]

    for (numerator, divisor), word in facts.quotients.items():
        table += [word, divisor, general(numerator)]
    for clause in facts.clauses:
        following = len(table) + _ALTERNATIVE_WORDS * len(clause)
        table += [number for terms in clause for number in (following, *alternative(terms))]
    return table + polynomials

"""Matrices that the lanes of a warp hold together, and their product.

All lanes of the warp must call these together. The product here takes the square instructions that
a target lists, or else shuffles. A target with other instructions replaces `multiply`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.values import Array, constant_int, describe, strong
from lanewise.ir import Value
from lanewise.language import square_products
from lanewise.language.conversions import as_number, cast, convert, view
from lanewise.language.primitives import select
from lanewise.language.threads import lane_id, warp_size
from lanewise.language.warps import shuffle
from lanewise.layout.fragments import ROLES, FragmentLayout, Position, granule, layout_of
from lanewise.layout.tiles import COPIES, Digit, TileLayout

_MOST_VALUES = 512  # In a lane. That is twice as many as it has registers.


@dataclass(frozen=True)
class Fragment:
    """A warp's matrix: the left ("a") or right ("b") operand of a product, or its result ("c").

    `values` are this lane's elements, and `positions` their rows and columns. On some chips,
    several lanes hold the same element.
    """

    layout: FragmentLayout
    element: DType
    registers: tuple[Any, ...]  # One for each element, or a uint32 for each run of narrow ones.

    @property
    def values(self) -> Any:
        return values_of(self)

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.shape

    @property
    def dtype(self) -> Any:
        return np.dtype(self.element.scalar_type)

    @property
    def positions(self) -> Any:
        return _positions(self.layout)

    def astype(self, dtype: Any, role: str | None = None) -> Fragment:
        """With `role="a"`, a result becomes the 16-bit left operand of another product."""
        return _remade(self, role or self.layout.role, [x.astype(dtype) for x in self.values])

    def map(self, function: Any) -> Fragment:
        """`function` of each element."""
        return _remade(self, self.layout.role, [function(x) for x in self.values])

    def __getitem__(self, key: Any) -> Fragment:
        return _sliced(self, key)


def pack(run: tuple[Any, ...]) -> Any:
    """Narrow elements as one uint32, the first in its low bits."""
    word, size = np.uint32(0), run[0].itemsize
    for position, value in enumerate(run):
        word |= np.uint32(value.view(f"u{size}")) << 8 * size * position
    return word


@macro
def fragment_of(layout: FragmentLayout, values: Any) -> Fragment:
    type_ = NumberType(as_number(values[0])[1].dtype)
    values = tuple(convert(value, type_) for value in values)
    if type_.dtype.itemsize < 4:
        runs = (values[first : first + layout.run] for first in range(0, len(values), layout.run))
        values = tuple(current().call(pack, run) for run in runs)
    return Fragment(layout, type_.dtype, values)


@macro
def values_of(fragment: Fragment) -> tuple[Any, ...]:
    call, element, size = current().call, fragment.element, fragment.element.itemsize
    if size >= 4:
        return fragment.registers
    shifts = range(0, 8 * size * fragment.layout.run, 8 * size)
    parts = (call(operator.rshift, word, shift) for word in fragment.registers for shift in shifts)
    return tuple(view(cast(f"u{size}", part), element) for part in parts)


def register_at(fragment: Fragment, position: Position) -> Any:
    """The register that holds lane 0's element at `position`."""
    per_register = len(fragment.layout.positions) // len(fragment.registers)
    return fragment.registers[fragment.layout.index[position] // per_register]


def checked_layout(role: Any, shape: Any, dtype: DType) -> FragmentLayout:
    if not isinstance(role, str) or role not in ROLES:
        raise CompileError('The role of a fragment is "a", "b" or "c", as in c += a @ b.')
    if not isinstance(shape, tuple) or len(shape) != 2:
        raise CompileError(f"The shape of a fragment is two sizes, not {describe(shape)}.")
    rows, columns = (constant_int(size, "The shape of a fragment") for size in shape)
    unit = granule(role, dtype.itemsize)
    if dtype.kind in "bc" or rows < 1 or columns < 1 or rows % unit[0] or columns % unit[1]:
        raise CompileError(
            f'A fragment "{role}" of {dtype} cannot have the shape {(rows, columns)}.',
            f"It holds integers or floats, and its shape is a multiple of {unit}.",
        )
    if rows * columns > 32 * _MOST_VALUES:
        raise CompileError(
            f"A fragment can have at most {32 * _MOST_VALUES:,} elements.", "Loop over parts."
        )
    model = square_products.model_for(current().target, dtype.itemsize)
    return layout_of(role, (rows, columns), dtype.itemsize, model)


def require_fragment(item: Any, role: str, what: str) -> Fragment:
    if not isinstance(item, Fragment):
        raise CompileError(f'{what} must be a fragment "{role}", and is {describe(item)}.')
    if role and item.layout.role != role:
        raise CompileError(
            f'{what} must be a fragment "{role}", and is a fragment "{item.layout.role}".'
        )
    return item


@macro
def _positions(layout: FragmentLayout) -> Any:
    down, right = layout.lane_offset(lane_id())
    return tuple((down + row, right + column) for row, column in layout.positions)


class _Lender:
    """Gives each lane the elements that it would have in the layout `wanted`, through shuffles."""

    def __init__(
        self, layout: FragmentLayout, values: Sequence[Any], wanted: TileLayout, further: Any = None
    ) -> None:
        """With `further`, they come from so many lanes further on."""
        self._layout, self._values, self._wanted, self._further = layout, values, wanted, further
        self._places: dict[tuple[int, int], tuple[Any, Any, list[int]]] = {}

    def _along(self, axis: int, step: int) -> tuple[Any, Any, list[int]]:
        """The holder's lane and its step, and each step that it can be in any lane."""
        if (axis, step) not in self._places:
            holder, offset = self._layout.lanes.holder, self._wanted.offset
            places = {step + offset(lane, axis) for lane in range(warp_size())}
            steps = sorted({holder(place, axis)[1] for place in places})
            self._places[axis, step] = *holder(step + offset(lane_id(), axis), axis), steps
        return self._places[axis, step]

    def at(self, position: Position) -> Any:
        index = self._layout.index
        stays = self._further is None and self._wanted.threads == self._layout.lanes.threads
        if stays and position in index:
            return self._values[index[position]]
        (down, row, rows), (right, column, columns) = map(self._along, (0, 1), position)
        source, result = down + right + (0 if self._further is None else self._further), None
        for each in itertools.product(rows, columns):
            value = shuffle(self._values[index[each]], source)
            reached = (row >= each[0]) & (column >= each[1])
            result = value if result is None else select(reached, value, result)
        return result


def _moved(old: FragmentLayout, values: Any, new: FragmentLayout, corner: Position) -> Fragment:
    lender, (top, left) = _Lender(old, values, new.lanes), corner
    return fragment_of(
        new, [lender.at((top + row, left + column)) for row, column in new.positions]
    )


@macro
def _remade(fragment: Fragment, role: str, values: Any) -> Fragment:
    old = fragment.layout
    return _moved(
        old, values, checked_layout(role, old.shape, as_number(values[0])[1].dtype), (0, 0)
    )


def _span(part: slice, size: int) -> range:
    ends = part.start, part.stop
    start, stop = (e if e is None else constant_int(e, "A slice of a fragment") for e in ends)
    return range(size)[start:stop]


@macro
def _sliced(fragment: Fragment, key: Any) -> Fragment:
    old, parts = fragment.layout, key if isinstance(key, tuple) else (key, slice(None))
    if len(parts) != 2 or not all(isinstance(part, slice) and part.step is None for part in parts):
        raise CompileError(
            "A fragment takes slices with no step.", "Its .values are this lane's elements."
        )
    rows, columns = map(_span, parts, old.shape)
    new = checked_layout(old.role, (len(rows), len(columns)), fragment.element)
    wanted = [(rows.start + row, columns.start + column) for row, column in new.positions]
    if new.lanes.threads != old.lanes.threads or not old.index.keys() >= set(wanted):
        return _moved(old, values_of(fragment), new, (rows.start, columns.start))
    starts = wanted[:: new.run if fragment.element.itemsize < 4 else 1]
    return Fragment(new, fragment.element, tuple(register_at(fragment, each) for each in starts))


@macro
def zero_fragment(shape: Any, dtype: Any, role: str = "c") -> Fragment:
    """A fragment of zeros."""
    element = dtypes.parse(dtype)
    layout = checked_layout(role, shape, element)
    return fragment_of(layout, (convert(0, NumberType(element)),) * len(layout.positions))


@macro
def _matrix(array: Any) -> Any:
    if not isinstance(array, Array) or len(array.shape) != 2:
        raise CompileError(
            f"A fragment is loaded from or stored to a 2-D array, not {describe(array)}."
        )
    return array


def _is_inside(array: Any, row: Any, column: Any) -> Any:
    return (row >= 0) & (row < array.shape[0]) & (column >= 0) & (column < array.shape[1])


def _element(array: Any, row: Any, column: Any, zero: Any) -> Any:
    return array[row, column] if _is_inside(array, row, column) else zero


def load_fragment(role: str, array: Any, start: Any = (0, 0), shape: Any = None) -> Fragment:
    """The part of `array` of this shape at `start`, or all of it. What lies outside reads as 0."""
    zeros = zero_fragment(shape or _matrix(array).shape, _matrix(array).dtype, role)
    zero = array.dtype.type(0)
    values = [_element(array, start[0] + r, start[1] + c, zero) for r, c in zeros.positions]
    return fragment_of(zeros.layout, values)


@macro
def _stored(fragment: Any) -> Fragment:
    return require_fragment(fragment, "", "What is stored")


@macro
def _is_first_copy(layout: FragmentLayout) -> Any:
    return layout.lanes.offset(lane_id(), COPIES) < 1


def store_fragment(array: Any, start: Any, fragment: Fragment) -> None:
    """Write `fragment` to `array` at `start`, converting it. What lies outside is not written."""
    owns = _is_first_copy(_stored(fragment).layout)
    for (row, column), value in zip(fragment.positions, fragment.values):  # noqa: B905
        if owns and _is_inside(_matrix(array), start[0] + row, start[1] + column):
            array[start[0] + row, start[1] + column] = value


def accumulator_for(left: DType, right: DType) -> DType:
    eight_bits = left.itemsize == right.itemsize == 1 and (left.kind == "f") == (right.kind == "f")
    if not eight_bits and (left is not right or left.kind != "f"):
        raise CompileError(
            f"There is no matrix product of {left} and {right}.",
            "The operands are floats of one type, two float8 types, or two 8-bit integer types.",
        )
    return dtypes.INT32 if left.kind != "f" else dtypes.accumulator(left)


@macro
def product_operands(a: Any, b: Any, c: Any) -> tuple[Fragment, Fragment, Fragment]:
    """The three fragments, checked against each other. A missing `c` is zero."""
    a, b = (
        require_fragment(a, "a", "The left operand"),
        require_fragment(b, "b", "The right operand"),
    )
    (rows, depth), (other_depth, columns) = a.layout.shape, b.layout.shape
    wanted = accumulator_for(a.element, b.element)
    c = zero_fragment((rows, columns), wanted) if c is None else require_fragment(c, "c", "The sum")
    if depth != other_depth or c.layout.shape != (rows, columns) or c.element is not wanted:
        raise CompileError(
            f"{a.layout.shape} times {b.layout.shape} cannot be added to "
            f"{c.layout.shape} of {c.element}.",
            f"The shapes are (m, k), (k, n) and (m, n), and this sum is of {wanted}.",
        )
    return a, b, c


@macro
def _add_share(a: Fragment, b: Fragment, c: Fragment, share: Any) -> Fragment:
    """Add the products over the part of K that one of the lanes along it holds."""
    lenders, lanes, kind = [], c.layout.lanes, NumberType(c.element)
    for axis, each in enumerate((a, b)):
        threads = tuple(d if d.axis == axis else Digit(d.size) for d in lanes.threads)
        values, own = [convert(value, kind) for value in values_of(each)], each.layout.lanes
        weights = (w for w, d in zip(own.weights(), own.threads, strict=True) if d.axis == 1 - axis)
        further = share * next(weights, 0)
        lenders.append(_Lender(each.layout, values, lanes._replace(threads=threads), further))
    sums, places = list(c.registers), c.layout.positions
    for depth in a.layout.lanes.steps(1):
        left = {row: lenders[0].at((row, depth)) for row in lanes.steps(0)}
        right = {column: lenders[1].at((depth, column)) for column in lanes.steps(1)}
        terms = (current().call(operator.mul, left[row], right[column]) for row, column in places)
        sums = [current().call(operator.add, *pair) for pair in zip(sums, terms, strict=True)]
    return Fragment(c.layout, c.element, tuple(sums))


def _by_shuffles(a: Fragment, b: Fragment, c: Fragment, shares: int) -> Fragment:
    for share in range(shares):
        c = _add_share(a, b, c, share)
    return c


@macro
def multiply(a: Fragment, b: Fragment, c: Fragment, tf32: bool) -> Fragment:
    kinds, (_, depth) = (a.element, b.element), a.layout.shape
    if not (instruction := square_products.instruction_for(current().target, *kinds, depth, tf32)):
        shares = math.prod(digit.size for digit in a.layout.lanes.along(1))
        summed: Fragment = current().call(_by_shuffles, a, b, c, shares)
        return summed
    words: tuple[dict[int, list[Value]], ...] = {}, {}
    for side, each in enumerate((a, b)):
        for origin in each.layout.origins:
            words[side].setdefault(origin[side], []).append(register_at(each, origin).value)
    sums = square_products.accumulate(
        instruction,
        kinds,
        (words[0], words[1]),
        lambda position: register_at(c, position).value,
        math.gcd(c.layout.shape[1], square_products.SIZE),
    )
    return Fragment(c.layout, c.element, tuple(strong(sums[each]) for each in c.layout.positions))


def mma(a: Fragment, b: Fragment, c: Fragment | None = None, *, tf32: bool = False) -> Fragment:
    """a @ b + c. With `tf32`, float32 operands may be cut to 10 bits of fraction for speed."""
    a, b, c = product_operands(a, b, c)
    return multiply(a, b, c, tf32)

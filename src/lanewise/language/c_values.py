"""Between the values of a kernel and the words in which C values cross a call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Array, Number, describe
from lanewise.ir import Constant, Value, types
from lanewise.language.arrays import dense_strides
from lanewise.language.c_types import Layout, PointerType
from lanewise.language.conversions import as_number, convert
from lanewise.language.indexing import dense_array, require_writable

_DENSE_REMEDY = "C code would read the wrong elements. Pass a dense copy, or a row of the array."


def _check_dense(array: Any, dense: Any) -> None:
    for size, stride, wanted in zip(array.shape, array.strides, dense):  # noqa: B905
        if size > 1 and stride != wanted and array.size:
            raise ValueError(f"an array with the strides {array.strides} cannot pass as a pointer")


def _address(item: Any, pointer: PointerType, what: str, written: set[int]) -> Value:
    if item is None:
        return Constant(types.U64, 0)
    if not isinstance(item, Array) or pointer.dtype not in (None, item.dtype):
        raise CompileError(
            f"{what} is a pointer to {pointer.dtype or 'void'}, and was given {describe(item)}."
        )
    if item.storage.swizzle:
        raise CompileError(f"{what} is a pointer, and was given a swizzled array.", _DENSE_REMEDY)
    itemsize, unit = item.dtype.itemsize, item.storage.unit
    if unit < item.dtype.unit:
        raise CompileError(f"{what} is a pointer, and the array's elements are not aligned.")
    if item.shape and (isinstance(item.strides[-1], Number) or item.strides[-1] * unit != itemsize):
        if isinstance(item.shape[-1], Number) or item.shape[-1] > 1:
            raise CompileError(
                f"{what} is a pointer, and was given a strided array.", _DENSE_REMEDY
            )
    current().call(_check_dense, item, dense_strides(item.shape, itemsize))
    if pointer.writable:
        require_writable(item)
        written |= item.storage.roots
    return current().build(core.C_ADDRESS, item.pointer, to=types.U64, space="generic")


def _pieces(
    item: Any, layout: Layout, start: int, what: str, written: set[int]
) -> Iterator[tuple[int, Value]]:
    """The offset and the value of each scalar in `item`."""
    if isinstance(layout.leaf, PointerType):
        yield start, _address(item, layout.leaf, what, written)
    elif layout.leaf is not None:
        item, given = as_number(item)
        if given.dtype.kind == "f" and layout.leaf.kind in "biu":
            raise CompileError(
                f"{what} is {layout.leaf}, and was given {given}.", "Convert it first."
            )
        for position, part in enumerate(convert(item, NumberType(layout.leaf)).parts):
            yield start + position * layout.size // 2, part
    else:
        members = shapes.fields(item)
        if len(members) != len(layout.fields):
            raise CompileError(
                f"{what} has {len(layout.fields)} fields, and was given {describe(item)}."
            )
        for member, (offset, field) in zip(members, layout.fields, strict=True):
            yield from _pieces(member, field, start + offset, what, written)


def word_types(layout: Layout, size: int) -> list[types.Scalar]:
    return [types.unsigned(8 * size)] * -(-layout.size // size)


def to_words(item: Any, layout: Layout, size: int, what: str, written: set[int]) -> list[Value]:
    """`item` as words of `size` bytes. The arrays that C may write to are added to `written`."""
    build = current().build
    words: list[Value] = [Constant(kind, 0) for kind in word_types(layout, size)]
    for offset, value in _pieces(item, layout, 0, what, written):
        if value.type.bits > 1 and (value.type.kind == "f" or layout.is_aggregate):
            value = build(core.BITCAST, value, to=types.unsigned(value.type.bits))
        for part in range(0, max(value.type.bits // 8, 1), size):
            at, shift = divmod(offset + part, size)
            high = (
                build(core.RAW_SHIFT_RIGHT, value, Constant(value.type, 8 * part))
                if part
                else value
            )
            kind = words[at].type
            moved = build(
                core.SHIFT_LEFT, build(core.CAST, high, to=kind), Constant(kind, 8 * shift)
            )
            words[at] = build(core.OR, words[at], moved)
    return words


def _extract(words: Sequence[Value], offset: int, to: types.Scalar) -> Value:
    build, size = current().build, words[0].type.bits // 8
    at, shift = divmod(offset, size)
    bits = types.unsigned(max(to.bits, 8))
    value = build(core.RAW_SHIFT_RIGHT, words[at], Constant(words[at].type, 8 * shift))
    value = build(core.CAST, value, to=bits)
    if bits.bits > 8 * size:
        high = build(
            core.RAW_SHIFT_LEFT, build(core.CAST, words[at + 1], to=bits), Constant(bits, 32)
        )
        value = build(core.OR, value, high)
    return build(core.BITCAST if to.kind == "f" else core.CAST, value, to=to)


def from_words(words: Sequence[Value], layout: Layout, start: int = 0) -> Any:
    """The value in `words`. A pointer becomes an array with no end."""
    leaf = layout.leaf
    if leaf is None:
        members = [from_words(words, field, start + offset) for offset, field in layout.fields]
        return shapes.assemble(layout.cls, layout.names, members)
    if isinstance(leaf, PointerType):
        dtype = leaf.dtype or dtypes.UINT8
        pointer = current().build(core.BITCAST, _extract(words, start, types.U64), to=types.GENERIC)
        traits = {"roots": frozenset({-1}), "readonly": not leaf.writable}
        return dense_array(dtype, pointer, (types.I64.highest,), **traits)
    offsets = (0, leaf.itemsize // 2) if leaf.kind == "c" else (0,)
    return Number(NumberType(leaf), *(_extract(words, start + each, leaf.part) for each in offsets))
